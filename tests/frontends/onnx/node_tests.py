"""ONNX's own node tests. Run this module to run them all, and to rewrite the manual's counts."""

import re
import textwrap
import unittest
import warnings
from collections import Counter
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import onnx
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

from augend import onnx_backend
from augend.errors import UnsupportedError
from augend.frontends.onnx.operators import OPERATORS

MANUAL = Path(__file__).parents[3] / "docs/models/onnx.md"
CLAIMED = sorted(name for name in OPERATORS if "." not in name)
PASSES, DIFFERS = "pass", "[differ](#where-augend-departs-from-onnx)"
LEAST_PASSES = 1900
_REFUSALS = {
    "strings": "type string|String|RegexFullMatch|TfIdfVectorizer",
    "`ai.onnx.ml`, training and previews": r"ai\.onnx\.(ml|preview)",
    "ImageDecoder, BitCast and DequantizePacked": "ImageDecoder|BitCast|DequantizePacked",
    "Dropout in training": "drops values at random",
    "an optional value in a loop": "optional on one path only",
    "Mod of doubles": "Mod with doubles",
}
"""What an `UnsupportedError` says, for each cause."""
_COUNTS = re.compile(r"^Of the [\d,]+ node tests .*?\n\n", re.DOTALL | re.MULTILINE)


@cache
def _suite():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some tests divide by zero as they are made.
        cases = {case.name: case for case in load_model_tests(kind="node")}
        return cases, BackendTest(onnx_backend, __name__).test_cases["OnnxBackendNodeModelTest"]


def cases():
    return _suite()[0]


def cases_of(operator):
    """The tests of just that node: those on tensors of numbers, and the others."""
    found = [], []
    for name, case in cases().items():
        graph = case.model.graph
        if "_expanded" not in name and [node.op_type for node in graph.node] == [operator]:
            kinds = {port.type.tensor_type.elem_type for port in graph.input}
            found[bool(kinds & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING})].append(case)
    return found


def is_named(name):
    """Whether the manual says why we differ from this test."""
    return any(fnmatchcase(name, each) for each in re.findall(r"`(test_\S+)`", MANUAL.read_text()))


def outcome(name):
    """`PASSES`, `DIFFERS`, the cause of a refusal, or else what went wrong in ONNX's runner."""
    result = unittest.TestResult()
    _suite()[1](f"{name}_cpu").run(result)
    if result.wasSuccessful() and not result.skipped:
        return PASSES
    if is_named(name):
        return DIFFERS
    try:
        prepared = onnx_backend.prepare(cases()[name].model)
        for inputs, _ in cases()[name].data_sets:
            prepared.run(inputs)
    except UnsupportedError as error:
        causes = (cause for cause, words in _REFUSALS.items() if re.search(words, str(error)))
        return next(causes, f"{name}: {error}")
    except Exception as error:
        return f"{name}: {error!r}"
    return f"{name}: {[*result.errors, *result.failures, *result.skipped][0][1][-400:]}"


def unexplained(outcomes):
    return [text for text in outcomes if text not in (PASSES, DIFFERS, *_REFUSALS)]


def updated_manual(outcomes):
    counts = Counter(outcomes)
    refused = ", ".join(f"{counts[cause]} for {cause}" for cause in _REFUSALS if counts[cause])
    summary = (
        f"Of the {len(outcomes):,} node tests of onnx {onnx.__version__}, run through "
        f"`onnx.backend`, **{counts[PASSES]:,} pass** and {counts[DIFFERS]} {DIFFERS}. "
        f"The others are refused: {refused}."
    )
    lines = textwrap.fill(summary, 100, break_on_hyphens=False)
    text, count = _COUNTS.subn(f"{lines}\n\n", MANUAL.read_text())
    assert count == 1
    return text


if __name__ == "__main__":
    found = list(map(outcome, cases()))
    MANUAL.write_text(updated_manual(found))
    raise SystemExit("\n".join(unexplained(found)) or None)
