"""Augend behind ONNX's standard `onnx.backend` interface."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper, numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from augend.driver.compiled import signature_of
from augend.driver.models import Model
from augend.driver.options import resolve
from augend.driver.program import CompiledProgram
from augend.errors import AugendError, InputError, UnsupportedError
from augend.frontends.files import read_model, reader_beside
from augend.frontends.formats import recognise
from augend.frontends.names import listed, quoted
from augend.host.float_modes import DefaultModes, in_default_modes
from augend.ir import Shape
from augend.ir.dim import Dim
from augend.numerics.dtypes import Array
from augend.wording import printable

with DefaultModes():  # These modules compute constants.
    from augend.frontends.onnx.reader import parsed, read_graph
    from augend.frontends.onnx.support import NEWEST_OPSET, check_support, static_inputs
    from augend.frontends.onnx.types import STORAGE, held, numpy_type

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Source = ModelProto | str | os.PathLike[str] | bytes


def _opened(source: _Source) -> tuple[ModelProto, str]:
    """Parses a path or bytes. Returns the model and its name."""
    if isinstance(source, ModelProto):
        return source, "model"
    data, name = read_model(source)
    if (kind := recognise(data, name)) != "ONNX":
        raise InputError(f"{name} is a model in {kind}'s format, not ONNX's; use ag.load")
    return parsed(data), name


class _Programs:
    """One with dynamic dimensions, and one for each set of shapes that it cannot take."""

    def __init__(self, model: Model, unranked: Sequence[str]) -> None:
        """The `unranked` inputs are declared with no shape."""
        self._model, self._unranked = model, unranked
        self._dynamic: dict[Shape, CompiledProgram | None] = {}
        self._fixed: dict[tuple[Shape, ...], CompiledProgram] = {}

    def taking(self, shapes: Mapping[str, Shape]) -> CompiledProgram:
        key = tuple(shapes.values())
        if key not in self._fixed:
            if program := self._for_ranks(tuple(len(shapes[name]) for name in self._unranked)):
                # ONNX allows more shapes, such as a 1 that broadcasts.
                with suppress(InputError):
                    signature_of(program.facts).solve(key)
                    return program
            self._fixed[key] = self._model.compile(shapes)
        return self._fixed[key]

    def _for_ranks(self, ranks: Shape) -> CompiledProgram | None:
        """None if the model or the target needs fixed sizes. Any other error comes again then."""
        if ranks not in self._dynamic:
            pairs = zip(self._unranked, ranks, strict=True)
            shapes = {x: [Dim(f"{x}[{axis}]") for axis in range(rank)] for x, rank in pairs}
            try:
                self._dynamic[ranks] = self._model.compile(shapes)
            except AugendError:
                self._dynamic[ranks] = None
        return self._dynamic[ranks]


class _Prepared(BackendRep):
    """Loads the model once for each set of the input values that shapes depend on."""

    @in_default_modes
    def __init__(self, source: _Source, options: dict[str, Any]) -> None:
        model, self._name = _opened(source)
        self._beside: dict[tuple[str, int, int | None], bytes] = {}
        read_beside = reader_beside(source)
        graph = read_graph(model, lambda *part: self._beside.setdefault(part, read_beside(*part)))
        self._static = static_inputs(graph)
        types = check_support(graph, self._static)
        self._inputs = {port.name: port.type for port in graph.inputs}
        self._outputs = [(port.name, types[port.name]) for port in graph.outputs]
        self._data, self._options = model.SerializeToString(), options
        varying = (port for port in graph.inputs if port.name not in self._static)
        self._unranked = [printable(port.name) for port in varying if port.shape is None]
        self._programs: dict[object, _Programs] = {}

    @in_default_modes
    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are in the model's order, or by name."""
        arrays = self._named(inputs)
        fixed = {name: arrays.pop(name) for name in self._static}
        shapes = {printable(name): array.shape for name, array in arrays.items()}
        key = tuple((array.shape, array.tobytes()) for array in fixed.values())
        if key not in self._programs:
            self._programs[key] = _Programs(self._with_constants(fixed), self._unranked)
        program = self._programs[key].taking(shapes)
        given = [held(x, self._inputs[name], f"input {quoted(name)}") for name, x in arrays.items()]
        results = program.run(given)
        names, kinds = zip(*self._outputs, strict=True)
        pairs = zip(results, map(numpy_type, kinds), strict=True)
        return namedtupledict("Outputs", names)(*(x.astype(to, copy=False) for x, to in pairs))

    def _with_constants(self, fixed: Mapping[str, Array]) -> Model:
        data = self._data
        if fixed:
            model = ModelProto.FromString(data)
            model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in fixed.items())
            data = model.SerializeToString()
        return Model.from_contents(resolve(**self._options), data, self._name, self._beside)

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            is_single = isinstance(inputs, np.ndarray) or not isinstance(inputs, Iterable)
            given = [inputs] if is_single else list(inputs)
            is_complete = len(given) == len(self._inputs)
            inputs = dict(zip(self._inputs, given, strict=True)) if is_complete else None
        if inputs is None or inputs.keys() != self._inputs.keys():
            names = listed(list(map(quoted, self._inputs))) or "none"
            raise InputError(f"the model's inputs are {names}; give one array for each")
        arrays = {name: np.asarray(inputs[name]) for name in self._inputs}
        for name, kind in self._inputs.items():
            if arrays[name].dtype not in (numpy_type(kind), STORAGE[kind].dtype.numpy):
                raise InputError(f"input {quoted(name)} must be {kind}, not {arrays[name].dtype}")
        return arrays


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes a path or bytes too, and the options of `ag.load`. An NPU target is simulated."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device is {device!r}; use 'CPU', and choose with target=")
        return _Prepared(model, kwargs)

    @classmethod
    @in_default_modes
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = list(filter(None, node.input))
        if len(inputs) != len(names):
            raise InputError(f"the node has {len(names)} inputs; give one array for each")
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", min(NEWEST_OPSET, defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible, supports_device = _Backend.is_compatible, _Backend.supports_device
prepare, run_model, run_node = _Backend.prepare, _Backend.run_model, _Backend.run_node
