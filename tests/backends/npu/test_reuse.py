"""Operands that stay on the chip while a core's products reuse them."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from export.nki.launching import assert_charged_as_executed, launch
from export.pto.test_text import assert_runs, export_program
from support import assert_same, edgy, wide_matmul

import augend as ag
from augend.driver.targets import all_targets
from calibration.plans import share_of_roofline


def _small(name, cores, **capacities):
    """The chip with fewer cores and smaller memories, so that small products take large plans."""
    target = next(target for target in all_targets() if target.name == name)
    memories = (m._replace(capacity=capacities.get(m.name, m.capacity)) for m in target.memories)
    return replace(target, memories=tuple(memories), hardware=target.fabric._replace(cores=cores))


def _whole_numbers(shape, seed):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(ml_dtypes.bfloat16)


def _panels(program):
    ops = ag.parse(program.ir("engine"), program.constants).body.walk()
    held = (op for op in ops if op.name == "alloc" and "resident" in op.attrs)
    return [op.result.shape for op in held if op.attrs["memory"] != "SBUF"]


def _assert_right_and_exported(program, inputs, expected, folder):
    assert_same(program.simulate(*inputs).outputs[0], expected)
    if program.target.toolchain.format == "nki":
        program.export(folder)
        assert_same(launch(folder, *inputs)[0], expected)
        assert_charged_as_executed(program)
    else:
        export_program(folder, program)
        assert_runs(folder, 2.0**-18)


@pytest.mark.parametrize(
    ("m", "k", "n", "is_partial"),
    [(150, 200, 330, False), pytest.param(140, 1100, 420, True, marks=pytest.mark.slow)],
)
def test_ascend_holds_a_panel_or_as_many_of_its_terms_as_fit(tmp_path, m, k, n, is_partial):
    a, b = _whole_numbers((m, k), 0), _whole_numbers((k, n), 1)
    bias = np.arange(n, dtype=np.float32)
    target = _small("ascend-a2", 2, L1=128 << 10, L0C=16 << 10)
    program = ag.compile(lambda a, b: ag.matmul(a, b, bias=bias), a, b, target=target)
    assert (max(map(max, _panels(program))) < k) == is_partial
    _assert_right_and_exported(program, (a, b), wide_matmul(a, b, bias=bias), tmp_path)


@pytest.mark.parametrize("is_constant", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_trainium_fetches_the_weights_once_for_each_core(tmp_path, is_constant):
    a, b = _whole_numbers((1100, 300), 2), _whole_numbers((300, 200), 3)
    function, inputs = (lambda a: ag.matmul(a, b), (a,)) if is_constant else (ag.matmul, (a, b))
    program = ag.compile(function, *inputs, target="trn2")
    routes = program.report.to_dict()["charged"]["routes"]
    assert routes["HBM -> SBUF.right"]["bytes"] == 2 * b.nbytes
    _assert_right_and_exported(program, inputs, wide_matmul(a, b), tmp_path)


@pytest.mark.slow
def test_trainium_holds_the_chunks_of_an_integer_product(tmp_path):
    rng = np.random.default_rng(4)
    x, w = edgy(rng, (520, 2100), np.int8), edgy(rng, (2100, 40), np.int8)
    program = ag.compile(lambda x: ag.matmul(x, w, zero_points=(3, 0)), x, target="trn2")
    assert _panels(program)
    _assert_right_and_exported(program, (x,), wide_matmul(x, w, 3), tmp_path)


@ag.kernel
def rewriting(x: ag.Tensor, w: ag.Out, y: ag.Out) -> None:
    for i in ag.tiles(len(x), 16):
        y[i] = ag.drain(ag.mma(ag.acc((16, 16), ag.f32), x[i], w))
        w[...] = -w


@pytest.mark.parametrize("target", ["ascend-a2", "trn2"])
def test_an_operand_that_the_loop_writes_is_fetched_each_time(target):
    x, w, y = _whole_numbers((64, 32), 5), _whole_numbers((32, 16), 6), np.zeros((64, 16), "f4")
    signs = np.repeat([1, -1, 1, -1], 16)[:, None]
    expected = signs * wide_matmul(x, w)
    outputs = ag.compile(rewriting, x, w, y, target=target).simulate(x, w.copy(), y).outputs
    assert_same(outputs[1], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "sizes", "least"),
    [
        ("ascend-a2", (3000, 3500, 3000), 0.78),
        ("ascend-a2", (48, 70000, 80), 0.45),
        ("trn2", (4000, 3000, 5000), 0.7),
        ("trn2", (4, 5000, 4000), 0.6),
        ("trn2", (64, 70000, 64), 0.4),
    ],
)
def test_products_come_near_the_roofline(target, sizes, least):
    a, b = ag.Spec(sizes[:2], ag.bf16), ag.Spec(sizes[1:], ag.bf16)
    assert share_of_roofline(ag.compile(ag.matmul, a, b, target=target)) >= least


@pytest.mark.parametrize(
    ("dtype", "zeros"), [(np.int8, (0, 0)), (np.uint8, (9, 0)), (np.int8, (1, 5))]
)
def test_trainium_converts_an_integer_operand_once_or_as_it_moves(tmp_path, dtype, zeros):
    rng = np.random.default_rng(7)
    a, b = edgy(rng, (4, 2176), dtype), edgy(rng, (2176, 24), dtype)
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=zeros), a, b, target="trn2")
    fetched = program.report.to_dict()["charged"]["routes"]["HBM -> SBUF.right"]["bytes"]
    assert zeros[1] or fetched == b.nbytes
    _assert_right_and_exported(program, (a, b), wide_matmul(a, b, *zeros), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ascend-a2", "trn2"])
def test_a_split_product_is_exported_as_it_was_charged(tmp_path, target):
    a, b = _whole_numbers((16, 40000), 8), _whole_numbers((40000, 16), 9)
    program = ag.compile(ag.matmul, a, b, target=target)
    assert "is summed across the cores" in " ".join(program.report.to_dict()["notes"])
    _assert_right_and_exported(program, (a, b), wide_matmul(a, b), tmp_path)
