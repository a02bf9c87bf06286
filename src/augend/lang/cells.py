"""One step of a recurrent layer, for its kernel and for the interpreter.

An LSTM has its gates in the order input, output, forget, candidate, and a GRU in the order update,
reset, candidate, as in ONNX.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from augend.ir import Block, Builder, Op, ScalarName, Type, Value
from augend.ir.attributes import ActivationName
from augend.lang.arithmetic import cast, elementwise, exp, maximum, minimum, sigmoid, where
from augend.lang.quantization import emit_quantize
from augend.lang.reductions import reduced
from augend.lang.trace import Trace, current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import Array, DType, as_dtype, f32, i32, u8

_ACTIVATIONS: dict[ActivationName, Callable[[Any, float, float], Any]] = {
    "relu": lambda x, *_: maximum(x, 0),
    "tanh": lambda x, *_: elementwise("tanh", x),
    "sigmoid": lambda x, *_: sigmoid(x),
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "leakyrelu": lambda x, alpha, _: where(x < 0, x * alpha, x),
    "thresholdedrelu": lambda x, alpha, _: where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: elementwise("tanh", x * beta) * alpha,
    "hardsigmoid": lambda x, alpha, beta: minimum(maximum(x * alpha + beta, 0), 1),
    "elu": lambda x, alpha, _: where(x < 0, (exp(x) - 1.0) * alpha, x),
    "softsign": lambda x, *_: x / (abs(x) + 1.0),
    "softplus": lambda x, *_: maximum(x, 0) + elementwise("log", exp(-abs(x)) + 1.0),
}


class Workspace(Protocol):
    """What a step does differently in a kernel and in a graph."""

    def multiply(self, a: Any, b: Any, zeros: Sequence[Any], dtype: DType) -> Any: ...

    def keep(self, state: str, value: Any) -> Any:
        """Makes `value` the new state of that name, and gives it back."""


def named(op: Op, operands: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(("inputs", "hidden", "weights", *op.attrs["extras"]), operands, strict=True))


def states_of(op: Op) -> list[str]:
    return ["hidden", "memory"] if "memory" in op.attrs["extras"] else ["hidden"]


def at_step(arrays: Mapping[str, Any], way: Any, time: Any) -> dict[str, Any]:
    """The part of each operand that one step in one direction takes."""
    keys = {"inputs": (time, way), "mask": time}
    return {name: array[keys.get(name, way)] for name, array in arrays.items()}


def quantized_by_range(x: Symbolic) -> tuple[Any, Any, Any]:
    """u8 codes, with the one scale and zero point that span `x` and zero."""

    def extreme(fn: ScalarName) -> Any:
        columns = reduced(x, fn, tuple(range(x.ndim - 1)), fn)
        return elementwise(fn, reduced(columns, fn, (x.ndim - 1,), fn).reshape(()), 0)

    with current().at_full_width():
        low = extreme("min")
        spread = extreme("max") - low
        scale = where(spread == 0, 1.0, spread / float(u8.max))
        zero = cast(-low / scale, u8, saturate=True)
    return emit_quantize(x, scale, zero, u8), scale, zero


class Step:
    """`arrays` are those that `at_step` gives, with the states as they now are."""

    def __init__(self, op: Op, way: int, arrays: Mapping[str, Any], workspace: Workspace) -> None:
        self.attrs, self.arrays, self.workspace = op.attrs, arrays, workspace
        self.activations, self.size = op.attrs["activations"][way], arrays["hidden"].shape[-1]
        self.format = op.operands[2].dtype
        """Auto-cast narrows the weights, and the state is then rounded like them."""

    def run(self) -> Any:
        """Updates the states, and gives the output. A masked row keeps its states, and gives 0."""
        cell = {"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}
        hidden = self._keep("hidden", cell[self.attrs["cell"].partition("_")[0]]())
        return self._masked(hidden, 0)

    def _masked(self, value: Any, otherwise: Any) -> Any:
        return where(self.arrays["mask"], value, otherwise) if "mask" in self.arrays else value

    def _keep(self, state: str, value: Any) -> Any:
        return self.workspace.keep(state, self._masked(value, self.arrays[state]))

    def _gate(self, x: Any, first: int, count: int = 1) -> Any:
        return x[:, first * self.size : (first + count) * self.size]

    def _products(self, state: Any, first: int, count: int) -> list[Any]:
        """The state times the weights of each of `count` gates."""
        weights = self._gate(self.arrays["weights"], first, count)
        if weights.dtype.is_float:
            a, b = (
                current().builder.cast(x.read(), self.format, auto=True) for x in (state, weights)
            )
            sums = self.workspace.multiply(Tile(a), Tile(b), (), state.dtype)
        else:
            codes, scale, zero = quantized_by_range(self._masked(state, 0))
            zeros = zero, self._gate(self.arrays["zero"], first, count)
            sums = cast(self.workspace.multiply(codes, weights, zeros, i32), f32)
            sums = sums * (scale * self._gate(self.arrays["scale"], first, count))
        return [self._gate(sums, n) for n in range(count)]

    def _function(self, number: int, x: Any) -> Any:
        name, alpha, beta = self.activations[number]
        return _ACTIVATIONS[name](x, alpha, beta)

    def _activated(self, number: int, gate: int, recurrent: Any) -> Any:
        x = self._gate(self.arrays["inputs"], gate) + recurrent
        if "clip" in self.attrs:
            x = minimum(maximum(x, -self.attrs["clip"]), self.attrs["clip"])
        return self._function(number, x)

    def _rnn(self) -> Any:
        return self._activated(0, 0, *self._products(self.arrays["hidden"], 0, 1))

    def _gru(self) -> Any:
        hidden, is_after = self.arrays["hidden"], self.attrs["cell"] == "gru_reset_after"
        sums = self._products(hidden, 0, 3 if is_after else 2)
        update, reset = (self._activated(0, n, sums[n]) for n in (0, 1))
        if is_after:
            recurrent = reset * (sums[2] + self.arrays["bias"])
        else:
            (recurrent,) = self._products(reset * hidden, 2, 1)
        return (1.0 - update) * self._activated(1, 2, recurrent) + update * hidden

    def _lstm(self) -> Any:
        sums, memory = self._products(self.arrays["hidden"], 0, 4), self.arrays["memory"]

        def gate(n: int, seen: Any) -> Any:
            has_peepholes = "peepholes" in self.arrays
            total = sums[n] + self.arrays["peepholes"][n] * seen if has_peepholes else sums[n]
            return self._activated(0, n, total)

        taken = gate(0, memory)
        kept = 1.0 - taken if self.attrs["cell"] == "lstm_coupled" else gate(2, memory)
        memory = self._keep("memory", kept * memory + taken * self._activated(1, 3, sums[3]))
        return gate(1, memory) * self._function(2, memory)


class _InGraph:
    def __init__(self, name: str) -> None:
        self.name, self.states = name, dict[str, Any]()

    def multiply(self, a: Any, b: Any, zeros: Sequence[Any], dtype: DType) -> Any:
        builder, operands = current().builder, (x.read() for x in (a, b, *zeros))
        start = builder.const(0, dtype)
        return Tile(builder.emit("contract", start, *operands, dtype=dtype, name=self.name))

    def keep(self, state: str, value: Any) -> Any:
        self.states[state] = value
        return value


def step_graph(op: Op, way: int, examples: Mapping[str, Array]) -> Block:
    """It takes arrays like those that `at_step` gives, and yields the output and the states."""
    builder, workspace = Builder("step", "graph"), _InGraph(op.attrs["name"])
    builder.location = op.location
    params = {n: Value(Type("tile", as_dtype(x.dtype), x.shape)) for n, x in examples.items()}
    with Trace(builder).active():
        output = Step(op, way, {name: Tile(v) for name, v in params.items()}, workspace).run()
        results = tuple(
            x.read() for x in (output, *map(workspace.states.__getitem__, states_of(op)))
        )
    return Block(tuple(params.values()), tuple(builder.ops), results)
