"""The kernels of a language-model server: a paged key-value cache, and attention over it.

Sequences have different lengths, so the kernels read their loop limits and subscripts from arrays.
Each is compiled once, and checks those integers as it runs.
"""

from typing import Any

import numpy as np

import augend as ag

HEADS, GROUP, DEPTH = 2, 4, 64  # Each head of keys serves a group of queries.
PAGE, BLOCK = 16, 32  # The keys in a page, and the queries that are taken together.

Tile = Any
State = tuple[Tile, Tile, Tile]  # For each query: the highest score, and two weighted sums.


def attend(state: State, scores: Tile, values: Tile) -> State:
    """One step of the online softmax, which never holds more than a block of scores."""
    peak, weight, total = state
    higher = ag.maximum(peak, ag.max(scores, axis=1, keepdims=True))
    shares, fade = ag.exp(scores - higher), ag.exp(peak - higher)
    total = ag.drain(
        ag.mma(ag.acc((len(scores), DEPTH), ag.f32, init=total * fade), shares, values)
    )
    return higher, weight * fade + ag.sum(shares, axis=1, keepdims=True), total


def scores_of(queries: Tile, keys: Tile) -> Tile:
    sums = ag.mma(ag.acc((len(queries), len(keys)), ag.f32), queries, keys.T)
    return ag.drain(sums) * DEPTH**-0.5


@ag.kernel
def append(
    new: ag.Tensor, offsets: ag.Tensor, table: ag.Tensor, lengths: ag.Out, cache: ag.Out
) -> None:
    """Sequence s gains rows `offsets[s]` to `offsets[s + 1]`. `table[s]` lists its pages."""
    for s in range(len(lengths)):
        for row in range(offsets[s], offsets[s + 1]):
            n = lengths[s]
            cache[table[s, n // PAGE], :, :, n % PAGE] = new[row]
            lengths[s] = n + 1


@ag.kernel
def prefill(q: ag.Tensor, new: ag.Tensor, offsets: ag.Tensor, y: ag.Out) -> None:
    """Causal attention within each prompt. The prompts lie end to end, with no padding."""
    for s, h, g in ag.parallel(range(len(offsets) - 1), range(HEADS), range(GROUP)):
        rows = slice(offsets[s], offsets[s + 1])
        queries, out = q[rows, h, g], y[rows, h, g]
        keys, values = new[rows, 0, h], new[rows, 1, h]
        for i in ag.tiles(len(queries), BLOCK):
            peak, weight, total = -np.inf, 0, 0
            for j in ag.tiles(i.stop, BLOCK):
                is_seen = ag.arange(j.start, j.stop) <= ag.arange(i.start, i.stop)[:, None]
                scores = ag.where(is_seen, scores_of(queries[i], keys[j]), -np.inf)
                peak, weight, total = attend((peak, weight, total), scores, values[j])
            out[i] = total / weight


@ag.kernel
def decode(q: ag.Tensor, table: ag.Tensor, lengths: ag.Tensor, cache: ag.Tensor, y: ag.Out) -> None:
    """The newest token of each sequence attends to all that the cache holds for it."""
    for s, h in ag.parallel(range(len(q)), range(HEADS)):
        peak, weight, total = -np.inf, 0, 0
        for page, part in enumerate(ag.tiles(lengths[s], PAGE)):
            keys, values = cache[table[s, page], :, h, : part.stop - part.start]
            peak, weight, total = attend((peak, weight, total), scores_of(q[s, h], keys), values)
        y[s, h] = total / weight


batch, tokens, pages = ag.Dim("batch"), ag.Dim("tokens"), ag.Dim("pages")
NEW = ag.Spec((tokens, 2, HEADS, DEPTH), ag.f32)  # A key and a value for each token.
CACHE = ag.Spec((pages, 2, HEADS, PAGE, DEPTH), ag.f32)
TABLE = ag.Spec((batch, ag.Dim("width")), ag.i32)
LENGTHS, OFFSETS = ag.Spec((batch,), ag.i32), ag.Spec((ag.Dim("ends"),), ag.i32)
PROMPTS, LATEST = (ag.Spec((n, HEADS, GROUP, DEPTH), ag.f32) for n in (tokens, batch))

append_to = ag.compile(append, NEW, OFFSETS, TABLE, LENGTHS, CACHE)
read_prompts = ag.compile(prefill, PROMPTS, NEW, OFFSETS, PROMPTS)
read_cache = ag.compile(decode, LATEST, TABLE, LENGTHS, CACHE, LATEST)


def in_float64(query: np.ndarray, history: np.ndarray) -> np.ndarray:
    keys, values = history.astype(np.float64).transpose(1, 2, 0, 3)
    shares = np.exp(query @ keys.transpose(0, 2, 1) / np.sqrt(DEPTH))
    return shares / shares.sum(axis=2, keepdims=True) @ values


rng = np.random.default_rng(0)
counts = [70, 1, 0, 33]
table = rng.permutation(24).astype(np.int32).reshape(4, 6)  # The pages lie in any order.
lengths, cache = np.zeros(4, np.int32), np.zeros((24, 2, HEADS, PAGE, DEPTH), np.float32)
histories = [np.zeros((0, 2, HEADS, DEPTH), np.float32)] * 4

for step in range(4):
    offsets = np.cumsum([0, *counts], dtype=np.int32)
    new = rng.standard_normal((offsets[-1], 2, HEADS, DEPTH), np.float32)
    q = rng.standard_normal((offsets[-1], HEADS, GROUP, DEPTH), np.float32)
    y = np.empty_like(q)
    append_to(new, offsets, table, lengths, cache)
    if step == 0:
        read_prompts(q, new, offsets, y)
    else:
        read_cache(q, table, lengths, cache, y)

    error = 0.0
    for row, s in enumerate(np.repeat(range(4), counts)):
        histories[s] = np.concatenate([histories[s], new[row : row + 1]])
        error = max(error, abs(y[row] - in_float64(q[row], histories[s])).max())
    assert error < 1e-5
    print(f"Step {step}: lengths {lengths}, within {error:.1e} of float64")
    counts = [1, 1, 1, 1]

assert append_to.stats.compiles == read_prompts.stats.compiles == read_cache.stats.compiles == 0

print("\nA page that does not exist is an error, and is never read.")
table[3, 1] = 24
try:
    read_cache(q, table, lengths, cache, y)
except ag.InputError as refusal:
    print(refusal)
