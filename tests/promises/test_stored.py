"""What users stored with a release opens, whole, in every later one."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from promises import store
from support import assert_same, wide_matmul, wide_rescale

import augend as ag
from augend.driver.targets import find_target, runs_here

LAYER = wide_rescale(wide_matmul(store.X, store.W, -2, 3), 2**30, 40, rounding="double")


@pytest.fixture
def opened(release):
    return lambda name: pickle.loads(release["objects"][name])


@pytest.mark.parametrize("version", [ag.__version__, "99.0"])
def test_programs_give_the_same_bits_whatever_the_version(release, version, monkeypatch):
    monkeypatch.setattr(ag, "__version__", version)
    for name, (data, inputs, expected) in release["programs"].items():
        program = pickle.loads(data)
        if not (program.target.is_simulated or runs_here(program.target)):
            continue  # A user's own x86 record opens on Arm, but cannot be called there.
        for ours, theirs in zip(store.results(program, inputs), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)


def test_programs_keep_their_names_options_and_shapes(release):
    program = {name: data for name, (data, _, _) in release["programs"].items()}
    network = pickle.loads(program["function of floats"])
    assert [output.name for output in network.outputs] == ["mean", "looked up", "largest"]
    assert network._compiled.options.precision == ag.Precision("matmul", "f16")
    assert pickle.loads(program["model"]).with_shapes({"x": (7, 2)}).outputs[0].shape == (7, 3)
    assert pickle.loads(program["own xdna2"]).report.to_dict()["target"] == "own xdna2"


def test_a_target_still_compiles(opened):
    program = ag.compile(store.layer, store.X, target=opened("target"))
    assert program.target.name == "own ascend-a2"
    assert_same(*program.simulate(store.X).outputs, LAYER)


@pytest.mark.parametrize("name", ["ascend-a2", "xdna2", "trn2", "etsoc1"])
def test_an_npu_record_takes_todays_instructions_and_exports(release, name, tmp_path):
    program = pickle.loads(release["programs"][f"own {name}"][0])
    assert program.target.name == f"own {name}"
    assert program.target.fabric.vector_ops == find_target(name).fabric.vector_ops
    assert program.target.fabric.cores == find_target(name).fabric.cores
    assert all(loop["share"] < 0.05 for loop in program.report.to_dict()["charged"]["scalar_loops"])
    program.export(tmp_path)
    assert (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize("name", ["ascend-a2", "xdna2", "trn2", "etsoc1"])
def test_a_record_keeps_its_own_rate_of_vector_work(name):
    """As the release would have stored it, with a vector unit half as fast."""
    target = find_target(name)
    usual = target.fabric.timing.vector
    slow = usual._replace(start=usual.start + 7, bytes_per_cycle=usual.bytes_per_cycle / 2)
    timing = target.fabric.timing._replace(vector=slow, scalar_cycles=0)
    fabric = target.fabric._replace(vector_ops=(), vector_types=target.types, timing=timing)
    old = replace(target, hardware=fabric)
    pairs = [*zip(target.fabric.vector_ops, find_target(old).fabric.vector_ops, strict=True)]
    for before, after in (pair for pair in pairs if pair[0].name == "mul"):
        if target.fabric.is_programmable:
            assert after.cycles == before.cycles * (1 if before.mnemonic == "scalar" else 2)
        else:
            was, now = before.cost or usual, after.cost or slow
            assert now[:2] == pytest.approx((was.start + 7, was.bytes_per_cycle / 2))
    assert all(a == b for a, b in pairs if a.mnemonic in ("dma_copy", "fscwg.ps"))


def test_a_record_gains_fields_only_at_the_end(release):
    """A pickle holds a record's values by position."""
    today = store.record_layout()
    for name, fields in release["records"].items():
        assert today[name][: len(fields)] == fields, name


@pytest.mark.parametrize(
    ("name", "sum_name"), [("report", "matmul"), ("report of floats", "conv2d")]
)
def test_a_report_still_prints_and_draws(opened, name, sum_name):
    report = opened(name)
    assert report.to_dict()["accumulators"][0]["name"] == sum_name
    assert sum_name in str(report)
    assert sum_name in report.to_html()


def test_runs_options_and_errors_open(opened):
    run, error = opened("run"), opened("error")
    assert_same(*run.outputs, LAYER)
    assert run.cycles > 0
    assert opened("inputs") == (("x", (5, 37), ag.i8),)
    options = ag.Precision("all"), ag.DotAlgorithm.F16_F16_F32, ag.AccPhase.FINAL, ag.bf16
    assert opened("options") == options
    assert isinstance(error, ag.AccumulatorOverflowError)
    assert error.largest_safe_k == 131_071


def keys_of(value, path=""):
    """Each path into a JSON value, with the kind of value that it leads to."""
    if path == ".places":  # Its keys are the buffers' names, and a plan chooses its constants.
        value = list(value.values())
    if isinstance(value, dict):
        return {key for name, part in value.items() for key in keys_of(part, f"{path}.{name}")}
    if isinstance(value, list):
        return {key for part in value for key in keys_of(part, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def test_reports_and_manifests_keep_their_keys(release):
    today = store.documents()
    for name, stored in release["documents"].items():
        assert today[name]["schema"] == stored["schema"]
        assert not keys_of(stored) - keys_of(today[name]), name
