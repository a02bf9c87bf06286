"""Finds a Python function's syntax tree and the names that it can see."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import linecache
import os
import time
import warnings
from collections.abc import Callable, Iterator
from enum import Enum
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from augend.errors import KernelError
from augend.lang.trace import PACKAGE
from augend.numerics.dtypes import DType

MISSING: Any = object()
_UNCHANGING_MODULES = ("augend", "builtins", "math", "numpy")
_REFLECTION = (eval, getattr, globals, hasattr, vars)
_STARTED = time.time() - 2  # Some file systems round their times down by this much.


class KernelDefinition:
    """A function in the kernel language."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise KernelError(f"@ag.kernel decorates a function, not {function!r}")
        self.function = function
        _parser_for(function)  # Read now, while the file is as it was run.
        functools.update_wrapper(self, function)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """Every function in a file, by its name and the line where its decorators start."""
    try:
        parts: list[ast.AST] = [ast.parse(source)]
    except SyntaxError:
        return {}
    for part in parts:  # Most of a file is expressions, which hold no definition.
        parts += (child for child in ast.iter_child_nodes(part) if not isinstance(child, ast.expr))
    nodes = [part for part in parts if isinstance(part, ast.FunctionDef)]
    return {(n.name, min([n.lineno, *(d.lineno for d in n.decorator_list)])): n for n in nodes}


_syntax: WeakKeyDictionary[FunctionType, tuple[CodeType, Callable[[], ast.FunctionDef | None]]]
_syntax = WeakKeyDictionary()


def syntax_of(function: FunctionType) -> ast.FunctionDef | None:
    return _parser_for(function)()


def _parser_for(function: FunctionType) -> Callable[[], ast.FunctionDef | None]:
    """Reads the source, but leaves parsing it until later: a program uses few library kernels."""
    code = function.__code__
    # A notebook's autoreload gives the same function new code.
    if function not in _syntax or _syntax[function][0] is not code:
        # A file that was edited and run again must not be read from the old lines.
        linecache.checkcache(code.co_filename)
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
        source = "" if source and _is_outdated(function, source) else source
        place = code.co_name, code.co_firstlineno
        _syntax[function] = code, functools.cache(lambda: _definitions(source).get(place))
    return _syntax[function][1]


def _is_outdated(function: FunctionType, source: str) -> bool:
    """Whether the function's file was edited, and not run again, since it was defined."""
    code = function.__code__
    file = code.co_filename
    if function.__globals__.get("__file__") != file or file.startswith(PACKAGE):
        return False
    if not os.path.exists(file) or os.path.getmtime(file) < _STARTED:
        return False
    # An import hook, such as pytest's, may have rewritten what the file says, and add names.
    if not all(name.isidentifier() for part in _nested(code) for name in part.co_names):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return code not in _nested(compile(source, file, "exec", dont_inherit=True))
    except SyntaxError:
        return True


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def is_helper(function: Any) -> bool:
    """Whether a function that a kernel calls is read as kernel code, rather than just run."""
    if not isinstance(function, FunctionType) or inspect.isgeneratorfunction(function):
        return False
    file = function.__code__.co_filename
    if file.startswith(PACKAGE) or str(function.__module__).startswith("numpy."):
        return False
    standard = file.startswith(os.path.dirname(os.__file__) + os.sep) and "-packages" not in file
    return not standard and syntax_of(function) is not None


def _outer_name(function: FunctionType, name: str) -> Any:
    """What `name` means outside the function's body, or MISSING."""
    free = function.__code__.co_freevars
    if name in free and function.__closure__:
        try:
            return function.__closure__[free.index(name)].cell_contents
        except ValueError:
            return MISSING
    value = function.__globals__.get(name, MISSING)
    return getattr(builtins, name, MISSING) if value is MISSING else value


class Reads:
    """The globals and attributes that a capture read. A later call reuses it if none changed."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Any, str], tuple[Callable[[Any, str], Any], Any]] = {}
        self._all_immutable = True

    def outer_name(self, function: FunctionType, name: str) -> Any:
        return self._read(_outer_name, function, name)

    def attribute(self, owner: Any, name: str) -> Any:
        """Records reads from modules, functions and enums. `note` has judged all other owners."""
        if isinstance(owner, ModuleType):
            can_change = owner.__name__.partition(".")[0] not in _UNCHANGING_MODULES
        else:
            can_change = isinstance(owner, FunctionType | KernelDefinition | Enum)
        return self._read(getattr, owner, name) if can_change else getattr(owner, name)

    def definition(self, function: FunctionType) -> None:
        self._seen[function, "__code__"] = getattr, function.__code__
        if function.__defaults__:
            self._read(getattr, function, "__defaults__")
        self.note(tuple((function.__kwdefaults__ or {}).values()))

    def _read(self, getter: Callable[[Any, str], Any], owner: Any, name: str) -> Any:
        value = getter(owner, name)
        self._seen[owner, name] = getter, value
        self.note(value)
        return value

    def note(self, value: Any) -> None:
        """A capture that has seen a mutable value is never reused."""
        self._all_immutable &= is_immutable(value)

    def still_hold(self) -> bool:
        return self._all_immutable and all(
            getter(owner, name) is value for (owner, name), (getter, value) in self._seen.items()
        )


def is_immutable(value: Any) -> bool:
    """Whether all that a capture could learn from `value` is fixed, or is seen by `Reads`."""
    if isinstance(value, tuple):
        return all(map(is_immutable, value))
    if isinstance(value, FunctionType):
        return value.__code__.co_filename.startswith(PACKAGE) or is_helper(value)
    if isinstance(value, type | BuiltinFunctionType):
        return value.__module__ in _UNCHANGING_MODULES and value not in _REFLECTION
    plain = int | float | str | bytes | range | np.generic | np.dtype | Enum | DType | None
    return isinstance(value, plain | ModuleType | KernelDefinition)


@functools.lru_cache(maxsize=1024)
def assigned_names(statement: ast.stmt) -> tuple[str, ...]:
    """The variables that a statement may assign, in the order of the text."""
    found = [
        n for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    ]
    return tuple(dict.fromkeys(n.id for n in sorted(found, key=lambda n: (n.lineno, n.col_offset))))


def written_through(function: ast.AST) -> set[str]:
    """The variables that a function uses as views to store to."""
    names = set()
    for node in ast.walk(function):
        match node:
            case (
                ast.AugAssign(target=ast.Name(name))
                | ast.Subscript(value=ast.Name(name), ctx=ast.Store())
                | ast.Call(ast.Attribute(attr="store") | ast.Name("store"), [ast.Name(name), *_])
                | ast.keyword("view", ast.Name(name))
            ):
                names.add(name)
    return names
