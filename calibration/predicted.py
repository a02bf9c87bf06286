"""Compiles each published run with the tiles that it had, and reads the report's estimate."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

import augend as ag
from augend.backends.npu.array_model import regular_depth
from augend.backends.npu.block_model import vector_reserve
from augend.numerics.dtypes import as_dtype
from calibration.published import CUBE_STEPS, SMALL_PROBLEM, TUNED, Gemm, Shape


@ag.kernel
def tiled(a: ag.Tensor, b: ag.Tensor, y: ag.Out, bm: int, bn: int, bk: int, total: Any) -> None:
    for j, i in ag.parallel(ag.tiles(b.shape[1], bn), ag.tiles(a.shape[0], bm)):
        sums = ag.acc((bm, bn), total)
        for p in ag.tiles(a.shape[1], bk):
            sums = ag.mma(sums, a[i, p], b[p, j])
        y[i, j] = ag.cast(ag.drain(sums), y.dtype, saturate=total is ag.i32)


def _zeros(problem: Shape, operands: str, result: str) -> list[Any]:
    m, k, n = problem
    shapes = ((m, k), operands), ((k, n), operands), ((m, n), result)
    return [np.zeros(shape, as_dtype(dtype).numpy) for shape, dtype in shapes]


def reload_line(target: ag.Target) -> tuple[float, float]:
    """The cycles to reload a block of sums: for each byte of a cell, and besides.

    They are a least-squares fit to the rates that were traced on one core.
    """
    unit, start = target.instructions[0], target.fabric.timing.product_start
    sizes, cycles = [], []
    for row in (row for row in TUNED if row.is_fitted and row.traced):
        m, k, n = row.tile
        extra = m * k * n * (1 / row.traced - 1 / unit.products_per_cycle) - start
        sizes.append(as_dtype(row.result).itemsize)
        cycles.append(extra * unit.rows * unit.columns / (m * n))
    slope, rest = np.polyfit(sizes, cycles, 1)
    return float(slope), float(rest)


def _as_published(target: ag.Target, row: Gemm) -> ag.Target:
    """The published kernels keep their partial sums in the result's type, which loses bits.

    Ours cannot, so here the core has room for the row's own tile in 32 bits, and no more, and
    reloads it at the narrow type's cost.
    """
    m, k, n = row.tile
    sums, operands = 4 * m * n, 2 * k * (m + n) * as_dtype(row.operands).itemsize
    has_epilogue = row.result not in ("i32", "f32")
    rooms = count(sums + operands, 64)
    room = next(r for r in rooms if r - vector_reserve(r, has_epilogue) >= sums + operands)
    sizes = {"core": room, "core.sums": sums}
    memories = (m._replace(capacity=sizes.get(m.name, m.capacity)) for m in target.memories)
    saved = reload_line(target)[0] * (4 - as_dtype(row.result).itemsize)
    units = (unit._replace(reload=unit.reload - saved) for unit in target.instructions)
    fabric = target.fabric._replace(columns=row.columns, cores=4 * row.columns)
    return replace(target, memories=(*memories,), instructions=(*units,), hardware=fabric)


def gemm_tops(target: ag.Target, row: Gemm) -> float:
    """The tuned runs read B by columns. Packed constants are the nearest that we have to that."""
    (m, k, n), (a, b, y) = row.tile, _zeros(row.problem, row.operands, row.result)
    total, record = ag.f32 if row.operands == "bf16" else ag.i32, _as_published(target, row)
    b = ag.const(b) if row in TUNED else b
    # The designs fetch both operands anew for each block, as does a kernel that cuts K itself.
    longest = min(target.fabric.largest_extent, a.shape[1] // 2) // k * k
    fetched = regular_depth([a.shape[1]], longest, k)
    program = ag.compile(tiled, a, b, y, m, n, fetched, total, target=record)
    assert f"shape=({m}, {k}), memory='core.left'" in program.ir("engine"), "K is cut otherwise"
    facts = program.report.to_dict()
    return float(facts["operations"] / facts["estimate"]["seconds"] / 1e12)


def small_estimate(target: ag.Target) -> dict[str, Any]:
    a, b, _ = _zeros(SMALL_PROBLEM, "i8", "i32")
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)), a, b, target=target)
    return dict(program.report.to_dict()["estimate"])


def cube_cycles(target: ag.Target, problem: Shape) -> int:
    m, k, n = problem
    examples = _zeros(problem, "f16", "f32")
    program = ag.compile(tiled, *examples, m, n, k // CUBE_STEPS, ag.f32, target=target)
    return int(program.report.to_dict()["plans"][0]["computing"]["products"])
