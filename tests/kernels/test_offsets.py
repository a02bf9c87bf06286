"""Subscripts from arrays on the NPUs, against NumPy's indexing."""

import numpy as np
import pytest
from support import assert_same, run, run_everywhere

import augend as ag
from kernels.offset_cases import CASES, append, read_page, whole

FAMILIES = ["ascend-a2", "trn2", "etsoc1"]


def variants(targets, quick=("one row", "weights at an offset")):
    for case in CASES:
        for target in targets:
            yield pytest.param(case, target, marks=[pytest.mark.slow] * (case not in quick))


@pytest.mark.parametrize(("case", "target"), list(variants(["ascend-a5", "trn2", "etsoc1"])))
def test_numpys_values(case, target):
    kernel, arguments, expected = CASES[case]()
    found = run(ag.compile(kernel, *arguments, target=target), *arguments)
    for actual, wanted in zip(found if len(expected) > 1 else [found], expected, strict=True):
        assert_same(actual, wanted)


def test_an_array_of_slots_on_the_cpu():
    kernel, arguments, (expected,) = CASES["an array of slots"]()
    assert_same(run(ag.compile(kernel, *arguments), *arguments), expected)


def test_a_length_from_an_array_is_explained_where_it_does_not_fit():
    @ag.kernel
    def cut_twice(x: ag.Tensor, at: ag.Tensor, y: ag.Out) -> None:
        y[...] = x[at[0] :][:4]

    with pytest.raises(ag.KernelError, match="comes from an array, so for a fixed length write"):
        cut_twice(whole(9), np.int32([2]), whole(4))


@ag.kernel
def decode(q: ag.Tensor, table: ag.Tensor, lengths: ag.Tensor, cache: ag.Tensor, y: ag.Out) -> None:
    group, (page, depth) = q.shape[1], cache.shape[-2:]
    for s in ag.parallel(range(len(q))):
        peak, weight, total = -np.inf, 0, 0
        for n in range(table.shape[1]):
            keys, values = cache[table[s, n]]
            scores = ag.drain(ag.mma(ag.acc((group, page), ag.f32), q[s], keys.T))
            scores = ag.where(n * page + ag.arange(page) < lengths[s], scores, -np.inf)
            higher = ag.maximum(peak, ag.max(scores, axis=1, keepdims=True))
            shares, fade = ag.exp(scores - higher), ag.exp(peak - higher)
            total = total * fade + ag.drain(ag.mma(ag.acc((group, depth), ag.f32), shares, values))
            peak, weight = higher, weight * fade + ag.sum(shares, axis=1, keepdims=True)
        y[s] = total / weight


@pytest.mark.slow
@pytest.mark.parametrize("target", FAMILIES)
def test_attention_over_a_paged_cache(target):
    q, cache = whole((2, 4, 32)) / 16, whole((6, 2, 16, 32), seed=1) / 4
    arguments = q, np.int32([[4, 1, 0], [2, 5, 3]]), np.int32([17, 48]), cache, np.zeros_like(q)
    found = run(ag.compile(decode, *arguments, target=target), *arguments)
    for query, pages, length, actual in zip(*arguments[:3], found, strict=True):
        keys, values = np.concatenate(cache[pages], 1)[:, :length].astype(np.float64)
        shares = np.exp(query @ keys.T)
        np.testing.assert_allclose(actual, shares @ values / shares.sum(1)[:, None], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("target", FAMILIES)
def test_every_pass_keeps_the_meaning(target):
    kernel, arguments, expected = CASES["columns"]()
    program = ag.compile(kernel, *arguments, target=target)
    assert_same(run_everywhere(program, *arguments)[1], expected[1])
    again = ag.compile(ag.parse(program.ir("engine"), program.constants), *arguments, target=target)
    assert_same(run(again, *arguments)[0], expected[0])


@pytest.mark.parametrize("target", FAMILIES)
def test_a_bad_offset_is_the_cpus_error(target):
    key, cache = whole(8), np.zeros((5, 8), np.float32)
    program = ag.compile(append, key, np.int64([0]), cache, target=target)
    # The last is a valid offset once it is cut to 32 bits.
    for wrong in -1, 5, 2**31 - 1, -(2**31), 2**32:
        with pytest.raises(ag.InputError) as on_the_cpu:
            append(key, np.int64([wrong]), cache)
        with pytest.raises(ag.InputError) as simulated:
            program.simulate(key, np.int64([wrong]), cache)
        assert str(simulated.value) == str(on_the_cpu.value)


@pytest.mark.parametrize("target", FAMILIES)
def test_a_longer_cache_costs_no_more(target):
    def charged(kernel, *shapes):
        first, last = (ag.Spec(shape, ag.f32) for shape in shapes)
        report = ag.compile(kernel, first, np.int32([0]), last, target=target).report.to_dict()
        return report["charged"]["routes"], report["estimate"]["cycles"]

    assert charged(append, (64,), (32, 64)) == charged(append, (64,), (4096, 64))
    assert charged(read_page, (64, 64), (16, 64)) == charged(read_page, (4096, 64), (16, 64))


@ag.kernel
def masked(x: ag.Tensor, lengths: ag.Tensor, y: ag.Out) -> None:
    n = int(lengths[0])
    assert n % 2 == 0
    y[...] = ag.where(ag.arange(len(x)) < min(n, 6), x, n)


@pytest.mark.parametrize("target", ["xdna2", "trn2"])
def test_an_integer_that_is_no_subscript_is_only_data(target):
    x = np.arange(8, dtype=np.int32)
    program = ag.compile(masked, x, np.int32([0]), x, target=target)
    assert run(program, x, np.int32([10]), x).tolist() == [0, 1, 2, 3, 4, 5, 10, 10]
    with pytest.raises(ag.InputError, match="this assertion fails: n % 2 == 0"):
        program.simulate(x, np.int32([3]), x.copy())


@ag.kernel
def looped(x: ag.Tensor, n: ag.Tensor, y: ag.Out) -> None:
    for i in range(n[0]):
        y[i] = x[i]


@ag.kernel
def sliced(x: ag.Tensor, n: ag.Tensor, y: ag.Out) -> None:
    y[: n[0]] = x[: n[0]]


@ag.kernel
def branched(x: ag.Tensor, n: ag.Tensor, y: ag.Out) -> None:
    if int(n[0]) > 2:
        y[...] = x


@pytest.mark.parametrize(
    ("kernel", "target", "advice"),
    [
        (looped, "trn2", "cannot take a loop limit from an array; loop up to the largest"),
        (sliced, "etsoc1", "cannot take a length from an array; take a fixed one"),
        (branched, "ascend-a2", "cannot branch on an integer from an array; choose"),
        (read_page, "xdna2", "no address from data; pass the rows themselves"),
    ],
)
def test_what_a_fixed_plan_cannot_do_is_refused_with_advice(kernel, target, advice):
    x, y = np.zeros((8, 4), np.int32), np.zeros((4 if kernel is read_page else 8, 4), np.int32)
    with pytest.raises(ag.UnsupportedError, match=advice):
        ag.compile(kernel, x, np.int32([0]), y, target=target)


WRITTEN = """
@op.engine("two")
def two(at: op.tensor("in", i32, (1, 1)), cache: op.tensor("out", f32, (8, 16))):
    for i in op.parallel(range(2), cores=2):
        number = op.alloc(dtype=i32, shape=(1, 1), memory="UB", address=0)
        row = op.alloc(dtype=f32, shape=(1, 16), memory="UB", address=64)
        op.store(number, op.load(at), lane="vector.MTE2")
        op.store(row, op.load(cache[4 * i : 4 * i + 1, :]), lane="vector.MTE2")
        op.signal(lane="vector.MTE2", to="vector.MTE3", event=0)
        op.wait(lane="vector.MTE3", source="vector.MTE2", event=0)
        new = op.dynamic_update(
            op.load(cache[ROWS]), op.load(number), op.load(row),
            window=op.window((4, 16), (0, 0), (None, (1, 1)), (1, 16)),
        )
        op.store(cache[ROWS], new, lane="vector.MTE3")
"""


def test_the_checker_takes_an_access_to_touch_any_row_of_its_extent():
    def compiled(rows):
        return ag.compile(ag.parse(WRITTEN.replace("ROWS", rows)), at, cache, target="ascend-a2")

    at, cache = np.int32([[2]]), whole((8, 16))
    assert_same(run(compiled("4 * i : 4 * i + 4, :"), at, cache), cache[[0, 1, 0, 3, 4, 5, 4, 7]])
    # At any one offset these two would touch different rows.
    with pytest.raises(ag.KernelError, match="elements that another step"):
        compiled("3 * i : 3 * i + 4, :")


@ag.kernel
def many_rows(table: ag.Tensor, ids: ag.Tensor, y: ag.Out) -> None:
    for n in range(len(y)):
        y[n] = table[ids[n]]


@pytest.mark.parametrize("target", FAMILIES)
def test_one_copy_runs_at_many_offsets(target):
    table, ids, y = whole((7, 16)), np.arange(50, dtype=np.int32) * 3 % 7, whole((50, 16))
    program = ag.compile(many_rows, table, ids, y, target=target)
    assert_same(program.simulate(table, ids, y).outputs[0], table[ids])
