"""What each composite op means, in the other ops.

A graph keeps a composite whole until `graph/decompose.py`, a kernel takes it apart at once, and
the interpreter runs it from here too. The steps are in at least f32, which auto-cast leaves alone.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, pi, prod, sqrt
from typing import Any, Unpack

from augend.ir import Attrs, Builder, Index, Op, OpName, Value, Values, Window
from augend.ir.attributes import SumKind, sum_kind
from augend.ir.expressions import constant_of
from augend.ir.scalar import identity
from augend.ir.sizes import larger
from augend.ir.window import Axis
from augend.lang.arithmetic import cast, elementwise, exp, maximum, where, widened
from augend.lang.arranging import pad, windows
from augend.lang.block_scaled import block_lookup_steps, block_matmul_steps
from augend.lang.reductions import along_stack, reduced, summand
from augend.lang.trace import Trace, current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DType, boolean, i64
from augend.numerics.floats import FORMATS, computed_in

GELU_CUBE, GELU_SLOPE = 0.044715, sqrt(2 / pi)
"""The approximation of GELU takes the tanh of `GELU_SLOPE * (x + GELU_CUBE * x**3)`."""


def _sum(attrs: Attrs, terms: Symbolic, what: SumKind, place: int = 0) -> Any:
    name, axes = attrs["names"][place], attrs["axes"]
    return reduced(summand(terms, name), "add", axes, name, what, attrs.get("result"))


def _mean(attrs: Attrs, terms: Symbolic, what: SumKind, place: int = 0) -> Any:
    return _sum(attrs, terms, what, place) / prod(terms.shape[a] for a in attrs["axes"])


def _softmax(attrs: Attrs, x: Symbolic) -> Any:
    x, zeroes = widened(x), attrs.get("zero_if_masked")
    top = reduced(x, "max", attrs["axes"], "max")
    grown = exp(x - (maximum(top, -FORMATS[x.dtype].largest) if zeroes else top))
    total = _sum(attrs, grown, "softmax")
    # The largest term is 1, so the limit changes only a row of nothing but -inf.
    return grown / (maximum(total, 1.0) if zeroes else total)


def standardized(attrs: Attrs, x: Symbolic, what: SumKind = "layer_norm") -> tuple[Any, Any, Any]:
    """A layer norm's result, mean and standard deviation."""
    mean = _mean(attrs, x, what)
    centred = widened(x) - mean
    deviation = elementwise("sqrt", _mean(attrs, centred * centred, what, 1) + attrs["eps"])
    return centred / deviation, mean, deviation


def _rms_norm(attrs: Attrs, x: Symbolic) -> Any:
    real = widened(x)
    return real / elementwise("sqrt", _mean(attrs, real * real, "rms_norm") + attrs["eps"])


def _gelu(attrs: Attrs, x: Symbolic) -> Any:
    real = widened(x)
    if attrs.get("approximate"):
        gate = elementwise("tanh", (real + real * real * real * GELU_CUBE) * GELU_SLOPE)
    else:
        gate = elementwise("erf", real * sqrt(0.5))
    return real * 0.5 * (gate + 1.0)


def _product(a: Symbolic, b: Symbolic, name: str, result: DType | None = None) -> Any:
    builder, dtype = current().builder, computed_in(a.dtype)
    operands = builder.const(0, dtype), a.read(), b.read()
    return Tile(builder.emit("contract", *operands, dtype=dtype, name=name, result=result))


def _lower_triangle(rows: int, columns: int, is_trailing: bool) -> Any:
    """Each row is a window on one line of truth values, so the whole is never stored."""
    seen, hidden = (columns, rows - 1) if is_trailing else (rows, columns - 1)
    ones = Tile(current().builder.const(True, boolean, (seen,)))
    line, axes = pad(ones, [(0, larger(hidden, 0))], False), [Axis(0, -1), Axis(0, 1)]
    return line.view(Window.make(line.shape, [Index.of(rows - 1)], axes, (rows, columns)))


def _attention(attrs: Attrs, q: Symbolic, k: Symbolic, v: Symbolic, *others: Any) -> Any:
    of_scores, of_softmax, of_values = attrs["names"]
    scores = _product(q, k, of_scores)
    if attrs["scale"] != 1:
        scores = scores * attrs["scale"]
    for mask in (x for x in others if not x.dtype.is_integer):
        is_added = mask.dtype is not boolean
        scores = scores + mask if is_added else where(mask, scores, attrs.get("fill", -inf))
    if attrs.get("causal") and scores.size:
        rows, columns = scores.shape[-2:]
        scores = where(_lower_triangle(rows, columns, "trailing" in attrs), scores, -inf)
    along_keys: Attrs = {"axes": (scores.ndim - 1,), "names": (of_softmax,), "result": v.dtype}
    weights = _softmax(attrs | along_keys, scores)
    if attrs.get("zero_if_nan"):
        weights = where(weights != weights, 0.0, weights)
    for dtype in (*attrs.get("formats", ()), v.dtype):
        weights = cast(weights, dtype)
    return _product(weights, v, of_values, attrs.get("result"))


def _pool(attrs: Attrs, x: Symbolic) -> Any:
    fn, name, rank = attrs["fn"], attrs["name"], x.ndim
    source = x if fn == "add" else widened(x)  # Not every narrow float has an infinity to pad with.
    padded = pad(source, attrs["padding"], identity(fn, source.dtype))
    seen = windows(padded, attrs["sizes"], attrs["strides"], attrs["dilations"])
    long = [axis for axis, size in enumerate(attrs["sizes"]) if size > 1] or [0]
    seen = seen[..., *(slice(None) if axis in long else 0 for axis in range(rank))]
    # One array of the result's shape for each element of the window.
    taps = seen.transpose((*range(rank, seen.ndim), *range(rank)))
    if fn != "add":
        return cast(along_stack(taps, fn, len(long), name, "sum"), x.dtype)
    terms = summand(taps, name) if x.dtype.is_float else cast(taps, i64)
    return along_stack(terms, fn, len(long), name, sum_kind(attrs), attrs.get("result"))


def _quantize(attrs: Attrs, x: Symbolic, scale: Symbolic, zero: Any = None) -> Any:
    dtype, steps = attrs["dtype"], cast(x, scale.dtype)
    if constant_of(scale.read()) != 1:
        steps = steps / scale
    if zero is not None:
        # Ties go to even before the zero point is added.
        steps = elementwise("rint", steps) if dtype.is_integer else steps
        steps = steps + cast(zero, scale.dtype)
    return cast(steps, dtype, saturate=attrs.get("saturate", False))


def _dequantize(attrs: Attrs, x: Symbolic, scale: Symbolic, zero: Any = None) -> Any:
    steps = x if x.dtype.is_integer else cast(x, scale.dtype)
    return cast(cast(steps if zero is None else steps - zero, scale.dtype) * scale, attrs["dtype"])


DECOMPOSITIONS: dict[OpName, Callable[..., Symbolic]] = {
    "softmax": _softmax,
    "layer_norm": lambda attrs, x: standardized(attrs, x, sum_kind(attrs, "layer_norm"))[0],
    "rms_norm": _rms_norm,
    "gelu": _gelu,
    "attention": _attention,
    "pool": _pool,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "block_matmul": block_matmul_steps,
    "block_lookup": block_lookup_steps,
}


def composite(name: OpName, /, *operands: Symbolic, **attrs: Unpack[Attrs]) -> Any:
    """The op itself in a graph, and its steps in a kernel."""
    trace = current()
    if trace.builder.level == "graph":
        return Tile(trace.builder.emit(name, *(x.read() for x in operands), **attrs))
    with trace.at_full_width():
        return DECOMPOSITIONS[name](attrs, *operands)


def emit_steps(builder: Builder, op: Op, operands: Values) -> Value:
    """Appends a composite op's decomposition, and gives its result."""
    with Trace(builder).active() as trace, trace.at_full_width():
        return DECOMPOSITIONS[op.name](op.attrs, *map(Tile, operands)).read()
