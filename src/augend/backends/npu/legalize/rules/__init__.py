"""The ways to compute a step that a record does not list. Importing a file registers its rules."""

from augend.backends.npu.legalize.rules import (
    accumulators,
    casts,
    division,
    elementary,
    floats,
    folds,
    fused,
    high_products,
    integers,
    narrow_floats,
    rescale,
    wide,
)

__all__ = [
    "accumulators", "casts", "division", "elementary", "floats", "folds", "fused", "high_products",
    "integers", "narrow_floats", "rescale", "wide",
]  # fmt: skip
