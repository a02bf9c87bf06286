"""A model's file: named by its contents, and read again only when it has to be imported."""

from __future__ import annotations

import hashlib
import os
import stat
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from augend.errors import InputError
from augend.importers import limits, read_model
from augend.importers.names import printable, quoted

_CHUNK_BYTES = 256 << 10
_MOST_KEPT_BYTES = 1 << 20


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Source:
    """A large file is held open, not in memory, so it may be moved, replaced or deleted."""

    def __init__(self, given: object) -> None:
        self._content: bytes | None = None
        if not (isinstance(given, str | os.PathLike) and self._hold(Path(os.fsdecode(given)))):
            self._content, self.name = read_model(given)
            self.digest = digest(self._content)

    def _hold(self, path: Path) -> bool:
        """Whatever is unusual about a path is left to `read_model`, which explains it."""
        with suppress(OSError, ValueError):
            status = path.stat()
            self._size = status.st_size
            if (
                stat.S_ISREG(status.st_mode)
                and _MOST_KEPT_BYTES < self._size <= limits.MAX_FILE_BYTES
            ):
                self._path, self._file = path, os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                weakref.finalize(self, os.close, self._file)
                running = hashlib.sha256()
                for chunk in self._chunks(_CHUNK_BYTES):
                    running.update(chunk)
                self.name, self.digest = printable(path.stem) or "model", running.hexdigest()
                return True
        return False

    def _chunks(self, most: int) -> Iterator[bytes]:
        done = 0
        while chunk := os.pread(self._file, min(most, self._size - done), done):
            done += len(chunk)
            yield chunk

    def read(self) -> bytes:
        """The very bytes that the digest is of."""
        if self._content is not None:
            return self._content
        with suppress(OSError):
            if digest(content := b"".join(self._chunks(self._size))) == self.digest:
                return content
        raise changed(str(self._path))


def changed(file: str) -> InputError:
    return InputError(f"{quoted(file)} has changed since the model was loaded; load it again")
