"""Flash attention: one kernel for five kinds of chip, beside the library's `ag.attention`.

A block of queries meets one block of keys at a time, so the scores are never stored whole. All
that differs between the targets is in their plans.
"""

import math
import time
import timeit
from typing import Any, NamedTuple

import numpy as np

import augend as ag

Tile = Any


def power_of_two(x: Tile) -> Tile:
    """`2 ** (x / 2**23)` within 1e-4, for x up to 0, on a core that has no f32 multiplier.

    As an integer, x has an f32's exponent in its high bits. A cubic makes the rest its fraction.
    """
    power = ag.minimum(ag.maximum(ag.cast(x, ag.i32, saturate=True), -127 << 23), 0)
    rest, fraction = power & 0x7FFFFF, 0
    for term in (0.077067, 0.227645, 0.695117):
        fraction = ag.rescale(rest, fraction + round(term * 2**23), 23, out_dtype=ag.i32)
    return ag.bitcast((power & ~0x7FFFFF) + (127 << 23) + fraction, ag.f32)


def dot(a: Tile, b: Tile) -> Tile:
    return ag.drain(ag.mma(ag.acc((len(a), b.shape[1]), ag.f32), a, b))


def kept(tile: Tile) -> Tile:
    """Holds a tile that is used again, so that it is computed or fetched only once."""
    place = ag.scratch(tile.shape, tile.dtype)
    place[...] = tile
    return place


class Plan(NamedTuple):
    dtype: Any  # The type that the target multiplies fastest.
    queries: int
    keys: int
    is_plain: bool = False  # Its cores are slow to multiply f32, and to transpose.


PLANS = {
    "cpu": Plan(ag.f32, 64, 1024),
    "ascend-a2": Plan(ag.bf16, 128, 2048),
    "trn2": Plan(ag.bf16, 256, 2048),
    "etsoc1": Plan(ag.f16, 256, 256),
    "xdna2": Plan(ag.bf16, 16, 128, is_plain=True),
}


@ag.kernel
def flash(q: ag.Tensor, k: ag.Tensor, v: ag.Tensor, y: ag.Out, plan: Plan) -> None:
    heads, tokens, depth = q.shape
    exp, unit = (power_of_two, 2**23 / math.log(2)) if plan.is_plain else (ag.exp, 1)
    keys = k.transpose(0, 2, 1)
    if plan.is_plain:
        keys = ag.scratch(keys.shape, k.dtype)
        for h, j in ag.parallel(range(heads), ag.tiles(tokens, plan.keys)):
            keys[h, :, j] = k[h, j].T
    for h, i in ag.parallel(range(heads), ag.tiles(tokens, plan.queries)):
        queries = q[h, i]
        # For each query: the highest score so far, the sum of the weights, and the weighted values.
        top = ag.full((len(queries), 1), -3e38)
        total, sums = ag.zeros(top.shape), ag.zeros(queries.shape)
        for j in ag.tiles(tokens, plan.keys):
            scores = kept(dot(queries, keys[h, :, j]) * (unit / math.sqrt(depth)))
            higher = ag.maximum(top, ag.max(scores, axis=1, keepdims=True))
            # What has been summed so far was relative to a lower score, and so fades.
            weights, fade = kept(exp(scores - higher)), kept(exp(top - higher))
            total = total * fade + ag.sum(weights, axis=1, keepdims=True)
            top, sums = higher, sums * fade + dot(ag.cast(weights, v.dtype), v[h, j])
        y[h, i] = sums * kept(1 / total)


def quickest(program: ag.Program, *arrays: np.ndarray) -> float:
    """An NPU's time is an estimate, and the CPU's is measured."""
    if program.target.is_simulated:
        return program.report.to_dict()["estimate"]["seconds"]
    return min(timeit.repeat(lambda: program(*arrays), timer=time.process_time, number=1, repeat=3))


rng = np.random.default_rng(0)
print(f"{'':10} {'error':>7} {'this kernel':>12} {'ag.attention':>12}")
for target, plan in PLANS.items():
    options = {"target": target, "threads": 1} if target == "cpu" else {"target": target}

    # A short sequence in small blocks is quick to simulate.
    q, k, v, y = rng.standard_normal((4, 1, 96, 32)).astype(plan.dtype.numpy)
    small = ag.compile(flash, q, k, v, y, plan._replace(queries=32, keys=32), **options)
    result = small(q, k, v, y) if target == "cpu" else small.simulate(q, k, v, y).outputs[0]
    weights = np.exp(q.astype(float) @ k.astype(float).transpose(0, 2, 1) / math.sqrt(32))
    error = abs(result - weights @ v.astype(float) / weights.sum(2, keepdims=True)).max()
    assert error < (1e-5 if target == "cpu" else 1e-2)

    x = rng.standard_normal((8, 2048, 128), np.float32).astype(plan.dtype.numpy)
    ours = quickest(ag.compile(flash, x, x, x, x, plan, **options), x, x, x, x.copy())
    theirs = quickest(ag.compile(ag.attention, x, x, x, **options), x, x, x)
    assert ours < 1.25 * theirs or target == "cpu"  # A measured time may be disturbed.
    print(f"{target:10} {error:7.0e} {ours * 1e3:9.2f} ms {theirs * 1e3:9.2f} ms")
