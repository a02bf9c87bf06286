"""A model's bytes, from a path or from memory, and those of the files beside it."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from augend.errors import InputError
from augend.frontends import limits
from augend.frontends.names import quoted
from augend.wording import printable

_CHUNK_BYTES = 1 << 20

ReadBeside: TypeAlias = Callable[[str, int, int | None], bytes]
"""Reads a file of the model's folder: its name, an offset, and a length or None for the rest."""


def read_model(source: object) -> tuple[bytes, str]:
    """The bytes of a path, a bytes-like object or an `onnx.ModelProto`, and the model's name."""
    if isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        return _read_file(path), printable(path.stem) or "model"
    if type(source).__name__ == "ModelProto":
        source = _serialized(source)
    try:
        view = memoryview(source)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(
            f"a model is given as a path or as bytes, not as {type(source).__name__}; an "
            "onnx.ModelProto or the result of torch.export.export will do too"
        ) from None
    _check_size(view.nbytes, "the model")
    return source if isinstance(source, bytes) else view.tobytes(), "model"


def _serialized(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError):
        raise InputError(
            "the model is over protobuf's limit of 2 GiB; save it with external data, and give "
            "its path"
        ) from None


def _read_file(path: Path) -> bytes:
    shown = quoted(str(path))
    if "\0" in str(path):
        raise InputError(f"{shown} is not a path; give a model's contents as bytes, not as str")
    try:
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise InputError(f"{shown} is {kind}; give the path of a model file")
        _check_size(status.st_size, shown)
        chunks, size = [], 0
        with path.open("rb") as file:
            # A pipe does not tell its size beforehand.
            while chunk := file.read(max(status.st_size - size, _CHUNK_BYTES)):
                size += len(chunk)
                _check_size(size, shown)
                chunks.append(chunk)
        return b"".join(chunks)
    except FileNotFoundError:
        raise InputError(f"{shown} does not exist; check the path") from None
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "not a valid path"
        raise InputError(
            f"{shown} cannot be read ({reason}); check the path and its permissions"
        ) from None


def reader_beside(source: object) -> ReadBeside:
    if not isinstance(source, str | os.PathLike):
        return no_folder
    path = Path(os.fsdecode(source))
    folder, home = Path(os.path.realpath(path.parent)), Path(os.path.realpath(path)).parent
    return partial(_read_beside, folder, home)


def no_folder(location: str, offset: int, length: int | None) -> bytes:
    raise InputError(
        f"it has data in the file {quoted(location)}, but a model given as bytes has no folder; "
        "give the model's path"
    )


def _read_beside(folder: Path, home: Path, location: str, offset: int, length: int | None) -> bytes:
    """Model caches link a model and its data to files in one other folder, its `home`."""
    shown, relative = f"its data file {quoted(location)}", PurePosixPath(location)
    outside = InputError(
        f"{shown} is not in the model's folder, and no other is read; save the model again with "
        "its data beside it"
    )
    if "\0" in location or relative.is_absolute() or ".." in relative.parts:
        raise outside
    try:
        path = Path(os.path.realpath(folder / relative))
        if not (path.is_relative_to(folder) or path.parent == home):
            raise outside
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{shown} is not a regular file; save the model again")
        length = max(status.st_size - offset, 0) if length is None else length
        if offset + length > status.st_size:
            raise InputError(
                f"{shown} has {status.st_size:,} bytes, but is read up to byte "
                f"{offset + length:,}; it is cut off, so download or save it again"
            )
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "not a valid path"
        raise InputError(f"{shown} cannot be read ({reason}); put it beside the model") from None


def _check_size(size: int, what: str) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise InputError(
            f"{what} is over the limit of {limits.MAX_FILE_BYTES:,} bytes; split the model"
        )
