"""A file to a Module. MLIR parses it in a child process, where a crash or runaway harms nothing."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends import limits
from augend.frontends.names import listed, quoted, shortened
from augend.frontends.stablehlo.module import Body, Declaration, Module, Node
from augend.host.forks import run_child
from augend.wording import printable

_SCRIPT = Path(__file__).with_name("bindings.py")
_INSTALL = "install Augend's stablehlo extra, or `pip install 'jaxlib>=0.10.2'`"
_LONGEST_PROBLEM = 600
_WRAPPED_ENTRY = "_wrapped_jax_export_main"


def describe(data: bytes) -> bytes:
    """Parses a StableHLO file. Returns a line of JSON with its functions or the parser's error,
    followed by the bytes of its constants. `bindings.py` writes both."""
    if find_spec("jaxlib") is None:
        raise UnsupportedError(f"reading StableHLO takes jaxlib, which is absent; {_INSTALL}")
    seconds, memory = limits.parser_seconds(len(data)), limits.parser_bytes(len(data))
    request = {"size": len(data), "seconds": seconds, "bytes": memory}
    # The child finds its packages where this process does. NumPy's threads would only cost time.
    path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str) and entry)
    try:
        child = run_child(
            [sys.executable, "-P", str(_SCRIPT)],
            b"\n".join((json.dumps(request).encode(), data)),
            {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        )
    except OSError as error:
        raise UnsupportedError(
            f"StableHLO is read in a child process, and {quoted(sys.executable)} does not start "
            f"({error.strerror}); run Augend where Python may start one"
        ) from None
    # The child prints an empty line as soon as its imports have succeeded, before it parses.
    if not child.stdout:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnsupportedError(f"jaxlib's MLIR bindings do not load ({quoted(reason)}); {_INSTALL}")
    if child.returncode == -signal.SIGXCPU:
        raise InputError(
            f"reading the file takes over the limit of {seconds} s, so it is probably corrupt; "
            "download or export it again"
        )
    if child.returncode:
        raise InputError(
            f"the file is corrupt (MLIR's parser crashed on it, or wanted over {memory:,} bytes); "
            "download or export it again"
        )
    return child.stdout


def read_module(data: bytes) -> Module:
    answer = describe(data)
    end = answer.index(b"\n", 1)
    description, constants = json.loads(answer[:end]), memoryview(answer)[end + 1 :]
    if "problem" in description:
        # Further lines are a call stack or a dump of the module.
        first_line = description["problem"].strip().partition("\n")[0]
        problem = shortened(first_line, _LONGEST_PROBLEM)
        raise InputError(
            f"the file is cut off, corrupt or not valid StableHLO ({problem}); export it "
            "again or, if a newer JAX wrote it, upgrade jaxlib"
        )
    functions = description["functions"]
    entry_name = _entry_name(functions)
    entry = functions[entry_name]
    inputs = _labels(entry, "arg_attrs", "jax.arg_info", _argument_names(entry, functions))
    outputs = _labels(entry, "res_attrs", "jax.result_info", [""] * len(entry["returned"]))
    return Module(
        {name: _body(name, functions, constants) for name in functions},
        entry_name,
        _distinct(name or f"arg{n}" for n, name in enumerate(inputs)),
        _distinct(name or "result" for name in outputs),
    )


def _entry_name(functions: Mapping[str, Any]) -> str:
    if "main" in functions:
        return "main"
    public = [
        name
        for name, function in functions.items()
        if function["attributes"].get("sym_visibility", "public") == "public"
    ]
    if len(public) != 1:
        found = listed([quoted(name) for name in public]) or "none"
        raise InputError(
            f"the module needs a function named main, or one public function, but has {found}; "
            "name the one to run main"
        )
    return public[0]


def _argument_names(entry: Any, functions: Mapping[str, Any]) -> list[str]:
    """With dynamic shapes, jax.export wraps the function whose arguments have the names."""
    inner: dict[int, str] = {}
    for node in entry["nodes"]:
        if node["name"] == "func.call" and node["attributes"]["callee"] == _WRAPPED_ENTRY:
            names = functions.get(_WRAPPED_ENTRY, {}).get("argument_names", ())
            inner.update(zip(node["operands"], names, strict=False))
    own = zip(entry["arguments"], entry["argument_names"], strict=True)
    return [name or inner.get(argument, "") for argument, name in own]


def _labels(function: Any, side: str, key: str, defaults: Sequence[str]) -> list[str]:
    given = [attributes.get(key) for attributes in function["attributes"].get(side, ())]
    labels = given if len(given) == len(defaults) else defaults
    return [a if isinstance(a, str) else b for a, b in zip(labels, defaults, strict=True)]


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    chosen: dict[str, None] = {}
    for position, given in enumerate(names):
        if len(given.encode()) > limits.MAX_NAME_BYTES:
            raise InputError(f"a name is over the limit of {limits.MAX_NAME_BYTES:,} bytes")
        name = printable(given)
        while name in chosen:
            name += f"_{position}"
        chosen[name] = None
    return tuple(chosen)


def _body(name: str, functions: Mapping[str, Any], constants: memoryview) -> Body:
    function = functions[name]
    values = [
        Declaration(shortened(element), None if shape is None else tuple(shape))
        for element, shape in function["types"]
    ]

    def node(position: int, given: Any, depth: int) -> Node:
        operation, attributes = given["name"].removeprefix("stablehlo."), given["attributes"]
        if operation == "custom_call":
            operation += f" @{attributes['call_target_name']}"
            bodies = [functions.get(key, {}) for key in attributes.get("called_computations", ())]
            attributes["combiner"] = bodies[0].get("combiner") if bodies else None
        scope, line = given["location"]
        place = " ".join(filter(None, (shortened(line), scope and quoted(scope))))
        start, stop = attributes.get("span", (0, 0)) if operation == "constant" else (0, 0)
        return Node(
            shortened(operation),
            printable(scope),
            place or f"operation {position} of {quoted(name)}",
            tuple(values[n] for n in given["operands"]),
            tuple(values[n] for n in given["results"]),
            attributes,
            constants[start:stop],
            tuple(body(inner, depth + 1) for inner in given["bodies"]),
        )

    def body(given: Any, depth: int) -> Body:
        if depth > limits.MAX_NESTING:
            raise InputError(limits.TOO_DEEP)
        return Body(
            tuple(values[n] for n in given["arguments"]),
            tuple(node(position, each, depth) for position, each in enumerate(given["nodes"], 1)),
            tuple(values[n] for n in given["returned"]),
        )

    return body(function, 0)
