"""Lays block-scaled weights out for an NPU, without widening them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from augend.backends.npu.block_scaled import plans
from augend.errors import UnsupportedError
from augend.graph.folding import ConstantRewriter
from augend.ir import Attrs, Function, Op, Value, Values, Window
from augend.ir.block_rules import encoding_of, parts_of, sums_blocks
from augend.lang.arithmetic import cast
from augend.lang.arranging import pad
from augend.lang.trace import Trace
from augend.lang.values import Tile
from augend.numerics import blocks
from augend.numerics.dtypes import Array, f16, f32
from augend.numerics.fields import Fields
from augend.numerics.integers import round_up
from augend.targets.record import Target


def _in_tiles(rows: Array, length: int, columns: int) -> Array:
    """From a row for each column to the axes (tiles, `length`, `columns`), padded with zeros."""
    rows = rows[:, :length]
    padded = np.pad(rows, ((0, -len(rows) % columns), (0, length - rows.shape[1])))
    return padded.reshape(-1, columns, length).transpose(0, 2, 1)


def _packed(codes: Array, tiles: plans.Tiles, fields: Fields) -> Array:
    shape = (
        tiles.depth // tiles.group,
        fields.in_group,
        tiles.group // fields.in_group,
        tiles.columns,
    )
    starts = range(0, len(codes), tiles.columns)
    each = (_in_tiles(codes[n : n + tiles.columns], tiles.depth, tiles.columns) for n in starts)
    return np.stack([fields.packed(tile.reshape(shape)) for tile in each])


def _picks(rows: int, times: int) -> Array:
    """The left operand of a product that repeats each row of the right one."""
    return np.eye(rows // times, dtype=np.float32).repeat(times, 0)


def _rearranged(
    op: Op, parts: dict[str, Array], span: int, tiles: plans.Tiles, target: Target
) -> dict[str, Array]:
    """The operands of the `field_matmul`, after its activations."""
    encoding, fields = encoding_of(op), plans.fields_for(target, op.attrs["bits"])
    parts = blocks.unpacked(encoding, parts, op.attrs["shape"]).parts()
    codes = parts.pop("codes")
    if encoding.table:  # In rising order its entries are cheap to compute.
        codes = np.unique(encoding.table, return_inverse=True)[1].astype(np.uint8)[codes]
    arrays = {"codes": _packed(codes, tiles, fields)}
    for name, part in parts.items():
        given = span if name in ("scales", "minima") else encoding.block
        run = given if encoding.block < given <= plans.LONGEST_RUN else tiles.run
        part = _in_tiles(part.repeat(given // run, 1), tiles.depth // run, tiles.columns)
        lacks_type = part.dtype == np.float16 and f16 not in target.types
        arrays[name] = part.view(np.uint16) if lacks_type else part
    if tiles.group > tiles.run and not sums_blocks(op):
        picks = _picks(tiles.group, tiles.run)
        arrays["picks"] = picks.reshape(fields.in_group, -1, picks.shape[1])
    has_spans = encoding.block < span <= plans.LONGEST_RUN and span < tiles.step
    if has_spans and target.memory_for("vectors").partitions:
        arrays["span_picks"] = _picks(tiles.step // tiles.run, span // tiles.run)
    return arrays


class _Repack(ConstantRewriter):
    def __init__(self, graph: Function, target: Target) -> None:
        super().__init__(graph)
        self.target, self.constants = target, graph.constant_values()
        self.made: dict[Hashable, dict[str, Value]] = {}
        """Products that take a matrix in the same way share one copy of it."""

    def rewrite(self, op: Op) -> Values:
        if op.name != "block_matmul":
            return self.copy(op)
        builder, encoding, terms = self.builder, encoding_of(op), op.attrs["shape"][0]
        if 0 in (terms, *op.result.shape):
            return [builder.const(0, f32, op.result.shape)]
        parts = {name: self._array(op, part) for name, part in parts_of(op, op.operands).items()}
        span = encoding.stored_depth(terms) // parts["scales"].shape[1]
        tiles = plans.tiles_for(op, span, self.target)
        key = *map(id, parts.values()), encoding, tiles._replace(rows=0), op.attrs["kernel"]
        if key not in self.made:
            arrays = _rearranged(op, parts, span, tiles, self.target)
            self.made[key] = {name: builder.constant(name, x) for name, x in arrays.items()}

        with Trace(builder).active():
            x = cast(Tile(self.new[op.operands[0]]), f32)
            if op.attrs.get("rounds") and (extra := round_up(tiles.depth, encoding.block) - terms):
                x = pad(x, [(0, 0), (0, extra)])
            operands = x.read(), *map(builder.load, self.made[key].values())
        own: Attrs = {"extras": (*self.made[key],)[2:], "sizes": (tiles.rows, tiles.step)}
        if encoding.table:
            own["table"] = tuple(sorted({*encoding.table}))
        return [builder.emit("field_matmul", *operands, **(op.attrs | own))]

    def _array(self, op: Op, part: Value) -> Array:
        load = part.made_by("load")
        if load and load.operands[0] in self.constants and load.window == Window.whole(part.shape):
            return self.constants[load.operands[0]]
        problem = f"{self.target.name} takes block-scaled weights only as whole constants"
        raise UnsupportedError(op.location.explain(problem))


def repack_blocks(graph: Function, target: Target) -> Function:
    """Turns each `block_matmul` into a `field_matmul`."""
    has_any = any(op.name == "block_matmul" for op in graph.body.ops)
    return _Repack(graph, target).run() if has_any else graph
