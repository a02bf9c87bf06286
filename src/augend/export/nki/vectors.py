"""Prints a vector op as the NKI instruction that it names, once for each of its pieces."""

from __future__ import annotations

from augend.check.npu.instructions import Input, Operand, Vector
from augend.export.nki.moves import print_dma
from augend.export.nki.places import Piece, Places, cut
from augend.export.nki.text import STATUS, VECTOR, float_text, type_text
from augend.export.source import cannot_export
from augend.ir import ONE, ZERO, Index
from augend.numerics.dtypes import DType, i32
from augend.targets.partitions import QUADRANT

_OPERATORS = {
    "sub": "subtract", "mul": "multiply", "max": "maximum", "min": "minimum",
    "lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "shl": "left_shift", "lshr": "right_shift", "neg": "multiply", "exp_of_sum": "exp",
}  # fmt: skip
"""NKI's names, where they are not ours."""
_SECOND_OPERANDS = {"abs": "0.0", "neg": "-1.0"}
_WORDS = {"low_word": "0", "high_word": "1"}


class _Instruction:
    """One piece of a store. Each mnemonic in the record has a method."""

    def __init__(self, places: Places, work: Vector, piece: Piece) -> None:
        self.places, self.work, self.piece, self.inputs = places, work, piece, work.inputs
        ((self.function, entry),) = work.entries.items()
        words = entry.name.split()
        self.name, self.engine = words[words[0] == "fold"], f"nisa.engine.{work.queue.spec.name}"
        self.operator = f"nl.{_OPERATORS.get(self.name, self.name)}"

    def _call(self, mnemonic: str, **arguments: object) -> None:
        self.places.text.call(f"nisa.{mnemonic}", **arguments)

    def _tile(self, operand: Operand, dtype: DType, piece: Piece, word: str = ":") -> str:
        """Shifts are on unsigned words, so that none can be taken for an arithmetic one."""
        is_shift = dtype is i32 and self.name in ("shl", "lshr")
        viewed = "nl.uint32" if is_shift else type_text(dtype)
        is_own = viewed == type_text(operand.buffer.type.dtype)
        return self.places.on_chip(operand, piece, "" if is_own else viewed, word)

    def _dst(self, piece: Piece | None = None, word: str = ":") -> str:
        assert self.work.output_dtype is not None
        return self._tile(self.work.target, self.work.output_dtype, piece or self.piece, word)

    def _text(self, given: Input, piece: Piece | None = None, word: str = ":") -> str:
        if given.operand is not None:
            return self._tile(given.operand, given.dtype, piece or self.piece, word)
        if isinstance(given.number, Index):
            index = self.places.index(given.number)
            return f"float({index})" if given.dtype.is_float else str(index)
        number = given.dtype.numpy.type(given.number)
        return float_text(float(number)) if given.dtype.is_float else str(int(number))

    def memset(self, place: int = 0) -> None:
        self._call("memset", dst=self._dst(), value=self._text(self.inputs[place]), engine=VECTOR)

    def tensor_copy(self, place: int = 0, word: str = ":") -> None:
        src = self._text(self.inputs[place], word=_WORDS.get(self.name, ":"))
        self._call("tensor_copy", dst=self._dst(word=word), src=src, engine=self.engine)

    def tensor_copy_tensor_copy(self) -> None:
        for place, word in enumerate(_WORDS.values()):
            self.tensor_copy(place, word)

    def nc_stream_shuffle(self) -> None:
        src = self._text(self.inputs[0], self.piece._replace(rows=ONE))
        self._call("nc_stream_shuffle", dst=self._dst(), src=src, shuffle_mask=f"[0] * {QUADRANT}")

    def nc_transpose(self) -> None:
        data = self._text(self.inputs[0], self.piece.flipped())
        self._call("nc_transpose", dst=self._dst(), data=data, engine=self.engine)

    def tensor_tensor(self) -> None:
        a, b = map(self._text, self.inputs)
        self._call(
            "tensor_tensor", dst=self._dst(), data1=a, data2=b, op=self.operator, engine=self.engine
        )

    def tensor_scalar(self) -> None:
        is_reversed = "t" not in self.work.entries[self.function].forms[0]
        data, *rest = self.inputs[:: -1 if is_reversed else 1]
        column = self.piece._replace(columns=ONE)
        self._call(
            "tensor_scalar",
            dst=self._dst(),
            data=self._text(data),
            op0=self.operator,
            operand0=self._text(rest[0], column) if rest else _SECOND_OPERANDS[self.name],
            reverse0=is_reversed or None,
            engine=self.engine,
        )

    def scalar_tensor_tensor(self) -> None:
        data, scale, other = self.inputs
        self._call(
            "scalar_tensor_tensor",
            dst=self._dst(),
            data=self._text(data),
            op0="nl.multiply",
            operand0=self._text(scale, self.piece._replace(columns=ONE)),
            op1="nl.add",
            operand1=self._text(other),
        )

    def activation(self) -> None:
        data, *rest = self.inputs
        bias = self._text(rest[0], self.piece._replace(columns=ONE)) if rest else None
        self._call(
            "activation", dst=self._dst(), op=self.operator, data=self._text(data), bias=bias
        )

    def reciprocal(self) -> None:
        self._call("reciprocal", dst=self._dst(), data=self._text(self.inputs[0]))

    def tensor_reduce(self) -> None:
        dst, data = self._dst(self.piece._replace(columns=ONE)), self._text(self.inputs[0])
        self._call("tensor_reduce", dst=dst, op=self.operator, data=data, axis=1, keepdims=True)

    def tensor_partition_reduce(self) -> None:
        dst, data = self._dst(self.piece._replace(rows=ONE)), self._text(self.inputs[0])
        self._call("tensor_partition_reduce", dst=dst, op=self.operator, data=data)

    def nc_n_gather(self) -> None:
        table, indices = (each.operand for each in self.inputs)
        assert table is not None
        assert indices is not None
        length, top = table.window.shape[-1], self.piece.corner[-2]
        rows = Piece((self.piece.shape[-2], length), (top, ZERO), self.piece.rows, Index(length))
        self._call(
            "nc_n_gather",
            dst=self._dst(),
            data=self._text(self.inputs[0], rows),
            indices=self.places.on_chip(indices, self.piece, "nl.uint32"),
        )

    def memset_tensor_copy_predicated(self) -> None:
        """The target first takes one choice: the number, if there is one."""
        first = 2 if self.inputs[1].operand else 1
        (self.tensor_copy if self.inputs[first].operand else self.memset)(first)
        self._call(
            "tensor_copy_predicated",
            dst=self._dst(),
            src=self._text(self.inputs[3 - first]),
            predicate=self._text(self.inputs[0]),
            reverse_pred=first == 1 or None,
        )

    tensor_copy_tensor_copy_predicated = memset_tensor_copy_predicated

    def scalar_tensor_tensor_tensor_copy(self) -> None:
        """Raises the status word to the check's number if it has failed."""
        self._call(
            "scalar_tensor_tensor",
            dst=STATUS,
            data=self._text(self.inputs[0]),
            op0="nl.multiply",
            operand0=float(self.places.text.status_for(self.function)),
            op1="nl.maximum",
            operand1=STATUS,
        )
        self.tensor_copy()


def print_vector(places: Places, work: Vector) -> None:
    (entry,), first = work.entries.values(), work.inputs[0].operand
    if first and entry.mnemonic == "dma_copy":
        print_dma(places, first, work.target)
        return
    if (method := getattr(_Instruction, entry.mnemonic.replace("+", "_"), None)) is None:
        raise cannot_export(work.op, f"NKI has no {entry.mnemonic}; take it out of the record")
    for piece in cut(places.text, work.pieces):
        method(_Instruction(places, work, piece))
