"""What an exporter is given, and what it gives back."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from types import MappingProxyType
from typing import Any, NamedTuple

from augend.check.engine import Verified
from augend.check.npu.program import Program, decode
from augend.errors import UnsupportedError
from augend.ir import Function, Index, Op, Param, Shape, Value
from augend.ir.index import Symbol
from augend.ir.sizes import evaluated
from augend.numerics.floats import FORMATS
from augend.numerics.integers import round_up
from augend.targets.descriptors import slot_bytes
from augend.targets.record import Toolchain

_ROLES = {"in": "in", "out": "inout", "result": "out", "const": "const", "captured": "const"}
_LONGEST_NAME = 40
_KEYWORDS = {"const_cast"}
"""The keywords of C, C++ and Python that start with one of the roles."""


class Tensor(NamedTuple):
    """A parameter of the program. Its `role` is "in", "inout", "out" or "const".

    `name` is safe in code and in paths. `label`, the user's own name, is for the manifest alone.
    `nbytes` is what its buffer must have, which may be more than its files do. Where sizes vary,
    it and `shape` are those of the test vectors.
    """

    name: str
    label: str
    role: str
    value: Value
    nbytes: int
    shape: Shape

    @property
    def is_written(self) -> bool:
        return self.role in ("inout", "out")

    @property
    def file(self) -> str | None:
        """Its bytes before a launch of the test vectors: raw, little-endian and row-major."""
        if self.role == "out":
            return None
        return f"{'constants' if self.role == 'const' else 'vectors'}/{self.name}.bin"

    @property
    def expected(self) -> str | None:
        """Its bytes after that launch."""
        return f"vectors/{self.name}.expected.bin" if self.is_written else None

    def row(self, tolerance: float) -> str:
        """Its `struct buffer`, for a runner that includes `vectors.h`."""
        dtype = self.value.dtype
        files = (f'"{file}"' if file else "NULL" for file in (self.file, self.expected))
        exponent_bits, _, has_infinity = FORMATS.get(dtype, (0, 0, False))
        form = exponent_bits, int(has_infinity), int(dtype.is_integer and dtype.min < 0), tolerance
        fields = f'"{self.name}"', *files, self.nbytes, dtype.itemsize, *form
        return f"    {{{', '.join(map(str, fields))}}},\n"


class Dimension(NamedTuple):
    """`name` is safe in code, and `example` is its size in the test vectors."""

    name: str
    symbol: Symbol
    example: int


class Source(NamedTuple):
    """`tensors` are the function's parameters, in order. Status k says that `checks[k - 1]` failed.

    `is_exact` is whether the test vectors come from the same arithmetic as the program's.
    """

    program: Verified
    name: str
    tensors: tuple[Tensor, ...]
    checks: tuple[Op, ...]
    phases: bool = True
    is_exact: bool = True
    graph: Function | None = None
    """The user's program before lowering, with its precision policy applied."""
    dimensions: tuple[Dimension, ...] = ()
    """In the order of the arguments."""

    @staticmethod
    def of(
        program: Verified,
        phases: bool = True,
        is_exact: bool = True,
        sizes: Mapping[str, int] | None = None,
    ) -> Source:
        """`sizes` has those of the test vectors, by each dimension's symbol."""
        function, target = program.function, program.target
        names = _unique([_word(_ROLES[param.role], param.name) for param in function.params])

        axes = function.dimension_axes()
        symbols = sorted(axes, key=axes.__getitem__)
        values: dict[str, int] = {symbol: (sizes or {})[str(symbol)] for symbol in symbols}
        words = _unique([_word("dim", str(symbol.dim)) for symbol in symbols])
        dimensions = tuple(map(Dimension, words, symbols, values.values()))

        def tensor(name: str, param: Param) -> Tensor:
            type = evaluated(param.value.type, values)
            nbytes = slot_bytes(target, type)
            return Tensor(name, param.name, _ROLES[param.role], param.value, nbytes, type.shape)

        tensors = tuple(map(tensor, names, function.params))
        # Cores that fail keep the largest status. Numbering backwards makes that the earliest
        # check's.
        checks = tuple(op for op in function.body.walk() if op.attrs.get("check"))[::-1]
        name = _word("ag", function.name)
        return Source(program, name, tensors, checks, phases, is_exact, dimensions=dimensions)

    def formula(self, size: int | Index) -> str:
        """A size in terms of the dimensions' names. `//` rounds down."""
        names: dict[str, Index] = {each.symbol: Index.of(each.name) for each in self.dimensions}
        return str(Index.of(size).substitute(names))

    def type_text(self, tensor: Tensor) -> str:
        return f"{tensor.value.dtype}[{', '.join(map(self.formula, tensor.value.shape))}]"

    @property
    def toolchain(self) -> Toolchain:
        assert self.program.target.toolchain is not None
        return self.program.target.toolchain

    @property
    def variables(self) -> list[Tensor]:
        """The tensors that are not constants."""
        return [tensor for tensor in self.tensors if tensor.role != "const"]

    def decoded(self) -> Program:
        return decode(self.program.function, self.program.target)


class Scratch(NamedTuple):
    """The bytes of off-chip memory that a launch needs: one shared part, then one for each core."""

    shared: int
    private: int
    cores: int

    @staticmethod
    def of(program: Program, alignment: int) -> Scratch:
        def end(holds: str) -> int:
            own = (b for b in program.buffers.values() if b.memory.holds == holds and not b.param)
            return round_up(max((buffer.end for buffer in own), default=0), alignment)

        return Scratch(end("shared"), end("private"), program.cores)

    @property
    def nbytes(self) -> int:
        return self.shared + self.cores * self.private


class Printed(NamedTuple):
    """`files` are by relative path. `launches`, in order, and `facts` go into the manifest, and
    `usage` is the README's Markdown on building and running them."""

    files: Mapping[str, str | bytes]
    launches: Sequence[Mapping[str, Any]]
    usage: str
    facts: Mapping[str, Any] = MappingProxyType({})


def bundled_text(*path: str) -> str:
    """The text of a file in this package."""
    return resources.files(__package__).joinpath(*path).read_text()


def cannot_export(op: Op, problem: str) -> UnsupportedError:
    return UnsupportedError(op.location.explain(problem))


def _word(prefix: str, label: str) -> str:
    """An identifier. The prefix keeps it apart from keywords and from the exporters' own names."""
    parts = re.findall("[a-z0-9]+", label.lower())
    return f"{prefix}_{'_'.join(parts)[:_LONGEST_NAME].rstrip('_') or 'x'}"


def _unique(words: Sequence[str]) -> list[str]:
    taken: dict[str, None] = {}
    for word in words:
        while word in taken or word in _KEYWORDS:
            word += f"_{len(taken)}"
        taken[word] = None
    return list(taken)
