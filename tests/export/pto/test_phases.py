"""Phases in the text, the plan without them, and what the text cannot express."""

import re

import numpy as np
import pytest
from check.npu.programs import GEMV, inputs_for, vector
from export.pto.pto_cases import MORE
from export.pto.test_text import A2, A5, assert_runs, export

import augend as ag

X, W, Y = (np.ones(shape, np.float32) for shape in [(1, 256), (256, 64), (1, 64)])
PARTIAL, FINAL = (f"accPhase = #pto<acc_phase {name}>" for name in ("partial", "final"))
DRAIN = "stPhase = #pto<st_phase final>"


def attributes(text):
    return re.findall(r"pto.(tgemv\S*|tstore) ins.*\)(?: \{(.*)\})?$", text, re.MULTILINE)


def two_steps(first=None, last=None, store=None):
    @ag.kernel
    def kernel(x: ag.Tensor, w: ag.Tensor, y: ag.Out) -> None:
        acc = ag.mma(ag.acc((1, 64), ag.f32), x[:, :128], w[:128], phase=first)
        ag.store(y, ag.mma(acc, x[:, 128:], w[128:], phase=last), phase=store)

    return kernel


WRITTEN = two_steps(ag.AccPhase.PARTIAL, ag.AccPhase.FINAL, ag.StorePhase.FINAL)
OFF = two_steps(ag.AccPhase.UNSPECIFIED, ag.AccPhase.UNSPECIFIED, ag.StorePhase.UNSPECIFIED)


@pytest.mark.parametrize("kernel", [WRITTEN, two_steps()])
def test_written_and_inferred_phases_are_attributes(tmp_path, kernel):
    found = attributes(export(tmp_path, kernel, X, W, Y))
    assert found == [("tgemv", PARTIAL), ("tgemv.acc", FINAL), ("tstore", DRAIN)]
    assert_runs(tmp_path)


@pytest.mark.parametrize(
    ("kernel", "phases"), [(OFF, True), (WRITTEN, False), (two_steps(), False)]
)
def test_without_phases_an_event_hands_the_sum_over(tmp_path, kernel, phases):
    text = export(tmp_path, kernel, X, W, Y, phases=phases)
    assert attributes(text) == [("tgemv", ""), ("tgemv.acc", ""), ("tstore", "")]
    assert "pto.wait_flag[<PIPE_M>, <PIPE_FIX>" in text
    assert_runs(tmp_path)


def test_a_phase_combines_with_an_atomic_add(tmp_path):
    stores = {a for op, a in attributes(export(tmp_path, *MORE["atomic"]())) if op == "tstore"}
    assert stores == {f"{DRAIN}, atomicType = #pto<atomic_type atomic_add>"}


def by_hand(folder, source, **options):
    function = source.parse()
    return export(folder, function, *inputs_for(function), **options)


@pytest.mark.parametrize("target", [A2, A5])
def test_a_program_written_by_hand_loses_its_phases_too(tmp_path, target):
    assert "Phase" not in by_hand(tmp_path, GEMV, target=target, phases=False)
    assert_runs(tmp_path)


def test_it_needs_a_free_event_for_that(tmp_path):
    taken = "\n".join(f"hand(M, FIX, {event})" for event in range(8))
    source = GEMV.edit(loaded=f"{taken}\nsignal(MTE1, M, 0)")
    with pytest.raises(ag.CapacityError, match=r"no event from cube\.M to cube\.FIX is left"):
        by_hand(tmp_path, source, phases=False)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            GEMV.edit(fetched="wait(MTE2, MTE1, 0)", await_fetch="signal(MTE2, MTE1, 0)"),
            "before its",
        ),
        (GEMV.edit(fetched="op.barrier()", await_fetch=None), "L1 keeps a value"),
        (vector("op.load(u[:, 1:4])", shape=(3, 5), out_shape=(3, 3)), "not whole rows"),
    ],
)
def test_what_the_text_cannot_say_is_refused(tmp_path, source, words):
    with pytest.raises(
        ag.UnsupportedError, match=rf"(?s)<ir>:\d+: PTO text cannot express.*{words}"
    ):
        by_hand(tmp_path / "out", source)
    assert not (tmp_path / "out").exists()


def test_operands_that_no_move_can_fetch_are_copied_first():
    """pto-isa loads L1 from dense rows or columns, at most 65535 elements apart."""

    @ag.kernel
    def corner(x: ag.Tensor, w: ag.Tensor, y: ag.Out) -> None:
        y[...] = ag.drain(ag.mma(ag.acc(y.shape, ag.f32), x[:, :8], w))

    for width, is_direct in ((65535, True), (65536, False)):
        examples = (np.ones(shape, np.float32) for shape in [(2, width), (8, 8), (2, 8)])
        assert ("vector" not in ag.compile(corner, *examples, target=A2).ir("engine")) == is_direct
