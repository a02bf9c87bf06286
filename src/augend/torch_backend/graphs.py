"""Runs a functional graph of PyTorch's operators as one ONNX model."""

from __future__ import annotations

import operator
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from onnx import ModelProto, TensorProto
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from augend.driver.options import Options
from augend.driver.sessions import Session
from augend.errors import InputError, UnsupportedError
from augend.frontends.pytorch import refusal, size_ranges, to_onnx
from augend.numerics.dtypes import Array
from augend.torch_backend.weights import array_of, bytes_of, fingerprint


def compile_graph(module: Any, options: Options, freeze: bool) -> Callable[..., Any]:
    """PyTorch keeps the last steps that only give views or numbers, since callers see aliases."""
    graph = module.graph
    inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
    outer = set(output.all_input_nodes)
    for node in reversed(graph.nodes):
        if node in outer and _computes_nothing(node):
            outer.update(node.all_input_nodes)
    results = [node for node in graph.nodes if node in outer and not _computes_nothing(node)]

    facts = torch._guards.TracingContext.get().fw_metadata
    weights = [n for n in facts.static_input_indices if not facts.input_info[n].mutates_data]
    computed = _Computation(module, results, weights, options, freeze)

    def run(*arguments: Any) -> list[Any]:
        return computed(arguments) if results else []

    last = fx.Graph()
    values = {node: last.node_copy(node) for node in inputs}
    call = last.call_function(run, tuple(values.values()))
    for node in (node for node in graph.nodes if node in outer and node not in values):
        if node in results:
            values[node] = last.call_function(operator.getitem, (call, results.index(node)))
        else:
            values[node] = last.node_copy(node, values.__getitem__)
    last.output(fx.map_arg(output.args[0], values.__getitem__))
    forward = fx.GraphModule(module, last).forward

    def boxed(arguments: list[Any]) -> Any:
        return forward(*arguments)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _computes_nothing(node: Any) -> bool:
    if node.target is operator.getitem:
        return _computes_nothing(node.args[0])
    is_number = not isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
    return node.op != "call_function" or is_number or getattr(node.target, "is_view", False)


class _Part(torch.nn.Module):  # type: ignore[misc]
    """The part of a graph that gives `results`. It reads sizes from the tensors that have them."""

    def __init__(self, module: Any, results: Sequence[Any]) -> None:
        super().__init__()
        graph, values = fx.Graph(), dict[Any, Any]()
        graph.graph_copy(module.graph, values)
        graph.output([values[node] for node in results])
        graph.eliminate_dead_code()
        inputs = graph.find_nodes(op="placeholder")
        axes = {
            str(size): (node, axis)
            for node in inputs
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        }
        for node in inputs:
            if isinstance(size := node.meta.get("val"), torch.SymInt) and str(size) in axes:
                with graph.inserting_after(inputs[-1]):
                    read = graph.call_function(torch.ops.aten.sym_size.int, axes[str(size)])
                node.replace_all_uses_with(read)
        graph.eliminate_dead_code()
        for node in graph.nodes:
            _check(node)
        self.places = [place for place, node in enumerate(inputs) if node.users]
        for node in (node for node in inputs if not node.users):
            graph.erase_node(node)
        self.dynamic = tuple(_dynamic(inputs[place].meta["val"]) for place in self.places)
        self.inner = fx.GraphModule(module, graph)

    def forward(self, *inputs: Any) -> Any:
        return self.inner(*inputs)


def _check(node: Any) -> None:
    if isinstance(value := node.meta.get("val"), torch.Tensor) and node.users:
        if value.is_complex() or value.device.type != "cpu":
            raise UnsupportedError(
                f"Augend takes real tensors on the CPU, not {value.dtype} on {value.device}; keep "
                "that step out of the compiled part, as torch.compiler.disable does"
            )
        if "as_strided" in str(node.target):
            source = node.args[0].meta["val"]
            if not source.is_contiguous() or source.storage_offset() != 0:
                raise UnsupportedError(
                    "as_strided reads a tensor's memory, and ONNX knows only its values; "
                    "apply it to a .clone() that is contiguous"
                )


def _dynamic(value: Any) -> Any:
    free = torch.export.Dim.AUTO
    if isinstance(value, torch.Tensor):
        return {axis: free for axis, n in enumerate(value.shape) if isinstance(n, torch.SymInt)}
    return free if isinstance(value, torch.SymInt) else None


class _Packed(NamedTuple):
    fingerprints: dict[int, object]
    changed: Collection[int]
    """The weights that had changed at the last call."""
    session: Session


class _Export:
    """An ONNX model whose weights are inputs, and a session for each module that supplies them.

    PyTorch gives one graph to all modules of a class, and passes their weights in each call.
    """

    def __init__(self, part: _Part, inputs: Sequence[Any], options: Options) -> None:
        examples = tuple(x.detach() if isinstance(x, torch.Tensor) else x for x in inputs)
        try:
            with warnings.catch_warnings(action="ignore"):
                dynamic = (part.dynamic,) if examples else None
                exported = torch.export.export(part.eval(), examples, dynamic_shapes=dynamic)
        except RuntimeError as error:
            raise refusal(error) from error
        self._model, self._options = to_onnx(exported), options
        self._packed: dict[tuple[int, ...], _Packed] = {}
        ranges = size_ranges(exported)
        nodes = exported.graph.find_nodes(op="placeholder")[-len(inputs) :] if inputs else []
        declared = {port.name for port in self._model.graph.input}
        self._names = {n: node.name for n, node in enumerate(nodes) if node.name in declared}
        # The export may hold for fewer sizes than PyTorch's guards let through.
        self._limits = [
            (place, axis, *((n, n) if isinstance(n, int) else ranges.get(str(n), (0, None))))
            for place, node in enumerate(nodes)
            for axis, n in enumerate(_sizes(node.meta["val"]))
            if part.dynamic[place]
        ]

    def holds_for(self, inputs: Sequence[Any]) -> bool:
        return all(
            low <= (size := _sizes(inputs[place])[axis]) and (high is None or size <= high)
            for place, axis, low, high in self._limits
        )

    def run(self, inputs: Sequence[Any], weights: Sequence[int], freeze: bool) -> list[Array]:
        key = tuple(id(inputs[place]) for place in weights)
        if (packed := self._packed.get(key)) is None:
            packed = self._pack(inputs, [place for place in weights if place in self._names], ())
            for place in weights:
                weakref.finalize(inputs[place], self._packed.pop, key, None)
        elif not freeze:
            known = packed.fingerprints
            if changed := {n for n, old in known.items() if fingerprint(inputs[n]) != old}:
                # One that changes in every call is state, and is passed as an input from now on.
                steady = [n for n in known if n not in changed or n not in packed.changed]
                packed = self._pack(inputs, steady, changed)
            else:
                packed = packed._replace(changed=())
        self._packed[key] = packed
        feed = {
            name: array_of(inputs[n]) if isinstance(inputs[n], torch.Tensor) else inputs[n]
            for n, name in self._names.items()
            if n not in packed.fingerprints
        }
        return packed.session.run(feed)

    def _pack(self, inputs: Sequence[Any], weights: Sequence[int], changed: Collection[int]) -> Any:
        """The weights become external data, which is read from the tensors themselves."""
        (model := ModelProto()).CopyFrom(self._model)
        types = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
        fingerprints: dict[int, object] = {place: fingerprint(inputs[place]) for place in weights}
        tensors = {}
        for place in weights:
            name, location = self._names[place], f"{place} {fingerprints[place]}"
            stored = model.graph.initializer.add(name=name, data_type=types[name])
            stored.dims.extend(inputs[place].shape)
            stored.data_location = TensorProto.EXTERNAL
            stored.external_data.add(key="location", value=location)
            tensors[location] = weakref.ref(inputs[place])
        session = Session(model, self._options, read_beside=partial(_read, tensors))
        session.compile()
        return _Packed(fingerprints, changed, session)


def _read(tensors: Mapping[str, Callable[[], Any]], location: str, *_: object) -> bytes:
    if location not in tensors:
        raise InputError(f"the module has no weight {location}")
    return bytes(bytes_of(tensors[location]()))


def _sizes(value: Any) -> Sequence[Any]:
    return value.shape if isinstance(value, torch.Tensor) else (value,)


class _Computation:
    """It is exported at its first call, so that an error reaches the caller as it is."""

    def __init__(
        self,
        module: Any,
        results: Sequence[Any],
        weights: Collection[int],
        options: Options,
        freeze: bool,
    ) -> None:
        self._part, self._options, self._freeze = _Part(module, results), options, freeze
        places, dynamic = self._part.places, self._part.dynamic
        self._weights = [n for n, place in enumerate(places) if place in weights and not dynamic[n]]
        self._layouts = [(node.meta["val"].dtype, _order(node.meta["val"])) for node in results]
        self._exports: list[_Export] = []

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = [arguments[place] for place in self._part.places]
        export = next((each for each in self._exports if each.holds_for(inputs)), None)
        if export is None:
            # PyTorch watches a graph's first call with a dispatch mode, which breaks tracing.
            with _disable_current_modes():
                self._exports.append(export := _Export(self._part, inputs, self._options))
        arrays = export.run(inputs, self._weights, self._freeze)
        return [_tensor(x, *layout) for x, layout in zip(arrays, self._layouts, strict=True)]


def _order(value: Any) -> tuple[int, ...] | None:
    """The order of a tensor's axes in memory, unless it is the usual one."""
    strides = [n if isinstance(n, int) else n.node.hint or 0 for n in value.stride()]
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    return None if order == sorted(order) else tuple(order)


def _tensor(array: Array, dtype: Any, order: Sequence[int] | None) -> Any:
    """It gets the layout that PyTorch would have given it, on which later views depend."""
    if array.dtype.isbuiltin == 1:
        tensor = torch.from_numpy(array).to(dtype)
    else:
        tensor = torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)
    if order is None:
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=dtype).copy_(tensor)
