"""The type rules of the ops that read and write at a run-time offset."""

from __future__ import annotations

from math import prod

from augend.ir import type_rules
from augend.ir.attributes import Attrs
from augend.ir.core import Type
from augend.ir.index import ZERO
from augend.ir.type_rules import need
from augend.numerics.dtypes import i32


def dynamic_slice(attrs: Attrs, table: Type, offset: Type) -> Type:
    part, window = type_rules.view(attrs, table), attrs["window"]
    is_one = offset.kind == "tile" and offset.dtype is i32 and prod(offset.shape) == 1
    need(is_one, "an offset is one i32, not {}", offset)
    is_first = window.base == table.shape and {*window.starts} == {ZERO}
    need(is_first, "the window starts at the first element of {}", table)
    return part


def dynamic_update(attrs: Attrs, table: Type, offset: Type, values: Type) -> Type:
    part, window = dynamic_slice(attrs, table, offset), attrs["window"]
    need(values == part, "{} does not replace {}", values, part)
    need(not (window.repeats or window.may_overlap), "this window has an element twice")
    return table
