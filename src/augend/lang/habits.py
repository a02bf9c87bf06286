"""What a kernel does about the habits of NumPy and of other kernel languages."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from augend.errors import InputError
from augend.ir import Window
from augend.lang.advice import INSTEAD, KEYWORDS, instead_of
from augend.lang.arithmetic import symbolic
from augend.lang.arranging import arange
from augend.lang.loop_indices import OVERRIDES, LoopIndex
from augend.lang.trace import refusal
from augend.lang.values import Accumulator, Symbolic
from augend.numerics.dtypes import DType, as_dtype

_CONSTRUCTORS = (np.arange, np.full, np.array, np.asarray)
_PUBLIC = ("augend.api.operations", "augend.lang.sums", "augend.lang.loop_indices")


def operands(*sides: Any) -> Sequence[Any]:
    """An operator's operands. A NumPy array that meets a loop index becomes a constant of the
    program, and a NumPy type that meets one of ours becomes one of ours."""
    if any(isinstance(x, LoopIndex) for x in sides):
        return [symbolic(x) if isinstance(x, np.ndarray) else x for x in sides]
    if any(isinstance(x, DType) for x in sides):
        with suppress(InputError):
            return [as_dtype(x) if isinstance(x, type) else x for x in sides]
    return sides


def _replacement(function: Any, arguments: Sequence[Any]) -> str | None:
    """What to write, if this is a call that cannot work on a program's arrays."""
    name = getattr(function, "__name__", "")
    arrays = [x for x in arguments if isinstance(x, Symbolic)]
    if name == "view" and isinstance(getattr(function, "__self__", None), Symbolic):
        return None if any(isinstance(x, Window) for x in arguments) else INSTEAD[name]
    if not arrays:
        return None
    if function is max or function is min:
        are_indices = all(x.dtype.is_integer and not x.shape for x in arrays)
        return None if are_indices or len(arguments) < 2 else f"ag.{name}imum"
    if function is float or (isinstance(function, type) and issubclass(function, np.generic)):
        return INSTEAD["astype"]
    is_numpys = function is np.array or function is np.asarray
    is_ours = name == "load" and function.__module__.startswith("augend.")
    return instead_of(name) if is_numpys or is_ours or function is vars(math).get(name) else None


def called(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls a function that is not kernel code."""
    if advice := _replacement(function, arguments):
        raise refusal(f"{function.__name__} does not take an array of a program; use {advice}")
    if any(isinstance(x, LoopIndex) for x in arguments):
        if function is np.arange and len(arguments) in (2, 3) and not keywords:
            return arange(arguments[0], arguments[1], (*arguments, 1)[2], None)
        if isinstance(function, np.ufunc) or any(function is f for f in _CONSTRUCTORS):
            arguments = [int(x) if isinstance(x, LoopIndex) else x for x in arguments]
    function = next((ours for builtin, ours in OVERRIDES if function is builtin), function)
    try:
        return function(*arguments, **keywords)
    except TypeError:
        if inspect.isfunction(function) and function.__module__ in _PUBLIC:
            _check_arguments(function, arguments, keywords)
        raise


def _check_arguments(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        usage = f"the call is ag.{function.__name__}{inspect.Signature(plain)}"
        known = [key for key in keywords if key in KEYWORDS and key not in signature.parameters]
        advice = f", so for {known[0]}= use {KEYWORDS[known[0]]}" if known else ""
        raise refusal(f"{error}; {usage}{advice}") from None


def explained(error: Exception) -> str:
    """One of Python's errors in a kernel, with what to write if it comes from a known habit."""
    text = f"{type(error).__name__}: {error}"
    owner, name = (error.obj, error.name) if isinstance(error, AttributeError) else (None, "")
    if isinstance(owner, Accumulator) or "'Accumulator'" in text:
        return f"{text}; add to an accumulator with ag.mma, or read it with ag.drain(acc)"
    if isinstance(owner, DType):
        return f"{text}; use ag.cast(x, dtype), or np.dtype(dtype) for NumPy's type"
    if name in INSTEAD and getattr(owner, "__name__", "") == "augend":
        return f"{text}; use {INSTEAD[name]}"
    if re.search("operand type.*'slice'|supported between.*'slice'", text):
        return f"{text}; ag.tiles gives slices, so compute with .start and .stop"
    if "'int' object is not callable" in text:
        return f"{text}; for the size of an axis, use x.shape[axis]"
    return text
