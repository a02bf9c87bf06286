"""Writes MLIR: names, constants, index arithmetic, loops, tiles and views of global memory."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import isfinite
from typing import NamedTuple

import numpy as np

from augend.ir import Index, Ranges, Shape
from augend.ir.index import Atom
from augend.numerics import dtypes
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up

BLOCK_BYTES = 32
"""The vector memory is addressed in blocks of this size."""
CORE = "%core"
"""The name of the core's number in index expressions."""
_NO_CORE = 1 << 16
"""More than any core's number, which PTOAS cannot know."""

_RENAMED = {
    dtypes.boolean: "i8", dtypes.u8: "i8", dtypes.u16: "i16", dtypes.tf32: "f32",
    dtypes.fp8_e4m3fn: "f8E4M3FN", dtypes.fp8_e5m2: "f8E5M2",
}  # fmt: skip
_LAYOUTS = {
    "nd": ("row_major", "none_box"), "nz": ("col_major", "row_major"),
    "zn": ("row_major", "col_major"), "zz": ("row_major", "row_major"),
}  # fmt: skip
_TESTS = {"<": "cmpi slt,", "==": "cmpi eq,"}
_ARITHMETIC = {"*": "muli", "//": "divsi", "%": "remsi"}


def element(dtype: DType) -> str:
    """Integers have no sign here, except where a conversion needs one."""
    return _RENAMED.get(dtype, dtype.name)


def pitch(columns: int, dtype: DType) -> int:
    """The elements from one row of the vector memory to the next."""
    return round_up(columns, BLOCK_BYTES // dtype.itemsize)


class Tile(NamedTuple):
    """`valid` is the part of `shape` that an instruction works on."""

    memory: str
    address: Index
    element: str
    shape: Shape
    valid: Shape
    layout: str = "nd"

    @staticmethod
    def vector(address: Index, dtype: DType, rows: int, columns: int) -> Tile:
        return Tile("vec", address, element(dtype), (rows, pitch(columns, dtype)), (rows, columns))


class Typed(NamedTuple):
    name: str
    type: str


class Pointer(NamedTuple):
    name: str
    element: str
    offset: Index

    def plus(self, elements: Index | int) -> Pointer:
        return self._replace(offset=self.offset + elements)


class Text:
    """Writes one module. A pure value is computed once, and reused while it is in scope."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        self._functions: list[str] = []
        self._start()

    def _start(self) -> None:
        self._lines: list[str] = []
        self._constants: dict[str, str] = {}
        self._known: ChainMap[Hashable, str] = ChainMap()
        self._count = 0
        self.ranges: Ranges = {}

    def close_function(self, header: str) -> None:
        constants = [f"%{name} = arith.constant {text}" for text, name in self._constants.items()]
        body = [f"  {line}" for line in (*constants, *self._lines, "return")]
        self._functions += [f"{header} {{", *body, "}"]
        self._start()

    def module(self, attributes: str) -> str:
        aliases = [f"{name} = {type}" for name, type in sorted(self.aliases.items())]
        body = [f"  {line}" for line in self._functions]
        return "\n".join([*aliases, "", f"module attributes {{{attributes}}} {{", *body, "}", ""])

    def line(self, text: str) -> None:
        self._lines.append("  " * (len(self._known.maps) - 1) + text)

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"%{hint}{self._count}"

    def let(self, text: str, hint: str = "v") -> str:
        name = self.fresh(hint)
        self.line(f"{name} = {text}")
        return name

    def pure(self, text: str, hint: str = "v") -> str:
        if text not in self._known:
            self._known[text] = self.let(text, hint)
        return self._known[text]

    def choice(self, condition: str, a: str, b: str, type: str) -> str:
        return self.settled(f"arith.select {condition}, {a}, {b} : {type}", type)

    def settled(self, op: str, type: str) -> str:
        """Computes a value in a branch that is always taken, which gives it a C++ variable of its
        own. PTOAS drops brackets from nested expressions, and that is harmless only in wrapping
        sums and products, and in the division of those by a constant."""
        if op not in self._known:
            # Branches on one condition would be merged.
            limit = self.constant(_NO_CORE + self._count)
            always = self._binary(_TESTS["<"], self.index(Index.of(CORE)), limit)
            inner, zero = self.fresh("t"), self.constant(0, type)
            arms = f"{inner} = {op} scf.yield {inner} : {type}", f"scf.yield {zero} : {type}"
            branch = f"scf.if {always} -> ({type}) {{ {arms[0]} }} else {{ {arms[1]} }}"
            self._known[op] = self.let(branch, "s")
        return self._known[op]

    def scalar(self, number: float | Index, type: str) -> Typed:
        """An integer wraps to the type's width."""
        if isinstance(number, Index):
            return Typed(self.integer(number, type), type)
        if type.startswith("i"):
            half = 1 << int(type[1:]) - 1
            number = (int(number) + half) % (2 * half) - half
        return Typed(self.constant(number, type), type)

    def constant(self, number: float, type: str = "index") -> str:
        if type == "f16" and not isfinite(number):
            return self.pure(f"arith.truncf {self.constant(number, 'f32')} : f32 to f16")
        if type == "f32" and not isfinite(number):
            # PTOAS cannot print an infinity or a NaN. It also cannot see that this term is zero.
            bits = Index.of(CORE) // _NO_CORE + int(np.float32(number).view(np.int32))
            return self.pure(f"arith.bitcast {self.integer(bits, 'i32')} : i32 to f32")
        if type in ("f16", "f32"):
            digits, name = f"{np.float32(number):.8e}", f"f{len(self._constants)}"
        else:
            digits = str(int(number))
            name = f"c{digits.replace('-', 'm')}{'' if type == 'index' else f'_{type}'}"
        return "%" + self._constants.setdefault(f"{digits} : {type}", name)

    @contextmanager
    def region(self, header: str, ranges: Ranges | None = None) -> Iterator[None]:
        if header == "else":
            self._lines[-1] += " else {"
        else:
            self.line(f"{header} {{")
        outer = self._known, self.ranges
        self._known, self.ranges = self._known.new_child(), ranges or self.ranges
        yield
        self._known, self.ranges = outer
        self.line("}")

    def bind(self, name: str, value: str, low: int, high: int) -> Index:
        """Makes a value of type `index` one that indices can name, until its region ends."""
        self._known["variable", name] = value
        self.ranges = {**self.ranges, name: (low, high)}
        return Index.of(name)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        low, high = start.bounds(self.ranges)[0], stop.bounds(self.ranges)[1] - 1
        # PTOAS counts in unsigned numbers.
        shift = max(0, -low, -stop.bounds(self.ranges)[0])
        first, last, name = self.index(start + shift), self.index(stop + shift), self.fresh("i")
        with self.region(f"scf.for {name} = {first} to {last} step {self.constant(step)}"):
            yield self.bind(name, name, low + shift, high + shift) - shift

    @contextmanager
    def repeat(self, count: int) -> Iterator[Index]:
        if count == 1:
            yield Index()
        else:
            with self.loop(Index(), Index(count)) as number:
                yield number

    def blocks(self, extent: int, size: int) -> Iterator[tuple[Index, int]]:
        """The start and length of the whole blocks, inside their loop, and then of the rest."""
        whole, rest = divmod(extent, size)
        if whole:
            with self.repeat(whole) as number:
                yield number * size, size
        if rest:
            yield Index(whole * size), rest

    def index(self, index: Index) -> str:
        total = None
        for atom, factor in index.terms:
            part = self._atom(atom)
            part = part if factor == 1 else self._binary("muli", part, self.constant(factor))
            total = part if total is None else self._binary("addi", total, part)
        if total is None:
            return self.constant(index.constant)
        rest = index.constant
        return self._binary("addi", total, self.constant(rest)) if rest else total

    def integer(self, index: Index, type: str) -> str:
        if index.is_constant:
            return self.constant(index.constant, type)
        return self.pure(f"arith.index_cast {self.index(index)} : index to {type}")

    def condition(self, index: Index) -> str:
        match index.constant, index.terms:
            case 0, ((term, 1),) if not isinstance(term, str) and term.kind in ("<", "=="):
                return self._binary(_TESTS[term.kind], *map(self.index, (term.left, term.right)))
        return self._binary("cmpi ne,", self.index(index), self.constant(0))

    def _binary(self, op: str, a: str, b: str) -> str:
        return self.pure(f"arith.{op} {a}, {b} : index")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, str):
            return self._known["variable", atom]
        if atom.kind in _TESTS:
            test, one, zero = self.condition(Index(0, {atom: 1})), *map(self.constant, (1, 0))
            return self.choice(test, one, zero, "index")
        if atom.kind in ("min", "max"):
            pair = [self.index(side) for side in (atom.left, atom.right)]
            test = self._binary(_TESTS["<"], *pair)
            first, second = pair if atom.kind == "min" else pair[::-1]
            return self.choice(test, first, second, "index")
        left, right, whole = atom.left, atom.right, 0
        if atom.kind in ("//", "%"):
            # Division rounds toward zero here, so a dividend is first made positive.
            whole = min(0, left.bounds(self.ranges)[0] // right.constant)
            left -= whole * right.constant
        value = self._binary(_ARITHMETIC[atom.kind], self.index(left), self.index(right))
        is_shifted = whole and atom.kind == "//"
        return self._binary("addi", value, self.constant(whole)) if is_shifted else value

    def _type(self, tile: Tile) -> str:
        (rows, columns), (outer, inner) = tile.shape, _LAYOUTS[tile.layout]
        within = "" if tile.valid == tile.shape else f"_in_{rows}x{columns}"
        layout = "" if tile.layout == "nd" else f"_{tile.layout}"
        alias = f"!{tile.memory}_{tile.element}_{tile.valid[0]}x{tile.valid[1]}{within}{layout}"
        self.aliases[alias] = (
            f"!pto.tile_buf<loc={tile.memory}, dtype={tile.element}, rows={rows}, cols={columns}, "
            f"v_row={tile.valid[0]}, v_col={tile.valid[1]}, blayout={outer}, slayout={inner}, "
            f"fractal={1024 if tile.memory == 'acc' else 512}, pad=0>"
        )
        return alias

    def tile(self, tile: Tile) -> Typed:
        address, type = self.integer(tile.address, "i64"), self._type(tile)
        return Typed(self.pure(f"pto.alloc_tile addr = {address} : {type}", tile.memory), type)

    def subview(self, tile: Tile) -> Typed:
        """The valid part, as a tile whose type has no padding."""
        (name, whole), part = self.tile(tile), self._type(tile._replace(shape=tile.valid))
        cut = f"{name}[{self.constant(0)}, {self.constant(0)}] sizes {list(tile.valid)}"
        return Typed(self.pure(f"pto.subview {cut} : {whole} -> {part}", tile.memory), part)

    def view(self, pointer: Pointer, shape: Shape, stride: int, layout: str = "nd") -> Typed:
        """A view of dense rows `stride` apart or, with the layout "dn", of dense columns."""
        (start, item, offset), type = pointer, f"!pto.ptr<{pointer.element}>"
        if offset != Index():
            start = self.let(f"pto.addptr {start}, {self.index(offset)} : {type} -> {type}")
        # PTOAS takes a view to be by columns only if they lie end to end.
        outer, strides = (
            (shape, (stride, 1)) if layout == "nd" else ((stride, shape[1]), (1, stride))
        )
        extents, sizes, steps, corner = (
            ", ".join(map(self.constant, pair)) for pair in (outer, shape, strides, (0, 0))
        )
        whole = f"!pto.tensor_view<?x?x{item}>"
        part = f"!pto.partition_tensor_view<{shape[0]}x{shape[1]}x{item}>"
        view = self.let(
            f"pto.make_tensor_view {start}, shape = [{extents}], strides = [{steps}] "
            f"{{layout = #pto.layout<{layout}>}} : {whole}"
        )
        cut = f"pto.partition_view {view}, offsets = [{corner}], sizes = [{sizes}]"
        return Typed(self.let(f"{cut} : {whole} -> {part}", "gm"), part)

    def op(
        self, name: str, out: Tile | Typed, *ins: Tile | Typed, inner: str = "", after: str = ""
    ) -> None:
        """Attributes stand among the inputs for some ops, and after the output for others."""
        *inputs, result = (self.tile(x) if isinstance(x, Tile) else x for x in (*ins, out))
        names, types = (", ".join(column) for column in zip(*inputs, strict=True))
        inner, after = (f" {{{text}}}" if text else "" for text in (inner, after))
        self.line(
            f"pto.{name} ins({names}{inner} : {types}) outs({result.name} : {result.type}){after}"
        )

    def extract(self, out: Tile, source: Tile, *corner: Index) -> None:
        self.op("textract", out, source, *(Typed(self.index(at), "index") for at in corner))

    def flag(self, verb: str, source: str, target: str, event: int) -> None:
        self.line(f"pto.{verb}_flag[<PIPE_{source}>, <PIPE_{target}>, <EVENT_ID{event}>]")

    def hand_over(self, source: str, target: str) -> None:
        """Only for the scalar pipe of a vector core, which has no events in a plan."""
        for verb in ("set", "wait"):
            self.flag(verb, source, target, 0)

    @contextmanager
    def on_scalar_unit(self, pipe: str) -> Iterator[None]:
        """The scalar unit takes a turn in a pipe's order."""
        self.hand_over(pipe, "S")
        yield
        self.hand_over("S", pipe)

    def barrier(self, pipe: str = "ALL") -> None:
        line = f"pto.barrier <PIPE_{pipe}>"
        last = self._lines[-1].strip() if self._lines else ""
        if not re.fullmatch(f"pto.barrier <PIPE_({pipe}|ALL)>", last):
            self.line(line)

    def get(self, tile: Tile, offset: Index) -> str:
        (name, type), at = self.tile(tile), self.index(offset)
        return self.let(f"pto.tgetval ins({name}, {at} : {type}, index) outs : {tile.element}", "s")

    def set(self, tile: Tile, offset: Index, value: str) -> None:
        self.op("tsetval", tile, Typed(self.index(offset), "index"), Typed(value, tile.element))
