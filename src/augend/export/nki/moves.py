"""Prints DMA moves and matrix products in NKI."""

from __future__ import annotations

from math import prod

from augend.check.npu.instructions import AtOffset, Lookup, Move, Operand, Product
from augend.export.nki.places import PARTITIONS, Piece, Places, cut
from augend.export.source import cannot_export
from augend.ir import ONE, ZERO, Index
from augend.numerics.dtypes import i64
from augend.targets.partitions import Pieces, transfers
from augend.targets.record import Fabric, Route


def print_move(places: Places, move: Move, fabric: Fabric) -> None:
    cast = move.op.operands[1].made_by("cast")
    if cast and (cast.attrs.get("saturate") or cast.attrs.get("truncate")):
        problem = "NKI cannot saturate or truncate in a move; cast on the vector queue"
        raise cannot_export(move.op, problem)
    route = fabric.route(move.source.buffer.memory, move.target.buffer.memory)
    print_dma(places, move.source, move.target, route)


def print_dma(places: Places, source: Operand, target: Operand, route: Route | None = None) -> None:
    pieces, transposes, _ = transfers(source.end, target.end, route)
    for piece in cut(places.text, pieces):
        dst, src = (
            places.in_hbm(end, piece, transposes)
            if end.buffer.memory.is_global
            else places.on_chip(end, piece)
            for end in (target, source)
        )
        if transposes and not source.buffer.memory.is_global:
            src = places.on_chip(
                source, piece.flipped()._replace(columns=piece.rows * piece.slabs, slabs=1)
            )
            src += f".reshape_dim(1, ({piece.slabs}, {PARTITIONS}))" * (piece.slabs > 1)
        places.text.call("nisa.dma_transpose" if transposes else "nisa.dma_copy", dst=dst, src=src)


def print_lookup(places: Places, lookup: Lookup) -> None:
    """NKI fails the launch if a row is outside the table."""
    buffer, window = lookup.table
    shape = window.base if window.base != buffer.type.shape else ()
    pitch = window.strided()[1][0] or prod(window.base[1:])
    for piece in cut(places.text, Pieces.of(lookup.target.end)):
        rows = places.on_chip(lookup.rows, piece._replace(columns=ONE))
        table = piece._replace(shape=window.shape, corner=(ZERO, ZERO))
        by = f"vector_offset={rows}, indirect_dim=0"
        src = places.in_hbm(lookup.table, table, by=by, shape=shape, pitch=pitch)
        places.text.call("nisa.dma_copy", dst=_as_in_hbm(places, lookup.target, piece), src=src)


def print_at_offset(places: Places, work: AtOffset) -> None:
    """NKI counts an offset along one axis of a tensor, and tests whether it leads outside."""
    (target, source), far = work.plain.operands, work.far
    axis, base = [at.is_dynamic for at in far.window.starts].index(True), far.window.base
    shape = prod(base[:axis]), base[axis], prod(base[axis + 1 :])
    number = places.on_chip(work.number, Piece((1, 1), (ZERO, ZERO), ONE, ONE))
    places.indices[work.offset] = ZERO
    for piece in cut(places.text, transfers(source.end, target.end).pieces):
        by = f"scalar_offset={number}, indirect_dim=1"
        dst, src = (
            places.in_hbm(end, piece, by=by, shape=shape)
            if end is far
            else _as_in_hbm(places, end, piece)
            for end in (target, source)
        )
        mode = "nisa.oob_mode.skip" if work.writes else None
        places.text.call("nisa.dma_copy", dst=dst, src=src, oob_mode=mode)


def _as_in_hbm(places: Places, operand: Operand, piece: Piece) -> str:
    """The end on the chip of an indirect move, whose other end has an i64 as four u16."""
    return places.on_chip(operand, piece, "nl.uint16" * (operand.buffer.type.dtype is i64))


def print_product(places: Places, product: Product) -> None:
    """With `double_row` it takes two whole slabs of terms at once, and otherwise one."""
    (m, k), (_, n) = product.left.window.shape, product.right.window.shape
    slabs = 2 if k == 2 * PARTITIONS else 1
    dst = places.on_chip(product.target, Piece((m, n), (ZERO, ZERO), Index(m), Index(n)))
    for first in range(0, k, slabs * PARTITIONS):
        top, terms = Index(first), Index(min(k - first, PARTITIONS))
        left = Piece((m, k), (ZERO, top), terms, Index(m), is_flipped=True, slabs=slabs)
        right = Piece((k, n), (top, ZERO), terms, Index(n), slabs=slabs)
        places.text.call(
            "nisa.nc_matmul",
            dst=dst,
            stationary=places.on_chip(product.left, left),
            moving=places.on_chip(product.right, right),
            accumulate=product.start is not None or first > 0,
            perf_mode="nisa.matmul_perf_mode.double_row" if slabs > 1 else None,
        )
