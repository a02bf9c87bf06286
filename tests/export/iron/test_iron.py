"""Exports for XDNA2, built and launched by their own runner on the stand-ins."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from backends.npu.xdna.test_plans import with_commands
from backends.npu.xdna.test_products import only, position_coded, product
from backends.npu.xdna.test_windows import random_view
from export.export_cases import CASES, arrays_of, exported, manifest_of
from export.iron.replay import Stuck
from export.iron.stand_in import ORDERS, run_export
from support import assert_same, edgy, wide_matmul

import augend as ag
from augend.targets.xdna import XDNA2

slow = pytest.mark.slow
SHUFFLED = None, None


def assert_replays(program, folder, orders=ORDERS):
    program.export(folder)
    assert run_export(folder, orders) == 0
    return manifest_of(folder)


def cases(*quick):
    names = [name for name in CASES if not re.match("f(16|32) ", name)]
    return [pytest.param(name, marks=() if name in quick else slow) for name in names]


@pytest.mark.parametrize("case", cases("int8 layer", "int8 convolution", "bf16 layer", "softmax"))
def test_the_common_cases(case, tmp_path):
    exported(case, tmp_path, target="xdna2")
    assert run_export(tmp_path) == 0


@pytest.mark.parametrize("bits", [8, pytest.param(16, marks=slow)])
@pytest.mark.parametrize("orders", [ORDERS, pytest.param(SHUFFLED, marks=slow)])
def test_multicasts_on_a_ragged_grid(bits, orders, tmp_path):
    a, b = position_coded(200, 523, 1), position_coded(523, 331, 90)
    assert_replays(
        product(a, b, (-2, 3), with_commands(0, only(bits)), constant=True), tmp_path, orders
    )
    assert re.search(r"route\(.*, \[.*\), .*\]", (tmp_path / "design.py").read_text())
    (a,) = (x for name, x in arrays_of(tmp_path, "file").items() if name.startswith("in_"))
    assert_same(*arrays_of(tmp_path, "expected").values(), wide_matmul(a, b, -2, 3))


@slow
@pytest.mark.parametrize(
    "types",
    [(np.uint8, np.int8), (np.int8, np.uint8), (np.int16, np.int16), (ml_dtypes.bfloat16,) * 2],
)
def test_each_instruction_with_terms_that_do_not_fill_it(types, tmp_path):
    a, b = np.ones((21, 1103), types[0]), np.ones((1103, 35), types[1])
    assert_replays(ag.compile(ag.matmul, a, b, target="xdna2"), tmp_path)


@slow
@pytest.mark.parametrize("rounding", ["single", "double"])
def test_a_rescale_of_64_bits(rounding, tmp_path):
    rng, shift = np.random.default_rng(0), np.arange(2, 63, dtype=np.int32)
    multiplier = rng.integers(0, 2**15, shift.size, np.int32)
    # The results then stay within their limits, though many inputs need more than 32 bits.
    scale = 2 ** np.minimum(shift.astype(np.int64), 31) + 1

    def layer(x):
        wide = ag.cast(x, ag.i64) * scale
        return ag.rescale(wide, multiplier, shift, rounding=rounding, out_dtype=ag.i32)

    assert_replays(ag.compile(layer, np.ones((40, 61), np.int16), target="xdna2"), tmp_path)


@slow
@pytest.mark.parametrize("seed", range(8))
def test_views_of_any_pitch(seed, tmp_path):
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice([1, 3, 8, 21, 50])) for _ in range(3))
    (a_shape, left), (b_shape, right), (y_shape, written) = (
        random_view(rng, shape) for shape in ((m, k), (k, n), (m, n))
    )
    a, b, y = edgy(rng, a_shape, np.int8), edgy(rng, b_shape, np.uint8), edgy(rng, y_shape, np.int8)

    @ag.kernel
    def views(a: ag.Tensor, b: ag.Tensor, y: ag.Out):
        for i, j in ag.parallel(ag.tiles(m, 16), ag.tiles(n, 8)):
            total = ag.acc((16, 8), ag.i32)
            for p in ag.tiles(k, 12):
                total = ag.mma(total, left(a)[i, p], right(b)[p, j], zero_points=(-2, 131))
            written(y)[i, j] = ag.drain(total) & 127

    assert_replays(
        ag.compile(views, a, b, y, target=with_commands(seed // 4)),
        tmp_path,
        (ORDERS[seed % 2], None),
    )


@slow
@pytest.mark.parametrize(
    ("block", "words"), [((120, 120), "dram per core"), ((80, 40), r"grid=\(., ., 3\)")]
)
def test_sums_split_on_each_core_and_a_narrow_grid(block, words, tmp_path):
    @ag.kernel
    def blocks(a: ag.Tensor, b: ag.Tensor, y: ag.Out):
        for i, j in ag.parallel(ag.tiles(240, block[0]), ag.tiles(120, block[1])):
            total = ag.acc(block, ag.i32)
            for p in ag.tiles(256, 128):
                total = ag.mma(total, a[i, p], b[p, j])
            y[i, j] = ag.drain(total)

    a, b = np.ones((240, 256), np.int8), np.ones((256, 120), np.int8)
    program = ag.compile(blocks, a, b, np.zeros((240, 120), np.int32), target=with_commands(0))
    assert re.search(words, program.ir("engine"))
    assert assert_replays(program, tmp_path)["cores"] > 1


def test_the_runner_reports_a_failed_check_and_a_wrong_element(tmp_path, capsys):
    x = np.ones(30000, np.int32)
    ag.compile(lambda x: x * x, x, target="xdna2").export(tmp_path)
    given, wanted = (manifest_of(tmp_path)["buffers"][n] for n in (0, 1))
    x = arrays_of(tmp_path, "file")[given["name"]]
    x[-1] = abs(x[-1]) // 2 + (abs(x[-1]) < 2) * 7
    x.tofile(tmp_path / given["file"])
    assert run_export(tmp_path) == 1
    assert (
        f"{wanted['name']}: 1 of 30000 elements differ, from element 29999"
        in capsys.readouterr().err
    )
    x[-1] = 1 << 20
    x.tofile(tmp_path / given["file"])
    assert run_export(tmp_path) == 1
    assert f"status 1: {manifest_of(tmp_path)['checks'][0]['what']}" in capsys.readouterr().err


def without_acquires(device):
    for _, tile, block in (command for command in device.commands if command[0] == "write"):
        if tile.row == 1 and block.locks:
            del block.locks["acquire"]


def without_awaits(device):
    is_kept = lambda kind, port, *_: kind != "await" or port[0].row == 0  # noqa: E731
    device.commands[:] = [command for command in device.commands if is_kept(*command)]


@slow
@pytest.mark.parametrize("damage", [without_acquires, without_awaits])
def test_the_replay_notices_missing_synchronisation(damage, tmp_path):
    a, b = position_coded(200, 523, 1), position_coded(523, 331, 90)
    product(a, b, (-2, 3), with_commands(0), constant=True).export(tmp_path)
    with pytest.raises((AssertionError, Stuck)):
        assert run_export(tmp_path, edit=damage) == 0


def test_loops_stay_loops_and_names_stay_out(tmp_path):
    @ag.kernel
    def secret(x: ag.Tensor, y: ag.Out):
        for hidden in ag.tiles(x.shape[0], 8):
            y[hidden] = x[hidden] + 1

    def text(rows):
        x = np.ones((rows, 16), np.int8)
        ag.compile(secret, x, x.astype(np.int32), target="xdna2").export(tmp_path, overwrite=True)
        return "".join((tmp_path / name).read_text() for name in ("design.py", "kernels.cc"))

    assert text(64) == text(64)
    assert text(64).count("\n") == text(640).count("\n")
    assert "hidden" not in text(64)


def test_a_record_with_more_than_the_chip_is_refused(tmp_path):
    memories = tuple(
        m._replace(capacity=1 << 17) if m.name == "core" else m for m in XDNA2.memories
    )
    program = ag.compile(*CASES["row sums"](), target=replace(XDNA2, memories=memories))
    with pytest.raises(ag.UnsupportedError, match="memories or instructions that XDNA2 lacks"):
        program.export(tmp_path)
