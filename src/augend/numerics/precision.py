"""`ag.Precision`, the user's policy for float types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from augend.errors import InputError
from augend.numerics.arguments import as_flag
from augend.numerics.dtypes import FLOATS, as_dtype
from augend.numerics.floats import is_narrow

_OTHER_NAMES = {"fp16": "f16", "fp8": "fp8_e4m3"}


@dataclass(frozen=True)
class Precision:
    """What the compiler may do to floats. The defaults lower no precision.

    `auto_cast` rounds f32 to `auto_cast_type`: the operands of products with "matmul", and with
    "all" also loads and elementwise results. `mixed_precision_accumulation` then leaves unrounded
    what is computed or loaded for a sum.

    `activations` is for products with block-scaled weights: "i8" rounds their activations block by
    block, "f32" never does, and None does what the model asks for.
    """

    __module__ = "augend"  # Pickles name it, and must not depend on a private module.

    auto_cast: str = "none"
    auto_cast_type: Any = "bf16"
    mixed_precision_accumulation: bool = True
    winograd: bool = False
    activations: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.auto_cast, str) or self.auto_cast not in ("none", "matmul", "all"):
            raise InputError(f'auto_cast must be "none", "matmul" or "all", not {self.auto_cast!r}')
        rounding = self.activations
        if not isinstance(rounding, str | None) or rounding not in (None, "i8", "f32"):
            raise InputError(f'activations must be "i8", "f32" or None, not {rounding!r}')
        given = self.auto_cast_type
        dtype = as_dtype(_OTHER_NAMES.get(given, given) if isinstance(given, str) else given)
        if not is_narrow(dtype):
            choices = ", ".join(other.name for other in FLOATS if is_narrow(other))
            raise InputError(f"auto_cast_type must be one of {choices}, not {dtype}")
        object.__setattr__(self, "auto_cast_type", dtype.name)
        for name in ("mixed_precision_accumulation", "winograd"):
            object.__setattr__(self, name, as_flag(getattr(self, name), name))
