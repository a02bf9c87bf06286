"""Attention in blocks, which never holds more than one block of scores."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from augend.ir import Attrs, Builder, Function, Op, Values
from augend.ir.expressions import sources
from augend.ir.sizes import larger
from augend.kernels.interface import Call, LibraryKernel, Machine, Result
from augend.kernels.online_softmax import OnlineSoftmax
from augend.lang import kernels as ag
from augend.lang.values import Symbolic
from augend.numerics.dtypes import i32

Epilogue: TypeAlias = Callable[[Any, Any], Any]


class Inputs(NamedTuple):
    """The first four have the same batch axes, and `k` is transposed. `positions` count from 0."""

    q: Any
    k: Any
    v: Any
    mask: Any
    positions: Any


@ag.kernel
def attend(given: Inputs, y: ag.Out, softmax: OnlineSoftmax, epilogue: Epilogue) -> None:
    q, k, v, mask, positions = given
    *batch, m, width = y.shape
    n, (bm, bn) = k.shape[-1], softmax.attrs["sizes"]

    def step(state: Any, at: Any, i: Any, j: Any, seen: Any = None) -> Any:
        own = None if mask is None else mask[*at, i, j]
        return softmax.step(state, q[*at, i], k[*at, :, j], v[*at, j], own, seen)

    # Cores take steps in turn, so those that are equally long should be neighbours.
    spaces, place = [range(size) for size in batch], len(batch) if positions is None else 0
    for _, *indices in ag.parallel(range(1), *spaces[:place], ag.tiles(m, bm), *spaces[place:]):
        i, at = indices[place], (*indices[:place], *indices[place + 1 :])
        state = softmax.start(i.stop - i.start, width)
        if positions is None:
            for j in ag.tiles(n, bn):
                state = step(state, at, i, j)
        else:
            # The diagonal crosses one block, and those after it are hidden.
            whole = min(i.start, max(n - 1, 0)) // bn
            for number in range(whole):
                state = step(state, at, i, slice(number * bn, number * bn + bn))
            j = slice(whole * bn, min(whole * bn + bn, n))
            seen = positions[j] <= positions[i, None]
            state = step(state, at, i, j, seen)
        y[*at, i] = epilogue(softmax.finish(state), (*at, i))


class Attention(LibraryKernel):
    """An attention op for which no such kernel pays is decomposed, as other composites are."""

    name, computes = "attention", "attention"
    softmax: ClassVar[type[OnlineSoftmax]] = OnlineSoftmax
    trails: ClassVar[bool] = False
    """Whether it is for the ops that are `trailing`, or for the others."""

    def __init__(self, op: Op, machine: Machine) -> None:
        super().__init__(op, machine)
        self.q, self.k, self.v = (value.type for value in op.operands[:3])
        *self.batch, self.queries, self.width = op.result.shape
        self.depth, self.keys = self.k.shape[-2:]

    @abstractmethod
    def block(self) -> tuple[int, int]:
        """Its queries and keys. If it is causal, the first divides the second, or that is all."""

    @abstractmethod
    def cost_of_steps(self) -> float:
        """What the decomposition costs, to compare with `cost`."""

    def applies(self, graph: Function) -> bool:
        if 0 in (*self.op.result.shape, self.keys) or ("trailing" in self.op.attrs) != self.trails:
            return False
        # The subnormals of constants are kept from a flushing unit only in a plain product.
        constants = {param.value for param in graph.params if param.is_constant}
        factors = self.op.operands[:3] if self.target.flushes else ()
        return not any(sources(value) <= constants for value in factors)

    def needs_positions(self) -> bool:
        return "causal" in self.op.attrs

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        if self.needs_positions():
            count = larger(self.queries, self.keys)
            operands = [*operands, builder.emit("arange", dtype=i32, shape=(count,))]
        return operands, self.op.attrs

    def inputs(self, arrays: Sequence[Symbolic]) -> Inputs:
        q, k, v = (x.broadcast((*self.batch, *x.shape[-2:])) for x in arrays[:3])
        scores, others = (*self.batch, self.queries, self.keys), list(arrays[3:])
        positions = others.pop() if self.needs_positions() else None
        return Inputs(q, k, v, others[0].broadcast(scores) if others else None, positions)

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        softmax = self.softmax(self.op, self.target)
        call(attend, self.inputs(arrays), result.y, softmax, result.epilogue)
