"""The symbolic shapes of jax.export: one compile serves every size."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontends.stablehlo import modules
from frontends.stablehlo.modules import as_tuple, assert_close, module, normal, symbolic
from jax import lax

import augend as ag
from augend.errors import InputError, UnsupportedError
from augend.frontends import import_model
from augend.interp import interpret

pytestmark = pytest.mark.usefixtures("in_process")
slow = pytest.mark.slow

W1, W2 = normal(24, 32) / 5, normal(32, 10) / 5
FILTERS, DEEPER = normal(3, 3, 3, 8) / 5, normal(3, 3, 8, 8) / 8
WORDS, PLACES, QKV, MIX = normal(50, 16), normal(40, 16), normal(3, 16, 16) / 4, normal(16, 16) / 4
NHWC = "NHWC", "HWIO", "NHWC"


def mlp(x):
    h = jax.nn.relu(x @ W1)
    return jax.nn.softmax((h - h.mean(0)) @ W2)


def cnn(x):
    h = jax.nn.relu(lax.conv_general_dilated(x, FILTERS, (2, 2), "SAME", dimension_numbers=NHWC))
    h = lax.reduce_window(h, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    h += lax.conv_general_dilated(h, DEEPER, (1, 1), "SAME", dimension_numbers=NHWC)
    return h, h.mean((1, 2))


def transformer(x):
    ids, (batch, length) = x, x.shape
    x = jnp.take(WORDS, ids, axis=0) + jnp.asarray(PLACES)[:length]
    q, k, v = ((jax.nn.standardize(x) @ w).reshape(batch, length, 2, 8) for w in QKV)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.float32(8**0.5)
    weights = jax.nn.softmax(jnp.where(jnp.tril(jnp.ones((length, length), bool)), scores, -1e9))
    x += jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
    logits = jax.nn.log_softmax(jax.nn.gelu(x @ MIX, approximate=False) @ WORDS.T)
    return logits[:, -1], jnp.take_along_axis(logits, ids[..., None], -1)


def compiled(data, shapes=None):
    return ag.load(data, shapes=shapes)


def interpreted(data, shapes=None):
    return partial(interpret, import_model(data, "model", shapes))


def assert_serves(function, data, inputs, load):
    """It agrees with JAX, and has the bits of the same file with fixed shapes."""
    program = load(data)
    for x in inputs:
        results = as_tuple(program(x))
        assert_close(results, jax.jit(function)(x), rtol=1e-5, atol=2e-5)
        assert_close(results, load(data, {"x": x.shape})(x))
    return program


def tokens(*shape):
    return np.random.default_rng(0).integers(0, 50, shape, np.int32)


@pytest.mark.parametrize(
    ("function", "spec", "calls"),
    [
        (mlp, "b, 24", [normal(1, 24), normal(19, 24)]),
        pytest.param(
            cnn, "b, h, w, 3", [normal(*n, 3) for n in ((1, 1, 2), (2, 9, 20))], marks=slow
        ),
        pytest.param(transformer, "i32 b, t", [tokens(1, 1), tokens(3, 37)], marks=slow),
    ],
    ids=["mlp", "cnn", "transformer"],
)
def test_one_compile_serves_every_size(function, spec, calls):
    data = symbolic(function, spec, constraints=["t <= 40"] * (function is transformer))
    assert assert_serves(function, data, calls, compiled).stats.compiles == 0


def transposed_convolution(x):
    return lax.conv_transpose(x[None, :, :, None], FILTERS[:, :, :1], (2, 2), "SAME")


FUNCTIONS = {
    "sizes as values": lambda x: (x.mean(1), x.var(0), x * x.shape[0] + x.shape[1] // 2 % 3),
    "reshapes": lambda x: (x.reshape(-1), jnp.concatenate([x, x]).reshape(2, -1), x.T[::-1]),
    "slices": lambda x: (
        x[1:],
        x[:, ::2],
        x[-1],
        x[:, : x.shape[1] // 2],
        x[:3],
        jnp.roll(x, 1, 1),
    ),
    "pads": lambda x: (
        jnp.pad(x, ((1, x.shape[1]), (0, -x.shape[1] % 4))),
        lax.pad(x, 7.0, ((-1, 2, 0), (1, 0, 2))),
    ),
    "iotas": lambda x: (jnp.tril(x), jnp.arange(x.size), jnp.eye(x.shape[0]) @ x),
    "norms": lambda x: (
        jax.nn.standardize(x),
        jax.nn.softmax(x),
        x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6),
    ),
    "windows": lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), "SAME"),
    "transposed convolution": transposed_convolution,
    "updates": lambda x: (x.at[-1].set(2.0), x.at[:, 1:].add(x[:, :-1])),
}


@pytest.mark.parametrize("load", [interpreted, pytest.param(compiled, marks=slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_operations(name, load):
    inputs = [normal(5, 6)] if load is interpreted else [normal(1, 1), normal(18, 70)]
    assert_serves(FUNCTIONS[name], symbolic(FUNCTIONS[name], "a, b"), inputs, load)


def test_assertions_are_checked_before_anything_runs():
    def function(x, y, z):
        return x.reshape(2, -1).sum() + y.sum() + z.sum()

    program = ag.load(symbolic(function, "2*n", "a", "a + b", constraints=["a >= 3", "a <= 9"]))
    assert [str(x.shape[0]) for x in program.inputs] == ["2*n", "a", "b + a"]
    assert program(*(np.ones(n, np.float32) for n in (4, 3, 4))) == 11
    for sizes, problem in {
        (5, 3, 4): r"'2\*n' is 5",
        (0, 3, 4): r"'2\*n' is 0.*at least 2",
        (4, 2, 4): "'a' is 2.*at least 3",
        (4, 10, 11): "'a' is 10.*at most 9",
        (4, 5, 5): r"'b \+ a' is 5",
    }.items():
        with pytest.raises(InputError, match=problem):
            program(*(np.ones(n, np.float32) for n in sizes))


def test_given_shapes():
    data = symbolic(lambda x, y: x + y, "batch, 3", "batch, 1")
    assert ag.load(data, shapes={"x": (4, 3)}).inputs[1].shape == (4, 1)
    rows = ag.Dim("rows", max=8)
    assert ag.load(data, shapes={"x": (rows, 3)}).outputs[0].shape == (rows, 3)
    with pytest.raises(InputError, match=r"do not suit the model.*\(= 5\).*'batch' \(= 4\)"):
        ag.load(data, shapes={"x": (4, 3), "y": (5, 1)})
    with pytest.raises(InputError, match=r"'x' \[batch, 3\].*--shape x=1x3"):
        ag.load(data, target="trn2")


def test_what_needs_a_number_names_the_dimension():
    with pytest.raises(UnsupportedError, match=r"reduce_window at .*give 'n' a fixed size"):
        ag.load(
            symbolic(
                lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, x.shape, (1,), "VALID"), "n"
            )
        )
    with pytest.raises(UnsupportedError, match=r"constraint a \* b <= 9.*give 'a'.* 'b' a fixed"):
        ag.load(symbolic(jnp.sum, "a, b", constraints=["a * b <= 9"]))


V, N = "tensor<?xf32>", "tensor<1xi32>"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f"add %x, %y : {V}", r"an operand has shape \[1\], not \[4\]"),
        (f"dynamic_reshape %x, %n : ({V}, {N}) -> {V}", "cannot be reshaped"),
        (f"dynamic_broadcast_in_dim %x, %n, dims = [0] : ({V}, {N}) -> {V}", "does not broadcast"),
        (f"real_dynamic_slice %x, %n, %n, %n : ({V}, {N}, {N}, {N}) -> {V}", "slice is outside"),
        (f"dynamic_reshape %x, %given : ({V}, {N}) -> {V}", "depend on data"),
        (f"custom_call @shape_assertion(%x) : ({V}) -> {V}", "other operands or results"),
    ],
)
def test_what_the_verifier_cannot_see(line, problem):
    data = module(
        f"(%x: {V}, %y: {V}, %given: {N}) -> {V}",
        f"%n = stablehlo.constant dense<5> : {N}",
        f"%0 = stablehlo.{line}",
        f"return %0 : {V}",
    )
    with pytest.raises((InputError, UnsupportedError), match=problem):
        ag.load(data, shapes={"arg0": (4,), "arg1": (1,)})


def test_dimensions_without_names():
    data = module(
        f"(%x: {V}, %y: {V}) -> {V}", f"%0 = stablehlo.add %x, %y : {V}", f"return %0 : {V}"
    )
    for x in normal(0), normal(5):
        assert_close(modules.interpreted(data, x, x), x + x)
