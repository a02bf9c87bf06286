"""Gathers, dynamic slices and updates, with starts inside and outside the array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontends.stablehlo import modules
from frontends.stablehlo.modules import assert_close, module, normal, symbolic
from jax import lax

import augend as ag

pytestmark = pytest.mark.usefixtures("in_process")

X = normal(5, 6, 4)
PLACES = np.int32([[0, 4, -1], [7, -9, 2], [3, 3, 1], [2**31 - 1, -(2**31), 5], [1, 2, 0]])


def gathers(x, i):
    boxes = lax.GatherDimensionNumbers((0, 2), (1,), (2, 1, 0))
    return (
        jnp.take(x, i, axis=0),
        jnp.take(x, i, axis=1, mode="clip"),
        x[i, :, i],
        x[1:, i[0], :3],
        jnp.take_along_axis(x, i[:, :, None], 1),
        jax.vmap(lambda row, at: lax.dynamic_slice(row, at[:2], (2, 3)))(x, i),
        lax.gather(x, i, boxes, (2, 1, 3), mode="clip"),
    )


def slices(x, i):
    return tuple(
        result
        for at in (i[0], i[1], i[3], (1, i[4, 1], 9))
        for result in (
            lax.dynamic_slice(x, at, (2, 3, 4)),
            lax.dynamic_slice(x, at, (x.shape[0], 1, 2)),
            lax.dynamic_update_slice(x, -x[:2, :3, :3], at),
            lax.dynamic_update_slice(x, -x[:, :1], at),
        )
    )


def scatters(x, i):
    return (
        x.at[i[0, 1]].set(1.0),
        x.at[i[1, 0]].set(1.0),
        x.at[:, i[0, 2]].add(x[:, 0]),
        x.at[1:3, i[1, 2], 1:].multiply(3.0),
        x.at[i[4, 0], i[4, 1]].max(0.0),
        (x > 0).at[2].set(True),
    )


@pytest.mark.parametrize(
    "run", [modules.interpreted, pytest.param(modules.native, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("is_symbolic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", [gathers, slices, scatters])
def test_like_jax(function, is_symbolic, run):
    if is_symbolic:
        data = symbolic(function, "a, b, 4", "i32 a, 3", constraints=["a >= 5", "b >= 3"])
    else:
        data = modules.text(function, X, PLACES)
    assert_close(run(data, X, PLACES), jax.jit(function)(X, PLACES))


def test_index_vectors_along_the_first_axis():
    data = module(
        "(%x: tensor<5x6x4xf32>, %i: tensor<2x5xi8>) -> tensor<5xf32>",
        """%0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 1, 1>,
            dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1, 2],
                operand_batching_dims = [0], start_indices_batching_dims = [1],
                start_index_map = [2, 1], index_vector_dim = 0>
        } : (tensor<5x6x4xf32>, tensor<2x5xi8>) -> tensor<5xf32>""",
        "return %0 : tensor<5xf32>",
    )
    i = np.int8([[0, 3, 127, -128, 1], [5, -1, 2, 6, 4]])
    assert_close(modules.native(data, X, i), X[range(5), i[1].clip(0, 5), i[0].clip(0, 3)])


def test_an_update_that_overflows_only_outside_its_slice():
    x, function = np.int32([2**31 - 1, 5]), lambda x, i: x.at[i].add(7)
    modules.assert_like_jax(function, x, np.int32(1))


def many_slices(x, i):
    return (
        x.at[i].add(x[i] * 2),
        x.at[i[:, 0], 1:4, i[:, 1]].max(0.5),
        x.at[:, i[2, 1:]].set(-x[:, :2]),
        jax.vmap(lambda row, at: row.at[at].multiply(3.0))(x, i),
        (x > 0).astype(np.int32).at[i[1]].add(7),
    )


@pytest.mark.slow
def test_many_slices_are_scattered_as_in_jax():
    modules.assert_like_jax(many_slices, X, PLACES)


@pytest.mark.slow
def test_running_sums_and_maxima_take_any_length():
    def running(x):
        return jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True), jnp.cumsum(x > 0, 1)

    program = ag.load(symbolic(running, "a, b"))
    for x in (normal(1, 1), normal(3, 700)):
        assert_close(program(x), running(x), atol=1e-4)
