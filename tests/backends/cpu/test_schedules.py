"""Schedules follow the caches, of processors that we lack too, and never change a result's bits."""

from itertools import product

import numpy as np
import pytest
from support import assert_same, wide_matmul

import augend as ag
from augend.backends.cpu.blocking import block_shape
from augend.driver.targets import find_target, host_target, portable
from augend.host.caches import Cache
from augend.ir import Index, Type
from augend.ir.index import Symbol
from augend.ir.sizes import size_of
from augend.kernels.blocking import likely_instruction
from augend.targets.cores import fitted

# The path, then KiB and ways of L1 and of L2, the threads that share L2, and MiB of L3.
PROCESSORS = {
    "znver1": ("cpu:avx2", 32, 8, 512, 8, 2, 4),
    "znver3": ("cpu:avx2", 32, 8, 512, 8, 1, 32),
    "haswell": ("cpu:avx2", 32, 8, 256, 4, 2, 8),
    "gracemont": ("cpu:avxvnni", 32, 8, 2048, 16, 4, 6),
    "icelake-server": ("cpu:avx512", 48, 12, 1280, 20, 1, 54),
    "znver4": ("cpu:avx512bf16", 32, 8, 1024, 8, 1, 32),
    "znver5": ("cpu:avx512bf16", 48, 12, 1024, 16, 1, 32),
    "neoverse-v1": ("cpu:i8mm", 64, 4, 1024, 8, 1, 32),
}
SHAPES = np.exp(np.random.default_rng(0).uniform(np.log((1, 64, 64)), np.log(4096), (12, 3)))


def processor(core, path=None):
    own, l1, l1_ways, l2, l2_ways, sharers, l3 = PROCESSORS[core]
    sizes = (l1 << 10, l1_ways, 1), (l2 << 10, l2_ways, sharers), (l3 << 20, 16, 8)
    return fitted(path or find_target(own), core, {n: Cache(*x) for n, x in enumerate(sizes, 1)})


def blocks(target, m, k, n, dtype=ag.f32, threads=1):
    return block_shape(
        target, threads, Type("tile", dtype, (m, k)), Type("tile", dtype, (k, n)), True
    )


@pytest.mark.parametrize("core", PROCESSORS)
def test_what_a_register_block_reads_again_fits_in_l2(core):
    target = processor(core)
    shapes = [*SHAPES.astype(int).tolist(), (4096, 4096, 4096)]
    for (m, k, n), dtype, threads in product(shapes, (ag.f32, ag.i8), (1, 8)):
        bm, bn, bk = blocks(target, m, k, n, dtype, threads)
        unit = likely_instruction(target, *[Type("tile", dtype, (1, 1))] * 2)
        (rows, width), l2 = unit.block, target.processor.l2_bytes
        assert all(0 < size <= whole for size, whole in ((bm, m), (bn, n), (bk, k)))
        assert bm == m or bm % rows == 0
        assert bn == n or bn % width == 0
        assert m <= rows or bk * (width + rows) * unit.b.itemsize <= l2 / 2
        assert bk == k or bm * bn * 4 <= l2 / 2
        if m * k * n > 1 << 26:
            assert -(-m // bm) * -(-n // bn) >= threads


def test_a_core_that_l2_feeds_slowly_keeps_a_panel_in_l1():
    slow, quick = (blocks(processor(core), 128, 768, 768)[2] for core in ("znver1", "znver3"))
    assert (slow * (16 + 6) * 4 <= 32 << 10, quick) == (True, 768)


@pytest.mark.parametrize("core", ["icelake-server", "znver4", "znver5"])
def test_a_large_l2_takes_a_transformers_products_whole(core):
    for m, k, n in (128, 384, 1536), (128, 768, 768), (197, 768, 3072):
        assert blocks(processor(core), m, k, n)[::2] == (m, k)


@pytest.mark.parametrize("core", PROCESSORS)
def test_one_row_takes_all_its_terms_at_once(core):
    for dtype, (k, n) in product((ag.f32, ag.i8), ((768, 3072), (4096, 4096), (600, 100))):
        assert blocks(processor(core), 1, k, n, dtype)[2] == k


def test_a_tall_shallow_product_writes_whole_rows_that_fit_in_l2():
    target = processor("icelake-server")
    bm, bn, _ = blocks(target, 12544, 64, 256, ag.i8)
    assert (bn, bm * bn * 4 <= target.processor.l2_bytes) == (256, True)


@pytest.mark.parametrize("core", PROCESSORS)
def test_threads_share_even_one_row_of_a_run_time_number(core):
    rows = size_of(Index.of(Symbol("rows", Index(1), Index(1024))))
    assert blocks(processor(core), rows, 768, 768, threads=2)[1] <= 768 // 2


def odd_caches():
    """This machine's path, with the caches of others and with tiny ones."""
    path = portable(host_target())
    tiny = fitted(path, "", {1: Cache(8 << 10, 2, 1), 2: Cache(64 << 10, 4, 2)})
    return [tiny, processor("znver1", path), processor("icelake-server", path)]


def same_everywhere(function, *inputs):
    expected = ag.compile(function, *inputs, target=portable(host_target()), threads=1)(*inputs)
    for target, threads in zip(odd_caches(), (1, 2, 2), strict=True):
        assert_same(
            ag.compile(function, *inputs, target=target, threads=threads)(*inputs), expected
        )
    return expected


def test_products_have_the_same_bits():
    random = np.random.default_rng(1)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((131, 1100), (1100, 150)))
    assert len({blocks(target, 131, 1100, 150) for target in odd_caches()}) > 1
    result = same_everywhere(lambda x: x @ w, x)
    np.testing.assert_allclose(result, x.astype(float) @ w, atol=1e-3)


@pytest.mark.parametrize(("rows", "depth"), [(3, 257), (ag.Dim("rows"), 300)])
def test_few_rows_read_their_weights_in_halves_with_the_same_bits(rows, depth):
    random = np.random.default_rng(3)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((40, depth), (depth, 37)))
    spec = ag.Spec((rows, depth), ag.f32)
    engine = ag.compile(lambda x: x @ w, spec, target="cpu:avx2", threads=1).ir("engine")
    assert "halved=True" in engine
    assert str(ag.parse(engine, {"constant": w})) == engine
    program, expected = ag.compile(lambda x: x @ w, spec, threads=1), ag.matmul(x, w)
    for count in (3,) if rows == 3 else (1, 5, 40):
        assert_same(program(x[:count]), expected[:count])


@pytest.mark.slow
def test_integers_convolutions_and_attention_have_the_same_bits():
    random = np.random.default_rng(2)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((131, 2100), (2100, 70)))
    result = same_everywhere(lambda a: ag.matmul(a, b, zero_points=(3, -2)), a)
    assert_same(result, wide_matmul(a, b, 3, -2).astype(np.int32))
    for filters in normal(40, 600, 3, 3), normal(40, 24, 3, 3):
        image = normal(1, filters.shape[1], 12, 12)
        same_everywhere(lambda x, w=filters: ag.conv2d(x, w, padding=1), image)
    same_everywhere(ag.attention, *(normal(2, 150, 64) for _ in range(3)))
