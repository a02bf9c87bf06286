"""Reads a vector of columns of block-scaled weights: their values, and each block's factors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import mul, or_

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.blocks.dots import as_items
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.floats import Vector, widened_weights
from augend.backends.cpu.codegen.frame import Frame
from augend.backends.cpu.codegen.tiles import byte_strides
from augend.backends.cpu.codegen.vectors import stored_item, vector
from augend.errors import KernelError
from augend.ir import Index, Op
from augend.numerics.blocks import GROUP, PANEL, QUAD, Encoding

_EACH_BYTE = 0x01010101


class Operand:
    """A window of a buffer, whose last axis is dense."""

    def __init__(self, frame: Frame, access: Op | None, user: Op) -> None:
        if access is not None:
            self.frame, self.buffer, self.shape = frame, access.operands[0], access.window.shape
            self.start, self.strides = byte_strides(access, len(self.shape))
            self.dtype = self.buffer.dtype
        if access is None or (self.strides[-1] != self.dtype.itemsize and self.shape[-1] != 1):
            problem = "the operands and the result of block_matmul must be dense rows in memory"
            raise KernelError(user.location.explain(problem))

    def address(self, *at: Index | int) -> Reg:
        offset = sum(map(mul, map(Index.of, at), self.strides), self.start)
        return self.frame.code.offset(self.frame.pointer(self.buffer), offset)

    def load(self, lanes: int, *at: Index | int) -> Reg:
        type = vector(stored_item(self.dtype), lanes)
        return self.frame.code.let(type, f"load {type}, {self.address(*at)}, align 1")

    def spread(self, item: str, lanes: int, *at: Index | int) -> Vector:
        """One `item` from that place, in every lane."""
        code = self.frame.code
        scalar = code.let(item, f"load {item}, {self.address(*at)}, align 1")
        return Vector(code, vectors.broadcast(code, scalar, lanes))


class PackedWeights:
    """`panel` and `left` name a vector: the columns of that panel from `left` on."""

    def __init__(self, frame: Frame, encoding: Encoding, parts: Mapping[str, Operand]) -> None:
        self.code, self.encoding, self.parts = frame.code, encoding, parts
        self.processor = frame.target.processor
        self.lanes = min(self.processor.vector_bytes // 4, PANEL)

    def values(self, panel: Index, left: int, group: Index, quad: int) -> Reg:
        """What four codes of each column stand for, as the bytes of its lane."""
        code, planes = self.code, []
        for word, shift, width, place in self.encoding.fields(quad):
            load = partial(self.parts["codes"].load, self.lanes, panel, group, word, left)
            bits = Vector(code, code.once((self, load.args), load))
            if shift != place:
                bits = bits >> shift - place if shift > place else bits << place - shift
            planes.append(bits if width == 8 else bits & ((1 << width) - 1 << place) * _EACH_BYTE)
        codes: Reg = reduce(or_, planes).reg
        return self._looked_up(codes) if self.encoding.table else codes

    def _looked_up(self, codes: Reg) -> Reg:
        code, table, places = self.code, self.encoding.table, as_items(self.code, codes, 8)
        size = vectors.parts(places)[0]
        entries = (f"i8 {(table[n % len(table)] ^ 128) - 128}" for n in range(size))
        whole = Reg(places.type, f"<{', '.join(entries)}>")
        if not self.processor.triple.startswith("x86"):
            found = code.call(places.type, "llvm.aarch64.neon.tbl1.v16i8", whole, places)
        elif size > 16:
            name = "avx2.pshuf.b" if size == 32 else "avx512.pshuf.b.512"
            found = code.call(places.type, f"llvm.x86.{name}", whole, places)
        else:  # SSE2 has no shuffle of bytes.
            given = Vector(code, places)
            chosen = Vector(code, given.like(table[0]))
            for place, entry in enumerate(table[1:]):
                chosen = chosen.unless(given > place, entry)
            found = chosen.reg
        return as_items(code, found, 32)

    def _part(self, name: str, panel: Index, left: int, block: Index) -> Vector:
        """As f32, or as i32 if it has integers."""
        code, part = self.code, self.parts[name]
        blocks = self.parts["codes"].shape[1] * GROUP // self.encoding.block
        stored = part.load(self.lanes, panel, block // (blocks // part.shape[1]), left)
        if part.dtype.is_integer:
            return Vector(code, vectors.resize_items(code, stored, 32, signed=part.dtype.min < 0))
        return Vector(code, widened_weights(code, stored, part.dtype, self.processor.features))

    def factors(self, panel: Index, left: int, block: Index) -> dict[str, Vector]:
        """The block's `scales`, and its `zeros` and `minima` if it has them."""
        names = (name for name in ("scales", "zeros", "minima") if name in self.parts)
        found = {name: self._part(name, panel, left, block) for name in names}
        for name in (name for name in found if f"sub{name}" in self.parts):
            found[name] *= self._part(f"sub{name}", panel, left, block).converted("sitofp", "float")
        return found

    def in_f32(self, byte: int, values: Reg, factors: Mapping[str, Vector]) -> Vector:
        """One weight of each column, from that byte of its `values`."""
        code, size = self.code, QUAD * self.lanes
        if size > 16 and byte in (1, 2):  # One shuffle does for a shift and a mask.
            picks = [n + byte if n % QUAD == 0 else size for n in range(size)]
            picked = vectors.shuffle(code, as_items(code, values, 8), None, picks)
            steps = Vector(code, as_items(code, picked, 32))
        else:
            steps = Vector(code, values) >> 8 * byte & 0xFF
        zeros = factors.get("zeros")
        if zeros and not zeros.is_float:
            steps -= zeros
        elif self.encoding.zero:
            steps -= self.encoding.zero
        steps = steps.converted("sitofp", "float")
        weights = (steps - zeros if zeros and zeros.is_float else steps) * factors["scales"]
        return weights - factors["minima"] if "minima" in factors else weights


class Shelf:
    """Stack space for `count` lists of vectors, which all have the types of the first.

    A function's shelves of one `name` are used one after another, so they share their space.
    """

    def __init__(self, frame: Frame, name: str, count: int) -> None:
        self.name = name
        self.code, self.count, self.size = frame.code, count, frame.target.processor.vector_bytes
        self.types: list[str] = []

    def _address(self, slot: Index | int, place: int) -> Reg:
        return self.code.offset(self.start, (Index.of(slot) * len(self.types) + place) * self.size)

    def put(self, slot: Index | int, values: Sequence[Reg]) -> None:
        if not self.types:
            self.types = [value.type for value in values]
            size = self.count * len(values) * self.size
            spaces = self.code.known.maps[-1].setdefault(Shelf, {})
            if self.name not in spaces or spaces[self.name][0] < size:
                start = self.code.let_at_entry("ptr", f"alloca [{size} x i8], align 64")
                spaces[self.name] = size, start
            self.start: Reg = spaces[self.name][1]
        for place, value in enumerate(values):
            self.code.do(f"store {value}, {self._address(slot, place)}")

    def get(self, slot: Index | int) -> list[Reg]:
        places = enumerate(self.types)
        return [self.code.let(t, f"load {t}, {self._address(slot, n)}") for n, t in places]
