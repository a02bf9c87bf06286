"""Exports of block-scaled products stay narrow, and run on each stand-in as they were charged."""

import pytest
from block_weights import Matrix
from export.etsoc.cards import assert_runs_as_charged, needs_compilers
from export.export_cases import manifest_of
from export.iron.core_counts import charged, executed
from export.nki.launching import assert_charged_as_executed, run_runner
from export.pto.test_text import assert_runs, export_program

import augend as ag

pytestmark = pytest.mark.slow


def on_ascend(program, folder):
    export_program(folder, program)
    assert_runs(folder)


def on_xdna(program, folder):
    assert executed(program, folder) == charged(program)


def on_trainium(program, folder):
    program.export(folder)
    assert run_runner(folder) == 0
    assert_charged_as_executed(program)


@pytest.mark.parametrize(
    ("target", "run"),
    [
        ("ascend-a2", on_ascend),
        ("xdna2", on_xdna),
        ("trn2", on_trainium),
        pytest.param("etsoc1", assert_runs_as_charged, marks=needs_compilers),
    ],
)
def test_one_row_and_many(target, run, tmp_path):
    first, second = Matrix("Q4_0", 512, 128, rounds=True), Matrix("Q4_K", 512, 128, seed=1)
    precision = ag.Precision(auto_cast="matmul" if target == "xdna2" else "none")

    def both(x, rows):
        return x @ first.packed, rows @ second.packed

    specs = ag.Spec((1, 512), ag.f32), ag.Spec((5, 512), ag.f32)
    run(ag.compile(both, *specs, target=target, precision=precision), tmp_path)
    constants = [x["bytes"] for x in manifest_of(tmp_path)["buffers"] if x["role"] == "const"]
    narrow = first.packed.nbytes + second.packed.nbytes
    assert narrow <= sum(constants) <= narrow + (9 << 10)  # Trainium's picks take 8 KiB.
