"""The cores' code: what it executes against what was charged, and its size."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from backends.npu.xdna.test_engine import CORE, IN, OUT
from backends.npu.xdna.test_products import only, position_coded, product
from backends.npu.xdna.test_windows import random_view
from check.npu.programs import Source, inputs_for
from export.export_cases import CASES, manifest_of
from export.iron.core_counts import charged, executed
from models.checks import assert_is_vector_code
from support import edgy

import augend as ag
from augend.targets.xdna import XDNA2

slow = pytest.mark.slow
MANUAL = Path(__file__).parents[3] / "docs/reference/xdna2.md"


def with_fabric(target, **changes):
    return replace(target, hardware=target.fabric._replace(**changes))


def _masks(x, y, flags):
    chosen = ag.where(flags ^ (x < y), x >> (y & 7), abs(x))
    return chosen, (x == y) | flags, ag.cast(x, ag.f32) >= 0.5


def _long_integers(x, ids):
    table = np.arange(300, dtype=np.int16) * 7 % 101
    # The second lookup needs no clamp, but for the lanes past its end.
    looked_up = ag.gather(table, ids), ag.gather(x[0, ::-2], np.arange(19, dtype=np.int32) * 7 % 19)
    return ag.sum(x, 1), ag.cast(x, ag.i64) * x + (1 << 40), *looked_up


def _odd_product(dtype, m, k, n):
    return ag.matmul, np.ones((m, k), dtype), np.ones((k, n), dtype)


_INTEGERS = np.ones((9, 37), np.int16)
PROGRAMS = {name: case for name, case in CASES.items() if not re.match("f(16|32) ", name)} | {
    "masks": lambda: (_masks, _INTEGERS, _INTEGERS, _INTEGERS > 0),
    "64 bits and a table": lambda: (_long_integers, _INTEGERS, np.ones((5, 40), np.int32)),
    "i16 product": lambda: _odd_product(np.int16, 21, 103, 35),
    "bf16 column": lambda: _odd_product(ml_dtypes.bfloat16, 3, 11, 1),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "int8 product" else slow) for x in PROGRAMS]
)
def test_what_is_executed_is_what_was_charged(name, tmp_path):
    program = ag.compile(*PROGRAMS[name](), target="xdna2")
    assert executed(program, tmp_path) == charged(program)
    assert "scalar_loop" not in (tmp_path / "kernels.cc").read_text()


@slow
@pytest.mark.parametrize("seed", range(6))
def test_accesses_of_any_pattern(seed, tmp_path):
    rng, arrays, views = np.random.default_rng(seed), [], []
    for dtype in (np.int8, np.int16, np.int32, np.int64):
        shape = int(rng.choice([1, 3, 4, 13, 40])), int(rng.choice([1, 2, 7, 16, 33, 64]))
        for whole, view in (random_view(rng, shape), random_view(rng, shape)):
            arrays.append(edgy(rng, whole, dtype))
            views.append(view)

    @ag.kernel
    def copies(
        a: ag.Tensor, w: ag.Out, b: ag.Tensor, x: ag.Out,
        c: ag.Tensor, y: ag.Out, d: ag.Tensor, z: ag.Out,
    ):  # fmt: skip
        seen = [view(array) for view, array in zip(views, (a, w, b, x, c, y, d, z), strict=True)]
        for source, target in zip(seen[::2], seen[1::2], strict=True):
            target[:, :] = source[:, :] | source[:, :1]

    program = ag.compile(copies, *arrays, target="xdna2")
    assert executed(program, tmp_path) == charged(program)


@pytest.mark.parametrize(("end", "wait"), [(16, f"hand({IN}, {CORE}, 0)"), (4, "")])
def test_a_store_does_not_rewrite_bytes_that_a_move_may_be_filling(end, wait, tmp_path):
    function = Source(
        "x: in i8(16,), y: result i8(16,)",
        f"""
        t = alloc(i8, (16,), 'core', 0)
        move(t[:{end}] <- x[:{end}], {IN})
        {wait}
        op.store(t[4:], op.const(value=7, dtype=i8, shape=()), lane={CORE})
        hand({IN}, {OUT}, 1)
        hand({CORE}, {OUT}, 2)
        move(y <- t, {OUT})
        """,
    ).parse()
    ag.compile(function, *inputs_for(function), target="xdna2").export(tmp_path)
    assert ("ag::store_runs" in (tmp_path / "kernels.cc").read_text()) == bool(wait)


def scalar_widening():
    """One core with no vector instruction but the 16-bit product, as virtio-accel first had."""
    loops = tuple(op for op in XDNA2.fabric.vector_ops if op.mnemonic == "scalar")
    return with_fabric(only(16), vector_ops=loops)


@slow
@pytest.mark.parametrize(("shape", "most"), [((32, 64, 32), 1), ((64, 64, 32), 0.75)])
def test_the_manual_has_the_work_of_each_strategy(shape, most, tmp_path):
    (m, k, n), times, rows = shape, {}, []
    a, b = position_coded(m, k, 1), position_coded(k, n, 90)
    ways = {"scalar widening": scalar_widening(), "widened": only(16), "**raw**": XDNA2}
    for number, (way, target) in enumerate(ways.items()):
        program = product(a, b, (-2, 3), target)
        counts, facts = executed(program, tmp_path / str(number)), program.report.to_dict()
        assert counts == charged(program)
        assert facts["cores_used"] == 1
        times[way] = sum(facts["plans"][0]["computing"].values()), facts["estimate"]["seconds"]
        figures = counts["scalar"], counts["vector"], counts["matrix"], times[way][0]
        cells = f"{m} x {k} x {n}", way, *(f"{x:,.0f}" for x in figures)
        rows.append(f"| {' | '.join(cells)} | {times[way][1] * 1e6:.1f} us |\n")
    assert facts["instructions"] == ["mac.8x8x8.i8.i8"]
    for baseline in ("scalar widening", "widened"):
        assert times["**raw**"][0] <= most * times[baseline][0]
    assert times["**raw**"][1] <= times["scalar widening"][1]
    assert "".join(rows) in MANUAL.read_text()


def layers(*widths):
    weights = [position_coded(k, n, k) for k, n in pairwise(widths)]

    def network(x):
        for number, w in enumerate(weights):
            scale = np.arange(w.shape[1], dtype=np.int32) * 1001 + (1 << 30)
            x = ag.rescale(ag.matmul(x, w), scale, 42, zero_points=(0, number + 1))
        return x

    return network, position_coded(16, widths[0], 1)


@slow
def test_layers_share_functions(tmp_path):
    sizes = []
    for number, widths in enumerate([(64, 64), (64, 96, 64, 128)]):
        ag.compile(*layers(*widths), target="xdna2").export(folder := tmp_path / str(number))
        sizes += manifest_of(folder)["code_bytes"]
        assert (folder / "kernels.cc").read_text().count("ag::saturate") == 1
    assert sizes[0] < sizes[1] < 2 * sizes[0]


@slow
def test_code_that_does_not_fit_takes_several_images_or_is_refused(tmp_path):
    def network(x):
        return ag.softmax(ag.tanh(x) @ ag.cast(x, ag.bf16).T)

    def compiled(room):
        x, target = np.ones((8, 32), ml_dtypes.bfloat16), with_fabric(XDNA2, program_bytes=room)
        return ag.compile(network, x, target=target)

    whole, cut = compiled(16384), compiled(8192)
    assert executed(cut, tmp_path) == charged(cut) == charged(whole)
    sizes = manifest_of(tmp_path)["code_bytes"]
    assert len(sizes) > 1
    assert max(sizes) <= 8192
    with pytest.raises(ag.CapacityError, match=r"about \d+ bytes of code, but .* holds 2000"):
        compiled(2000).export(tmp_path / "small")


def test_a_plan_leaves_room_for_the_stack(tmp_path):
    """The first plan whose buffers fit this small memory leaves too little."""
    own = (m._replace(capacity=1024) if m.name == "core" else m for m in XDNA2.memories)
    target = replace(XDNA2, memories=tuple(own))
    program = ag.compile(ag.tanh, np.zeros(256, np.float32), target=target)
    program.export(tmp_path)
    used = {m["name"]: m["used_bytes"] for m in program.report.to_dict()["memories"]}["core"]
    assert 896 < manifest_of(tmp_path)["stack_bytes"] <= 896 + 1024 - used


@pytest.mark.parametrize("has_product", [False, pytest.param(True, marks=slow)])
def test_an_expression_too_long_for_one_image_is_cut(has_product, tmp_path):
    x = np.random.default_rng(0).standard_normal((9, 70)).astype(ml_dtypes.bfloat16)

    def mish(x):
        same = np.eye(70, dtype=ml_dtypes.bfloat16)
        y = ag.matmul(x, same, out_dtype=ag.f32) if has_product else ag.cast(x, ag.f32)
        return y * ag.tanh(ag.log(1 + ag.exp(y)))

    program, wide = ag.compile(mish, x, target="xdna2"), x.astype(np.float64)
    exact = wide * np.tanh(np.log1p(np.exp(wide)))
    np.testing.assert_allclose(*program.simulate(x).outputs, exact, atol=1e-6)
    assert_is_vector_code(program)
    program.export(tmp_path)
    assert max(manifest_of(tmp_path)["code_bytes"]) <= 16384
