"""Direct convolution of an image that a ReLU has made, which skips the products of its zeros.

About half of a trained network's are. Adding 0 times a finite weight changes a sum only from -0 to
+0, so the kernel is used where a later ReLU hides even that, and every CPU gives the same bits.
"""

from __future__ import annotations

from math import copysign, prod

from augend.backends.cpu.blocking import even_block
from augend.backends.cpu.codegen.microkernels.sparse_rows import MOST_TERMS
from augend.backends.cpu.kernels.direct import Direct
from augend.interp.finite_weights import has_finite_weights
from augend.ir import Function, Op, Type, Value
from augend.ir.expressions import constant_of, operands_of, producer
from augend.ir.sizes import typical
from augend.kernels.interface import PREFERRED, Call, Operands, Result
from augend.lang.trace import current
from augend.numerics.dtypes import f32
from augend.targets.record import Instruction

_FEWEST_CHANNELS, _FEWEST_PIXELS, _BUSY_VECTORS = 32, 16, 8
"""So many sums in a row hide the latency of a multiply-add."""
_CHANGE_ONLY_ZEROS = "view", "pad", "concat", "conv", "add", "sub", "mul", "max", "min"
"""If the operands of these differ only in the signs of zeros, so do their results."""


def _is_relu(op: Op | None) -> bool:
    limits = map(
        constant_of, op.operands if op and op.name == "map" and op.attrs["fn"] == "max" else ()
    )
    return any(limit == 0 and copysign(1, limit) > 0 for limit in limits)


def _is_rectified(image: Value) -> bool:
    """Whether it comes from a ReLU, which may have an upper limit too."""
    image = producer(image)
    return any(_is_relu(value.op) for value in operands_of(image, "min") or (image,))


def _hides_signs_of_zeros(first: Op, graph: Function) -> bool:
    """Whether a result could have -0 for +0, or the reverse, and change no bit of the graph's."""
    changed = {first.result}
    for op in graph.body.ops:
        if changed.isdisjoint(op.operands) or _is_relu(op):
            continue
        if op.attrs.get("fn", op.name) not in _CHANGE_ONLY_ZEROS:
            return False
        changed.add(op.result)
    return True


class Sparse(Direct):
    name = "sparse"

    @property
    def _instruction(self) -> Instruction | None:
        return next((unit for unit in self.target.instructions if unit.skips_zeros), None)

    def applies(self, graph: Function) -> bool:
        op, instruction, (_, x, w, *_) = self.op, self._instruction, self.op.operands
        if not (instruction and x.dtype is w.dtype is op.result.dtype is f32):
            return False
        return (
            super().applies(graph)
            and "algorithm" not in op.attrs
            and w.shape[0] >= _BUSY_VECTORS * instruction.columns
            and w.shape[-1] >= _FEWEST_CHANNELS
            and typical(prod(op.result.shape[:-1])) >= _FEWEST_PIXELS
            and _is_rectified(x)
            and _hides_signs_of_zeros(op, graph)
            and has_finite_weights(op, graph)
        )

    def cost(self) -> float:
        return PREFERRED

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        assert self._instruction is not None
        current().product_attrs["instruction"] = self._instruction.name
        super().emit(call, operands, result)

    def panel(self, filters: Type, width: int) -> tuple[int, int]:
        assert self._instruction is not None
        (depth, channels), lanes = filters.shape[-2:], self._instruction.columns
        widths = range(_BUSY_VECTORS * lanes, self._instruction.block[1] + 1, lanes)
        # Panels of one width share their code.
        even = next((n for n in widths if channels % n == 0), None)
        return even or even_block(channels, lanes, widths[-1]), even_block(depth, lanes, MOST_TERMS)
