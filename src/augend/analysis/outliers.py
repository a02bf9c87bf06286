"""Estimates whether constant bytes are multiplied sooner if their products are added in 16 bits.

Such a sum is safe for any u8 if its positive weights add up to `LIMIT` at most, and its negative
ones too. What a weight has beyond that is an outlier, which packing moves to a list. Packing keeps
the limit whatever the weights are, so only speed depends on these estimates.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import expm1

import numpy as np

from augend.numerics.dtypes import Array, i8, i16, u8, u16
from augend.numerics.integers import ceil_div, round_up
from augend.numerics.intervals import Interval
from augend.targets.record import Instruction, Target

LIMIT = i16.max // u8.max
RUN_LIMIT = u16.max // u8.max
"""For the magnitudes of outliers that are added together. Their sum is kept above 0."""
WINDOW = COLUMNS = 16
"""An entry of the list has up to two outliers for each of so many columns, among so many terms."""

_SAMPLED_WINDOWS, _MOST_SAMPLES = 8, 4
_ENTRY_CYCLES, _RUN_CYCLES, _MATRIX_CYCLES = 1.0, 2.0, 1.5
"""For each row: an entry, widening the sums of a run of entries, and starting on a matrix."""
_FIRST_RUN_CYCLES = 8.0
"""The first block of rows also pays this for each run, since nothing predicts where it ends."""
_MISSING_ROW = 0.25
"""The share of a row's cost that a block pays even if it lacks that row."""
_MANY_ROWS = 1200
_ERROR = 0.2
"""So many entries for each window are left free, since a full list slows the rest of its panel."""


def samples(weights: Interval, zero: Interval, count: int = 1) -> list[Array]:
    """For each of so many constant matrices that lie side by side: some windows of its first
    panel, as the i8 that would be packed."""
    (low, high), (least, most) = weights.hull(), zero.hull()
    if not weights.is_point or weights.low.ndim != 2 or high - low > u8.max:
        return []
    windows, width = len(weights.low) // WINDOW, weights.low.shape[1]
    if not windows or not width:
        return []
    rows = weights.low[: windows * WINDOW].reshape(windows, WINDOW, width)
    rows = rows[:: ceil_div(windows, _SAMPLED_WINDOWS)].reshape(-1, count, width // count)
    panels = rows[..., :COLUMNS].astype(np.int64)
    if zero.is_point and i8.holds(low - most, high - least):
        zeros = np.atleast_2d(zero.low)[0]
        panels = panels - (zeros.reshape(count, -1)[:, :COLUMNS] if zeros.size > 1 else zeros)
    elif not i8.holds(low, high):
        panels += i8.min - low
    padded = np.zeros((count, len(panels), COLUMNS), np.int16)
    padded[..., : panels.shape[-1]] = panels.swapaxes(0, 1)
    return list(padded)


def _list_length(weights: Array, summed: int) -> tuple[float, float]:
    """About how many entries and runs a window has. The factors are fitted to normal weights."""
    # A sum has the same half of each of its groups of four terms.
    terms = weights.reshape(-1, summed, 2, 2, COLUMNS)
    sides = np.stack([np.maximum(side, 0).sum((1, 3), np.int16) for side in (terms, -terms)])
    excess, windows = np.maximum(sides - LIMIT, 0).reshape(-1, COLUMNS), len(weights) // WINDOW
    # An excess is mostly taken from one weight.
    rates = ((excess + LIMIT - 1) // LIMIT).sum(0) / windows
    entries = max(0.65 * -expm1(-rates.sum()) + 1.2 * rates.mean(), rates.max() / 2)
    return float(entries), float(excess.sum(0).max()) / RUN_LIMIT / windows


def _cycles(instruction: Instruction, weights: Array, depth: int, rows: int) -> float:
    """For one row of a matrix that has `depth` terms and `COLUMNS` columns."""
    if not instruction.summed:
        return instruction.cycles_for(1, depth, COLUMNS)
    entries, runs = _list_length(weights, instruction.summed)
    if entries + _ERROR > instruction.listed:
        return np.inf
    listed = entries * _ENTRY_CYCLES + runs * (_RUN_CYCLES + _FIRST_RUN_CYCLES / rows)
    return instruction.cycles_for(1, depth, COLUMNS) + depth / WINDOW * listed + _MATRIX_CYCLES


def summing_instruction(
    target: Target, samples: Sequence[Array], depth: int, rows: int = _MANY_ROWS
) -> Instruction | None:
    """The one that is quickest for so many `rows` of `depth` terms, unless widening is.

    Of equally quick ones, the first in the record wins.
    """
    if depth < WINDOW or not samples or not any(unit.summed for unit in target.instructions):
        return None
    chosen = samples[:: ceil_div(len(samples), _MOST_SAMPLES)]
    weights = np.concatenate(chosen)
    units = (
        unit
        for unit in target.instructions
        if unit.acc.is_integer and (unit.summed or not unit.pair_limit)
    )

    def cost(unit: Instruction) -> float:
        missing = round_up(rows, unit.block[0]) - rows
        return _cycles(unit, weights, depth, rows) * (rows + _MISSING_ROW * missing)

    best = min(units, key=cost)
    return best if best.summed else None
