"""Constants of f16 on a chip that lacks the type. They keep their bits, as u16."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from augend.ir import Function, Op, Value, Values
from augend.ir.expressions import users_of
from augend.ir.rewrite import Rewriter
from augend.lang import kernels as ag
from augend.lang.trace import Trace
from augend.lang.values import Tile
from augend.numerics.dtypes import f16, f32, i32, u16


def from_f16(bits: Any) -> Any:
    """Exactly, in f32."""
    size = ag.cast(bits & 0x7FFF, i32)
    normal = ag.bitcast((size << 13) + ag.where(size < 0x7C00, 112 << 23, 224 << 23), f32)
    magnitude = ag.where(size < 0x400, normal + normal - 2.0**-14, normal)
    return ag.where(bits < 0x8000, magnitude, -magnitude)


class _Decode(Rewriter):
    def rewrite(self, op: Op) -> Values:
        if op.name != "cast" or self.new[op.operands[0]].dtype is op.operands[0].dtype:
            return self.copy(op)
        with Trace(self.builder).active():
            return [from_f16(Tile(self.new[op.operands[0]])).read()]


def decode_halves(kernel: Function) -> Function:
    """For the f16 constants that are only ever widened, as the scales of a `BlockScaled` are."""
    users = users_of(kernel)

    def is_widened(value: Value) -> bool:
        return all(
            is_widened(op.result)
            if op.name in ("load", "view")
            else op.name == "cast" and op.result.dtype is f32
            for op in users[value]
        )

    halves = [p for p in kernel.params if p.role == "captured" and p.value.dtype is f16]
    if not (halves := [p for p in halves if is_widened(p.value)]):
        return kernel
    new = {p.value: Value(p.value.type._replace(dtype=u16)) for p in halves}
    params = tuple(p._replace(value=new.get(p.value, p.value)) for p in kernel.params)
    bits = {p.name: kernel.constants[p.name].view(u16.numpy) for p in halves}
    decode = _Decode(replace(kernel, params=params, constants={**kernel.constants, **bits}))
    decode.new.update(new)
    return decode.run(keep_accumulators=True)
