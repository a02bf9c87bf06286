"""Hand-written engine programs, which say things that the planner never does."""

import itertools
import re

import numpy as np
import pytest
from check.npu.programs import assert_refused, inputs_for
from check.npu.shires import ET, SWAP, chunked, product
from export.etsoc.cards import assert_runs_as_charged, needs_compilers

import augend as ag
from augend.check.npu.buffers import param_buffer
from augend.check.npu.instructions import Operand
from augend.export.etsoc.memory import runs_under
from augend.interp import interpret
from augend.ir import Index, Param, Type, Value, Window
from augend.ir.window import Axis

INTEGERS = product(192, "i8", "u8")


def in_pieces(*pieces):
    """A product whose result leaves as (rows, columns, queue)."""
    lines = (
        f"move(y[{rows}, {columns}] <- c[{rows}, {columns}], {queue})"
        for rows, columns, queue in pieces
    )
    return product().sub("y: result", "y: out").edit(drain="\n".join(lines))


BY_ROWS = """for q in range(3):
    move(y[q:q + 1, 1:11] <- c[5 * q:5 * q + 1, q:q + 10], hart0, through=True)"""

PROGRAMS = {
    "the last of a loop's multiplies": INTEGERS,
    "barriers in a loop on one shire": SWAP,
    "more blocks than shires": chunked(2, 33, 1),
    "narrow tensor stores": in_pieces(("0:3", "0:4", "STORE"), ("5:16", "0:8", "STORE")),
    "a block past the cache": in_pieces(("3:9", "2:7", "hart0, through=True")),
    "a block whose corner varies": product().sub("y: result", "y: out").edit(drain=BY_ROWS),
    "all the registers, off their lines": in_pieces(("0:16", "1:16", "hart0, through=True")),
}


def compiled(source):
    function = source.parse()
    inputs = inputs_for(function)
    return ag.compile(function, *inputs, target=ET), inputs


@needs_compilers
@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_they_give_what_their_text_means(name, tmp_path):
    program, inputs = compiled(PROGRAMS[name])
    outputs = interpret(PROGRAMS[name].parse(), *(x.copy() for x in inputs))
    assert_runs_as_charged(program, tmp_path, inputs, outputs)


def test_what_is_added_to_past_the_caches_is_read_past_them(tmp_path):
    """The vendor's coherence checker stops at a cached read of a line that has changed since."""
    compiled(SWAP)[0].export(tmp_path)
    added = (tmp_path / "steps.h").read_text().partition("compute_")[2]
    assert re.search(r"f(lw|gw)g_ps\(.*from1", added)
    assert not re.search(r"f(lw|gw)g_ps\(.*from0", added)


def test_an_integer_sum_cannot_go_on_once_it_has_been_read():
    """The multiply that fills the registers leaves its own terms out of the unit's sums."""
    peek = "move(y[0:16, 0:16] <- c, hart0, through=True)"
    source = INTEGERS.edit(await_left=f"fence(load0)\nif p == 1:\n    {peek}", drain=peek)
    assert_refused(source, ag.ProtocolError, "moved out", "more", "await_left", target=ET)


def test_a_last_multiply_that_cannot_be_told_is_refused(tmp_path):
    more = "if p % 2 == 1:\n    ima.i8.u8(c <- c + l @ r, (16, 16))"
    with pytest.raises(ag.UnsupportedError, match="last multiply"):
        compiled(INTEGERS.edit(more=more))[0].export(tmp_path)


def test_upkeep_covers_the_lines_of_its_window_and_no_others():
    rng, base = np.random.default_rng(0), (20, 20, 70)
    buffer = param_buffer(Param("x", "out", Value(Type("buffer", ag.i16, base))), ET)
    lines = np.arange(np.prod(base)).reshape(base) * 2 // 64
    for _ in range(300):
        axes = [Axis(int(rng.integers(3)), int(rng.integers(-2, 3))) for _ in range(3)]
        shape = tuple(rng.integers(1, 3, 3).tolist())
        if rng.integers(2):
            axes, shape = [*axes, Axis(2, 1)], (*shape, int(rng.integers(1, 56)))
        window = Window.make(base, [Index(int(n)) for n in rng.integers(6, 9, 3)], axes, shape)
        first, length, steps = runs_under(Operand(buffer, window))
        places = itertools.product(*(range(0, count * step, step) for count, step in steps))
        starts = (2 * window.strided()[0].constant + first + sum(place) for place in places)
        covered = {(start + n) // 64 for start in starts for n in range(length)}
        assert covered == set(window.of(lines, {}).flat), window
