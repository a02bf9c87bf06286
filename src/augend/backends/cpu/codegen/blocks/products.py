"""Emits a store of a `block_matmul`."""

from __future__ import annotations

from augend.backends.cpu.codegen.blocks.floats import FloatStrips
from augend.backends.cpu.codegen.blocks.integers import IntegerStrips
from augend.backends.cpu.codegen.frame import Frame
from augend.errors import KernelError
from augend.ir import Op
from augend.ir.block_rules import encoding_of
from augend.numerics.blocks import PANEL
from augend.numerics.dtypes import f32, i8


def _is_planned(store: Op, op: Op) -> bool:
    (depth, columns), x = op.attrs["shape"], op.operands[0]
    is_whole = columns % PANEL == 0 and 0 < depth == encoding_of(op).stored_depth(depth)
    is_plain = store.operands[1] is op.result and store.window.shape == op.result.shape
    return is_whole and is_plain and x.dtype is (i8 if op.attrs.get("rounds") else f32)


def emit_block_matmul(frame: Frame, store: Op, op: Op) -> None:
    if not _is_planned(store, op):
        problem = "block_matmul is stored as it is, and takes whole panels, and f32 or rounded rows"
        raise KernelError(op.location.explain(f"{problem}; compile from the graph level"))
    (IntegerStrips if op.attrs.get("rounds") else FloatStrips)(frame, store, op).emit()
