"""ONNX's own tests of each operator, run by its own runner through `onnx.backend`."""

import pytest
from importers.onnx.node_tests import CLAIMED, IN_PART, MANUAL, cases_of, failure, updated_manual

from augend import onnx_backend

pytestmark = pytest.mark.slow


def test_every_claimed_operator_passes_as_the_manual_says():
    numeric, others = (
        [case for operator in CLAIMED for case in cases_of(operator)[side]] for side in (0, 1)
    )
    assert len(numeric) > 800
    assert not list(filter(None, (failure(case.name) for case in numeric)))
    assert not any(onnx_backend.is_compatible(case.model) for case in others)
    assert MANUAL.read_text() == updated_manual(), "rewrite the table, as the page says"


@pytest.mark.parametrize("operator", IN_PART)
def test_what_is_imported_in_part_passes_or_is_refused(operator):
    problems = [failure(case.name) for case in cases_of(operator)[0]]
    assert None in problems
    assert all("UnsupportedError" in problem for problem in problems if problem)
