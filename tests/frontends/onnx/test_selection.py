"""TopK, NonZero, Compress, Unique and NonMaxSuppression."""

import numpy as np
import pytest
from frontends.onnx.graphs import (
    assert_agree,
    integers,
    load,
    model,
    node,
    normal,
    onnx_runtime,
    results,
)
from onnx.reference import ReferenceEvaluator

import augend as ag
from tests.dynamic.comparing import assert_passes_agree, assert_same_bits
from tests.support import PATHS, edgy

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1])


def with_ties(*shape):
    rng = np.random.default_rng(shape)
    return np.where(rng.random(shape) < 0.3, rng.choice(SPECIAL, shape), normal(*shape))


def both_ends(inputs, constants=(), shapes=(), axis=-1):
    nodes = [node("TopK", "x k", f"v{n} i{n}", largest=n, axis=axis) for n in (0, 1)]
    return model(nodes, inputs, constants, "v0 i0 v1 i1", shapes=shapes)


def test_top_k_is_stable_and_takes_nan_for_the_largest():
    inputs = {"x": with_ties(3, 1100)}
    proto = both_ends(inputs, {"k": np.int64([400])})
    assert_same_bits(load(proto)(inputs), tuple(onnx_runtime(proto, inputs)))
    with pytest.raises(ag.InputError, match="K is 1101"):
        load(both_ends(inputs, {"k": np.int64([1101])}))


@pytest.mark.slow
@pytest.mark.parametrize("target", PATHS)
def test_every_pass_keeps_the_order_of_the_largest_integers(target):
    inputs = {"x": edgy(np.random.default_rng(0), (40, 2), np.int64)}
    proto = both_ends(inputs, {"k": np.int64([40])}, axis=0)
    program = load(proto, target=target)
    assert_same_bits(program(inputs), tuple(onnx_runtime(proto, inputs)))
    if target == PATHS[0]:
        short = {"x": inputs["x"][:34, :1]}
        assert_passes_agree(load(both_ends(short, {"k": np.int64([3])}, axis=0)), [short["x"]])


@pytest.mark.slow
def test_top_k_takes_any_size_and_any_k():
    inputs = {"x": normal(1, 1), "k": np.int64([1])}
    program = load(proto := both_ends(inputs, shapes={"x": "ab"}), threads=2)
    for rows, length, k in (
        (0, 3, 2),
        (2, 0, 0),
        (1, 1, 1),
        (5, 32, 0),
        (9, 33, 33),
        (70, 1025, 9),
    ):
        inputs = {"x": with_ties(rows, length), "k": np.int64([k])}
        assert_same_bits(program(inputs), tuple(onnx_runtime(proto, inputs)))
    for k in (-1, 1026):
        with pytest.raises(ag.InputError, match=f"K is {k}"):
            program(inputs | {"k": np.int64([k])})


def test_an_npu_refuses_to_sort():
    with pytest.raises(ag.UnsupportedError, match=r"TopK 'v0' and 1 other: trn2 cannot sort"):
        load(both_ends({"x": normal(9)}, {"k": np.int64([2])}), target="trn2")


@pytest.mark.parametrize(
    "shapes", [(), pytest.param({"x": "abc", "c": "n"}, marks=pytest.mark.slow)]
)
def test_nonzero_and_compress_keep_what_the_data_says(shapes):
    nodes = [
        node("NonZero", "x"),
        node("Compress", "x c", "z", axis=1),
        node("Compress", "x c", "w"),
    ]
    program = None
    for shape in ((3, 50, 2), (0, 2, 2), (2, 0, 1), (1, 1, 1))[: 4 if shapes else 1]:
        for share in (0, 0.4, 1):
            rng = np.random.default_rng(0)
            x = np.where(rng.random(shape) < share, with_ties(*shape), 0)
            inputs = {"x": x, "c": rng.random(shape[1] + 2) < share}
            proto = model(nodes, inputs, (), "y z w", shapes=shapes)
            program = program or load(proto)
            assert_same_bits(program(inputs), tuple(onnx_runtime(proto, inputs)))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"sorted": 0}, {"axis": 1}, {"axis": 0, "sorted": 0}])
def test_unique_takes_any_size(options):
    nodes, program = [node("Unique", "x", "y i j n", **options)], None
    for shape in ((1, 1), (5, 70), (70, 3), (0, 0)):
        inputs = {"x": integers(np.int8, *shape) >> 7}
        proto = model(nodes, inputs, (), "y i j n", shapes={"x": "ab"})
        program = program or load(proto, shapes={"x": (ag.Dim("a", 99), ag.Dim("b", 99))})
        assert_agree(program(inputs), ReferenceEvaluator(proto).run(None, inputs))


@pytest.mark.slow
def test_unique_takes_a_product_of_unbounded_dimensions():
    inputs = {"x": np.round(normal(5, 3))}
    program = load(
        model([node("Unique", "x", "y i j n")], inputs, (), "y i j n", shapes={"x": "ab"})
    )
    assert_agree(program(inputs), np.unique(inputs["x"].ravel(), True, True, True))


@pytest.mark.slow
def test_all_nans_are_one_value():
    inputs = {"x": with_ties(100)}
    program = load(model([node("Unique", "x", "y i j n")], inputs, (), "y i j n"))
    assert_agree(program(inputs), np.unique(inputs["x"], True, True, True))


def detections(images, classes, count, most=7, overlap=0.3, floor=-0.5):
    return {
        "boxes": normal(images, count, 4) + np.float32([0, 0, 1, 1]),
        "scores": np.round(normal(images, classes, count, seed=1), 1),
        "most": np.int64([most]),
        "overlap": np.float32([overlap]),
        "floor": np.float32([floor]),
    }


def test_suppression_agrees_with_onnx_runtime():
    inputs = detections(2, 3, 90)
    proto = model([node("NonMaxSuppression", " ".join(inputs))], inputs)
    program = load(proto)
    for change in ({}, {"most": 2**63 - 1}, {"most": -1}, {"floor": 9}, {"overlap": 0}):
        inputs = detections(2, 3, 90, **change)
        assert_agree(results(program, inputs), onnx_runtime(proto, inputs))
    with pytest.raises(ag.InputError, match="IoU threshold"):
        program(detections(2, 3, 90, overlap=1.5))


@pytest.mark.slow
def test_suppression_takes_any_size_and_folds_constants():
    shapes, program = {"boxes": ("a", "n", 4), "scores": "abn"}, None
    nodes = [node("NonMaxSuppression", "boxes scores most overlap", center_point_box=1)]
    for sizes in ((1, 1, 1), (0, 2, 3), (2, 0, 3), (2, 2, 0), (1, 2, 1100), (2, 2, 30)):
        constants = detections(*sizes, most=40)
        inputs = {name: constants.pop(name) for name in shapes}
        proto = model(nodes, inputs, constants, shapes=shapes)
        program = program or load(proto)
        assert_agree(results(program, inputs), expected := onnx_runtime(proto, inputs))
    assert_agree(results(load(model(nodes, {}, constants | inputs)), {}), expected)
