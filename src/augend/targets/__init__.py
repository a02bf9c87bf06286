"""Target records, and what follows from them alone. These classes describe a chip."""

from augend.numerics.dtypes import boolean
from augend.targets.record import (
    Assumption,
    Dma,
    Evidence,
    Fabric,
    Instruction,
    Lane,
    Link,
    Memory,
    Processor,
    Route,
    Target,
    Tiling,
    Toolchain,
    VectorOp,
)
from augend.targets.timing import Bus, Caches, Cost, LastLevelCache, Timing

__all__ = [
    "Assumption", "Bus", "Caches", "Cost", "Dma", "Evidence", "Fabric", "Instruction", "Lane",
    "LastLevelCache", "Link", "Memory", "Processor", "Route", "Target", "Tiling", "Timing",
    "Toolchain", "VectorOp", "boolean",
]  # fmt: skip
