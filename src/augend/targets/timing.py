"""The types of a record's costs, from which the cycle model makes its estimates."""

from __future__ import annotations

from typing import Literal, NamedTuple

from augend.numerics.integers import round_up

Basis = Literal["measured", "documented", "guessed"]
"""The kind of evidence behind a figure."""
STRONGEST_FIRST: tuple[Basis, ...] = ("measured", "documented", "guessed")


class Cost(NamedTuple):
    """`start` cycles. Each row then takes `per_row`, and its bytes in whole `step_bytes` at
    `bytes_per_cycle`, or `least_per_row` if that is more."""

    start: float
    bytes_per_cycle: float
    basis: Basis
    least_per_row: float = 0
    per_row: float = 0
    step_bytes: int = 1

    def cycles(self, rows: int, row_bytes: int) -> float:
        streaming = round_up(row_bytes, self.step_bytes) / self.bytes_per_cycle
        return self.start + rows * (self.per_row + max(self.least_per_row, streaming))


class Bus(NamedTuple):
    """The off-chip bandwidth, which all cores share. Each contiguous run also costs `run_bytes`."""

    bytes_per_cycle: float
    run_bytes: float
    basis: Basis

    def cycles(self, runs: float, size: float) -> float:
        return (size + runs * self.run_bytes) / self.bytes_per_cycle


class LastLevelCache(NamedTuple):
    """A cache between all the cores and the bus, which then carries only its misses.
    `bytes_per_cycle` is for all cores together."""

    capacity: int
    bytes_per_cycle: float
    basis: Basis

    def cycles(self, size: float, on_bus: float) -> float:
        """The time to move `size` bytes, whose misses keep the bus busy for `on_bus` cycles."""
        return max(size / self.bytes_per_cycle, on_bus)


class Caches(NamedTuple):
    """What a worker's own loads and stores cost, for each contiguous run.

    `reach` has the cost of a cached access to each memory, by its name. `through` is for a store
    that bypasses the caches, and `upkeep` for cache maintenance: a flush or an eviction. These
    rates are a worker's share when all are busy.
    """

    reach: tuple[tuple[str, Cost], ...]
    through: Cost
    upkeep: Cost
    barrier_cycles: float
    """For a barrier among one core's workers."""


class Timing(NamedTuple):
    """A target's costs, in cycles of a clock of `hertz`.

    `moves` is by the names of a route's two memories. A product takes `product_start` cycles and
    then its instruction's for each block. `vector` is for a vector instruction with no cost of its
    own. `basis` is the weakest evidence behind the figures that carry none of their own. Stored
    records have `unlisted_ops`, which is unused, and `emulated_cycles`, which upgrading reads.
    """

    hertz: float
    moves: tuple[tuple[str, str, Cost], ...]
    vector: Cost
    unlisted_ops: int
    product_start: float
    barrier_cycles: float
    submission_seconds: float
    basis: Basis
    bus: Bus | None = None
    emulated_cycles: float = 0
    caches: Caches | None = None
    last_level: LastLevelCache | None = None
    scalar_cycles: float = 0
    """For one step on one element in a scalar loop, or 0 if the chip has no scalar unit."""
    command_cycles: float = 0
    """For the command processor to write one register of a DMA engine."""
    code_byte_cycles: float = 0
    """For it to load one byte of a new program into one core."""
    reset_cycles: float = 0
    """For it to configure the array anew, before it loads any code."""

    def move(self, source: str, target: str) -> Cost:
        return next(cost for *ends, cost in self.moves if ends == [source, target])
