"""A graph with dimensions has the bits of the one that is compiled for each shape."""

import numpy as np
import pytest

import augend as ag
from tests.dynamic.comparing import assert_like_fixed, assert_same_bits

B, T, P = ag.Dim("batch"), ag.Dim("tokens"), ag.Dim("past", max=300)
rng = np.random.default_rng(0)
W = rng.standard_normal((48, 80)).astype(np.float32)
CODES = rng.integers(-128, 128, (48, 80), np.int8)
FILTERS = rng.standard_normal((24, 8, 3, 3)).astype(np.float32)
DEEP = rng.standard_normal((16, 3, 3, 128)).astype(np.float32)
BYTES = rng.integers(-128, 128, (32, 3, 3, 16), np.int8)


def f32(*shape):
    return ag.Spec(shape, ag.f32)


def u8(*shape):
    return ag.Spec(shape, ag.u8)


def decode(q, past, new):
    keys = ag.concatenate([past, new], axis=1)
    return ag.attention(q, keys, keys), keys


GRAPHS = {
    "elementwise": (lambda x, y: ag.exp(x) * y + 1, f32(B, T), f32(T)),
    "bytes": (lambda x: ag.cast(x // 3, ag.i8), u8(B, T)),
    "transpose": (lambda x: x.transpose(2, 0, 1) + 1, f32(B, 5, T)),
    "size as a number": (lambda x: x * x.shape[0] + ag.arange(x.shape[1]), f32(B, T)),
    "slices": (lambda x: (x[1:] - x[:-1], x[::-2, :3], x[:, -2:]), f32(B, T)),
    "pad and join": (lambda x: ag.concatenate([ag.pad(x, [0, (1, 2)], 7), x], 1), f32(B, T)),
    "sums": (lambda x: (ag.sum(x, 0), ag.sum(x, 1), ag.mean(x)), f32(B, T)),
    "integer sums": (lambda x: (ag.sum(x, 0), ag.sum(x, 1)), u8(B, T)),
    "softmax": (lambda x: (ag.softmax(x), ag.softmax(x, 0)), f32(B, T)),
    "layer norm": (ag.layer_norm, f32(B, T)),
    "dense": (lambda x: ag.gelu(x @ W + W[0]), f32(B, T, 48)),
    "integer dense": (lambda x: ag.matmul(x, CODES, zero_points=(3, 5)), u8(B, T, 48)),
    "product": (lambda a, b: a @ b, f32(B, T), f32(T, P)),
    "transposed product": (lambda a, b: a.T @ b.T, f32(T, B), f32(P, T)),
    "integer product": (lambda a, b: ag.matmul(a, b, zero_points=(3, 5)), u8(B, T), u8(T, P)),
    "wide product": (lambda a, b: a @ b, ag.Spec((B, T), ag.i16), ag.Spec((T, P), ag.i16)),
    "causal attention": (lambda q: ag.attention(q, q, q, causal=True), f32(B, 2, T, 32)),
    "decoding": (decode, f32(2, T, 16), f32(2, P, 16), f32(2, T, 16)),
    "rows of a table": (lambda i: ag.gather(W, i % 48), u8(B, T)),
}
IMAGES = {
    "convolution": (lambda x: ag.conv2d(x, FILTERS, padding=1, stride=2), f32(B, 8, T, P)),
    "pointwise": (lambda x: ag.conv2d(x, FILTERS[..., :1, :1]), f32(B, 8, T, P)),
    "direct": (lambda x: ag.conv2d(x, DEEP, padding=1, layout="NHWC"), f32(B, T, P, 128)),
    "strided direct": (
        lambda x: ag.conv2d(x, DEEP, padding=1, stride=2, layout="NHWC"),
        f32(B, T, P, 128),
    ),
    "depthwise": (lambda x: ag.conv2d(x, FILTERS[:8, :1], padding=1, groups=8), f32(B, 8, T, P)),
    "integer convolution": (
        lambda x: ag.conv2d(x, BYTES, padding=1, zero_points=(7, 0), layout="NHWC"),
        u8(B, T, P, 16),
    ),
    "given filters": (lambda x, w: ag.conv2d(x, w, padding=1), f32(B, 3, T, P), f32(4, 3, 3, 3)),
    "pools": (
        lambda x: (ag.max_pool2d(x, 3, stride=2, padding=1), ag.avg_pool2d(x, 3, padding=1)),
        f32(B, 3, T, P),
    ),
}


def sizes(*triples):
    return [dict(zip(("batch", "tokens", "past"), triple, strict=True)) for triple in triples]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_has_the_bits_of_its_fixed_shapes(name):
    function, *specs = GRAPHS[name]
    assert_like_fixed(function, specs, sizes((1, 1, 1), (2, 0, 3), (0, 3, 0), (11, 71, 70)))


def test_a_bf16_product_has_the_bits_of_its_fixed_shapes():
    """Some CPUs add bf16 products in pairs, which the interpreter does not."""

    def product(a, b):
        return ag.cast(a, ag.bf16) @ ag.cast(b, ag.bf16)

    program, random = ag.compile(product, f32(B, T), f32(T, P)), np.random.default_rng(0)
    for m, k, n in (1, 1, 1), (2, 0, 3), (0, 3, 0), (11, 71, 70):
        a, b = (random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
        assert_same_bits(program(a, b), ag.compile(product, a, b)(a, b))


@pytest.mark.parametrize("name", IMAGES)
def test_a_sliding_window_has_the_bits_of_its_fixed_shapes(name):
    function, *specs = IMAGES[name]
    assert_like_fixed(function, specs, sizes((1, 1, 1), (0, 2, 2), (2, 9, 20)))
