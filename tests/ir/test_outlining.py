"""Equal layers are lowered once, and each keeps its own proof, name and place."""

import numpy as np
import pytest
from support import assert_same, run_everywhere, verdicts

import augend as ag
from augend.backends import lowering
from augend.backends.cpu import register_blocking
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
