"""An ONNX decoder, which joins each layer's past to its new keys and values, as a `Step`.

The joins become writes to a session's caches. The mask and the positions follow from the step's
sizes, and the last product is made only for the rows that are wanted.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends.decoding import Step
from augend.frontends.files import ReadBeside
from augend.frontends.importing import Import, Operand, filled, folder, importing, of_sizes
from augend.frontends.limits import USUAL_CONTEXT
from augend.frontends.names import quoted
from augend.frontends.onnx.causal import Probe, Unknown, with_causal_kernels
from augend.frontends.onnx.divisions import check_divisions
from augend.frontends.onnx.graph import OPERATORS, Graph, Node, Port, Rule
from augend.frontends.onnx.operators.attention import with_heads
from augend.frontends.onnx.operators.quantization import quantize_dynamically
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.promotion import promote
from augend.frontends.onnx.reader import parsed, read_graph
from augend.frontends.onnx.support import check_support
from augend.frontends.onnx.translating import translated
from augend.frontends.onnx.types import STORAGE
from augend.frontends.shapes import shown
from augend.ir import Function, Value
from augend.lang.arithmetic import cast
from augend.lang.values import Tensor
from augend.numerics.dtypes import i64

_BRANCH = "use_cache_branch"
_BY_ROWS = "Add", "Mul", "Div", "Tanh", "Identity", "Cast"
_LOOKUPS = {"Gather": (0, 1), "Slice": (0, 2), "RotaryEmbedding": (1, 3)}
"""Which of their inputs are a table, and places in it."""
_PRODUCTS = "MatMul", "com.microsoft.MatMulNBits"


class _TooLong(Exception):
    """The model's tables have fewer positions than the context."""

    def __init__(self, positions: int) -> None:
        self.positions = positions


def import_onnx_decoder(
    data: bytes, name: str, context: int | None, read_beside: ReadBeside, promotes: bool
) -> Function:
    graph = read_graph(_with_full_past(parsed(data)), read_beside)
    types = check_support(graph)
    if promotes:
        promote(graph, types)
    length = context or USUAL_CONTEXT
    while True:
        try:
            with Import(name, graph.stored_elements).active() as trace:
                return _Decoder(graph, Step(trace.builder, length)).function(types)
        except _TooLong as limit:
            if context:
                raise InputError(
                    f"it has {limit.positions:,} positions, so its context cannot be {length:,}"
                ) from None
            length = limit.positions


def _no_decoder(problem: str) -> UnsupportedError:
    return UnsupportedError(
        f"it is not a decoder with past and present tensors: {problem}; export it for text "
        "generation with its past, or use ag.load"
    )


def _with_full_past(model: protos.ModelProto) -> protos.ModelProto:
    """Changes the nodes that would ask whether there is a past, or how much of it is in use."""
    graph = model.graph
    for node in [node for node in graph.node if node.op_type == "If" and _BRANCH in node.input]:
        body = next((each.g for each in node.attribute if each.name == "then_branch"), None)
        if body is not None:
            graph.node.extend(body.node)
            graph.initializer.extend(body.initializer)
            for inner, outer in zip(body.output, node.output, strict=False):
                if inner.name != outer:
                    graph.node.add(op_type="Identity", input=[inner.name], output=[outer])
            graph.node.remove(node)
    for node in graph.node:
        if node.op_type == "GroupQueryAttention" and len(node.input) > 6:
            node.input[5:7] = "", ""
    return model


class _Decoder:
    """One attempt at the import. It gives some of the graph's nodes rules of their own."""

    def __init__(self, graph: Graph, step: Step) -> None:
        self._graph, self._step, self._trace = graph, step, importing()
        self._caches: dict[Value, Tensor] = {}
        self._makers = {output: node for node in graph.nodes for output in node.outputs}
        self._readers = defaultdict[str, list[Node]](list)
        rules: dict[str, Rule] = dict.fromkeys(_LOOKUPS, self._within_table)
        rules["DynamicQuantizeLinear"] = self._quantized
        for node in graph.nodes:
            for read in dict.fromkeys(node.reads[: OPERATORS[node.operator].reads]):
                self._readers[read].append(node)
            node.rule = rules.get(node.operator)

    def function(self, types: dict[str, str]) -> Function:
        graph, trace, step = self._graph, self._trace, self._step
        if not any(map(_is_past, graph.inputs)):
            raise _no_decoder("no input holds past keys as [batch, heads, tokens, depth]")
        logits = next((x for x in graph.outputs if x.name == "logits"), graph.outputs[0]).name
        if head := self._last_product(logits):
            head.rule = self._for_last_rows
        trace.at("the graph's inputs")
        inputs = {port.name: self._input(port) for port in graph.inputs}
        result = translated(graph, types, inputs).as_declared(logits)
        if trace.cuts:
            raise _no_decoder(f"{trace.cuts[0].where} depends on data for a branch or a size")
        is_tensor = isinstance(result, Operand)
        if not is_tensor or result.shape[:-1] not in ((1, step.tokens), (1, step.rows)):
            raise _no_decoder(f"its output {quoted(logits)} is not [batch, tokens, vocabulary]")
        rows = result.array[0]
        function = step.finish(rows if rows.shape[0] == step.rows else step.last_rows(rows))
        function = with_causal_kernels(function, step, self._caches)
        check_divisions(function, step)
        return function

    def _input(self, port: Port) -> Operand:
        step, dtype = self._step, STORAGE[port.type].dtype
        if _is_past(port):
            return self._past(port)
        makers: dict[str, Callable[[], Any]] = {
            "input_ids": lambda: step.ids[None],
            "attention_mask": lambda: filled(1, dtype, (1, step.past + step.tokens)),
            "position_ids": lambda: step.positions()[None],
            "cache_position": step.positions,
            _BRANCH: lambda: filled(1, dtype, (1,)),
        }
        if port.name not in makers:
            if not self._readers[port.name]:
                return Operand(filled(0, dtype))
            raise _no_decoder(f"its input {quoted(port.name)} is none of {', '.join(makers)}")
        x = makers[port.name]()
        declared = port.shape or [None] * x.ndim
        if len(declared) != x.ndim or (port.name != _BRANCH and isinstance(declared[-1], int)):
            raise _no_decoder(
                f"its input {quoted(port.name)} has shape {shown(port.shape)}, and not one for "
                "any number of tokens"
            )
        return Operand(cast(x, dtype))

    def _copies(self, name: str) -> Iterator[str]:
        """A tensor, and those that only repeat it."""
        pending = [name]
        while pending:
            yield (name := pending.pop())
            pending += (x.outputs[0] for x in self._readers[name] if _is_copy(x))

    def _past(self, port: Port) -> Operand:
        """A stand-in that has only a shape, since the one node that reads it gets a new rule."""
        copies = list(self._copies(port.name))
        uses = [(node, x) for x in copies for node in self._readers[x] if not _is_copy(node)]
        match [(node, node.operator, node.inputs.index(x)) for node, x in uses if x in node.inputs]:
            case [(node, "Concat", 0)] if not node.inputs[2:] and node.attributes["axis"] % 4 == 2:
                node.rule, present = self._joined, node.outputs[:1]
            case [(node, "Attention", 4 | 5 as place)]:
                node.rule, present = self._attended, node.outputs[place - 3 :][:1]
            case _:
                raise _no_decoder(f"its input {quoted(port.name)} is not just joined to new tokens")
        outputs = {port.name for port in self._graph.outputs}
        if uses[1:] or not any(outputs.intersection(self._copies(x)) for x in present if x):
            raise _no_decoder(f"no output is {quoted(port.name)} with the new tokens after it")
        assert port.shape
        _, heads, length, depth = port.shape
        is_sized = isinstance(heads, int) and isinstance(depth, int)
        if isinstance(length, int) or not (is_sized or node.operator == "Attention"):
            raise _no_decoder(
                f"its input {quoted(port.name)} has shape {shown(port.shape)}, and not one with "
                "fixed heads for any number of tokens"
            )
        heads, depth = (n if isinstance(n, int) else 1 for n in (heads, depth))
        return Operand(filled(0, STORAGE[port.type].dtype, (1, heads, self._step.past, depth)))

    def _appended(self, node: Node, name: str, new: Operand) -> Operand:
        tokens = self._step.tokens
        is_new = new.ndim == 4 and (new.shape[0], new.shape[2]) == (1, tokens)
        node.need(is_new, f"it adds {shown(new.shape)} to the past, and not a row for each token")
        name = self._trace.builder.unique(f"cache.{node.layer}.{name}")
        rows = self._step.appended(name, new.array[0].transpose(1, 0, 2))
        self._caches[rows.buffer] = rows
        return Operand(cast(rows[None], new.dtype))

    def _joined(self, node: Node, past: Operand, new: Operand) -> Operand:
        node.need_shape(new, (*past.shape[:2], self._step.tokens, past.shape[3]), "what is added")
        return self._appended(node, "rows", new)

    def _attended(self, node: Node, q: Operand, k: Operand, v: Operand, mask: Any, *_: Any) -> Any:
        keys = self._appended(node, "keys", with_heads(node, k, "kv_num_heads"))
        values = self._appended(node, "values", with_heads(node, v, "kv_num_heads"))
        length = of_sizes([self._step.past + self._step.tokens], (1,), i64)
        return OPERATORS["Attention"].emit(node, q, keys, values, mask, None, None, length)

    def _last_product(self, name: str) -> Node | None:
        """The product with weights that gives the logits, after steps that treat all rows alike."""
        while (node := self._makers.get(name)) and len(self._readers[name]) < 2:
            computed = [x for x in node.inputs if x and not self._is_stored(x)]
            if len(computed) != 1 or node.operator not in (*_BY_ROWS, *_PRODUCTS):
                break
            if node.operator in _PRODUCTS:
                return node if computed[0] == node.inputs[0] else None
            (name,) = computed
        return None

    def _is_stored(self, name: str, depth: int = 4) -> bool:
        if not (node := self._makers.get(name)):
            return name in self._graph.constants
        return depth > 0 and all(self._is_stored(x, depth - 1) for x in node.reads if x)

    def _for_last_rows(self, node: Node, x: Operand, *others: Operand | None) -> Any:
        if x.shape[:-1] == (1, self._step.tokens):
            x = Operand(self._step.last_rows(x.array[0])[None])
        return OPERATORS[node.operator].emit(node, x, *others)

    def _quantized(self, node: Node, x: Operand) -> Any:
        """One scale for all of a step's tokens would let each change the others' results."""
        if x.shape[:-1] not in ((self._step.tokens,), (1, self._step.tokens)):
            raise UnsupportedError(
                f"{node.label}: its scale would depend on how the tokens are divided among calls; "
                "quantise only the products with weights"
            )
        return quantize_dynamically(node, x, by_rows=True)

    def _within_table(self, node: Node, *inputs: Any) -> Any:
        """A stored table in which the node looks up positions limits the context."""
        table, places = ((*inputs, None)[n] for n in _LOOKUPS[node.operator])
        if table and table.ndim and table.is_constant and places and not places.is_constant:
            context, is_slice = self._step.context, node.operator == "Slice"
            axes = node.numbers(inputs[3]) if is_slice and any(inputs[3:4]) else None
            axis = node.axis_of(table.ndim, axes[0] if axes else node.attributes.get("axis", 0))
            with suppress(Unknown):
                last = Probe(self._step, context, folder().known).result(places.array.read(), {})
                excess = int(last.max(initial=0)) + (not is_slice) - table.shape[axis]
                if 0 < excess < context:
                    raise _TooLong(context - excess)
        return OPERATORS[node.operator].emit(node, *inputs)


def _is_copy(node: Node) -> bool:
    return node.operator in ("Identity", "Cast", "Concat") and len(node.inputs) == 1


def _is_past(port: Port) -> bool:
    return len(port.shape or ()) == 4 and "past" in port.name
