"""`while`, `case` and `if`, against JAX."""

import numpy as np
import pytest

import augend as ag

jax = pytest.importorskip("jax")

from frontends.stablehlo import modules  # noqa: E402
from frontends.stablehlo.modules import assert_close, normal  # noqa: E402
from jax import lax  # noqa: E402
from jax import numpy as jnp  # noqa: E402

W = normal(4, 4)


def test_a_loop_on_data_with_a_switch_inside():
    def halve(x, which):
        def step(state):
            x, count = state
            return lax.switch(which, [lambda: x / 2, lambda: x / 3, lambda: x - 1]), count + 1

        return lax.while_loop(lambda state: state[0].max() > 1, step, (x, 0))

    program = ag.load(modules.text(halve, normal(3), np.int32(0)))
    for top, which in (0, 0), (40, 0), (40, 1), (40, 2), (9, -5), (9, 7):
        inputs = np.float32([top, -1, 0.5]), np.int32(which)
        assert_close(program(*inputs), jax.jit(halve)(*inputs), rtol=1e-6)


def recurrent(rows):
    return lax.scan(lambda h, x: (jnp.tanh(h @ W + x),) * 2, jnp.zeros(4), rows)


@pytest.mark.slow
def test_a_scan_of_any_length_keeps_its_weights_constant():
    program = ag.load(modules.symbolic(recurrent, "n, 4"))
    for length in 1, 20:
        assert_close(program(normal(length, 4)), recurrent(normal(length, 4)), atol=1e-5)
    assert any(x.shape == W.shape for x in program.constants.values())
    assert "in', f32, (4, 4)" not in program.ir("graph")
    assert "overwrite" in program.ir("graph")  # So no iteration copies the whole result.


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 12])
def test_arrays_that_a_loop_writes_or_also_reads(count):
    def fill(x):
        def step(i, state):
            written, read = state
            put = lax.dynamic_update_slice
            return put(written, read[:2] + i, (2 * i,)), put(read, read[-2:] * 2, (i,))

        return lax.fori_loop(0, count, step, (x, x))

    x = normal(9)
    assert_close(modules.native(modules.text(fill, x), x), fill(x), rtol=1e-6)
    np.testing.assert_array_equal(x, normal(9))


@pytest.mark.slow
def test_a_counted_loop_is_unrolled_for_an_npu():
    def power(x):
        return lax.fori_loop(0, 12, lambda _, x: x * 0.5 + 1, x)

    data, x = modules.text(power, normal(4)), normal(4)
    assert_close(modules.native(data, x, target="ascend-a2"), power(x), rtol=1e-6)


@pytest.mark.slow
def test_if_takes_its_first_body_when_true():
    data = modules.module(
        "(%p: tensor<i1>, %x: tensor<2xf32>) -> tensor<2xf32>",
        '%y = "stablehlo.if"(%p) ({ %n = stablehlo.negate %x : tensor<2xf32>',
        "stablehlo.return %n : tensor<2xf32> }, { stablehlo.return %x : tensor<2xf32> })",
        ": (tensor<i1>) -> tensor<2xf32>",
        "return %y : tensor<2xf32>",
    )
    program, x = ag.load(data), normal(2)
    assert_close((program(True, x), program(False, x)), (-x, x))
