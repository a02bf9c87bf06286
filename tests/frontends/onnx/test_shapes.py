"""Dynamic dimensions, the folding of shapes, and the `onnx.backend` interface."""

import numpy as np
import pytest
from click.testing import CliRunner
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime

import augend as ag
from augend import onnx_backend
from augend.cli.commands import augend
from augend.driver.models import Model
from augend.frontends import import_model

TOKENS = {"ids": np.array([[0, 4, 2], [1, 1, 3]]), "mask": np.array([[1, 1, 0], [1, 0, 1]])}


def encoder():
    """Adds each token's position to its row, and joins the rows of a sequence."""
    nodes = [
        node("Shape", "ids", "shape"),
        node("Gather", "shape one", "length"),
        node("Range", "zero length one", "places"),
        node("Add", "ids places", "moved"),
        node("Mul", "moved mask", "rows"),
        node("Gather", "table rows", "embedded"),
        node("Mul", "length four", "width"),
        node("Concat", "rest width", "wanted", axis=0),
        node("Reshape", "embedded wanted"),
    ]
    stored = {"table": normal(12, 4), "zero": 0, "one": 1, "four": [4], "rest": [-1]}
    return model(nodes, TOKENS, stored, shapes=dict.fromkeys(TOKENS, ("batch", "length")))


def test_a_dimension_that_an_npu_lacks_is_named_with_its_flag():
    with pytest.raises(ag.InputError, match=r"'ids' \[batch, length\].*--shape ids=1x1"):
        load(encoder(), target="trn2")


def test_a_name_carries_its_size_to_other_inputs_and_other_shapes_follow():
    program = load(encoder(), shapes={"ids": (2, 3)})
    assert_agree([program(TOKENS)], onnx_runtime(encoder(), TOKENS))
    longer = {name: np.tile(x[:1], 2) for name, x in TOKENS.items()}
    assert_agree([program.with_shapes({"mask": (1, 6)})(longer)], onnx_runtime(encoder(), longer))


def test_a_name_with_two_sizes_carries_neither():
    inputs = {name: normal(1) for name in "abc"}
    proto = model([node("Concat", "a b c", axis=0)], inputs, shapes=dict.fromkeys("abc", ("n",)))
    assert load(proto, shapes={"a": (1,), "b": (2,)}).inputs[2].shape == (ag.Dim("n"),)


def test_axes_are_equal_where_the_nodes_need_that_whatever_their_names():
    inputs = {"past": normal(2, 5), "new": normal(2, 3), "mask": normal(2, 8), "gain": normal(2, 1)}
    shapes = dict.fromkeys(inputs, ("batch", "sequence")) | {"gain": (None, 1)}
    nodes = [node("Concat", "past new", "all", axis=1), node("Sum", "all mask gain")]
    proto = model(nodes, inputs, shapes=shapes)
    program = load(proto)
    assert [[*map(str, x.shape)] for x in program.inputs] == [
        ["batch", size] for size in ("sequence", "sequence#2", "sequence + sequence#2", "1")
    ]
    assert_agree([program(inputs)], onnx_runtime(proto, inputs))
    with pytest.raises(ag.InputError, match="'batch' is 3 in input 'new'"):
        program(inputs | {"new": normal(3, 3)})


def test_names_are_believed_where_the_nodes_do_not_tell():
    inputs = {"a": normal(2, 3), "b": normal(2, 3)}
    nodes = [*(node("Flatten", x, x * 2, axis=0) for x in inputs), node("Add", "aa bb")]
    proto = model(nodes, inputs, shapes=dict.fromkeys(inputs, ("m", "n")))
    assert_agree([load(proto)(inputs)], onnx_runtime(proto, inputs))
    with pytest.raises(ag.UnsupportedError, match=r"Add 'y'.*give 'k' and 'm' and 'n' a fixed"):
        load(model(nodes, inputs, shapes={"a": ("m", "n"), "b": ("k", 3)}))


def test_a_model_may_tie_more_axes_than_a_capture_has_restarts():
    inputs = {f"x{n}": normal(2, seed=n) for n in range(120)}
    totals = ["x0", *(f"t{n}" for n in range(118)), "y"]
    nodes = [node("Add", f"{totals[n]} x{n + 1}", totals[n + 1]) for n in range(119)]
    proto = model(nodes, inputs, shapes=dict.fromkeys(inputs, (None,)))
    assert len(import_model(proto.SerializeToString(), "sum").dimensions) == 1


def test_arithmetic_on_shapes_leaves_no_op():
    graph = import_model(encoder().SerializeToString(), "encoder", {"ids": (2, 3)})
    nodes = {op.location.node for op in graph.body.ops}
    assert nodes <= {"Add 'moved'", "Mul 'rows'", "Gather 'embedded'", "Reshape 'y'"}


def test_run_takes_shapes_from_its_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.onnx").write_bytes(encoder().SerializeToString())
    np.savez("tokens.npz", **TOKENS)
    for name, x in TOKENS.items():
        np.save(name, x)
    for inputs in ("tokens.npz", "mask=mask.npy --input ids.npy"):
        result = CliRunner().invoke(augend, f"run net.onnx --input {inputs} --output out.npz")
        assert result.exit_code == 0, result.output
        with np.load("out.npz") as saved:
            assert_agree([saved["y"]], onnx_runtime(encoder(), TOKENS))
    assert CliRunner().invoke(augend, "run net.onnx --shape ids=1x5").exit_code == 0


def test_the_backend_follows_the_shapes_of_its_inputs():
    prepared = onnx_backend.prepare(encoder())
    for inputs in (TOKENS, {name: x[:1, :2] for name, x in TOKENS.items()}):
        assert_agree(prepared.run(inputs), onnx_runtime(encoder(), inputs))
        assert_agree([prepared.run(list(inputs.values())).y], onnx_runtime(encoder(), inputs))


@pytest.mark.parametrize("declared", [("n",), None])
def test_the_backend_specialises_only_for_shapes_that_need_it(declared, monkeypatch):
    fixed, original = [], Model.compile

    def noting(self, shapes):
        fixed.append([shape for shape in shapes.values() if type(shape[0]) is int])
        return original(self, shapes)

    monkeypatch.setattr(Model, "compile", noting)
    inputs = dict.fromkeys("ab", normal(1))
    proto = model([node("Add", "a b")], inputs, shapes=dict.fromkeys(inputs, declared))
    prepared = onnx_backend.prepare(proto)
    for m, n in (3, 3), (0, 0), (5, 1), (1, 1), (5, 1):
        assert_agree(prepared.run([normal(m), normal(n)]), [normal(m) + normal(n)])
    assert fixed == [[], [(5,), (1,)]]
    with pytest.raises(ag.InputError, match="do not broadcast"):
        prepared.run([normal(2), normal(3)])


def test_the_backend_specialises_for_an_npu():
    prepared = onnx_backend.prepare(
        model([node("Relu", "x")], {"x": normal(1)}, shapes={"x": ("n",)}), target="trn2"
    )
    assert_agree(prepared.run([normal(5)]), [np.maximum(normal(5), 0)])


def test_the_backend_compiles_again_for_a_value_that_decides_a_shape():
    x, reshape = normal(2, 6), node("Reshape", "x shape")
    prepared = onnx_backend.prepare(model([reshape], {"x": x, "shape": np.array([1, 1])}))
    for shape in ([3, 4], [4, 3]):
        assert_agree(prepared.run([x, np.array(shape)]), [x.reshape(shape)])
    assert_agree(onnx_backend.run_node(reshape, [x, np.array([-1])]), [x.ravel()])


def test_the_backend_refuses_what_it_cannot_run():
    assert not onnx_backend.is_compatible(
        model([node("Blur", "x", domain="own")], {"x": normal(2)})
    )
    with pytest.raises(ag.UnsupportedError, match="CUDA"):
        onnx_backend.prepare(encoder(), "CUDA")
    with pytest.raises(ag.InputError, match="inputs are 'ids', 'mask'"):
        onnx_backend.run_model(encoder(), [TOKENS["ids"]])
    with pytest.raises(ag.InputError, match="'mask' must be int64, not float32"):
        onnx_backend.run_model(encoder(), TOKENS | {"mask": normal(2, 3)})
