"""The report's account of what the estimate charges."""

import dataclasses

import numpy as np
import pytest
from backends.npu.legalize.lowering import record

import augend as ag

X = np.ones((8, 64), np.float32)


def without(name, scalar_cycles):
    fabric = record("ascend-a2").fabric
    kept = tuple(entry for entry in fabric.vector_ops if entry.name != name)
    timing = fabric.timing._replace(scalar_cycles=scalar_cycles)
    hardware = fabric._replace(vector_ops=kept, timing=timing)
    return dataclasses.replace(record("ascend-a2"), name="own", hardware=hardware)


def test_instructions_and_bytes_are_counted():
    report = ag.compile(lambda x: ag.exp(x * x), X, target="ascend-a2").report
    charged, moved = report.to_dict()["charged"], {"moves": 1, "bytes": X.nbytes}
    assert charged["instructions"] == {"texp": 1, "tmul": 1}
    assert charged["routes"] == {"GM -> UB": moved, "UB -> GM": moved}
    assert charged["scalar_loops"] == []
    assert "texp 1, tmul 1" in str(report)


def test_a_scalar_loop_is_named_and_charged_by_the_element():
    reports = [
        ag.compile(lambda x: x * x, X, target=without("mul", cycles)).report.to_dict()
        for cycles in (10, 30)
    ]
    slower, (loop,) = reports[1]["estimate"]["cycles"], reports[1]["charged"]["scalar_loops"]
    assert slower - reports[0]["estimate"]["cycles"] == 20 * X.size
    assert (loop["what"], loop["elements"]) == ("mul on f32", X.size)
    assert loop["where"].startswith("test_account.py:")
    assert loop["share"] == pytest.approx(30 * X.size / slower, abs=0.01)


def test_a_chip_with_no_scalar_unit_refuses():
    with pytest.raises(
        ag.UnsupportedError, match="own has no instructions that compute mul on f32"
    ):
        ag.compile(lambda x: x * x, X, target=without("mul", 0))
