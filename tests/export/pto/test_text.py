"""Exported `.pto` text, run by a reader that shares nothing with the exporter."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from export.export_cases import CASES, arrays_of, manifest_of
from export.pto import pto_reader
from export.pto.pto_cases import I32, MORE, words
from numerics.test_wide_rescale import wide_rescaling

import augend as ag
from benchmarks.networks import onnx_file, seeded_inputs

ALL = {**CASES, **MORE}
QUICK = ["int8 layer", "f16 layer", "one row", "flipped bytes", "softmax", "atomic", "strided"]
A2, A5 = "ascend-a2", "ascend-a5"


def export(folder, function, *examples, target=A2, phases=True):
    return export_program(folder, ag.compile(function, *examples, target=target), phases)


def export_program(folder, program, phases=True):
    """The report is of the plan with phases, which has the same instructions and moves."""
    program.export(folder, phases=phases)
    (folder / "charged.json").write_text(json.dumps(program.report.to_dict()["charged"]))
    return (folder / "kernel.pto").read_text()


def assert_charged(executed, charged):
    """The scalar unit writes one element for each guard, and for each step of a scalar loop."""
    wanted = Counter(charged["instructions"])
    for route, totals in charged["routes"].items():
        wanted.update({(route, unit): count for unit, count in totals.items()})
    done = Counter({str(key).replace("f8E", "fp8_e").lower(): n for key, n in executed.items()})
    wanted = Counter({str(key).lower(): n for key, n in wanted.items()})
    elements = sum(loop["elements"] for loop in charged["scalar_loops"])
    assert done.pop("tsetval", 0) == wanted.pop("tgetval", 0) + elements
    del done["tgetval"]
    assert done == wanted


def assert_runs(folder, tolerance=2.0**-20):
    outputs, statuses, executed = pto_reader.run(folder)
    assert not statuses
    assert_charged(executed, json.loads((folder / "charged.json").read_text()))
    for name, expected in arrays_of(folder, "expected").items():
        if expected.dtype == np.float32:
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(outputs[name], expected, 0, scale * tolerance)
        else:
            assert outputs[name].tobytes() == expected.tobytes(), name


def _variants():
    for number, case in enumerate(ALL):
        yield pytest.param(
            case, A2, number % 2 == 0, marks=[pytest.mark.slow] * (case not in QUICK)
        )
        yield pytest.param(case, A5, number % 2 == 1, marks=pytest.mark.slow)


@pytest.mark.parametrize(("case", "target", "phases"), list(_variants()))
def test_the_text_gives_the_simulators_results_and_runs_what_was_charged(
    tmp_path, case, target, phases
):
    text = export(tmp_path, *ALL[case](), target=target, phases=phases)
    assert phases or "Phase" not in text
    assert_runs(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "target"), [("ad01", A5), ("resnet8", A2)])
def test_mlperf_tiny(tmp_path, shared, name, target):
    export_program(tmp_path, ag.load(shared / f"models/{name}_int8.tosa", target=target))
    assert_runs(tmp_path)


@pytest.mark.networks
@pytest.mark.parametrize(("name", "target"), [("resnet18-any-size", A5), ("minilm", A2)])
def test_published_networks(tmp_path, name, target):
    shapes = {"image": (1, 3, 32, 32)}
    if name == "minilm":
        shapes = {key: x.shape for key, x in seeded_inputs(name, length=8).items()}
    program = ag.load(onnx_file(name), target=target, shapes=shapes)
    export_program(tmp_path, program)
    assert_runs(tmp_path, tolerance=2.0**-14)
    assert program.report.to_dict()["charged"]["scalar_loops"] == []


def test_a_rescale_whose_product_passes_64_bits(tmp_path):
    export(tmp_path, *wide_rescaling(), target=A5)
    assert_runs(tmp_path)


def test_an_export_is_the_same_every_time(tmp_path):
    texts = [export(tmp_path / name, *ALL["one row"]()) for name in "ab"]
    assert texts[0] == texts[1]
    assert (tmp_path / "a/program.h").read_text() == (tmp_path / "b/program.h").read_text()


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (r"pto.barrier <PIPE_V>", pto_reader.Race),
        (r"pto.(set|wait)_flag\[<PIPE_MTE1>, <PIPE_M>.*", pto_reader.Race),
        (r" \{stPhase.*", pto_reader.Race),
        (r" \{accPhase.*", pto_reader.Stall),
        (r"pto.sync.set <PIPE_FIX>.*", pto_reader.Stall),
    ],
)
def test_the_reader_misses_what_is_taken_out(tmp_path, line, fault):
    text = export(tmp_path, *ALL["f16 layer"]())
    with pytest.raises(fault):
        pto_reader.run(tmp_path, re.sub(line, "", text))


@pytest.mark.parametrize(
    ("target", "old", "new", "fault"),
    [
        (A2, r"(set_ffts.*: ).*", r"\1memref<256xi64>", AssertionError),
        (A5, r"pto.set_intra_block <PIPE_FIX>, (1[6-9]|[23]\d)", "", pto_reader.Stall),
        (A5, r"pto.wait_intra_block", "pto.sync.wait", AssertionError),
        (A5, r"tgemv", "tmatmul", AssertionError),
    ],
)
def test_the_reader_refuses_what_the_vendors_tools_do_not_carry_out(
    tmp_path, target, old, new, fault
):
    text = export(tmp_path, *ALL["one row"](), target=target)
    with pytest.raises(fault):
        pto_reader.run(tmp_path, re.sub(old, new, text))


@pytest.mark.parametrize("rounding", ["single", "double"])
def test_a_rescale_is_exact_for_every_shift(tmp_path, rounding):
    x, multiplier, shift = words((12, 122)), np.abs(words(122, 1) | 1) - 1, np.arange(4, 126) // 2
    multiplier[::7], x[1], x[2] = I32.max, I32.max, I32.min

    def rescaled(x):
        return ag.rescale(x, multiplier, shift.astype(np.int8), rounding=rounding, out_dtype=ag.i32)

    export(tmp_path, rescaled, x)
    assert manifest_of(tmp_path)["on_the_scalar_unit"] == {}
    big, by = x.astype(object), shift.astype(object)
    extra = np.where(x >= 0, 1 << 30, -(1 << 30)) * (shift > 31) * (rounding == "double")
    exact = (big * multiplier + (1 << by - 1) + extra) >> by
    (result,) = pto_reader.run(tmp_path, x=x)[0].values()
    assert (result == np.clip(exact, I32.min, I32.max)).all()


@pytest.mark.parametrize(
    ("function", "dtype", "good", "bad"),
    [
        (lambda x: x + 1, np.int32, I32.max - 1, I32.max),
        (lambda x: ag.cast(x, ag.i8), np.float32, -128.5, 127.5),
        (lambda x: ag.cast(x, ag.u8), np.float32, 255.4, np.nan),
        (lambda x: x * 2, np.int64, -(1 << 62), 1 << 62),
        (lambda x: x * -1, np.int64, (1 << 63) - 1, -(1 << 63)),
        (lambda x: x - 5, np.int64, 5 - (1 << 63), 4 - (1 << 63)),
    ],
)
def test_a_failed_check_sets_its_status(tmp_path, function, dtype, good, bad):
    export(tmp_path, function, np.zeros(3, dtype), target=A5)
    assert pto_reader.run(tmp_path, x=np.array([0, good, 1], dtype))[1] == []
    assert pto_reader.run(tmp_path, x=np.array([0, bad, 1], dtype))[1] == [1]


def test_one_byte_floats_on_a5(tmp_path):
    def product(a, b):
        return ag.cast(ag.matmul(a, b), ag.fp8_e5m2, saturate=True)

    export(tmp_path, product, *(np.ones(s, ag.fp8_e4m3fn) for s in [(3, 40), (40, 9)]), target=A5)
    assert_runs(tmp_path)


@pytest.mark.parametrize("shapes", [[(0, 4), (4, 3)], [(2, 0), (0, 3)]])
def test_empty_products(tmp_path, shapes):
    export(tmp_path, lambda a, b: ag.matmul(a, b), *(np.ones(s, np.int8) for s in shapes))
    assert_runs(tmp_path)
