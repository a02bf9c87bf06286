"""A quantised layer as one kernel: product, bias, rescale and ReLU, with no array in between.

Run it with `python examples/fused_int8_layer.py`.
"""

import timeit

import numpy as np

import augend as ag

X_ZERO, W_ZERO, Y_ZERO, SHIFT = -2, 3, -100, 41


@ag.kernel
def layer(x: ag.Tensor, w: ag.Tensor, bias: ag.Tensor, multiplier: ag.Tensor, y: ag.Out) -> None:
    (m, k), n = x.shape, w.shape[1]
    bm, bn, bk = ag.block_shape(x, w)
    for i, j in ag.parallel(ag.tiles(m, bm), ag.tiles(n, bn)):
        acc = ag.acc((bm, bn), ag.i32)
        for p in ag.tiles(k, bk):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(X_ZERO, W_ZERO))
        sums = ag.drain(acc) + bias[j]
        scaled = ag.rescale(sums, multiplier[j], SHIFT, zero_points=(0, Y_ZERO))
        y[i, j] = ag.maximum(scaled, Y_ZERO)


# No size here is a multiple of anything: the compiler deals with the edges.
rng = np.random.default_rng(0)
x = rng.integers(-128, 128, (37, 1001), np.int8)
w = rng.integers(-128, 128, (1001, 53), np.int8)
bias = rng.integers(-5000, 5000, 53, np.int32)
multiplier = rng.integers(1 << 29, 1 << 30, 53, np.int32)
y = np.empty((37, 53), np.int8)

# Constants are packed once, and their values tighten the proof.
examples = x, ag.const(w), ag.const(bias), ag.const(multiplier), y
program = ag.compile(layer, *examples)
program(x, y)
print(program.report)


def in_numpy() -> np.ndarray:
    sums = (x.astype(np.int64) - X_ZERO) @ (w.astype(np.int64) - W_ZERO) + bias
    scaled = (sums * multiplier + (1 << SHIFT - 1) >> SHIFT) + Y_ZERO
    return np.clip(scaled, Y_ZERO, 127)


assert (y == in_numpy()).all()
for name, call in {"Augend": lambda: program(x, y), "NumPy, in int64": in_numpy}.items():
    print(f"{name}: {min(timeit.repeat(call, number=1, repeat=20)) * 1e6:.0f} us")

# The same source gives the same bits on a simulated NPU.
run = ag.compile(layer, *examples, target="xdna2").simulate(x, np.zeros_like(y))
assert (run.outputs[0] == y).all()
print(f"xdna2: the same bits, in an estimated {run.cycles:,} cycles")
