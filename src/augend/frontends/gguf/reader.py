"""Reads a GGUF file a tensor at a time. The file is never mapped, so none of it stays resident."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from augend.errors import InputError, UnsupportedError
from augend.frontends.gguf.tensors import BLOCK_TYPES
from augend.frontends.names import quoted
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.blocks import PANEL, in_panels
from augend.numerics.dtypes import Array, bf16, f16, f32

if TYPE_CHECKING:
    from augend.frontends.gguf.header import Read, Tensor

_FLOATS = {"F32": f32, "F16": f16, "BF16": bf16}
_ROWS_AT_A_TIME = 8 * PANEL


class GGUF:
    """A file of `size` bytes. Errors call it "it", and the caller puts its name before them."""

    def __init__(self, read: Read, size: int) -> None:
        if find_spec("gguf") is None:
            raise UnsupportedError(
                "reading GGUF needs the gguf package: pip install 'augend[decoders]'"
            )
        from augend.frontends.gguf.header import read_header

        self._read = read
        self.metadata, self.tensors = read_header(read, size)

    def array(self, name: str) -> Array:
        """A tensor of any type, decoded to f32."""
        from gguf import GGMLQuantizationType, dequantize

        tensor = self._tensor(name)
        decoded = dequantize(self._rows(tensor), GGMLQuantizationType[tensor.type])
        return decoded.reshape(tensor.shape)

    def matrix(self, names: str | Sequence[str], rows: Array | None = None) -> Array | BlockScaled:
        """A stored N x K tensor as the K x N operand of a product, as narrow as it is stored.

        Several tensors of one type and width are joined along N, and `rows` then picks from them.
        """
        tensors = [self._tensor(name) for name in ([names] if isinstance(names, str) else names)]
        first = tensors[0]
        for tensor in tensors:
            if len(tensor.shape) != 2:
                raise InputError(
                    f"the tensor {quoted(tensor.name)} has shape {tensor.shape}, but a matrix is "
                    "needed; download or write the file again"
                )
            if (tensor.type, tensor.shape[1]) != (first.type, first.shape[1]):
                raise InputError(
                    f"the tensors {quoted(first.name)} and {quoted(tensor.name)} differ in type or "
                    "width, so they cannot be joined"
                )
        if first.type in _FLOATS:
            is_whole = len(tensors) == 1 and rows is None
            stored = self._rows(first) if is_whole else self._picked(tensors, rows, slice(None))
            return stored.view(_FLOATS[first.type].numpy).T
        kind, depth = BLOCK_TYPES[first.type], first.shape[1]
        return BlockScaled.from_columns(
            lambda part: kind.columns(self._picked(tensors, rows, part), depth),
            (depth, sum(tensor.shape[0] for tensor in tensors) if rows is None else len(rows)),
            kind.encoding,
            kind.span,
            rounds=True,
        )

    def has_floats(self, name: str) -> bool:
        return self._tensor(name).type in _FLOATS

    def panels(self, name: str) -> Array:
        """A stored N x K tensor of floats as K x 16 matrices. Zeros fill up the last."""
        tensor, stream = self._tensor(name), BytesIO()
        dtype = _FLOATS[tensor.type].numpy
        for first in range(0, tensor.shape[0], _ROWS_AT_A_TIME):
            rows = self._picked([tensor], None, slice(first, first + _ROWS_AT_A_TIME))
            rows = np.pad(rows, ((0, -len(rows) % PANEL), (0, 0)))
            stream.write(in_panels(rows.view(dtype)).tobytes())
        return np.frombuffer(stream.getvalue(), dtype).reshape(-1, tensor.shape[1], PANEL)

    def _tensor(self, name: str) -> Tensor:
        if (tensor := self.tensors.get(name)) is None:
            raise InputError(f"it has no tensor {quoted(name)}; download or write it again")
        if tensor.type not in (known := [*_FLOATS, *BLOCK_TYPES]):
            raise UnsupportedError(
                f"the tensor {quoted(name)} has the type {tensor.type}; give a file with only "
                f"these: {', '.join(known)}"
            )
        return tensor

    def _rows(self, tensor: Tensor) -> Array:
        stored = np.frombuffer(self._read(tensor.offset, tensor.nbytes), np.uint8)
        return stored.reshape(*tensor.shape[:-1], -1)

    def _picked(self, tensors: Sequence[Tensor], rows: Array | None, part: slice) -> Array:
        """The bytes of `rows[part]` among the joined tensors. It reads little more than those."""
        count = sum(tensor.shape[0] for tensor in tensors)
        wanted = np.arange(*part.indices(count)) if rows is None else rows[part]
        assert ((wanted >= 0) & (wanted < count)).all()
        pitch = tensors[0].nbytes // tensors[0].shape[0]
        found = np.empty((len(wanted), pitch), np.uint8)
        for tensor in tensors:
            is_own = (wanted >= 0) & (wanted < tensor.shape[0])
            if len(own := wanted[is_own]):
                low, high = int(own.min()), int(own.max()) + 1
                stored = self._read(tensor.offset + low * pitch, (high - low) * pitch)
                found[is_own] = np.frombuffer(stored, np.uint8).reshape(-1, pitch)[own - low]
            wanted = wanted - tensor.shape[0]
        return found
