"""Programs that every exporter is tried on, and a reader of what all exports have."""

import json

import ml_dtypes
import numpy as np

import augend as ag
from augend.numerics.dtypes import as_dtype


def _values(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(-128 * (np.dtype(dtype).kind == "i"), 128, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def _int8_layer():
    w, bias = _values((70, 45), np.int8), _values(45, np.int32) * 50
    multiplier = (1 << 30) + 1000 * np.arange(45, dtype=np.int32)

    def int8_layer(x):
        sums = ag.matmul(x, w, zero_points=(-2, 3), bias=bias)
        return ag.maximum(ag.rescale(sums, multiplier, 40, zero_points=(0, -5)), -5)

    return int8_layer, _values((37, 70), np.int8)


def _float_layer(dtype):
    w, bias = _values((200, 48), dtype), _values(48, np.float32)
    return lambda x: ag.maximum(ag.matmul(x, w, bias=bias), 0), _values((20, 200), dtype)


def _convolution(dtype, groups=1, **more):
    w = _values((8, 8 // groups, 3, 3), dtype)
    return lambda x: ag.conv2d(x, w, padding=1, groups=groups, **more), _values((1, 8, 9, 9), dtype)


def _softmax(x):
    grown = ag.exp(x - ag.max(x, 1, keepdims=True))
    return grown / ag.sum(grown, 1, keepdims=True)


def _waves(x):
    angles = x * ag.exp(ag.arange(0, 80, 10, dtype=ag.f32))
    return ag.concatenate([ag.sin(angles), ag.cos(angles)], 1)


def _attention_block(x):
    q = ag.cast(ag.layer_norm(x, _values(16, np.float32), 0.5), ag.bf16)
    y = ag.cast(ag.attention(q, q[:1], q[:1], mask=x[0, :, 0] > -1, causal=True), ag.f32)
    return ag.sigmoid(ag.gelu(ag.rms_norm(y)))


def _bits_and_places(x):
    exponents = ag.bitcast(x, ag.i32) >> 23 & 255
    halves = ag.bitcast(ag.cast(x, ag.bf16), ag.u16)
    powers = ag.bitcast(exponents << 23, ag.f32)
    return ag.argmax(powers, 1, keepdims=True) + ag.cumsum(exponents, 0, out_dtype=ag.i32) + halves


CASES = {
    "int8 product": lambda: (
        lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)),
        _values((32, 64), np.int8),
        _values((64, 32), np.int8),
    ),
    "int8 layer": _int8_layer,
    "f32 layer": lambda: _float_layer(np.float32),
    "f16 layer": lambda: _float_layer(np.float16),
    "bf16 layer": lambda: _float_layer(ml_dtypes.bfloat16),
    "f32 convolution": lambda: _convolution(np.float32),
    "int8 convolution": lambda: _convolution(np.int8, stride=2, zero_points=(5, 0)),
    "int8 depthwise": lambda: _convolution(np.int8, groups=8, zero_points=(5, 0)),
    "row sums": lambda: (lambda x: ag.sum(x, 1), _values((19, 100), np.float32)),
    "column maxima": lambda: (lambda x: ag.max(x, 0), _values((19, 100), np.float32)),
    "integer sums": lambda: (lambda x: ag.sum(x, 1, out_dtype=ag.i32), _values((9, 70), np.int8)),
    "average pool": lambda: (lambda x: ag.avg_pool2d(x, 2), _values((1, 4, 8, 8), np.float32)),
    "softmax": lambda: (_softmax, _values((5, 33), np.float32)),
    "sines and cosines": lambda: (_waves, _values((3, 8), np.float32)),
    "bits and places": lambda: (_bits_and_places, _values((3, 16), np.float32)),
    "bf16 attention block": lambda: (_attention_block, _values((2, 6, 16), np.float32)),
}
"""Each gives a function and its examples."""
LONG = ("sines and cosines", "bits and places", "bf16 attention block")


def exported(case, folder, phases=True, **options):
    """Exports a case, and gives its manifest."""
    ag.compile(*CASES[case](), **options).export(folder, phases=phases)
    return manifest_of(folder)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def arrays_of(folder, key):
    """The buffers' "file" or "expected" arrays, by name."""
    return {
        buffer["name"]: np.fromfile(folder / buffer[key], as_dtype(buffer["dtype"]).numpy).reshape(
            buffer["shape"]
        )
        for buffer in manifest_of(folder)["buffers"]
        if buffer[key]
    }
