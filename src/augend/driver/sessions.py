"""Runs an ONNX model on all that ONNX allows, compiling a variant where one program cannot.

The doors that stand in for other runtimes share this. Arrays have ONNX's types.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from augend.driver.models import Model
from augend.driver.options import Options
from augend.driver.program import CompiledProgram
from augend.errors import AugendError, InputError, UnsupportedError
from augend.frontends.external_data import with_external_tensors
from augend.frontends.files import ReadBeside
from augend.frontends.formats import recognise
from augend.frontends.names import listed, quoted
from augend.frontends.shapes import Declared, agrees, shown
from augend.host.float_modes import DefaultModes, in_default_modes
from augend.ir import Shape
from augend.ir.dim import Dim
from augend.numerics.dtypes import Array
from augend.runtime import binding, conversions
from augend.wording import printable

with DefaultModes():  # These modules compute constants.
    from augend.frontends.onnx.package import protos
    from augend.frontends.onnx.tensors import text
    from augend.frontends.onnx.types import STORAGE, held, numpy_type, type_name

T = TypeVar("T")
_MOST_VARIANTS = 64


class Port(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    element: str
    shape: Declared
    is_sequence: bool = False
    is_optional: bool = False


def _port(info: protos.ValueInfoProto, sizes: Mapping[str, int]) -> Port:
    kind = info.type
    if is_optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    tensor = kind.tensor_type
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else sizes.get(text(dim.dim_param), text(dim.dim_param) or None)
        for dim in tensor.shape.dim
    )
    declared = shape if tensor.HasField("shape") else None
    return Port(text(info.name), type_name(tensor.elem_type), declared, is_sequence, is_optional)


def _kept(known: dict[Any, T], key: object, make: Callable[[], T]) -> T:
    """Keeps the latest. Threads that race may each make one."""
    if (found := known.get(key)) is None:
        found = known[key] = make()
        for oldest in list(known)[:-_MOST_VARIANTS]:
            known.pop(oldest, None)
    return found


class _OnnxModel(Model):
    def __init__(self, source: object, options: Options, read_beside: ReadBeside | None) -> None:
        super().__init__(source, options)
        self._read_beside = read_beside or self._read_beside

    def proto(self, has_weights: bool = True) -> protos.ModelProto:
        from augend.frontends.onnx.reader import parsed

        source = self._source
        light = not has_weights and with_external_tensors(source.read, source.size, source.name)
        data = light or self.contents()["data"]
        if (kind := recognise(data, source.name)) != "ONNX":
            raise InputError(f"{source.name} is in {kind}'s format, not ONNX's; use ag.load")
        return parsed(data)

    def edited(self, proto: protos.ModelProto) -> _OnnxModel:
        model = _OnnxModel(proto, self._options, self._read_part)
        model._source.name = self._source.name
        return model

    def checked(self) -> tuple[list[str], dict[str, str]]:
        """The inputs whose values are needed to compile it, and each tensor's type."""
        from augend.frontends.onnx.reader import read_graph
        from augend.frontends.onnx.support import check_support, static_inputs

        graph = read_graph(self.proto(), self._read_part)
        static = static_inputs(graph, must_fix=self._options.target.is_simulated)
        return static, check_support(graph, static)


class _Programs:
    """One with dynamic dimensions, and one for each set of shapes that it cannot take."""

    def __init__(self, model: _OnnxModel, chosen: Mapping[str, Declared]) -> None:
        """`chosen` has the inputs whose shapes are not the model's, or are None for any rank."""
        self._model, self._chosen = model, {printable(x): shape for x, shape in chosen.items()}
        self._dynamic: dict[object, CompiledProgram | AugendError] = {}
        self._fixed: dict[object, CompiledProgram] = {}

    def taking(self, shapes: Mapping[str, Shape]) -> CompiledProgram:
        key, program = tuple(shapes.values()), self.dynamic(shapes)
        if isinstance(program, CompiledProgram):
            # ONNX allows more shapes, such as a 1 that broadcasts.
            with suppress(InputError):
                program.signature.solve(key)
                return program
        return _kept(self._fixed, key, lambda: self._model.compile(shapes))

    def dynamic(self, shapes: Mapping[str, Shape]) -> CompiledProgram | AugendError:
        """The error may only mean that the model or the target needs fixed sizes."""
        opened = {
            name: [
                n if isinstance(n, int) else Dim(f"{name}[{axis}]")
                for axis, n in enumerate([None] * len(shapes[name]) if shape is None else shape)
            ]
            for name, shape in self._chosen.items()
        }

        def compile() -> CompiledProgram | AugendError:
            try:
                return self._model.compile(opened)
            except AugendError as error:
                return type(error)(str(error))  # Its frames would keep the raw weights alive.

        return _kept(self._dynamic, tuple(map(len, opened.values())), compile)


class _Form:
    """The model with tensors alone as its inputs, loaded for each value that shapes depend on."""

    def __init__(self, model: _OnnxModel, chosen: Mapping[str, Declared]) -> None:
        self._model, self._chosen = model, chosen
        self._programs: dict[object, _Programs] = {}
        self.static: list[str] = []
        self.types: dict[str, str] = {}

    def check(self) -> _Form:
        self.static, self.types = self._model.checked()
        return self

    def programs(self, fixed: Mapping[str, Array]) -> _Programs:
        chosen = {name: shape for name, shape in self._chosen.items() if name not in fixed}
        key = tuple((name, array.shape, array.tobytes()) for name, array in fixed.items())
        return _kept(self._programs, key, lambda: _Programs(self._with_constants(fixed), chosen))

    def _with_constants(self, fixed: Mapping[str, Array]) -> _OnnxModel:
        if not fixed:
            return self._model
        from onnx import numpy_helper

        proto = self._model.proto()
        proto.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in fixed.items())
        return self._model.edited(proto)


class Session:
    """Any threads may run it. `overrides` gives the sizes of dimensions that are to be fixed."""

    @in_default_modes
    def __init__(
        self,
        source: object,
        options: Options,
        overrides: Callable[[protos.GraphProto], Mapping[str, int]] = lambda _: {},
        read_beside: ReadBeside | None = None,
    ) -> None:
        self._model = _OnnxModel(source, options, read_beside)
        proto = self._model.proto(has_weights=False)
        graph, sizes = proto.graph, overrides(proto.graph)
        stored = {text(tensor.name) for tensor in graph.initializer}
        stored |= {text(tensor.values.name) for tensor in graph.sparse_initializer}
        ports = [_port(info, sizes) for info in graph.input]
        self.inputs = [port for port in ports if port.name not in stored]
        # Older files had to list every initializer as an input.
        self.overridable = [port for port in ports if port.name in stored and proto.ir_version > 3]
        self.outputs = [_port(info, sizes) for info in graph.output]
        self.header = protos.ModelProto(
            producer_name=text(proto.producer_name),
            domain=text(proto.domain),
            doc_string=text(proto.doc_string),
            model_version=proto.model_version,
            metadata_props=proto.metadata_props,
            graph=protos.GraphProto(name=text(graph.name), doc_string=text(graph.doc_string)),
        )
        self._ports = {port.name: port for port in ports if port in self.inputs + self.overridable}
        self._resized = set(ports) - {_port(info, {}) for info in graph.input}
        self._names = [port.name for port in self.inputs]
        self._is_plain = not any(p.is_sequence or p.is_optional for p in self.inputs + self.outputs)
        self._plain = _Form(self._model, self._chosen(self.inputs))
        self._forms: dict[object, _Form] = {}
        self._entry: Callable[..., Any] = lambda *_: None

    @in_default_modes
    def check(self) -> None:
        """Raises if Augend lacks something for the model, whatever its inputs."""
        if any(port.is_sequence or port.is_optional for port in self.inputs):
            self._form({port.name: 1 if port.is_sequence else None for port in self.inputs})
        else:
            self._plain.check()

    @in_default_modes
    def compile(self) -> None:
        """Compiles now if that needs no inputs, and otherwise checks the model."""
        is_ranked = all(port.shape is not None for port in self.inputs)
        is_typed = all(port.element in STORAGE for port in self.outputs)
        if not (self._is_plain and is_ranked and is_typed):
            self.check()
        elif isinstance(error := self._plain.programs({}).dynamic({}), AugendError):
            self.check()
            sizes = (n for port in self.inputs for n in port.shape or ())
            if not self._plain.static and all(isinstance(n, int) for n in sizes):
                raise error

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """Each output: an array, a list for a sequence, or None for an optional that is absent."""
        if len(feed) == len(self._names):
            # The last program answers None to any arrays that it cannot take as they are.
            results = self._entry(tuple(map(feed.get, self._names)), None)
            if results is not None:
                return list(results) if type(results) is tuple else [results]
        return self._run(feed)

    @in_default_modes
    def _run(self, feed: Mapping[str, Any]) -> list[Any]:
        lengths = self._lengths(feed)
        is_usual = list(lengths) == self._names and all(
            n is None and not self._ports[name].is_optional for name, n in lengths.items()
        )
        form = self._plain if is_usual else self._form(lengths)
        given = {
            part: _array(part, feed[name] if n is None else feed[name][place])
            for name, n in lengths.items()
            for place, part in enumerate(_parts(self._ports[name], n))
        }
        fixed = {port.name: x for port, x in given.items() if port.name in form.static}
        arrays = {
            printable(port.name): held(x, port.element, f"input {quoted(port.name)}")
            for port, x in given.items()
            if port.name not in fixed
        }
        try:
            program = form.programs(fixed).taking({name: x.shape for name, x in arrays.items()})
        except UnsupportedError:
            # The length of a sequence that is output must be known, and may follow from these.
            counts = [p.name for p, x in given.items() if x.dtype.kind in "bi" and x.ndim < 2]
            if self._is_plain or fixed.keys() >= set(counts):
                raise
            form.static = [*fixed, *counts]
            return self._run(feed)
        results = program.run(list(arrays.values()))
        if not self._is_plain:
            names = [slot.name for slot in program.slots if slot.role == "result"]
            by_name = dict(zip(names, results, strict=True))
            return [_assembled(port, by_name) for port in self.outputs]
        kinds = [form.types.get(port.name, port.element) for port in self.outputs]
        typed = [x.astype(numpy_type(k), copy=False) for x, k in zip(results, kinds, strict=True)]
        kinds += [port.element for port in given]
        if is_usual and not fixed and all(numpy_type(k) == STORAGE[k].dtype.numpy for k in kinds):
            self._entry = program.fast_entry
        return typed

    def _lengths(self, feed: Mapping[str, Any]) -> dict[str, int | None]:
        """For each input that is given, the length of its sequence, or None for a tensor."""
        required = (port.name for port in self.inputs if not port.is_optional)
        faults = [f"{quoted(str(name))} is unknown" for name in feed if name not in self._ports]
        faults += [f"{quoted(name)} is missing" for name in required if feed.get(name) is None]
        if faults:
            names = listed(list(map(quoted, self._names))) or "none"
            raise InputError(
                f"the model's inputs are {names}, but {listed(faults)}; give one array for each"
            )
        ports = [port for name, port in self._ports.items() if feed.get(name) is not None]
        for port in ports:
            if port.is_sequence and not isinstance(feed[port.name], list | tuple):
                raise InputError(f"input {quoted(port.name)} is a sequence; give a list of arrays")
        return {port.name: len(feed[port.name]) if port.is_sequence else None for port in ports}

    def _chosen(self, ports: Iterable[Port]) -> dict[str, Declared]:
        return {p.name: p.shape for p in ports if p.shape is None or p in self._resized}

    def _form(self, lengths: Mapping[str, int | None]) -> _Form:
        def make() -> _Form:
            proto = self._model.proto()
            _take_tensors(proto.graph, self._ports, lengths)
            parts = (part for name, n in lengths.items() for part in _parts(self._ports[name], n))
            return _Form(self._model.edited(proto), self._chosen(parts)).check()

        return _kept(self._forms, tuple(lengths.items()), make)


def _parts(port: Port, length: int | None) -> list[Port]:
    """The tensors in an input. Those of a sequence need not have the shape that it declares."""
    if length is not None:
        return [Port(f"{port.name}[{place}]", port.element, None) for place in range(length)]
    return [Port(f"{port.name}[0]", port.element, port.shape) if port.is_optional else port]


def _take_tensors(
    graph: protos.GraphProto, ports: Mapping[str, Port], lengths: Mapping[str, int | None]
) -> None:
    """Drops the initializers that a call overrides, and builds sequences and optionals inside."""
    from onnx import helper

    for tensors in (graph.initializer, graph.sparse_initializer):
        for place, tensor in reversed(list(enumerate(tensors))):
            if text(getattr(tensor, "values", tensor).name) in lengths:
                del tensors[place]
    inputs, nodes = [], []
    for info in graph.input:
        port = ports.get(name := text(info.name))
        if not (port and (port.is_sequence or port.is_optional)):
            inputs.append(info)
        elif name not in lengths:
            kind = info.type.optional_type.elem_type
            nodes.append(helper.make_node("Optional", [], [name], type=kind))
        else:
            code = protos.TensorProto.DataType.Value(port.element.upper())
            parts = _parts(port, lengths[name])
            inputs += [helper.make_tensor_value_info(x.name, code, x.shape) for x in parts]
            nodes += _built(port, [part.name for part in parts], code)
    whole = protos.GraphProto(input=inputs, node=[*nodes, *graph.node])
    graph.ClearField("input")
    graph.ClearField("node")
    graph.MergeFrom(whole)


def _built(port: Port, names: Sequence[str], code: int) -> Iterator[protos.NodeProto]:
    from onnx import helper

    if port.is_sequence:
        made = [f"{port.name}[:]" if port.is_optional else port.name]
        if names:
            yield helper.make_node("SequenceConstruct", names, made)
        else:
            yield helper.make_node("SequenceEmpty", [], made, dtype=code)
        names = made
    if port.is_optional:
        yield helper.make_node("Optional", names, [port.name])


def _array(port: Port, given: object) -> Array:
    """An array must have the input's type, and Python's numbers and lists are converted to it."""
    what, wanted = f"input {quoted(port.name)}", numpy_type(port.element)
    array = binding.as_array(given, what)
    if isinstance(given, int | float | list | tuple) and not isinstance(given, np.generic):
        array = array if array.dtype == wanted else conversions.numbers(array, wanted, what)
    if array.dtype not in (wanted, STORAGE[port.element].dtype.numpy):
        raise InputError(
            f"{what} must be {port.element}, not {array.dtype}; "
            f"convert it with .astype({wanted.name!r})"
        )
    if not agrees(port.shape, array.shape):
        fixed = [n if isinstance(n, int) else None for n in port.shape or ()]
        advice = conversions.shape_advice(fixed, array.shape) or "pass an array of that shape"
        raise InputError(
            f"{what} must have shape {shown(port.shape)}, not {shown(array.shape)}; {advice}"
        )
    return array


def _assembled(port: Port, results: Mapping[str, Array]) -> Any:
    """The importer gives a sequence as its elements, and nothing for an optional that is absent."""
    pattern = re.escape(printable(port.name)) + r"\[\d+\]" * port.is_sequence
    found = [x for name, x in results.items() if re.fullmatch(pattern, name)]
    if port.element in STORAGE:
        found = [x.astype(numpy_type(port.element), copy=False) for x in found]
    if port.is_optional and not found:
        return None
    return found if port.is_sequence else found[0]
