"""Tells cheaply whether a tensor has changed since its values were packed.

PyTorch's version counter misses a write through `.data`, and inference tensors have none. But any
write ends a storage's copy-on-write state, so that state serves as a flag that it is clean.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from augend.driver.sources import digest
from augend.numerics.dtypes import Array
from augend.runtime.binding import as_array
from augend.torch_backend.mapped import Mapped

_DIGESTS: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
"""By storage. Graphs that share a weight share this, since the first to look resets the flag."""
_MAPPED: weakref.WeakKeyDictionary[Any, tuple[Mapped | None, dict[object, str]]]
_MAPPED = weakref.WeakKeyDictionary()
"""By storage: its file if it has one, and the digests of its tensors while they are that file's."""


def array_of(tensor: Any) -> Array:
    return as_array(tensor.detach().resolve_neg(), "a tensor")


def bytes_of(tensor: Any) -> Any:
    return np.ascontiguousarray(array_of(tensor)).reshape(-1).view(np.uint8).data


def fingerprint(tensor: Any) -> tuple[object, ...]:
    """Equal fingerprints mean equal values, for tensors of one shape and type."""
    storage = tensor.untyped_storage()
    known = _DIGESTS.get(storage) if torch._C._is_cow_tensor(tensor) else None
    if known is None:
        # NumPy or a mapped file may share a storage that cannot be resized, and write unseen.
        if not storage.resizable() or storage.is_shared():
            return (_digest_of_shared(tensor, storage),)
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        known = _DIGESTS[storage] = digest(bytes_of(whole))
        with suppress(RuntimeError):  # It has an allocator of its own, so is read at each call.
            torch._lazy_clone(whole)  # The clone is dropped, so a write will not have to copy.
    return known, tensor.storage_offset(), tensor.stride()


def _digest_of_shared(tensor: Any, storage: Any) -> str:
    if storage not in _MAPPED:
        _MAPPED[storage] = Mapped.at(storage.data_ptr(), storage.nbytes()), {}
    (mapped, digests), start = _MAPPED[storage], tensor.data_ptr()
    shape, strides, item = tensor.shape, tensor.stride(), tensor.element_size()
    size = item * (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)))
    key = start, shape, strides, tensor.dtype, tensor.is_neg()
    if mapped and key in digests and mapped.is_untouched(start, size):
        return digests[key]
    found = digest(bytes_of(tensor))
    if mapped and mapped.is_untouched(start, size):
        digests[key] = found
    return found
