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

_DIGESTS: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
"""By storage. Graphs that share a weight share this, since the first to look resets the flag."""


def array_of(tensor: Any) -> Array:
    return as_array(tensor.detach().resolve_neg(), "a tensor")


def bytes_of(tensor: Any) -> Any:
    return np.ascontiguousarray(array_of(tensor)).reshape(-1).view(np.uint8).data


def fingerprint(tensor: Any) -> tuple[object, ...]:
    """Equal fingerprints mean equal values, for tensors of one shape and type."""
    storage = tensor.untyped_storage()
    known = _DIGESTS.get(storage) if torch._C._is_cow_tensor(tensor) else None
    if known is None:
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        # NumPy or a mapped file may share a storage that cannot be resized, and write unseen.
        if not storage.resizable() or storage.is_shared():
            return (digest(bytes_of(tensor)),)
        known = _DIGESTS[storage] = digest(bytes_of(whole))
        with suppress(RuntimeError):  # It has an allocator of its own, so is read at each call.
            torch._lazy_clone(whole)  # The clone is dropped, so a write will not have to copy.
    return known, tensor.storage_offset(), tensor.stride()
