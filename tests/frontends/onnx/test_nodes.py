"""ONNX's own tests of each operator, run by its own runner through `onnx.backend`."""

import pytest
from frontends.onnx.graphs import assert_agree, onnx_runtime
from frontends.onnx.node_tests import (
    LEAST_PASSES,
    MANUAL,
    PASSES,
    cases,
    outcome,
    unexplained,
    updated_manual,
)

from augend import onnx_backend


@pytest.mark.networks
def test_each_passes_or_is_refused_or_is_named_in_the_manual():
    outcomes = list(map(outcome, cases()))
    assert not unexplained(outcomes)
    assert outcomes.count(PASSES) >= LEAST_PASSES
    assert MANUAL.read_text() == updated_manual(outcomes), "rewrite the counts, as the page says"


@pytest.mark.slow
def test_the_disputed_average_is_that_of_onnx_runtime():
    case = cases()["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
    (((x,), _),) = case.data_sets
    assert_agree(onnx_backend.run_model(case.model, x), onnx_runtime(case.model, {"x": x}))
