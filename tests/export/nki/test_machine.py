"""How exports use the chip: both cores of a pair, and engines that can transpose."""

import re

import numpy as np
import pytest
from export.export_cases import manifest_of
from export.nki.launching import assert_charged_as_executed, latest, launch, run_runner

import augend as ag
from benchmarks.networks import onnx_file, seeded_inputs


def whole(shape, dtype):
    return np.random.default_rng(np.prod(shape)).integers(-8, 9, shape).astype(dtype)


def executed(folder, function, *inputs, target="trn2"):
    """The export's first result, and its instructions, which are those that were charged."""
    program = ag.compile(function, *inputs, target=target)
    program.export(folder, overwrite=True)
    return launch(folder, *inputs)[0], assert_charged_as_executed(program)


def edit_kernel(folder, pattern, replacement):
    path = folder / manifest_of(folder)["name"] / "__init__.py"
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count
    path.write_text(text)


def test_two_cores_share_the_work_and_need_their_barriers(tmp_path):
    x = whole((256, 256), np.float32)
    y, counts = executed(tmp_path, lambda x: (x + 1) @ (x + 1).T, x)
    np.testing.assert_array_equal(y, (x + 1) @ (x + 1).T)
    first, second = (core.instructions for core in latest().cores)
    assert min(first, second) > counts.total() / 3
    edit_kernel(tmp_path, r"nisa\.core_barrier\(.*", "pass")
    with pytest.raises(Exception, match=r"the cores race|has not been written"):
        launch(tmp_path, x)


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("trn2", ag.bf16, "dma_transpose"),
        ("trn1", ag.bf16, "nc_transpose"),
        ("trn3", ag.fp8_e5m2, "nc_transpose"),
    ],
)
def test_a_left_operand_is_transposed_exactly(target, dtype, instruction, tmp_path):
    """The tensor engine of trn1 would spread the infinity, if it took the elements as floats."""
    a, b = whole((40, 300), dtype), np.ones((300, 8), dtype)
    a[3, 5] = np.inf
    y, counts = executed(tmp_path, ag.matmul, a, b, target=target)
    np.testing.assert_array_equal(y, a.astype(np.float32) @ b.astype(np.float32))
    assert {name for name in counts if "transpose" in name} == {instruction}


def test_constants_are_transposed_at_compile_time(tmp_path):
    w, x = whole((20, 24), np.float32), whole((24, 30), np.float32)
    for product in (lambda x: ag.matmul(w, x), lambda x: ag.matmul(x.T, w.T)):
        y, counts = executed(tmp_path, product, x, target="trn1")
        np.testing.assert_array_equal(y if len(y) == 20 else y.T, w @ x)
        assert not any("transpose" in name for name in counts)


@ag.kernel
def reshaped(x: ag.Tensor, y: ag.Out):
    y[:, :] = ag.drain(ag.mma(ag.acc((16, 16), ag.f32), x, x)).reshape((8, 32))


@ag.kernel
def turned(x: ag.Tensor, y: ag.Out):
    y[:, :] = ag.drain(ag.mma(ag.acc((16, 16), ag.f32), x, x)).T[2:10, 3:15]


@pytest.mark.parametrize(
    ("kernel", "view"),
    [(reshaped, lambda y: y.reshape(8, 32)), (turned, lambda y: y.T[2:10, 3:15])],
)
def test_sums_cross_partitions_in_a_few_moves(kernel, view, tmp_path):
    x = whole((16, 16), np.float32)
    y, counts = executed(tmp_path, kernel, x, np.zeros(view(x).shape, np.float32))
    np.testing.assert_array_equal(y, view(x @ x))
    assert counts["dma_copy"] <= 4


def test_a_dma_of_single_elements_costs_more_than_a_dense_one():
    x = np.ones((128, 1024), np.float32)
    dense, strided = (
        ag.compile(step, x, target="trn1").report.to_dict()["plans"][0]["moving"]["dma.in"]
        for step in (lambda x: x[:, :512] + 1, lambda x: x[:, ::2] + 1)
    )
    # 1300 ns, and then 272 GB/s, at which an element takes as long as 256 bytes.
    assert dense == round(2.8 * (1300 + 128 * 512 * 4 / 272))
    assert strided == round(2.8 * (1300 + 128 * 512 * 256 / 272))


def test_the_stand_in_refuses_a_logarithm_outside_its_range(tmp_path):
    x = np.float32([1, 0])
    ag.compile(ag.exp, x, target="trn1").export(tmp_path)
    edit_kernel(tmp_path, r"nl\.exp", "nl.log")
    with pytest.raises(Exception, match="log is invalid"):
        launch(tmp_path, x)


def test_rows_of_a_table_come_by_indirect_dma(tmp_path):
    table, ids = whole((300, 384), np.float32), np.arange(150, dtype=np.int32) * 7 % 300
    y, _ = executed(tmp_path, lambda ids: ag.gather(table, ids), ids)
    np.testing.assert_array_equal(y, table[ids])
    assert latest().moved["HBM", "SBUF"] < 1.1 * y.nbytes
    ids[9] = 300
    assert launch(tmp_path, ids)[1] > 0


@pytest.mark.parametrize(("rows", "width", "count"), [(9, 32, 1), (1, 32, 3), (9, 16, 3)])
def test_one_row_and_a_reshaped_table_are_looked_up(rows, width, count, tmp_path):
    table, ids = whole((rows, 32), np.float32), np.full(count, rows - 1, np.int32)
    y, _ = executed(tmp_path, lambda t, ids: ag.gather(t.reshape(-1, width), ids), table, ids)
    np.testing.assert_array_equal(y, table.reshape(-1, width)[ids])


@pytest.mark.networks
@pytest.mark.parametrize(
    ("name", "flags"), [("resnet18-any-size", ["--tolerance=1e-5"]), ("minilm-int8", [])]
)
def test_published_networks_execute_what_was_charged(name, flags, tmp_path):
    inputs = seeded_inputs(name, length=8)
    shapes = {k: (1, 3, 32, 32) if k == "image" else x.shape for k, x in inputs.items()}
    program = ag.load(onnx_file(name), shapes=shapes, target="trn2")
    program.export(tmp_path)
    assert run_runner(tmp_path, *flags) == 0
    assert_charged_as_executed(program)
