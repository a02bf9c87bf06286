"""An ONNX graph that grows node by node, and knows what each of its tensors holds.

Inputs are small multiples of a quarter, so most steps are exact in any order and precision. Only
such values may meet a step that jumps, as Floor or Less does, and they are compared bit for bit.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from frontends.onnx.graphs import model
from onnx import helper
from onnx.reference import ReferenceEvaluator

OPSET = 21
SIZES = (0, 1, 2, 3, 4, 5, 8, 17, 33)
SIZE_ODDS = np.array([1, 8, 8, 8, 6, 4, 3, 1.5, 0.5]) / 40
MOST_ELEMENTS = 2000

TOLERANCES = {np.float16: 4e-3, np.float32: 2e-6, np.float64: 1e-7}
"""Of one step, against its largest value. ONNX Runtime computes some f64 functions in f32."""
_EXACT_LIMITS = {np.float16: 16, np.float32: 1024, np.float64: 1024}


class Unfit(Exception):
    """The step does not suit the tensors that were drawn for it."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    array: np.ndarray
    error: float = 0
    """How far a sound implementation may be from `array`."""

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype.type

    @property
    def kind(self):
        return self.array.dtype.kind

    @property
    def largest(self):
        return float(abs(self.array.astype(np.float64)).max(initial=0))


ABSENT = Tensor("", np.zeros(0))
"""An optional input that is left out."""


def _widened(array):
    return array.astype({"f": np.float64, "b": bool}.get(array.dtype.kind, np.int64))


class Graph:
    def __init__(self, seed, is_dynamic=False):
        """A dynamic one seldom has a constant that would tie an axis to its size."""
        self.rng, self.is_dynamic = np.random.default_rng(seed), is_dynamic
        self.nodes, self.inputs, self.constants = [], {}, {}
        self.suits_onnx_runtime = True
        self.has_control = seed % 2
        """Whether it may branch, loop and take sizes from data, which no NPU does."""
        self.serial = itertools.count()
        self.tensors = []
        """Those that later steps may take."""

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def size(self):
        return int(self.rng.choice(SIZES, p=SIZE_ODDS))

    def axis(self, tensor):
        need(tensor.rank)
        return int(self.rng.integers(-tensor.rank, tensor.rank))

    def values(self, shape, dtype):
        need(np.prod(shape) <= MOST_ELEMENTS)
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.integers(-12, 13, shape) / 4, dtype)
        if np.dtype(dtype).kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        reach = self.choose(3, 11, 255)
        low, high = max(np.iinfo(dtype).min, -reach), min(np.iinfo(dtype).max, reach)
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def constant(self, values, dtype=np.int64):
        tensor = Tensor(f"c{len(self.constants)}", np.asarray(values, dtype))
        self.constants[tensor.name] = tensor.array
        return tensor

    def input(self, values, dtype):
        tensor = Tensor(f"x{len(self.inputs)}", np.asarray(values, dtype))
        self.inputs[tensor.name] = tensor.array
        return tensor

    def fresh(self, shape, dtype):
        """A new input or constant."""
        make = self.constant if self.chance(0.2 if self.is_dynamic else 0.6) else self.input
        return make(self.values(shape, dtype), dtype)

    def pick(self, kinds="fiub", where=lambda _: True):
        """Most often the latest that suits, so that chains grow, and otherwise one to share."""
        suited = [x for x in self.tensors if x.kind in kinds and where(x)]
        need(suited)
        return suited[-1] if self.chance(0.6) else self.choose(*suited)

    def partner(self, tensor, dtype=None):
        """A tensor that broadcasts with this one."""
        dtype = dtype or tensor.dtype

        def suits(other):
            pairs = zip(other.shape[::-1], tensor.shape[::-1], strict=False)
            return other.dtype == dtype and all(a == b or 1 in (a, b) for a, b in pairs)

        if self.chance(0.5) and any(map(suits, self.tensors)):
            return self.pick(where=suits)
        sizes = [
            self.size() if n == 1 and self.chance(0.3) else self.choose(n, n, 1)
            for n in tensor.shape
        ]
        return self.fresh(sizes[self.choose(0, 0, 1, tensor.rank) :], dtype)

    def add(
        self,
        operator,
        *operands,
        gain=1.0,
        rounds=False,
        private=False,
        dtype=None,
        count=1,
        results=None,
        **attributes,
    ):
        """Adds a node, whose result has the first operand's type unless `dtype` says otherwise.
        That may be a list, with a type for each result. `results` stands in for `onnx.reference`.

        `gain` bounds how much it magnifies its operands' errors, and is None if it jumps. It
        `rounds` if even a result that looks exact need not be. A `private` result may hold
        anything, and no other step takes it.
        """
        error = sum(x.error for x in operands)
        need(gain is not None or not error)
        names = [f"t{next(self.serial)}" for _ in range(count)]
        node = helper.make_node(operator, [x.name for x in operands], names, **attributes)
        widens = not operator.endswith(("Linear", "Integer"))
        arrays = {x.name: _widened(x.array) if widens else x.array for x in operands if x.name}
        try:
            with np.errstate(all="ignore"):
                results = results or ReferenceEvaluator(node, opsets={"": OPSET}).run(None, arrays)
        except (ValueError, IndexError, RuntimeError, ZeroDivisionError):
            raise Unfit from None  # The reference fails on some empty or very small tensors.
        self.nodes.append(node)
        if private:
            return Tensor(names[0], results[0])
        carried, dtype = error * (gain or 0), dtype or operands[0].dtype
        scale = max(x.largest for x in operands if x.kind == operands[0].kind)
        dtypes = dtype if isinstance(dtype, list) else [dtype] * count
        made = [
            _settled(name, np.asarray(wide), dtype, carried, scale, rounds)
            for name, wide, dtype in zip(names, results, dtypes, strict=True)
        ]
        self.tensors += made
        return made[0]

    def attempt(self, step):
        """Takes a step, or leaves the graph as it was."""
        before = [part.copy() for part in (self.nodes, self.inputs, self.constants, self.tensors)]
        try:
            step(self)
        except Unfit:
            self.nodes, self.inputs, self.constants, self.tensors = before

    def finish(self):
        """The model and its outputs: all that no node reads, and some that one does."""
        read = {name for node in self.nodes for name in node.input}
        made = [x for x in self.tensors if x.name not in self.inputs]
        outputs = [x for x in made if x.name not in read or self.chance(0.1)]
        names = " ".join(x.name for x in outputs)
        return model(self.nodes, self.inputs, self.constants, names, OPSET), outputs


def _settled(name, wide, dtype, error, scale, rounds):
    """A result in its own type, with the error that it may have."""
    need(wide.size <= MOST_ELEMENTS and wide.ndim <= 5)
    need(np.isfinite(wide).all() and (abs(wide.astype(np.float64)) < 60_000).all())
    array = wide.astype(dtype)
    if array.dtype.kind != "f":
        need((array == wide).all())  # Augend raises where others wrap.
        return Tensor(name, array)
    largest = float(abs(wide).max(initial=0))
    is_exact = (wide.astype(np.float64) * 64 % 1 == 0).all() and largest <= _EXACT_LIMITS[dtype]
    if rounds or error or not is_exact:
        error += TOLERANCES[dtype] * max(largest, scale, 1)
    need(error < 0.05 * max(largest, 1))  # Beyond that, a comparison would show little.
    return Tensor(name, array, error)
