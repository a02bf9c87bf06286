"""Spares moves where a matrix unit multiplies integers as floats, in chunks that it sums exactly.

A right operand that needs only a cast is converted by the DMA that fetches it. Any other operand is
converted whole and not chunk by chunk, so that long moves can write and read it.
"""

from __future__ import annotations

from collections.abc import Hashable

from augend.backends.npu.block_model import first_stop
from augend.ir import Function, Op, Value, Values, Window
from augend.ir.expressions import producer, tree
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter
from augend.targets.record import Target


def _conversion(copy: Op) -> tuple[Value, list[Op]] | None:
    """The tile of integers that a `copy` converts, and the ops that do so."""
    ops = tree(copy.operands[0], stop=lambda op: op.name == "view")
    leaves = [
        op for op in ops if not is_elementwise(op) and (op.name != "const" or op.result.shape)
    ]
    if len(leaves) != 1 or not leaves[0].result.dtype.is_integer:
        return None
    load = producer(leaves[0].result).made_by("load")
    is_matrix = load and len(load.window.shape) == 2 and not load.window.repeats
    return (leaves[0].result, [op for op in ops if op is not leaves[0]]) if is_matrix else None


def _is_a_chunk(tile: Value) -> bool:
    view = tile.made_by("view")
    if view is None or not view.operands[0].made_by("load"):
        return False
    return view.window == Window.block(view.operands[0].shape, view.window.starts, tile.shape)


class _Convert(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        route = target.fabric.route(target.memory_for("shared"), first_stop(target, "right"))
        self.casts, self.params = route.casts if route else (), {p.value for p in function.params}
        self.moved: set[Op] = set()
        self.chunks: dict[Op, tuple[Value, Hashable]] = {}
        self.wanted: dict[Value, dict[Hashable, tuple[Value, list[Op]]]] = {}
        """For each whole operand, the distinct conversions of its chunks."""
        self.wholes: dict[tuple[Value, Hashable], Value] = {}
        constants = function.constant_values()
        for mma in (op for op in function.body.walk() if op.name == "mma"):
            for side, copy in enumerate(x.made_by("copy") for x in mma.operands[1:3]):
                if copy is None or (found := _conversion(copy)) is None:
                    continue
                (tile, steps), load = found, producer(found[0]).op
                assert load is not None
                if side and self._can_move(tile, steps):
                    self.moved.add(copy)
                elif _is_a_chunk(tile) and (side or load.operands[0] not in constants):
                    key = tuple((op.name, tuple(op.attrs.items())) for op in steps)
                    self.wanted.setdefault(load.result, {})[key] = found
                    self.chunks[copy] = tile, key

    def _can_move(self, tile: Value, steps: list[Op]) -> bool:
        """A buffer of the program's own may be kept on the chip, where no DMA would fetch it."""
        load = producer(tile).op
        assert load is not None
        is_dense = load.window.strided()[1][-1] == 1 and (tile.op is load or _is_a_chunk(tile))
        is_cast = [op.name for op in steps] == ["cast"]
        is_routed = is_cast and (tile.dtype, steps[0].result.dtype) in self.casts
        return is_dense and is_routed and load.operands[0] in self.params

    def rewrite(self, op: Op) -> Values:
        if op in self.moved:
            return self.mapped(op.operands)
        if op in self.chunks:
            tile, key = self.chunks[op]
            assert tile.op is not None
            return [self.builder.view(self.wholes[producer(tile), key], tile.op.window)]
        results = self.copy(op)
        for key, (tile, steps) in (
            self.wanted.get(op.result, {}).items() if op.name == "load" else ()
        ):
            new = {tile: results[0]}
            for step in steps:
                new[step.result] = self.builder.emit(
                    step.name, *map(new.__getitem__, step.operands), **step.attrs
                )
            self.wholes[op.result, key] = self.builder.emit("copy", new[steps[-1].result])
        return results


def convert_operands(function: Function, target: Target) -> Function:
    if target.multiplies_integers:
        return function
    convert = _Convert(function, target)
    return convert.run() if convert.moved or convert.chunks else function
