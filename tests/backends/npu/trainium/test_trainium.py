"""Trainium's partitions, banks and groups, and integers on a unit that has only floats."""

import re

import numpy as np
import pytest
from check.npu.programs import Source, assert_refused, inputs_for, verify
from numerics.exactly import assert_values, doubles, entries
from support import assert_same, edgy, run, wide_matmul

import augend as ag
from augend.driver.targets import find_target
from augend.sim.matrix import multiply_add

TRN2 = find_target("trn2")


def memories(program):
    return {memory["name"]: memory for memory in program.report.to_dict()["memories"]}


@pytest.mark.parametrize(
    ("target", "cores", "kib"), [("trn1", 1, 175), ("trn2", 2, 207), ("trn3", 2, 239)]
)
def test_a_ragged_product_keeps_to_the_instructions_limits(target, cores, kib):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 9, shape).astype(ag.bf16) for shape in ((1030, 200), (200, 40)))
    program = ag.compile(ag.matmul, a, b, target=target)
    assert_same(program.simulate(a, b).outputs[0], doubles(a) @ doubles(b), np.float32)
    assert memories(program)["SBUF"]["capacity_bytes"] == 128 * kib * 1024
    # Sums alternate between two banks.
    assert memories(program)["PSUM"]["used_bytes"] == 128 * 2048 * 2
    large = np.zeros((4096, 4096), ag.bf16)
    facts = ag.compile(ag.matmul, large, large, target=target).report.to_dict()
    assert (facts["cores_used"], facts["instructions"]) == (cores, ["matmul.bf16"])
    # The DMA of trn1 cannot transpose, and doing so on the chip takes most of its time.
    assert (0.2 if target == "trn1" else 0.6) < facts["estimate"]["utilization"] < 1


def product_cycles(target, dtype, algorithm=None):
    a, b = np.ones((128, 512), dtype), np.ones((512, 128), dtype)
    program = ag.compile(lambda a, b: ag.matmul(a, b, algorithm=algorithm), a, b, target=target)
    assert np.all(program.simulate(a, b).outputs[0] == 512)
    (plan,) = program.report.to_dict()["plans"]
    return *plan["instructions"], plan["computing"]["products"]


def test_each_format_has_its_cost_and_double_row_waits_to_be_allowed():
    fast = "ANY_F8_ANY_F8_F32_FAST_ACCUM"
    assert product_cycles("trn2", np.float32) == ("matmul.f32", 2048)
    assert product_cycles("trn2", np.float32, "TF32_TF32_F32") == ("matmul.tf32", 512)
    assert product_cycles("trn2", ag.fp8_e4m3) == ("matmul.fp8_e4m3", 512)
    assert product_cycles("trn2", ag.fp8_e4m3, fast) == ("matmul.fp8_e4m3.double_row", 256)
    assert product_cycles("trn1", ag.fp8_e4m3, fast) == ("matmul.fp8_e4m3", 512)
    assert product_cycles("trn3", ag.bf16) == ("matmul.bf16", 512)
    assert product_cycles("trn3", ag.bf16, "BF16_BF16_BF16") == ("matmul.bf16.bf16", 512)
    with pytest.raises(ag.UnsupportedError, match="fp8_e4m3fn"):
        product_cycles("trn2", ag.fp8_e4m3fn)


def test_an_algorithm_whose_format_is_missing_is_named():
    words = "ANY_F8_ANY_F8_F32 on f32 and f32 .* fp8_e4m3fn, .* cast both to fp8_e4m3 or fp8_e5m2"
    with pytest.raises(ag.UnsupportedError, match=words):
        product_cycles("trn2", np.float32, "ANY_F8_ANY_F8_F32")
    with pytest.raises(ag.UnsupportedError, match=r"F64_F64_F64 on f32 .*; use another algorithm"):
        product_cycles("trn3", np.float32, "F64_F64_F64")
    assert product_cycles("trn2", ag.fp8_e5m2, "ANY_F8_ANY_F8_F32")[0] == "matmul.fp8_e5m2"
    assert product_cycles("trn3", np.float32, "ANY_F8_ANY_F8_F32")[0] == "matmul.fp8_e4m3fn"


def test_the_array_sums_in_chains_and_double_row_rounds_pairs():
    def one(name, left):
        left = np.array([left], np.float64)
        return multiply_add(TRN2.instruction(name), np.zeros(()), left, np.ones_like(left).T)

    assert one("matmul.f32", [2**24] + [1] * 63) == 2**24 + 32
    assert one("matmul.fp8_e5m2", [2**12, 1]) == 2**12 + 1
    assert one("matmul.fp8_e5m2.double_row", [2**12, *[0] * 127, 1, *[0] * 127]) == 2**12
    assert one("matmul.fp8_e5m2.double_row", [2**12, 1, *[0] * 254]) == 2**12 + 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integers_are_multiplied_only_where_floats_are_exact(dtype):
    rng = np.random.default_rng(1)
    a, b, bias = edgy(rng, (20, 250), dtype), edgy(rng, (250, 30), dtype), edgy(rng, 30, np.int16)
    za, zb = edgy(rng, 20, dtype), edgy(rng, 30, dtype)

    def product(a, b, za, zb, bias):
        return ag.matmul(a, b, zero_points=(za, zb), bias=bias)

    program = ag.compile(product, a, b, za, zb, bias, target="trn2")
    assert_same(run(program, a, b, za, zb, bias), wide_matmul(a, b, za, zb, bias), np.int32)
    assert (entries(program)[0]["dtype"], entries(program)[0]["verdict"]) == ("i32", "proved")


def test_the_limit_of_exactness():
    a = np.full((1, 1024), -128, np.int8)
    assert run(ag.compile(lambda a: ag.matmul(a, a.T), a, target="trn2"), a) == 2**24
    for k in (1025, 4097):
        a = np.full((1, k), 127, np.int8)
        assert run(ag.compile(lambda a: ag.matmul(a, a.T), a, target="trn2"), a) == k * 127**2
    a, w = np.full((1, 4097), 127, np.int8), np.full((4097, 1), 31, np.int8)
    assert run(ag.compile(lambda a: ag.matmul(a, w), a, target="trn2"), a) == 4097 * 127 * 31
    wide = np.int16([[3001, -2999]])
    assert run(ag.compile(lambda a: ag.matmul(a, w[:2]), wide, target="trn2"), wide) == 62


@ag.kernel
def open_sums(x: ag.Tensor, y: ag.Out, count: int):
    sums = [ag.mma(ag.acc((8, 8), ag.f32, init=n), x, x) for n in range(count)]
    for n, total in enumerate(tuple(sums)):
        y[n] = total


def test_eight_groups_can_be_open():
    x, y = np.ones((8, 8), np.float32), np.zeros((9, 8, 8), np.float32)
    assert run(ag.compile(open_sums, x, y, 8, target="trn2"), x, y)[:, 0, 0].tolist() == [
        *range(8, 16),
        0,
    ]
    with pytest.raises(ag.ProtocolError, match="9 groups are open"):
        ag.compile(open_sums, x, y, 9, target="trn2")


ZERO = "op.const(value=0.0, dtype=f32, shape=())"


def mma(start):
    total = f"op.acc({start}, dtype=f32, shape=(4, 4))"
    total = f"op.mma({total}, op.load(a), op.load(b), instruction='matmul.f32')"
    return f"op.store(c, op.drain({total}), lane='tensor')"


GROUP = Source(
    "x: in f32(4, 4)",
    f"""
    a = alloc(f32, (4, 4), 'SBUF.left', 0)
    b = alloc(f32, (4, 4), 'SBUF.right', 0)
    c = alloc(f32, (4, 4), 'PSUM', 0)  # first
    move(a <- x, 'dma.in')
    move(b <- x, 'dma.in')
    hand('dma.in', 'tensor', 0)
    {mma(ZERO)}  # start
    pass  # between
    {mma("c")}  # add
    """,
)


def test_only_a_product_starts_a_group():
    verify(GROUP, TRN2)
    assert_refused(
        GROUP.edit(start=""), ag.ProtocolError, "nothing has written", "add", target=TRN2
    )
    fill = f"op.primitive({ZERO}, kind='copy', dtype=f32, instruction='memset')"
    zeroed = GROUP.edit(
        start=f"op.store(c, {fill}, lane='vector')",
        between="hand('vector', 'tensor', 1)",
    )
    assert_refused(zeroed, ag.ProtocolError, "no product has written", "add", "start", target=TRN2)


def test_a_bank_holds_one_group_and_only_two_engines_read_it():
    second = "d = alloc(f32, (4, 4), 'PSUM', 2048)  # second\n" + mma(ZERO).replace("(c,", "(d,")
    assert_refused(
        GROUP.edit(between=second), ag.ProtocolError, "one open group", "second", target=TRN2
    )
    verify(GROUP.edit(between=second.replace("2048", str(128 * 2048))), TRN2)
    for line, words in (
        ("move(x <- c, 'dma.out')", "no route"),
        ("move(a <- c, 'gpsimd')", "cannot reach"),
    ):
        source = GROUP.edit(between=line).sub("x: in", "x: out")
        assert_refused(source, ag.KernelError, words, "between", target=TRN2)


def test_sums_across_partitions_and_functions_have_their_engines():
    x = np.random.default_rng(2).random((200, 50), np.float32)
    program = ag.compile(lambda x: (ag.sum(ag.exp(x), 0), ag.sum(x @ x.T, 0)), x, target="trn2")
    assert {"scalar", "gpsimd", "vector"} <= set(
        re.findall(r"store\(.*lane='(\w+)'", program.ir("engine"))
    )
    for result, expected in zip(run(program, x), (np.exp(x).sum(0), (x @ x.T).sum(0)), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_a_promoted_tile_that_overflows_its_partitions_is_retiled():
    a = np.random.default_rng(3).integers(1, 20, (128, 60000)).astype(ag.bf16)
    program = ag.compile(lambda a: ag.sum(a * a, 1), a, target="trn1")
    assert memories(program)["SBUF"]["used_bytes"] <= 128 * 192 * 1024 < 4 * a.size
    assert_values(program.simulate(a).outputs[0], (doubles(a) ** 2).sum(1))


def placed(columns):
    row, fold = (
        128 * 2 * columns,
        "op.fold(op.acc(op.const(value=0.0, dtype=f32, shape=()), dtype=f32, shape=(128, 1))",
    )
    return Source(
        f"x: in bf16(128, {columns}), y: result f32(128, 1), z: result bf16(128, {columns})",
        f"""
        s = alloc(f32, (128, 1), 'SBUF', 0)
        t = alloc(bf16, (128, {columns}), 'SBUF', 512)
        p = alloc(bf16, (128, {columns}), 'SBUF', {512 + row})  # squares
        move(t <- x, 'dma.in')
        hand('dma.in', 'vector', 0)
        op.store(p, op.map(op.load(t), op.load(t), fn='mul'), lane='vector')
        op.store(s, op.drain({fold}, op.cast(op.load(p), dtype=f32))), lane='vector')
        hand('vector', 'dma.out', 1)
        move(y <- s, 'dma.out')
        move(z <- p, 'dma.out')
        """,
    )


def test_a_buffer_that_the_user_placed_is_promoted_where_it_fits():
    off, x = ag.Precision(mixed_precision_accumulation=False), np.full((128, 4), 17, ag.bf16)
    for precision, square in ((None, 289), (off, 288)):
        total, squares = run(
            ag.compile(placed(4).parse(), x, target="trn2", precision=precision), x
        )
        assert (total[0, 0], float(squares[0, 0])) == (4 * square, 288)
    source = placed(50000)
    (x,) = inputs_for(source.parse())
    words = (
        r"bf16\[128, 50000\].* from bf16 to f32.* 200000 bytes of each partition of SBUF, "
        "but has 111964.*mixed_precision_accumulation=False"
    )
    with pytest.raises(ag.CapacityError, match=f"{source.line('squares')}.*{words}"):
        ag.compile(source.parse(), x, target="trn2")
    ag.compile(source.parse(), x, target="trn2", precision=off)
