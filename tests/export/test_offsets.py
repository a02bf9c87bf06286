"""Exports of kernels with run-time offsets give NumPy's values, by what the estimate charged."""

import json

import numpy as np
import pytest
from export.etsoc import cards
from export.nki import launching
from export.pto import pto_reader
from export.pto.test_text import assert_charged
from kernels.bad_offset_cases import BAD, launches
from kernels.offset_cases import CASES
from support import assert_same

import augend as ag


def on_ascend(program, folder, arguments):
    labels = [
        buffer["label"] for buffer in json.loads((folder / "manifest.json").read_text())["buffers"]
    ]
    outputs, statuses, executed = pto_reader.run(
        folder, **dict(zip(labels, arguments, strict=False))
    )
    if not statuses:  # A status takes a move of its own.
        assert_charged(executed, program.report.to_dict()["charged"])
    return list(outputs.values()), max(statuses, default=0)


def on_trainium(program, folder, arguments):
    *outputs, status = launching.launch(folder, *arguments)
    if not status:  # A skipped move is charged too.
        launching.assert_charged_as_executed(program)
    return outputs, status


LAUNCHERS = {"ascend-a2": on_ascend, "ascend-a5": on_ascend, "trn2": on_trainium}
SLOW = [
    "one row of i64",
    "more rows than partitions",
    "columns",
    "a product of what was just written",
]
MARKED = ["one row", *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)]


@pytest.mark.parametrize("target", ["ascend-a2", "trn2"])
@pytest.mark.parametrize("case", MARKED)
def test_on_the_stand_ins(case, target, tmp_path):
    kernel, arguments, expected = CASES[case]()
    (program := ag.compile(kernel, *arguments, target=target)).export(tmp_path)
    outputs, status = LAUNCHERS[target](program, tmp_path, arguments)
    assert status == 0
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.slow
@cards.needs_compilers
@pytest.mark.parametrize("case", ["columns", "a page table"])
def test_on_the_stand_in_for_a_card(case, tmp_path):
    kernel, arguments, expected = CASES[case]()
    program = ag.compile(kernel, *arguments, target="etsoc1")
    written = zip(expected, arguments[-len(expected) :], strict=True)
    outputs = [values.astype(given.dtype) for values, given in written]
    cards.assert_runs_as_charged(program, tmp_path, arguments, outputs)


@pytest.mark.parametrize("target", LAUNCHERS)
def test_a_bad_offset_is_a_status(target, tmp_path):
    """These stand-ins raise at any access outside a tensor."""
    kernel, (key, _, cache), _ = CASES["one row"]()
    (program := ag.compile(kernel, key, np.int32([0]), cache, target=target)).export(tmp_path)
    (check,) = json.loads((tmp_path / "manifest.json").read_text())["checks"]
    assert check["what"] == "the index along axis 0 is within 0 to 29"
    for wrong in -1, 30, 2**31 - 1, -(2**31):
        arguments = [key, np.int32([wrong]), cache.copy()]
        (after,), status = LAUNCHERS[target](program, tmp_path, arguments)
        assert status == check["status"]
        assert_same(after, cache)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ascend-a2", "trn2"])
@pytest.mark.parametrize("case", BAD)
def test_nothing_is_written_at_a_bad_offset(case, target, tmp_path):
    kernel, pairs = launches(case)
    (program := ag.compile(kernel, *pairs[0][0], target=target)).export(tmp_path)
    for number, (arguments, expected) in enumerate(pairs):
        (after,), status = LAUNCHERS[target](program, tmp_path, arguments)
        assert bool(status) == bool(number)
        assert_same(after, expected)


@pytest.mark.slow
@cards.needs_compilers
@pytest.mark.parametrize("case", ["a slice", "an atomic add", "gathered rows"])
def test_nothing_is_written_at_a_bad_offset_on_a_card(case, tmp_path):
    kernel, (_, (arguments, expected), *_) = launches(case)
    ag.compile(kernel, *arguments, target="etsoc1").export(tmp_path)
    cards.set_vectors(tmp_path, arguments, [expected])
    done = cards.launched(tmp_path)
    assert done.returncode == 1
    assert "failed check" in done.stdout
    assert "the same bits" in done.stdout
