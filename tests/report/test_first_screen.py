import json
import os
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import augend as ag
from augend.cli import check as command
from augend.report import sums, text

QUESTIONS = ("Does it fit?", "Can it overflow?", "How exact?", "How long?", "What should change?")


@pytest.mark.slow
def test_sixty_layers_are_answered_on_a_small_terminal(check, monkeypatch, capsys):
    build = runpy.run_path("models.py")["sixty"]
    reports = [build(target=name).report._facts for name in ("cpu", "ascend-a2")]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr("shutil.get_terminal_size", lambda **_: os.terminal_size((80, 24)))
    command._print(reports)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert all(word in "\n".join(lines) for word in (*QUESTIONS, "in matmul_42", "more tables"))


def test_the_answers_come_first_and_the_tables_after(check):
    printed = check("three --target cpu --target ascend-a2").stdout
    first, _, rest = printed.partition("Integer sums")
    assert all(question in first for question in QUESTIONS)
    assert re.search(r"How long\? +[\d.]+ .s measured.* [\d.]+ us estimated", first)
    assert "bits spare in matmul_2" in first
    assert "models.py:" in rest


def test_a_refusal_is_a_column_with_its_reason(check):
    printed = check("doubles --target xdna2 --target cpu --html page.html").stdout
    assert re.search(r"cpu:\w+ +xdna2\n", printed)
    assert re.search(r"Does it fit\? +yes.* no, it refuses:\n.* cannot compute with f64", printed)
    refused, taken = json.loads(check("doubles --target xdna2 --target cpu --json").stdout)
    assert refused.keys() == {"schema", "target", "refused"}
    assert refused["refused"]["error"] == "UnsupportedError"
    assert "f64" in refused["refused"]["message"]
    assert "refused" not in taken


@pytest.mark.parametrize(("model", "status"), [("doubles", 2), ("biased", 1)])
def test_if_all_refuse_the_status_is_the_first_refusals(check, model, status):
    result = check(f"{model} --target xdna2 --target trn2 --html page.html", status)
    assert result.stdout.count("no, it refuses") == 2
    assert "Error: " in result.stderr
    assert check(f"{model} --target xdna2", status).stdout == ""


def test_a_page_that_cannot_be_written_does_not_cost_the_answers(check):
    result = check("three --html absent/page.html", status=2)
    assert "Does it fit?" in result.stdout
    assert "absent/page.html" in result.stderr


def test_an_unknown_target_is_a_mistake_and_no_column(check):
    result = check("three --target cpu --target abacus", status=2)
    assert (result.stdout, "abacus" in result.stderr) == ("", True)


@pytest.mark.parametrize("width", [40, 80, 200])
def test_many_targets_and_long_reasons_stay_whole(width):
    taken = ag.compile(lambda x: x @ x, np.ones((4, 4), np.int8)).report._facts
    words = [f"word{n}" for n in range(200)]
    refused = {"refused": {"error": "CapacityError", "message": " ".join(words)}}
    reports = [(taken if n % 3 else refused) | {"target": f"chip{n}"} for n in range(8)]
    printed = text.summary(reports, width)
    assert set(printed.split()) >= {*words, *(report["target"] for report in reports)}
    assert all(len(line) <= width for line in printed.splitlines() if "word199" not in line)


@pytest.mark.parametrize(
    ("span", "shown"),
    [
        ((-(2**31), 2**31 - 1), "0.0"),
        ((0, 2**31), "-0.1"),
        ((-(2**20), 5), "11.0"),
        ((-3, 2**20), "10.9"),
        ((0, 2**33 - 5), "-2.0"),
        ((0, 0), "31.0"),
    ],
)
def test_headroom_is_how_often_a_sum_can_double(span, shown):
    assert sums.bits_text(sums.headroom({"dtype": "i32"}, span)) == shown


@pytest.mark.parametrize(("error", "shown"), [(0.00781, "7.9e-03"), (0.25, "2.5e-01"), (0, "0")])
def test_a_bound_is_never_printed_smaller_than_it_is(error, shown):
    assert sums.error_text(error) == shown


def test_one_more_than_i64_holds_has_no_headroom():
    assert sums.headroom({"dtype": "i64"}, (0, 2**63)) < 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("biased", "can overflow i32, which no NPU accepts"),
        ("halves", "Nothing stands out"),
        ("three --target xdna2", "Launching is the largest cost"),
    ],
)
def test_advice_names_the_cause(check, arguments, words):
    assert words in " ".join(check(arguments).stdout.split())


def test_advice_names_who_loosened_a_float_sum():
    x = np.ones((4, 4), np.float32)
    cast = ag.compile(lambda x: x @ x, x, precision=ag.Precision(auto_cast="matmul"))
    assert "auto-cast rounds" in " ".join(str(cast.report).split())
    narrow = ag.compile(lambda x: ag.matmul(x, x, algorithm="BF16_BF16_BF16"), x)
    assert "it adds in bf16" in " ".join(str(narrow.report).split())


def test_advice_names_emulated_arithmetic():
    x = np.ones((512, 512), np.float32)
    report = ag.compile(lambda x: ag.exp(x) / x, x, target="xdna2").report
    assert "only emulates" in " ".join(str(report).split())


def test_the_dict_has_only_the_documented_keys_and_a_report_pickles():
    report = ag.compile(lambda x: x @ x, np.ones((4, 4), np.int8), target="trn1").report
    page = (Path(__file__).parents[2] / "docs/models/report.md").read_text()
    assert [key for key in report.to_dict() if f"`{key}`" not in page] == []
    arrived = pickle.loads(pickle.dumps(report))
    assert (arrived.to_dict(), arrived.to_html()) == (report.to_dict(), report.to_html())
