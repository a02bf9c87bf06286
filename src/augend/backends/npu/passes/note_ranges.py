"""Notes the proved limits of operands on the ops that use them, so that later passes keep them."""

from __future__ import annotations

from augend.analysis.ranges import find_ranges
from augend.backends.npu.passes.edits import Edits
from augend.ir import Function
from augend.ir.ops import OPS, is_elementwise


def note_ranges(function: Function) -> Function:
    ops = [op for op in function.body.walk() if "ranges" in OPS[op.name].attributes]
    ops = [op for op in ops if is_elementwise(op) and op.operands[-1].dtype.is_integer]
    if not ops:
        return function
    hulls, edits = find_ranges(function, limits={}).wide, Edits(function)
    for op in ops:
        known = (hulls.get(x, (x.dtype.min, x.dtype.max)) for x in op.operands)
        edits.attrs[op] = {"ranges": tuple(limit for hull in known for limit in hull)}
    return edits.run()
