"""What the record does not allow is refused at its line, and what it leaves open is reported."""

import re

import numpy as np
import pytest
from check.npu.programs import (
    A2,
    A5,
    ATOMIC,
    GEMV,
    HAND_OVER,
    LEAKY,
    TWO_RESULTS,
    Source,
    assert_refused,
    assert_right,
    k_loop,
    vector,
    verify,
    with_fabric,
)

import augend as ag

SQUARE = "op.map(op.load(v), op.load(v), fn='mul')"
START = "op.acc(op.load(c), dtype=f32, shape=(1, 64))"
MMA = f"op.mma({START}, op.load(a), op.load(b), instruction='mad.f32')"
PRODUCT = f"op.store(c, op.drain({MMA}), lane=M)"

ILLEGAL_IN_GEMV = [
    ("x1", "x1 = op.alloc(dtype=f32, shape=(1, 128))", "has no place"),
    ("x1", "x1 = alloc(f32, (1, 128), 'L2', 0)", "has no place"),
    ("x1", "x1 = alloc(f32, (1, 128), 'L1', 16)", "cannot start at byte 16; use multiples of 32"),
    ("x1", "x1 = alloc(f32, (1, 128), 'L1', -512)", "cannot start at byte -512"),
    ("x1", "x1 = alloc(f32, (1, 128), 'L1', 0, unit=1)", "L1 has no unit 1"),
    ("x1", "x1 = alloc(f32, (1, 128), 'L1', 0, slot=0)", "both or neither"),
    ("x1", "x1 = alloc(f32, (1, 128), 'L1', 0, layout=op.panel(1, 4))", "drop layout"),
    ("fetch_x", "op.store(x1, op.load(x))", "names none of the queues"),
    ("fetch_x", "move(x1 <- x, MTE2, unit=1)", "cube.MTE2 has no unit 1"),
    ("fetch_x", "move(x1 <- x, MTE1)", "from GM to L1; use lane='cube.MTE2'"),
    ("fetch_x", "move(a <- x, MTE2)", "no route from GM to L0A; go through L1 or UB"),
    ("fetch_x", "move(x1 <- a, MTE1)", "nothing can be moved out"),
    ("fetch_x", "move(x1 <- x, MTE2, atomic=True)", "cannot add f32 atomically"),
    ("fetch_x", "move(x1 <- x, MTE2, DRAIN)", "GM holds no accumulators"),
    ("fetch_x", "op.store(x1, op.map(op.load(x), fn='neg'), lane=MTE2)", "only moves"),
    ("fetch_x", "op.store(x1, op.cast(op.load(x), dtype=f32), lane=MTE2)", "cannot convert"),
    ("drain", "move(y <- c, FIX, FINAL)", "a move takes a StorePhase"),
    ("fetched", "signal(MTE2, MTE1, 8)", "no event 8; use 0 to 7"),
    ("fetched", "signal(MTE2, MTE1, -1)", "no event -1"),
    ("fetched", "signal(MTE2, MTE2, 0)", "already runs in order"),
    ("fetched", "signal(MTE2, 'cube.V2', 0)", "set to to one of"),
    ("fetched", "signal(MTE2, MTE1, 0, unit=1)", "no unit 1"),
    ("fetched", "signal(FIX, IN, 0, unit=1)", "every unit takes part"),
    ("fetched", "op.fence(lane='M2')", "names none of the queues"),
    ("product", PRODUCT.replace("lane=M", "lane=FIX"), "does not multiply"),
    ("product", PRODUCT.replace("lane=M", "lane=M, DRAIN"), "a product takes an AccPhase"),
    ("product", PRODUCT.replace("lane=M", "lane=M, atomic=True"), "a product is a plain store"),
    ("product", PRODUCT.replace("f32')", "f32', FINAL)"), "a phase belongs to the store"),
    ("product", f"op.store(c, op.map(op.drain({MMA}), fn='neg'), lane=M)", "a plain store"),
    ("product", PRODUCT.replace("mad.f32", "mad.f64"), "no instruction 'mad.f64'"),
    ("product", PRODUCT.replace("mad.f32", "mad.f16"), "adds f16 times f16 into f32"),
    ("product", PRODUCT.replace("load(a)", "load(x1)"), "left operand must be in L0A"),
    ("product", PRODUCT.replace("load(b)", "load(w1)"), "right operand must be in L0B"),
    ("product", PRODUCT.replace("store(c", "store(y"), "result must be in L0C"),
    ("product", PRODUCT.replace("load(c)", "load(x1[0:1, 0:64])"), "a product starts from 0"),
    ("product", PRODUCT.replace("load(c)", "const(value=1.0, dtype=f32, shape=())"), "from 0"),
    (
        "product",
        PRODUCT.replace("(a)", "(a[0:1, 0:64])").replace("(b)", "(b[0:64, 0:64])"),
        "must be a whole matrix",
    ),
]
TWO_INSTRUCTIONS = f"op.map({SQUARE[:-1]}, instruction='tmul'), fn='abs', instruction='tabs')"
ILLEGAL_IN_HAND_OVER = [
    ("take_second", "move(v <- g[8:16, 0:16], IN)", "of unit 0 cannot reach .* pass unit=1"),
    ("square", f"op.store(v, {TWO_INSTRUCTIONS}, lane=V, unit=1)", "runs one op"),
    ("square", "move(v <- g[0:8, 0:16], V, unit=1)", "cannot reach .* GM per core"),
    ("square", f"op.store(v, {SQUARE}, lane=V, unit=1, atomic=True)", "neither atomic nor phased"),
]


@pytest.mark.parametrize(
    ("source", "label", "line", "words"),
    [(GEMV, *case) for case in ILLEGAL_IN_GEMV]
    + [(HAND_OVER, *case) for case in ILLEGAL_IN_HAND_OVER],
)
def test_illegal_forms(source, label, line, words):
    assert_refused(source.edit(**{label: line}), ag.KernelError, words, label)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("with op.setup():  # here\n    op.barrier()", "nothing at load time"),
        (
            "for i in op.parallel(range(2), cores=25):  # here\n    op.fence(lane=M)",
            "24 cores, not 25",
        ),
        ("for i in op.parallel(range(2), cores=2):\n    op.barrier()  # here", "all cores must"),
        (
            "for j in range(2):\n    for i in op.parallel(range(2), cores=2):  # here\n"
            "        op.fence(lane=M)",
            "make it the outermost",
        ),
        (
            "t = op.load(x)\nfor i in range(2):  # here\n    t = op.map(t, fn='neg')\n"
            "op.store(x, t, lane=V)",
            "carry no values",
        ),
    ],
)
def test_illegal_control(body, words):
    assert_refused(Source("x: out i32(1, 8)", body), ag.KernelError, words, "here")


def test_limits_come_from_the_record():
    short, unlinked = (
        with_fabric(A2, largest_extent=127),
        with_fabric(A2, links=A2.fabric.links[:2]),
    )
    assert_refused(GEMV, ag.KernelError, "1 x 128 x 64 .* 1 to 127", "product", target=short)
    assert_refused(HAND_OVER, ag.KernelError, "no events link", "drained", target=unlinked)


def test_one_queue_clears_the_flags_of_a_memory():
    routes = [r._replace(lane="cube.S") if r[:2] == ("L0C", "L1") else r for r in A2.fabric.routes]
    source = TWO_RESULTS.edit(drain_c="z = alloc(f32, (16, 16), 'L1', 0)\nmove(z <- c, S, DRAIN)")
    target = with_fabric(A2, routes=tuple(routes))
    assert_refused(source, ag.KernelError, "also clears", "drain_c", "drain_d", target=target)


def test_capacity_counts_padding_and_every_slot():
    last = GEMV.edit(c="c = alloc(f32, (1, 64), 'L0C', 124 * 1024)")
    assert verify(last).used_bytes["L0C"] == 128 * 1024
    beyond = last.sub("124 * 1024", "125 * 1024")
    assert_refused(beyond, ag.CapacityError, "4096 bytes .* L0C holds 131072", "c")
    assert verify(beyond, A5).used_bytes["L0C"] == 129 * 1024
    with pytest.raises(ag.CapacityError, match="L1 holds"):
        verify(k_loop(2).sub("2048, slot=half, pitch=1024", "2048, slot=half, pitch=510 * 1024"))


def test_findings():
    findings = verify(k_loop(3, tiles=5, cores=4))
    used = {name: size for name, size in findings.used_bytes.items() if size}
    assert used == {"L1": 4096, "L0A": 1024, "L0B": 1024, "L0C": 4096}
    assert (findings.cores_used, findings.notes) == (4, [])
    assert verify(ATOMIC.sub("cores=2", "cores=24").sub("i // 2", "0")).cores_used == 3


def test_without_protocol_only_the_static_checks_run():
    assert verify(LEAKY, protocol=False).cores_used == 1
    with pytest.raises(ag.KernelError):
        verify(LEAKY.sub("'L1', 8192", "'L1', 0"), protocol=False)


def test_buffers_in_use_together_lie_apart():
    assert_refused(GEMV.sub("'L1', 8192", "'L1', 480"), ag.KernelError, "overlaps", "w1", "x1")
    with pytest.raises(ag.KernelError, match="overlaps"):
        verify(k_loop(2).sub("2048, slot=half", "0, slot=half"))
    # In opposite slots the two never overlap in one step, but the next step does not wait.
    with pytest.raises(ag.ProtocolError, match="race"):
        verify(k_loop(2).sub("2048, slot=half", "0, slot=1 - half"))
    verify(k_loop(2).sub("pitch=1024", "pitch=2048").sub("'L1', 2048", "'L1', 1024"))


def test_a_buffer_lives_through_a_loop_that_uses_it():
    source = Source(
        "x: in i32(1, 8), y: result i32(1, 8)",
        """
        u = alloc(i32, (1, 8), 'UB', 0)  # u
        move(u <- x, IN)
        op.barrier()
        for i in range(2):
            move(y <- u, OUT)
            op.barrier()
            v = alloc(i32, (1, 8), 'UB', 0)  # v
            move(v <- x, IN)
        """,
    )
    assert_refused(source, ag.KernelError, "overlaps", "v", "u")


def test_a_buffer_of_one_core_stays_within_its_loop_over_cores():
    source = Source(
        "x: in i32(1, 8), y: result i32(1, 8)",
        """
        u = alloc(i32, (1, 8), 'UB', 0)
        for i in op.parallel(range(2), cores=2):
            if i == 1:
                move(u <- x, IN)  # fetch
        op.barrier()
        move(y <- u, OUT)  # send
        """,
    )
    assert_refused(source, ag.KernelError, "each core has its own UB", "send", "fetch")
    verify(source.sub("cores=2", "cores=1"))


def test_shape_18_two_results_on_the_same_bytes():
    source = TWO_RESULTS.sub("'L0C', 1024", "'L0C', 0")
    assert_refused(source, ag.ProtocolError, "overlaps .* store the first result", "d", "c")
    in_turn = source.edit(
        second="move(y[0, 0:16, 0:16] <- c, FIX, DRAIN)\nmad(d <- 0 + a @ b, f16, (16, 16), FINAL)",
        drain_c="",
    )
    assert verify(in_turn).notes == []
    assert_right(in_turn.parse())


def test_an_op_with_no_instruction_is_a_scalar_loop():
    source = vector("op.map(op.load(u), op.load(u), fn='add', wrap=True)", "i64", "i64")
    program = ag.compile(source.parse(), np.ones((3, 5), np.int64), target=A2)
    (loop,) = program.report.to_dict()["charged"]["scalar_loops"]
    assert (loop["what"], loop["elements"]) == ("add on i64", 15)


TRANSPOSED = "op.load(x, window=op.window((16, 16), (0, 0), ((1, 1), (0, 1)), (16, 16)))"
REVERSED = "op.load(x, window=op.window((3, 5), (0, 4), ((0, 1), (1, -1)), (3, 5)))"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (vector("op.map(op.load(u), op.load(u), fn='max')"), []),
        (vector("op.map(op.load(u), op.load(u), fn='xor')"), ["i32 vector .* wraps"]),
        (vector("op.map(op.load(u), op.load(u), fn='add', wrap=True)"), ["i32 vector .* wraps"]),
        (
            vector("op.map(op.load(u), op.load(u), fn='add', check=True)"),
            ["status word", "wraps", "maxima"],
        ),
        (
            vector("op.load(u)").edit(fetch=f"op.store(u, {REVERSED}, lane=IN)"),
            ["GM to UB .* stri"],
        ),
        (ATOMIC, []),
        (GEMV, ["order of summation", "fewer than 16 valid rows"]),
        (k_loop(2), ["mad.i8 saturates after every 32 terms", "fewer than 16"]),
        (TWO_RESULTS.sub("move(x1 <- x, ", f"op.store(x1, {TRANSPOSED}, lane="), ["summation"]),
    ],
)
def test_guesses_are_reported(source, expected):
    assumes = verify(source).assumes
    assert len(assumes) == len(expected)
    assert all(map(re.search, expected, assumes)), assumes
    assert_right(source.parse())
