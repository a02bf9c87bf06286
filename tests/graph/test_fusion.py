"""What `fuse` holds in memory, and where `lay_out` puts it."""

import numpy as np
import pytest
from support import assert_same, run_everywhere

import augend as ag
from augend.driver.pipeline import lower
from augend.ir.expressions import tree

RANDOM = np.random.default_rng(0)


def small(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def after(name, program):
    seen = {}
    lower(program._compiled.function, program._compiled.options, seen.setdefault)
    return seen[name]


def groups(graph):
    """For each store, the names of the steps that it computes."""
    trees = (tree(op.operands[1]) for op in graph.body.walk() if op.name == "store")
    names = ([op.attrs.get("fn", op.name) for op in ops] for ops in trees)
    return [[name for name in ops if name not in ("load", "const", "view")] for ops in names]


def buffers(graph):
    return [op.result.shape for op in graph.body.ops if op.name == "alloc"]


def test_an_epilogue_joins_its_product_through_a_transpose_and_is_written_to_the_result():
    a, b, c = small(5, 4), small(4, 3), small(3, 5)
    program = ag.compile(lambda a, b, c: ag.maximum((a @ b).T + c, 0), a, b, c)
    assert_same(run_everywhere(program, a, b, c), np.maximum((a @ b).T + c, 0))
    assert groups(after("fuse", program)) == [["contract", "add", "max"], []]
    assert groups(after("lay_out", program)) == [["contract", "add", "max"]]
    assert buffers(after("lay_out", program)) == []


def test_a_cheap_value_is_computed_by_each_user_and_a_slow_one_is_held():
    x = small(4, 4)
    cheap = ag.compile(lambda x: ((y := -x) + 1, y.T * 2), x)
    slow = ag.compile(lambda x: ((y := x / 2) + 1, y.T * 2), x)
    assert groups(after("lay_out", cheap)) == [["neg", "add"], ["neg", "mul"]]
    assert groups(after("lay_out", slow)) == [["div"], ["add"], ["mul"]]
    assert_same(run_everywhere(slow, x)[1], x.T)


@pytest.mark.parametrize(("target", "regions"), [("cpu", 1), ("trn2", 0)])
def test_only_a_processor_fuses_steps_along_rows(target, regions):
    x = small(3, 8)
    program = ag.compile(lambda x: x - ag.max(x * x, 1, keepdims=True), x, target=target)
    assert_same(run_everywhere(program, x), x - (x * x).max(1, keepdims=True))
    assert [op.name for op in after("fuse", program).body.ops].count("rows") == regions


def test_a_convolution_writes_inside_the_next_ones_padding_with_channels_last():
    x, first, second = small(1, 2, 4, 5), small(3, 2, 1, 1), small(2, 3, 3, 3)
    program = ag.compile(lambda x: ag.conv2d(ag.conv2d(x, first), second, padding=1), x)
    middle = np.pad(np.einsum("chw,oc->ohw", x[0], first[..., 0, 0]), ((0, 0), (1, 1), (1, 1)))
    boxes = np.lib.stride_tricks.sliding_window_view(middle, (3, 3), (1, 2))
    assert_same(run_everywhere(program, x)[0], np.einsum("chwij,ocij->ohw", boxes, second))
    assert (1, 3, 4, 5) not in buffers(after("lay_out", program))
    assert (1, 6, 7, 3) in buffers(after("lay_out", program))


def test_a_tensor_that_is_written_keeps_its_old_value_for_what_loaded_it():
    text = """
@op.graph("swap")
def swap(x: op.tensor("out", f32, (2, 2)), y: op.tensor("result", f32, (2, 2))):
    old = op.load(x)
    zero = op.const(value=0.0, dtype=f32, shape=())
    square = op.contract(zero, old, old, dtype=f32, name="square")
    op.store(x, square)
    negated = op.map(old, fn="neg")
    op.store(y, negated)
"""
    x = np.float32([[1, 2], [3, 4]])
    square, negated = ag.compile(ag.parse(text), x)(x.copy())
    assert_same(square, x @ x)
    assert_same(negated, -x)


def test_an_empty_value_can_be_held():
    a, b = small(2, 5, 0), small(2, 0, 6)
    program = ag.compile(lambda a, b: ag.softmax(a) @ b, a, b)
    assert_same(run_everywhere(program, a, b), np.zeros((2, 5, 6)))


@pytest.mark.parametrize("name", ["fuse", "lay_out"])
def test_a_graph_that_is_already_fused_is_refused(name):
    x = small(2, 2)
    graph = after(name, ag.compile(lambda x: x @ x @ x, x))
    with pytest.raises(ag.AugendError, match="the compiler"):
        ag.compile(ag.parse(str(graph)), x)


def test_a_slow_operand_of_several_products_is_computed_once_under_its_view():
    x, v, w = small(2, 3, 4), small(4, 5), small(4, 6)
    program = ag.compile(lambda x: ((y := (x / 2).reshape(6, 4)) @ v, y @ w), x)
    assert groups(after("lay_out", program)) == [["div"], ["contract"], ["contract"]]
    assert_same(program(x)[1], (x / 2).reshape(6, 4) @ w)


def test_a_mask_of_i64_is_converted_before_the_rows_that_share_it():
    x, mask = small(32, 8), RANDOM.integers(0, 2, 32)
    program = ag.compile(lambda x, mask: ag.softmax(x @ x.T + ag.cast(mask, ag.f32)) @ x, x, mask)
    assert groups(after("fuse", program))[0] == ["cast"]
    run_everywhere(program, x, mask)
