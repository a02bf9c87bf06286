"""External data, damaged files, untrusted names, and what is refused."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import integers, load, model, node, normal
from onnx import TensorProto, helper, numpy_helper

import augend as ag
from augend.frontends import import_model

X, W = {"x": normal(2, 3)}, normal(3, 4)


def dense():
    return model([node("MatMul", "x w")], X, {"w": W})


def stored_beside(folder, location, **entries):
    proto = dense()
    (weights,) = proto.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "net.onnx").write_bytes(proto.SerializeToString())
    return folder / "net.onnx"


def assert_multiplies(path):
    np.testing.assert_allclose(ag.load(path)(X), X["x"] @ W, atol=1e-5)


def test_external_data_as_onnx_saves_it(tmp_path):
    onnx.save(dense(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    assert_multiplies(tmp_path / "net.onnx")
    with pytest.raises(ag.InputError, match="a model given as bytes has no folder"):
        ag.load((tmp_path / "net.onnx").read_bytes())


def test_external_data_in_a_subfolder_at_an_offset(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w").write_bytes(b"abc" + W.tobytes() + b"more")
    assert_multiplies(stored_beside(tmp_path, "data/w", offset=3, length=W.nbytes))


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    blob = stored_beside(tmp_path / "blobs", "w")
    (blob.parent / "1f").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "net.onnx").symlink_to(blob)
    (tmp_path / "snapshot" / "w").symlink_to("../blobs/1f")
    assert_multiplies(tmp_path / "snapshot" / "net.onnx")


@pytest.mark.parametrize("location", ["../w", "{}/w", "link", "up/w", "sub/../../w", "w\0"])
def test_no_other_folder_is_read(tmp_path, location):
    (tmp_path / "w").write_bytes(W.tobytes())
    path = stored_beside(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "w")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ag.InputError, match="is not in the model's folder"):
        ag.load(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent", {}, "'absent' cannot be read"),
        ("pipe", {}, "not a regular file"),
        ("", {}, "not a regular file"),
        ("w", {"offset": 1}, "it is cut off"),
        ("w", {"offset": 10**30}, "it is cut off"),
        ("w", {"offset": -1}, "corrupt"),
        ("w", {"offset": "x"}, "no number"),
        ("w", {"length": 1 << 40}, "but takes 48"),
    ],
)
def test_wrong_external_data(tmp_path, location, entries, message):
    (tmp_path / "w").write_bytes(W.tobytes())
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ag.InputError, match=message):
        ag.load(stored_beside(tmp_path, location, **entries))


def test_unsupported_operators_are_listed_together_with_their_nodes():
    nodes = [
        node("Blur", "x", "a", name="first", domain="custom"),
        node("Blur", "a", "b", name="second", domain="custom"),
        node("Blend", "b", "c", domain="custom"),
        node("Cast", "x", "words", to=TensorProto.STRING),
        node("Unsqueeze", "x shape", "moved"),
        node("Blur", "x", "unused", domain="custom"),
    ]
    inputs = X | {"shape": np.array([6])}
    with pytest.raises(ag.UnsupportedError) as refusal:
        load(model(nodes, inputs, outputs="c words moved", shapes={"x": ("n", 3)}))
    assert str(refusal.value).splitlines()[1:-1] == [
        "  Cast with type string: 'words'",
        "  Unsqueeze with its axes given at run time: 'moved'",
        "  custom.Blend: 'c'",
        "  custom.Blur: 'first', 'second'",
    ]


def test_opsets_outside_the_range():
    with pytest.raises(ag.UnsupportedError, match=r"(?s)Softmax of opset 6.*version_converter"):
        load(model([node("Softmax", "x")], X, opset=6))
    with pytest.raises(ag.UnsupportedError, match="its opset is 999"):
        load(model([node("Softmax", "x")], X, opset=999))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Relu", "x", "z")], "nothing defines output 'y'"),
        ([node("Relu", "z")], "nothing defines its input 'z'"),
        ([node("Relu", "x"), node("Neg", "x")], "'y' is defined twice"),
        ([node("Relu", "z"), node("Neg", "y", "z")], "depends on its own result"),
        ([node("Add", "x")], "cannot have 1 inputs"),
        ([node("Add", "x -")], "its B is missing"),
        ([node("Add", "x big")], "its B is int64, but must be float too"),
        ([node("Sqrt", "big")], "its X is int64, not one of"),
        ([node("Relu", "x", slope=1)], "unknown attribute 'slope'"),
        ([node("Softmax", "x", axis=1.0)], "axis is of the wrong kind"),
        ([node("Softmax", "x", axis=2)], "no axis 2"),
        ([node("ReduceSum", "x", keepdims=2)], "keepdims is 2, not one of 1, 0"),
        ([node("Concat", "x x")], "axis is missing"),
        ([node("MatMul", "x x")], "MatMul 'y': shapes .* cannot be multiplied"),
        ([node("Reshape", "x big")], "cannot be reshaped"),
        ([node("ConstantOfShape", "big")], "over the limit"),
        ([node("Range", "zero huge one")], "over the limit"),
        ([node("Tile", "x big")], "over the limit"),
    ],
)
def test_invalid_graphs(nodes, message):
    with pytest.raises(ag.InputError, match=message):
        load(model(nodes, X, {"big": [1 << 20] * 2, "zero": 0, "one": 1, "huge": 1 << 25}))


def test_nodes_may_come_in_any_order():
    nodes = [node("Neg", f"t{n}", f"t{n + 1}") for n in range(1500)]
    proto = model(nodes[::-1], {}, {"t0": np.int32(7)}, "t3 t1499")
    assert load(proto)() == (-7, -7)


def test_a_small_file_cannot_ask_for_much_memory():
    doubling = [node("Concat", f"t{n} t{n}", f"t{n + 1}", axis=0) for n in range(29)]
    filled = [node("ConstantOfShape", "shape", "zeros"), node("Exp", "zeros")]
    proto = model(doubling + filled, {}, {"t0": np.int8([1, 2]), "shape": [1 << 15] * 2}, "y t29")
    lying = dense()
    lying.graph.initializer[0].dims[:] = [1 << 15] * 2
    tracemalloc.start()
    try:
        graph = import_model(proto.SerializeToString(), "model")
        with pytest.raises(ag.InputError, match="has 48 bytes, but"):
            load(lying)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [param.value.shape for param in graph.params[-2:]] == [(1 << 15,) * 2, (1 << 30,)]
    assert peak < 64 << 20


def test_stored_tensors_of_every_form():
    listed = helper.make_tensor("listed", TensorProto.FLOAT16, [2], [1.5, -2])
    parts = np.float16([3]), np.array([[1]])
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, parts), [2])
    nodes = [node("Constant", "", "sparse", sparse_value=sparse), node("Add", "listed sparse")]
    proto = model(nodes, {"listed": np.float16([0, 0])})
    proto.graph.initializer.append(listed)
    assert load(proto)().tolist() == [1.5, 1]


def varied():
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "real"),
        node("DequantizeLinear", "w s", "filters"),
        node("Conv", "real filters", "sums", pads=[1] * 4, strides=[1, 2], group=1),
        node("MaxPool", "sums", "pooled places", kernel_shape=[2, 2], ceil_mode=1),
        node("Pad", "pooled pads", "padded", mode="edge"),
        node("Gather", "padded rows", "picked", axis=2),
        node("Shape", "picked", "shape", start=2),
        node("Concat", "rest shape", "wanted", axis=0),
        node("Reshape", "picked wanted", "matrices"),
        node("Softmax", "matrices", axis=-1),
    ]
    stored = {"s": np.float32(0.1), "z": np.uint8(3), "w": integers(np.int8, 2, 2, 2, 2)}
    stored |= {"pads": [0, 0, 1, 1] * 2, "rows": [2, 0], "rest": [-1]}
    return model(nodes, {"x": normal(1, 2, 4, 4)}, stored, "y places").SerializeToString()


def test_every_cut_is_noticed():
    data = varied()
    # The last field is the opset of a domain that the model does not use.
    for length in range(len(data) - len(b"com.microsoft") - 6):
        with pytest.raises(ag.InputError):
            import_model(data[:length], "model")


def test_changed_bytes_give_a_graph_or_an_error_of_ours():
    data, random, refused = varied(), np.random.default_rng(0), 0
    places = range(0, len(data), 3)
    for place in places:
        changed = bytearray(data)
        changed[place] = random.choice([0, 1, 2, 0x7F, 0xFF, data[place] ^ 1])
        try:
            import_model(bytes(changed), "model")
        except (ag.InputError, ag.UnsupportedError):
            refused += 1
    assert len(places) / 2 < refused < len(places)


def test_names_stay_inert():
    name = 'a"""\n\x1b[2J<script>{0}%s\\'
    shown = name.replace("\n", "\\n").replace("\x1b", "\\x1b")
    product = helper.make_node("MatMul", [name, f"{name}w"], ["y"], name)
    program = load(model([product], {name: X["x"]}, {f"{name}w": W}))
    assert program.inputs[0].name == shown
    np.testing.assert_allclose(program({shown: X["x"]}), X["x"] @ W, atol=1e-5)
    text = program.ir("graph")
    assert str(ag.parse(text)) == text
    product.op_type = name
    with pytest.raises(ag.UnsupportedError) as refusal:
        load(model([product], {name: X["x"]}, {f"{name}w": W}))
    assert "\x1b" not in f"{text}{program.report}{refusal.value}"
    assert "<script>{0}" not in program.report.to_html()
