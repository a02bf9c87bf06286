"""Builds a program from the MODEL argument, which is a model file or `file.py:name`."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import augend as ag
from augend.api.program import unwrap
from augend.cli.inputs import in_order, read_inputs, written_inputs
from augend.driver.decoders import DecoderModel
from augend.driver.options import NAMES, resolve
from augend.driver.sources import model_files
from augend.driver.targets import find_target, portable
from augend.errors import InputError
from augend.frontends.shapes import MissingShapes
from augend.host.files import is_same_file, refuse_to_overwrite
from augend.host.float_modes import DefaultModes
from augend.ir import Location
from augend.numerics.dtypes import Array

_MODULE_NAME = "__augend_model__"


class Model:
    """A command's MODEL and `--input` files. It raises as soon as the command's `output` turns out
    to be among the `files` that it reads."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[str] = (),
        output: Path | None = None,
        *,
        may_decode: bool = False,
    ) -> None:
        self._may_decode = may_decode
        file = name.rpartition(":")[0]
        script = file if file.lower().endswith(".py") and not os.path.exists(name) else None
        self._inputs, self._is_watching, self.is_script = inputs, False, script is not None
        self._replaced = output if output and os.path.exists(os.path.realpath(output)) else None
        self.files = [script or name]
        self.files += (file for given in inputs for file in _possible_files(given))
        if self._replaced:
            if is_same_file(self._replaced, "/dev/stdout"):
                raise InputError(f"standard output goes to {output} too; choose another path")
            if script:
                sys.addaudithook(self._note_open)
            else:
                self.files += model_files(name)
            refuse_to_overwrite(self._replaced, self.files)
        with self._watching():
            self._build = _builder(name, script)

    def build(self, options: dict[str, Any]) -> ag.Program:
        """A decoder gives its step."""
        if self._may_decode and self.is_decoder(options):
            chosen = resolve(**{name: options[name] for name in NAMES if name in options})
            decoder = DecoderModel(self.files[0], chosen, options.get("context"))
            return ag.Program(decoder.compile(None))
        with self._watching():
            program = self._build(options)
            self.files += unwrap(program).source_files() if self._replaced else ()
        return program

    def is_decoder(self, options: dict[str, Any]) -> bool:
        """A GGUF file is one, and a context makes one of any other."""
        if "context" not in options and not is_gguf(self.files[0]):
            return False
        if self.is_script or self._inputs or options.keys() & {"shapes", "outputs"}:
            raise InputError("a decoder is a model file, and takes no --input, --shape or --tensor")
        return True

    def build_with_inputs(self, options: dict[str, Any]) -> tuple[ag.Program, list[Array] | None]:
        """Builds the program and reads its inputs, whose shapes fix the sizes if that is needed."""
        if not self._inputs:
            return self.build(options), None
        try:
            program = self.build(options)
        except MissingShapes as missing:
            given = read_inputs(self._inputs, missing.inputs)
            shapes = {name: array.shape for name, array in given.items()}
            stated = options.get("shapes", {}).items()
            fixed = {name: shape for name, shape in stated if ag.Dim not in map(type, shape)}
            program = self.build(options | {"shapes": shapes | fixed})
        else:
            names = [port.name for port in program.inputs]
            given = read_inputs(self._inputs, names, written_inputs(program))
        return program, in_order(program, given)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Records the files that a user's script opens in the block, then checks the output."""
        self._is_watching = True
        try:
            yield
        finally:
            self._is_watching = False
        if self._replaced:
            # An import may open only the bytecode, so add each module's source file.
            modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
            self.files += filter(None, (names.get("__file__") for names in modules))
            refuse_to_overwrite(self._replaced, self.files)

    def _note_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._is_watching:
            file, _, flags = arguments
            if not isinstance(file, int) and flags & os.O_ACCMODE != os.O_WRONLY:
                self.files.append(os.path.abspath(os.fsdecode(file)))


def is_gguf(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):  # A pipe can be read only once.
            with open(path, "rb") as file:
                return file.read(4) == b"GGUF"
    return False


def _possible_files(argument: str) -> list[str]:
    """The files that `[NAME=]FILE` may mean. Both parts may contain an equals sign."""
    if os.path.exists(argument):
        return [argument]
    return [argument[n + 1 :] for n, letter in enumerate(argument) if letter == "="]


def _builder(model: str, script: str | None) -> Callable[[dict[str, Any]], ag.Program]:
    """A function from options to the program. A Python file is run only once, here."""
    if model.lower().endswith(".py"):
        raise InputError(f"{model} is Python; say which program in it to use, as {model}:name")
    if script is None:
        return lambda options: ag.load(model, **options)
    found = _definition(Path(script), model.rpartition(":")[2])
    if isinstance(found, ag.Program):
        return lambda options: _as_compiled(model, found, options)
    if callable(found):
        return lambda options: _call_builder(model, found, options)
    raise InputError(
        f"{model} is of type {type(found).__name__}; name a Program, or a function that returns one"
    )


def _definition(file: Path, name: str) -> object:
    """Runs a Python file, and returns what it calls `name`."""
    loader = SourceFileLoader(_MODULE_NAME, str(file.absolute()))
    spec = spec_from_file_location(_MODULE_NAME, loader.path, loader=loader)
    if not (spec and os.path.isfile(file) and os.access(file, os.R_OK)):
        raise InputError(f"{file} is not a file that can be read; check the path")
    try:
        code = loader.source_to_code(file.read_bytes(), loader.path)
    except (SyntaxError, ValueError) as error:
        place = Location(str(file), getattr(error, "lineno", None) or 1)
        raise InputError(place.explain(f"this is not valid Python: {error.args[0]}")) from None
    module = sys.modules[_MODULE_NAME] = module_from_spec(spec)
    # As with `python file.py`, the file can import its neighbours.
    sys.path.insert(0, str(file.resolve().parent))
    # What it prints must not end up in the JSON, and any modes that it sets end with it.
    with redirect_stdout(sys.stderr), DefaultModes():
        exec(code, module.__dict__)
    if not hasattr(module, name):
        raise InputError(f"{file} defines no {name!r}; name a Program or a function in it")
    return getattr(module, name)


def _as_compiled(model: str, program: ag.Program, options: dict[str, Any]) -> ag.Program:
    unmet = dict(options)
    if "target" in unmet and portable(find_target(unmet["target"])) == portable(program.target):
        del unmet["target"]
    if unmet:
        raise InputError(
            f"{model} is already compiled, so {', '.join(unmet)} cannot be set; name a function "
            "that takes **options and passes them to ag.compile"
        )
    return program


def _call_builder(model: str, function: Callable[..., Any], options: dict[str, Any]) -> ag.Program:
    usual = resolve()
    defaults = {name: getattr(usual, name) for name in NAMES} | {"target": "cpu"}
    defaults |= {"shapes": None, "outputs": None}
    try:
        signature = inspect.signature(function)
        required = [name for name, p in signature.parameters.items() if p.default is p.empty]
        options = {name: defaults[name] for name in required if name in defaults} | options
        signature.bind(**options)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{model} cannot be called with the options ({error}); name a function that takes "
            "**options and returns ag.compile(..., **options)"
        ) from None
    with redirect_stdout(sys.stderr), DefaultModes():
        program = function(**options)
    if not isinstance(program, ag.Program):
        raise InputError(
            f"{model} returned {type(program).__name__}, not a Program; "
            "return the result of ag.compile or ag.load"
        )
    return program
