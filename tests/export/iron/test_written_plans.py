"""Hand-written engine programs, which use events in ways that the planner does not."""

import numpy as np
import pytest
from backends.npu.xdna.test_engine import CORE, IN, OUT, PATCH
from check.npu.programs import Source, inputs_for
from export.iron.stand_in import run_export

import augend as ag

LEFT = "'direct.left'"
TYPES = "x: in i32(8,), y: result i32(8,)"
T, U = "t = alloc(i32, (8,), 'core', 0)", "u = alloc(i32, (8,), 'core', 64)"
DOUBLE = f"op.store(t, op.map(op.load(t), op.load(t), fn='add', wrap=True), lane={CORE})"
FILL = f"op.store(t, op.const(value=7, dtype=i32, shape=()), lane={CORE})"
SEND = f"hand({CORE}, {OUT}, 2)", f"move(y <- t, {OUT})"

RUNNING_AHEAD = (
    "t = alloc(i32, (80,), 'core', 0)",
    "for i in range(80):",
    f"    op.store(t[i:i + 1], op.const(value=7, dtype=i32, shape=(1,)), lane={CORE})",
    f"    hand({CORE}, {OUT}, i % 2)",
    f"    move(y[i:i + 1] <- t[i:i + 1], {OUT})",
)


def export(source, folder):
    function = source.parse()
    ag.compile(function, *inputs_for(function), target="xdna2").export(folder)


def plan(*lines):
    return Source(TYPES, "\n".join(lines))


PLANS = {
    "part of a word": PATCH,
    "no core": plan(T, f"move(t <- x, {IN})", f"hand({IN}, {OUT}, 0)", f"move(y <- t, {OUT})"),
    "events that count and cross barriers": plan(
        T,
        f"move(t <- x, {IN})",
        *[f"signal({IN}, {CORE}, 15)"] * 3,
        f"wait({IN}, {CORE}, 15)",
        "for i in range(2):",
        f"    {DOUBLE}",
        f"    signal({CORE}, {OUT}, 1)",
        "    op.barrier()",
        f"    wait({IN}, {CORE}, 15)",
        DOUBLE,
        f"signal({CORE}, {OUT}, 1)",
        *[f"wait({CORE}, {OUT}, 1)"] * 3,
        f"move(y <- t, {OUT})",
    ),
    "a signal passed on by a queue that moves": plan(
        T,
        U,
        FILL,
        f"hand({CORE}, {IN}, 0)",
        f"move(u <- x, {IN})",
        f"hand({IN}, {OUT}, 1)",
        f"move(y <- t, {OUT})",
    ),
    "a signal passed on by a queue that does not": plan(
        T, FILL, f"hand({CORE}, {LEFT}, 0)", f"hand({LEFT}, {OUT}, 1)", SEND[1]
    ),
    "more turns without a move than a lock counts": plan(
        T,
        FILL,
        "for i in range(200):",
        f"    hand({CORE}, {IN}, 0)",
        f"    hand({IN}, {CORE}, 1)",
        *SEND,
    ),
    "signals that no move needs": plan(
        T, FILL, "for i in range(80):", f"    hand({CORE}, {IN}, i % 2)", *SEND
    ),
}


def on_cores(rows, *loops):
    """Each loop is its head, and then the lines that bring row `n` of x into t."""
    lines = []
    for head, row, *fetch in loops:
        body = T, *fetch, DOUBLE, f"hand({CORE}, {OUT}, 2)", f"move(y[n] <- t, {OUT})"
        body = *body, f"hand({OUT}, {CORE}, 3)", f"hand({CORE}, {IN}, 4)"
        lines += [f"for {head}:", *(f"    {line}".replace("[n]", f"[{row}]") for line in body)]
    return Source(f"x: in i32({rows}, 8), y: result i32({rows}, 8)", "\n".join(lines))


DIRECTLY = f"move(t <- x[n], {IN})", f"hand({IN}, {CORE}, 0)"
MULTICAST = (
    "m = alloc(i32, (8, 8), 'memory tile.row', 0)",
    "v = alloc(i32, (8, 8), 'core.left', 0)",
    "move(m <- x, 'shim.row')",
    "hand('shim.row', 'tile.row', 5)",
    "move(v <- m, 'tile.row')",
    f"hand('tile.row', {CORE}, 6)",
)

PLANS |= {
    "cores of one column that share their shim": on_cores(
        34, ("i in op.parallel(range(34), cores=17)", "i", *DIRECTLY)
    ),
    "two arrangements without a barrier": on_cores(
        10,
        (
            "i, j in op.parallel(range(2), range(3), cores=6, grid=(1, 0, 3))",
            "3 * i + j",
            *DIRECTLY,
        ),
        ("i in op.parallel(range(4), cores=4)", "i + 6", *DIRECTLY),
    ),
    "a multicast in one row alone": on_cores(
        8,
        (
            "i, j in op.parallel(range(2), range(4), cores=8, grid=(1, 0, 4))",
            "4 * i + j",
            "if i < 1:",
            *(f"    {line}" for line in MULTICAST),
            *DIRECTLY,
        ),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_it_gives_the_simulators_bits(name, tmp_path):
    export(PLANS[name], tmp_path)
    assert run_export(tmp_path) == 0


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            plan(T, FILL, f"wait({CORE}, {OUT}, 0)", f"signal({CORE}, {OUT}, 0)", SEND[1]),
            "waits for event 0 above its signal",
        ),
        (
            Source("x: in i32(8,), y: result i32(80,)", "\n".join(RUNNING_AHEAD)),
            "more often than a lock counts",
        ),
    ],
)
def test_what_the_design_cannot_say_is_refused(source, words, tmp_path):
    with pytest.raises(ag.UnsupportedError, match=words):
        export(source, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_cores_buffers_suit_aie_apis_loads():
    source = plan(T.replace(", 0)", ", 32)"), FILL, *SEND)
    with pytest.raises(ag.KernelError, match="multiples of 64"):
        ag.compile(source.parse(), np.ones(8, np.int32), target="xdna2")
