"""The arrays that a graph or kernel computes with."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from augend.errors import InputError, ProtocolError
from augend.ir import Elementwise, Shape, Value, Window
from augend.ir.sizes import smaller
from augend.lang.advice import INSTEAD, instead_of
from augend.lang.loop_indices import is_integer
from augend.lang.subscripts import reshaped, subscript, transposed
from augend.lang.trace import Trace, current, refusal
from augend.numerics.dtypes import Array, DType


class Const:
    """An array that is a constant of the program. Made by `ag.const`."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


_ARITHMETIC = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "remainder": "mod",
    "floor_divide": "floordiv", "left_shift": "lshift", "right_shift": "rshift", "matmul": "matmul",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
}  # fmt: skip
_UFUNCS = {ufunc: (f"__{name}__", f"__r{name}__") for ufunc, name in _ARITHMETIC.items()} | {
    "less": ("__lt__", "__gt__"),
    "less_equal": ("__le__", "__ge__"),
    "greater": ("__gt__", "__lt__"),
    "greater_equal": ("__ge__", "__le__"),
    "equal": ("__eq__", "__eq__"),
    "not_equal": ("__ne__", "__ne__"),
}
"""NumPy's name for each operator, and our methods for it with the operands either way round."""

_FOLDS = {
    ("add", "reduce"): "sum", ("maximum", "reduce"): "max", ("minimum", "reduce"): "min",
    ("add", "accumulate"): "cumsum", ("multiply", "outer"): "outer",
}  # fmt: skip


class Operations:
    """The functions behind Python's operators on arrays.

    Their modules import this one, so `lang/__init__.py` fills these in.
    """

    elementwise: Callable[..., Tile]
    matmul: Callable[[Any, Any], Any]
    store: Callable[[Any, Any], None]
    unpacked: Callable[[Any], Symbolic]


def _operator(name: Elementwise, flip: bool = False) -> Any:
    return lambda *operands: Operations.elementwise(name, *(operands[::-1] if flip else operands))


class Symbolic:
    """An array whose values exist only when the program runs."""

    trace: Trace
    shape: Shape
    dtype: DType

    def read(self) -> Value:
        raise NotImplementedError

    def view(self, window: Window) -> Symbolic:
        raise NotImplementedError

    def _current(self) -> Trace:
        if current() is not self.trace:
            raise InputError(
                "this value belongs to another program; pass it as an argument instead"
            )
        return self.trace

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        order = axes[0] if len(axes) == 1 and not is_integer(axes[0]) else axes or None
        return self.view(transposed(self.shape, order))

    def reshape(self, *shape: Any) -> Any:
        return self.view(reshaped(self.shape, shape[0] if len(shape) == 1 else shape))

    def broadcast(self, shape: Shape) -> Symbolic:
        return self.view(Window.whole(self.shape).broadcast(shape))

    def __getitem__(self, key: Any) -> Any:
        return self.view(subscript(self.shape, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        Operations.store(self[key], value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def _unknown(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal(
            "an array's values are not known while the program is compiled, so they cannot steer "
            "control flow, index or go to NumPy; use ag.where and Augend's other operations"
        )

    __index__ = __float__ = __array__ = _unknown

    def __bool__(self) -> NoReturn:
        raise refusal(
            "an array's values are not known while the program is compiled, so they cannot steer "
            "control flow; choose with ag.where, and write &, | and ~ for `and`, `or` and `not`. "
            "A kernel for the CPU can test one integer, as in `if int(x[i]) >= 0`"
        )

    def _lacks(self, name: str) -> NoReturn:
        raise refusal(f"an array of a program has no {name}; use {instead_of(name)}")

    if not TYPE_CHECKING:  # Or every misspelt attribute would pass the type checker.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
                advice = f"; use {INSTEAD[name]}" if name in INSTEAD else ""
                raise AttributeError(f"an array of a program has no attribute {name!r}{advice}")
            return lambda *_, **__: self._lacks(name)

    def __round__(self, digits: Any = None) -> NoReturn:
        self._lacks("round")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        """NumPy comes here for `array + tile`."""
        if method != "__call__":
            self._lacks(_FOLDS.get((ufunc.__name__, method), f"{ufunc.__name__}.{method}"))
        if ufunc.__name__ not in _UFUNCS:
            self._lacks(ufunc.__name__)
        if keywords:
            raise refusal(
                f"an operator takes no {min(keywords)}=; write y = a + b, or y[...] = a + b"
            )
        name, (left, right) = _UFUNCS[ufunc.__name__], operands
        return getattr(self, name[0])(right) if left is self else getattr(self, name[1])(left)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        """A function that only rearranges, such as `np.flip`, may work through our methods."""
        if function.__name__ in INSTEAD:
            self._lacks(function.__name__)
        return np.empty(0).__array_function__(function, (), arguments, keywords)

    def __matmul__(self, other: Any) -> Any:
        return Operations.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return Operations.matmul(other, self)

    def __pos__(self) -> Any:
        return self

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape}>"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __neg__, __abs__ = _operator("neg"), _operator("abs")
    __invert__, __pow__ = _operator("invert"), _operator("pow")
    __rpow__ = _operator("pow", True)


class Tile(Symbolic):
    """A computed array.

    An accumulator gets its extent from its operands, so one that is drained before any product
    has none. That tile is `elastic`: it is cut down to the shape of whatever it is combined with.
    """

    def __init__(self, value: Value, elastic: bool = False) -> None:
        self.trace, self.value, self.elastic = current(), value, elastic
        self.shape, self.dtype = value.shape, value.dtype

    def read(self) -> Value:
        self._current()
        return self.value

    def view(self, window: Window) -> Tile:
        return Tile(self._current().builder.view(self.value, window))

    def shrunk_to(self, shape: Shape) -> Tile:
        """An elastic tile cut down to `shape`, except along the axes where `shape` broadcasts."""
        others = ((1,) * self.ndim + shape)[len(shape) :]
        corner = tuple(
            n if m == 1 else smaller(n, m) for n, m in zip(self.shape, others, strict=True)
        )
        return Tile(self.view(Window.block(self.shape, [0] * self.ndim, corner)).value, True)


class Tensor(Symbolic):
    """A kernel's input. Subscripts are views, which are read when they are used."""

    def __init__(self, buffer: Value, window: Window | None = None) -> None:
        self.trace, self.buffer = current(), buffer
        self.window = window or Window.whole(buffer.shape)
        self.shape, self.dtype = self.window.shape, buffer.dtype

    def read(self) -> Value:
        return self._current().builder.load(self.buffer, self.window)

    def view(self, window: Window) -> Symbolic:
        selected = self.window.select(window)
        if selected is None:
            return Tile(self.read()).view(window)
        return type(self)(self.buffer, selected)


class Out(Tensor):
    """A kernel's output. Elements that are not written keep their contents."""


class Extent:
    """The shape that an accumulator's operands give it. All values of one sum share a `chain`."""

    def __init__(self, shape: Shape | None = None) -> None:
        self.shape = shape
        self.chain = [self]

    def fix(self, shape: Shape) -> None:
        for member in self.chain:
            member.shape = shape

    def agrees(self, other: Extent) -> bool:
        return self.shape is None or other.shape is None or self.shape == other.shape

    def join(self, other: Extent) -> None:
        if other.chain is not self.chain:
            shape, chain = self.shape or other.shape, self.chain + other.chain
            for member in chain:
                member.shape, member.chain = shape, chain


class Accumulator:
    """A sum in progress. `shape` is its declared capacity, and `extent` the part that is used."""

    __array_ufunc__ = None

    def __init__(self, value: Value, extent: Extent, unwritten_shape: Shape | None = None) -> None:
        self.value, self.extent = value, extent
        self.shape, self.dtype = value.shape, value.dtype
        self.unwritten_shape = unwritten_shape or value.shape

    def misuse(self, *_: Any) -> NoReturn:
        instead = "add to it with ag.mma, or read it with ag.drain(acc)"
        raise refusal(f"an accumulator is not a tile; {instead}", ProtocolError)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = misuse
    __floordiv__ = __mod__ = __lshift__ = __rshift__ = __and__ = __or__ = __xor__ = misuse
    __neg__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __matmul__ = misuse
    __setitem__ = misuse


def is_number(value: Any) -> bool:
    """Whether `value` is a Python number, whose type gives way to an array's."""
    return isinstance(value, int | float) and not isinstance(value, np.generic)
