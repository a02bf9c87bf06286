"""Equal layers are lowered once, and each keeps its own proof, name and place."""

import numpy as np
import pytest
from kernels.conv.plain_convolution import wide_conv2d
from support import assert_same, run_everywhere, verdicts

import augend as ag
from augend.backends import lowering
from augend.backends.cpu import register_blocking
from augend.backends.cpu.codegen import outliers
from augend.check import engine
from augend.ir.outlining import outline

RANDOM = np.random.default_rng(0)


def chain(weights):
    def network(x):
        for w in weights:
            x = ag.cast(x @ w, ag.i8, saturate=True)
        return x

    return network


def signs(*shape):
    return RANDOM.integers(-1, 2, shape, np.int8)


def test_inlining_gives_the_program_back():
    program = ag.compile(chain(list(signs(4, 8, 8))), signs(2, 8))
    tile = ag.parse(program.ir("tile"), program.constants)
    outlined = outline(tile)
    # The first reads an input and the last writes a result.
    assert [call.callee for call in outlined.calls] == [0, 1, 1, 2]
    assert outlined.inlined() == tile


@pytest.mark.parametrize(
    ("module", "name"),
    [(lowering, "evaluate"), (register_blocking, "replace_ops"), (engine, "needing_memory")],
)
def test_more_equal_layers_take_no_more_work(module, name, monkeypatch):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or real(*given))

    def count(layers):
        calls.clear()
        ag.compile(chain(list(signs(layers, 8, 8))), signs(2, 8), target="cpu:neon").ir("engine")
        return len(calls)

    assert count(3) == count(7) > 0


def test_each_layer_is_proved_from_its_own_weights_and_its_producers_range():
    x, weights = signs(2, 8), [np.full((8, 8), n, np.int8) for n in (1, 1, 3)]

    def network(x):
        for w, most in zip(weights, (5, 7, 5), strict=True):
            x = ag.cast(ag.minimum(ag.maximum(x @ w, 0), most), ag.i8)
        return x

    program = ag.compile(network, x)
    sums = program.report.to_dict()["accumulators"]
    assert [total["range"] for total in sums] == [[-1024, 1016], [0, 40], [0, 168]]
    assert len({total["name"] for total in sums}) == 3
    run_everywhere(program, x)


def test_of_two_equal_layers_only_the_one_that_can_overflow_is_refused_or_checked():
    x = np.full((1, 4), 127, np.int8)
    low, high = np.ones((4, 4), np.int8), np.full((4, 4), 127, np.int8)
    bias = np.full(4, 2**31 - 1000, np.int32)

    def both(x):
        safe = ag.matmul(x, low, bias=bias)
        unsafe = ag.matmul(x, high, bias=bias)
        return safe, unsafe

    with pytest.raises(ag.AccumulatorOverflowError, match="unsafe = "):
        ag.compile(both, x, overflow="prove")
    program = ag.compile(both, x, overflow="check")
    assert verdicts(program) == ["proved", "checked"]
    assert_same(program(np.ones_like(x))[1], bias[None] + 4 * 127)
    with pytest.raises(ag.AccumulatorOverflowError, match="unsafe = "):
        program(x)


def test_layers_that_share_their_weights_share_the_packed_copy():
    x, w = signs(16, 64), signs(64, 64)
    once, thrice = (ag.compile(chain([w] * count), x) for count in (1, 3))
    assert thrice.stats.packed_bytes == once.stats.packed_bytes > 0


def test_winograd_layers_share_code_and_keep_their_own_ranges():
    x, weights = signs(1, 16, 8, 8), [signs(16, 16, 3, 3) * n for n in (1, 100)]

    def layers(x, y):
        return ag.conv2d(x, weights[0]), ag.conv2d(y, weights[1])

    program, direct = (ag.compile(layers, x, x, target=t) for t in ("cpu:generic", "cpu:i8mm"))
    assert program.ir("tile").count("limits=") >= 2
    callees = [
        c.callee for c in outline(program._compiled.lower().engine.function, (), ["address"]).calls
    ]
    assert callees[: len(callees) // 2] == callees[len(callees) // 2 :]
    assert program.report.to_dict()["accumulators"] == direct.report.to_dict()["accumulators"]
    for result, w in zip(program(x, x), weights, strict=True):
        assert_same(result, wide_conv2d(x, w))


def test_limits_in_a_text_are_enforced_and_not_trusted():
    x = np.arange(-20, 20, dtype=np.int32)
    text = ag.compile(lambda x: ag.cast(x, ag.i64), x).ir("tile")

    def with_limits(limits):
        return ag.parse(text.replace("dtype=i64", f"dtype=i64, limits={limits}"))

    assert_same(run_everywhere(ag.compile(with_limits((-3, 5)), x), x), x.clip(-3, 5).astype(int))
    for wrong in ((5, -3), (1,), (0, 1 << 31)):
        with pytest.raises(ag.KernelError, match="limits are a range of i32"):
            ag.compile(with_limits(wrong), x)


def test_the_function_that_lists_outliers_is_written_once(monkeypatch):
    calls, real = [], outliers._make_list
    monkeypatch.setattr(outliers, "_make_list", lambda panel: calls.append(1) or real(panel))
    program = ag.compile(chain([signs(32, 64), signs(64, 16)]), signs(4, 32), target="cpu:avx2")
    assert program.ir("engine").count("summed=") >= 2
    assert len(calls) == 1
