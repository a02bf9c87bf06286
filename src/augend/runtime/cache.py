"""The disk cache of compiled code. Any failure here only causes a recompile.

An entry is one file: a checksum, then the metadata and the code in `marshal` form. Each large
weight is a "bulk" file of its own, which holds only its bytes and is named by their hash.
"""

from __future__ import annotations

import marshal
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BufferedIOBase
from typing import Any

from blake3 import blake3

from augend.numerics.integers import ceil_div
from augend.runtime import llvm
from augend.wording import printable

LIMIT_BYTES = 4 << 30

# Space is counted in whole blocks, which bounds the number of entries as well.
_BLOCK_BYTES = 16 << 10
# This file is one byte long for each block in use. Appending is atomic, so processes keep the
# total without a lock, and the folder is listed only when it is full.
_LEDGER = "usage.augend"
_OWN_FILE = r"[0-9a-f]{64}\.augend(\.[0-9a-f]{16})?"
_CHECKSUM_BYTES = 32
_CHUNK_BYTES = 256 << 10  # Small enough to be hashed while it is in the CPU's cache.
_MARSHAL_VERSION = 4  # Every supported Python reads this one.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))

_warned: dict[str, object] = {}
"""The cache folders that the user has already been warned about."""


def key(*parts: str | bytes | memoryview) -> str:
    """Hashes `parts`, together with Augend's own source and the version of LLVM."""
    return _digest(_compiler_digest(), *parts).hex()


def load(key: str) -> tuple[dict[str, Any], bytes] | None:
    """What was stored under `key`, or None if it is absent, damaged or not to be trusted."""
    with suppress(OSError), _reading(key) as file:
        checksum, body = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _digest(key, body):
            meta, code = marshal.loads(body)
            return meta, code
    return None


def store(key: str, meta: dict[str, Any], code: bytes) -> None:
    """Keeps `code` and its JSON description, if the cache can take them."""
    import json  # Here, so that a process that only loads does not pay for the import.

    body = marshal.dumps((json.loads(json.dumps(meta)), code), _MARSHAL_VERSION)
    store_bulk(key, _digest(key, body) + body)


def load_or_make(
    key: str, make: Callable[[], tuple[dict[str, Any], bytes]]
) -> tuple[dict[str, Any], bytes]:
    if (found := load(key)) is None:
        store(key, *(found := make()))
    return found


def load_bulk(digest: str, into: memoryview) -> bool:
    """Reads a bulk file into `into`. Returns False if it is missing or damaged."""
    with suppress(OSError), _reading(digest) as file:
        running = blake3()
        for start in range(0, len(into), _CHUNK_BYTES):
            chunk = into[start : start + _CHUNK_BYTES]
            if file.readinto(chunk) != len(chunk):
                return False
            running.update(chunk)
        return running.hexdigest() == digest
    return False


def store_bulk(key: str, content: bytes | memoryview) -> None:
    if not has_room_for(len(content)):
        return
    try:
        with _writing() as folder:
            _make_room(folder, _blocks(len(content)))
            _write(folder, f"{key}.augend", content)
    except OSError as error:
        _warn_once(folder_path(), error)


def holds(key: str) -> bool:
    with suppress(OSError), _reading(key):
        return True
    return False


def write_problem() -> str | None:
    """Why nothing can be stored, if that is so."""
    try:
        with _writing():
            return None
    except OSError as error:
        return error.strerror or str(error)


def is_read_only() -> bool:
    """Whether the cache serves, but cannot keep anything new."""
    with suppress(OSError), _trusted_folder(folder_path()) as folder:
        return not _may_write(folder)
    return False


def _may_write(folder: int) -> bool:
    """Root could write despite the folder's mode, but respects it too."""
    status = os.fstat(folder)
    is_ours = status.st_uid == os.geteuid() and bool(status.st_mode & stat.S_IWUSR)
    return is_ours and os.access(".", os.W_OK, dir_fd=folder)


@contextmanager
def _writing() -> Iterator[int]:
    os.makedirs(path := folder_path(), mode=0o700, exist_ok=True)
    with _trusted_folder(path) as folder:
        if not _may_write(folder):
            raise PermissionError("it is read-only")
        yield folder


def _warn_once(path: str, error: OSError) -> None:
    """It logs, because a filter could turn a Python warning into an error."""
    mark = object()
    if _warned.setdefault(path, mark) is mark:
        import logging

        logging.getLogger("augend").warning(
            "Augend cannot use the cache folder %s (%s), so what it compiles is not kept. "
            "Mend that, or set AUGEND_CACHE_DIR to a folder that only you can write.",
            printable(path),
            error.strerror or error,
        )


def has_room_for(size: int) -> bool:
    return size <= LIMIT_BYTES // 2


@contextmanager
def _reading(key: str) -> Iterator[BufferedIOBase]:
    with (
        _trusted_folder(folder_path()) as folder,
        _trusted_file(folder, f"{key}.augend", "rb") as file,
    ):
        with suppress(OSError):  # A read-only cache still serves.
            os.utime(file.fileno())
        yield file


def _digest(*parts: str | bytes | memoryview) -> bytes:
    digest = blake3()
    for part in parts:
        is_text = isinstance(part, str)
        data = memoryview(part.encode(errors="surrogatepass") if isinstance(part, str) else part)
        digest.update(b"%d %d:" % (is_text, data.nbytes))
        digest.update(data.cast("B") if data.c_contiguous and data.nbytes else data.tobytes())
    return digest.digest()


@cache
def _compiler_digest() -> bytes:
    return _digest(llvm.VERSION, *_sources(_PACKAGE))


def _sources(folder: str) -> Iterator[str | bytes]:
    """The relative path and then the content of each source file, in a fixed order."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".ll")) and entry.is_file():
            yield entry.path.removeprefix(_PACKAGE)
            with open(entry.path, "rb", buffering=0) as file:
                yield file.readall()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


def folder_path() -> str:
    if path := os.environ.get("AUGEND_CACHE_DIR"):
        return os.path.expanduser(path)
    # What platformdirs answers on Linux. Importing it would add 2 ms to every start.
    home = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "augend")


def _require_trusted(status: os.stat_result) -> None:
    # Entries are executed, so whoever can write one can run code as this user. Root can anyway.
    if status.st_uid not in (os.geteuid(), 0):
        raise PermissionError("another user owns it")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it, which `chmod go-w` stops")


@contextmanager
def _trusted_folder(path: str) -> Iterator[int]:
    """Yields a file descriptor, so that the folder that was checked is the one that is used."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_trusted(os.fstat(folder))
        yield folder
    finally:
        os.close(folder)


@contextmanager
def _trusted_file(folder: int, name: str, mode: str) -> Iterator[BufferedIOBase]:
    def opener(name: str, flags: int) -> int:
        # Without O_NONBLOCK, a FIFO of this name would hang the open.
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)

    file: Any
    with open(name, mode, opener=opener) as file:
        status = os.fstat(file.fileno())
        _require_trusted(status)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LIMIT_BYTES:
            raise OSError("not a file of the cache")
        yield file


def _write(folder: int, name: str, content: bytes | memoryview) -> None:
    # No fsync: the checksum catches a file that a power cut left incomplete.
    temporary = f"{name}.{os.urandom(8).hex()}"
    try:
        with _trusted_file(folder, temporary, "xb") as file:
            file.write(content)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):  # The callers ignore an OSError, so it would hide a Ctrl-C.
            os.unlink(temporary, dir_fd=folder)
        raise


def _blocks(size: int) -> int:
    return max(1, ceil_div(size, _BLOCK_BYTES))


def _make_room(folder: int, blocks: int) -> None:
    limit = LIMIT_BYTES // _BLOCK_BYTES
    try:
        with _trusted_file(folder, _LEDGER, "ab") as ledger:
            used = ledger.tell()
            ledger.write(bytes(blocks))
    except OSError:
        used = 0
    if not 0 < used <= limit - blocks:  # Full, or the ledger is new or damaged.
        used = _evict(folder, keep=limit * 3 // 4 - blocks)
        _write(folder, _LEDGER, bytes(used + blocks))


def _evict(folder: int, keep: int) -> int:
    """Deletes the least recently used files down to `keep` blocks. Returns the blocks left."""
    files = []
    for name in filter(re.compile(_OWN_FILE).fullmatch, os.listdir(folder)):
        with suppress(OSError):  # Another process may be evicting too.
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            files.append((status.st_mtime_ns, name, _blocks(status.st_size)))
    used = sum(blocks for _, _, blocks in files)
    for _, name, blocks in sorted(files):
        if used <= keep:
            break
        with suppress(OSError):
            os.unlink(name, dir_fd=folder)
        used -= blocks
    return used
