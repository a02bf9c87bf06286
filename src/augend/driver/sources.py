"""A model's file, identified by a hash of its contents."""

from __future__ import annotations

import mmap
import os
import re
import stat
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3

from augend.errors import InputError
from augend.frontends import limits, read_model
from augend.frontends.names import quoted
from augend.host.threads import in_parallel
from augend.wording import printable

_CHUNK_BYTES, _STRETCH_BYTES = 256 << 10, 2 << 20
LARGE_BYTES = 1 << 20
_LOCATION = rb"\x0a\x08location\x12(?:([\x00-\x7f])|([\x80-\xff])([\x01-\x1f]))"
"""The protobuf bytes of ONNX's "location" entry, up to the varint length of the file's name."""


def digest(content: bytes) -> str:
    return _digest(lambda start, length: content[start : start + length], len(content))


def _digest(read: Callable[[int, int], bytes], size: int) -> str:
    """The hash of the hashes of some stretches, so that threads can share the work."""

    def of_stretch(first: int) -> bytes:
        running = blake3()
        for start in range(first, min(first + _STRETCH_BYTES, size), _CHUNK_BYTES):
            running.update(read(start, min(_CHUNK_BYTES, size - start)))
        return running.digest()

    starts = range(0, size, _STRETCH_BYTES)
    hashes = in_parallel(of_stretch, starts) if len(starts) > 1 else map(of_stretch, starts)
    return blake3(b"".join(hashes)).hexdigest()


def model_files(path: str) -> list[str]:
    """A model's file and those of its external data, found by a search so as not to import onnx."""
    files = [path]
    if os.path.isfile(path):  # A pipe can be read only once.
        with (
            suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            for found in re.finditer(_LOCATION, data):
                length = ord(found[1]) if found[1] else ord(found[2]) - 128 + 128 * ord(found[3])
                name = os.fsdecode(data[found.end() : found.end() + length])
                files.append(os.path.join(os.path.dirname(path), name))
    return files


class Source:
    """A model's bytes. A large file is kept open instead of in memory, so that the user may
    still move, replace or delete it."""

    def __init__(self, given: object, most_bytes: int | None = None) -> None:
        self._content: bytes | None = None
        self._most_bytes = most_bytes or limits.MAX_FILE_BYTES
        if not (isinstance(given, str | os.PathLike) and self._keep_open(Path(os.fsdecode(given)))):
            self._content, self.name = read_model(given)
            self.size, self.digest = len(self._content), digest(self._content)

    def _keep_open(self, path: Path) -> bool:
        """Opens a large regular file. Any other path is left to `read_model` and its errors."""
        with suppress(OSError, ValueError):
            status = path.stat()
            self.size = status.st_size
            if stat.S_ISREG(status.st_mode) and LARGE_BYTES < self.size <= self._most_bytes:
                self._path, self._file = path, os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                weakref.finalize(self, os.close, self._file)
                self.name = printable(path.stem) or "model"
                self.digest = _digest(self.read, self.size)
                return True
        return False

    def read(self, start: int, length: int) -> bytes:
        if self._content is not None:
            return self._content[start : start + length]
        parts: list[bytes] = []
        with suppress(OSError):
            while length and (part := os.pread(self._file, min(length, self.size), start)):
                parts.append(part)
                start, length = start + len(part), length - len(part)
        if length:
            raise changed(str(self._path))
        return b"".join(parts)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raises on exit if the file no longer has its digest, in place of any other error."""
        try:
            yield
        except Exception:  # Not Ctrl-C, which must not wait for a large file to be read.
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        if self._content is None and _digest(self.read, self.size) != self.digest:
            raise changed(str(self._path)) from None


def changed(file: str) -> InputError:
    return InputError(f"{quoted(file)} has changed since the model was loaded; load it again")
