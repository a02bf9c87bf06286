"""Each op's type rule: from attributes and operand types to the result's type."""

from __future__ import annotations

from itertools import zip_longest
from math import inf, prod
from typing import Any, get_args

from augend.ir.attributes import ActivationName, Attrs, SumKind, sum_kind
from augend.ir.core import Type
from augend.ir.index import Index
from augend.ir.primitives import PRIMITIVES
from augend.ir.requirements import agree, broadcasts
from augend.ir.scalar import SCALARS
from augend.ir.sizes import is_dynamic, least, most
from augend.ir.window import REPEAT, Shape, Widths, Window, broadcasts_to, padded_shape, slid_extent
from augend.numerics.dtypes import DType, bf16, boolean, f32, f64, i32, i64, tf32
from augend.numerics.floats import computed_in

_SUM_KINDS = get_args(SumKind)


class IllTyped(Exception):
    """An op's operands or attributes break its rule. The builder adds the place."""


def need(condition: object, problem: str, *shown: object) -> None:
    """`shown` fill the braces in `problem`. Formatting them at once would slow every pass."""
    if not condition:
        raise IllTyped(problem.format(*shown) if shown else problem)


def tile(dtype: DType, shape: Shape) -> Type:
    return Type("tile", dtype, shape)


def broadcast(*shapes: Shape) -> Shape:
    if len(distinct := set(shapes) - {()}) < 2:
        return distinct.pop() if distinct else ()
    whole = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = sorted(sizes, key=lambda n: (n == 1, is_dynamic(n) and most(n) == 1))
        if not all(broadcasts(n, first) for n in others):
            raise IllTyped(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
        whole.append(first)
    return tuple(reversed(whole))


def are_sizes(*given: Any) -> bool:
    return all((type(n) is int or is_dynamic(n)) and least(n) >= 0 for n in given)


def _spreads(part: Type, shape: Shape, what: str) -> None:
    fits = broadcasts_to(part.shape, shape)
    need(fits, "{} has shape {}, which does not broadcast to {}", what, part.shape, shape)


def _tiles(*types: Type) -> None:
    for operand in types:
        if operand.kind != "tile":
            raise IllTyped("an operand is not a tile")


def _shape(attrs: Attrs) -> Shape:
    shape = attrs["shape"]
    need(are_sizes(*shape), "{} is not a shape", shape)
    return shape


def _window(attrs: Attrs, source: Type) -> Window:
    window = attrs["window"]
    if prod(window.base) != prod(source.shape):
        raise IllTyped(f"{source} cannot be read as {window.base}")
    rank, sizes = len(window.base), (0, *window.shape, *window.base)
    is_sound = len(window.starts) == rank
    for axis in window.axes:
        is_sound &= 0 <= axis.source < rank or axis == REPEAT
    smallest = min(map(least, sizes) if is_dynamic(*sizes) else sizes)
    need(is_sound and smallest >= 0, "the window is malformed")
    return window


def const(attrs: Attrs) -> Type:
    value, dtype = attrs["value"], attrs["dtype"]
    is_whole = isinstance(value, int) and dtype.holds(value, value)
    fits = isinstance(value, float) if dtype.is_float else is_whole
    need(fits, "{} is not a value of {}", value, dtype)
    return tile(dtype, _shape(attrs))


def index(attrs: Attrs) -> Type:
    need(isinstance(attrs["value"], Index), "the value is not an index")
    need(attrs["dtype"] in (i32, i64), "an index is i32 or i64")
    return tile(attrs["dtype"], _shape(attrs))


def arange(attrs: Attrs) -> Type:
    need(
        attrs["dtype"] in (i32, i64) and len(attrs["shape"]) == 1,
        "arange is i32 or i64, on one axis",
    )
    return tile(attrs["dtype"], _shape(attrs))


def map_(attrs: Attrs, *operands: Type) -> Type:
    _tiles(*operands)
    name = attrs["fn"]
    scalar = SCALARS[name]
    need(len(operands) == scalar.arity, "{} takes {} operands", name, scalar.arity)
    dtype = operands[-1].dtype
    need(name != "where" or operands[0].dtype is boolean, "a condition must be boolean")
    need(all(t.dtype is dtype for t in operands[-2:]), "the operands of {} differ in type", name)
    kind = "f" if dtype.is_float else "i" if dtype.is_integer else "b"
    need(kind in scalar.takes, "{} is not defined on {}; convert with ag.cast", name, dtype)
    return tile(boolean if scalar.compares else dtype, broadcast(*(t.shape for t in operands)))


def cast(attrs: Attrs, source: Type) -> Type:
    _tiles(source)
    cuts = source.dtype is f32 and attrs["dtype"] in (bf16, tf32)
    need(cuts or not attrs.get("truncate"), "only f32 is truncated, to bf16 or tf32")
    need("axis" not in attrs or 0 <= attrs["axis"] < len(source.shape), "there is no such axis")
    if (ends := attrs.get("limits")) is not None:
        fits = (source.dtype, attrs["dtype"], len(ends)) == (i32, i64, 2) and i32.holds(*ends)
        need(fits and ends[0] <= ends[1], "limits are a range of i32, for a cast from that to i64")
    return tile(attrs["dtype"], source.shape)


def bitcast(attrs: Attrs, source: Type) -> Type:
    _tiles(source)
    types = source.dtype, attrs["dtype"]
    need(not {boolean, tf32} & {*types}, "truth values and tf32 have no bit cast; use ag.cast")
    problem = "{} and {} differ in size, so a bit cast cannot convert them; use ag.cast"
    need(types[0].bits == types[1].bits, problem, *types)
    return tile(types[1], source.shape)


def reduce(attrs: Attrs, source: Type) -> Type:
    _tiles(source)
    axes, dtype = attrs["axes"], source.dtype
    need(attrs["fn"] in ("add", "max", "min"), "a reduction is by add, max or min")
    need(sum_kind(attrs) in _SUM_KINDS, "what is one of {}", ", ".join(_SUM_KINDS))
    need(list(axes) == [a for a in range(len(source.shape)) if a in axes], "the axes are malformed")
    is_matrix = len(source.shape) == 2 and len(axes) == 1
    is_stack = axes == tuple(range(len(axes))) and len(axes) < len(source.shape)
    at_once = "only one axis of a matrix, or the first of a stack, are reduced at once"
    need(is_matrix or is_stack or not attrs.get("at_once"), at_once)
    is_wide = dtype in (f32, f64, i32, i64) or (dtype.is_integer and attrs["fn"] != "add")
    need(is_wide, "{} is not reduced as it is; cast it first", dtype)
    return tile(dtype, tuple(1 if axis in axes else n for axis, n in enumerate(source.shape)))


def require(attrs: Attrs, source: Type) -> Type:
    _tiles(source)
    low, high = attrs["low"], attrs["high"]
    is_sound = (
        source.dtype is i64
        if is_dynamic(low, high)
        else source.dtype.holds(low, high) and low <= high
    )
    need(source.dtype.is_integer and is_sound, "the limits are not values of the operand")
    return source


def rescale(attrs: Attrs, value: Type, multiplier: Type, shift: Type, zero: Type) -> Type:
    _tiles(value, multiplier, shift, zero)
    need(value.dtype in (i32, i64), "rescale takes i32 or i64")
    need(multiplier.dtype is shift.dtype is zero.dtype is i32, "rescale's parameters are i32")
    need(attrs["dtype"].is_integer and attrs["dtype"].bits <= 32, "rescale gives at most i32")
    for part, what in ((multiplier, "multiplier"), (shift, "shift"), (zero, "output zero point")):
        _spreads(part, value.shape, f"the {what}")
    return tile(attrs["dtype"], value.shape)


def primitive(attrs: Attrs, first: Type, *others: Type) -> Type:
    _tiles(first, *others)
    kind, dtype = attrs["kind"], attrs["dtype"]
    need(kind in PRIMITIVES, "kind is one of {}", ", ".join(PRIMITIVES))
    arity = PRIMITIVES[kind].arity
    need(1 + len(others) == arity, "{} takes {} operands", kind, arity)
    need(kind != "copy" or first.dtype is dtype, "a copy keeps its type")
    need(kind != "bitcast" or first.dtype.bits == dtype.bits, "a bitcast keeps its size")
    return tile(dtype, broadcast(first.shape, *(t.shape for t in others)))


def guard(attrs: Attrs, failed: Type, value: Type | None = None) -> Type:
    _tiles(failed, value := value or failed)
    return tile(value.dtype, broadcast(failed.shape, value.shape))


def view(attrs: Attrs, source: Type) -> Type:
    _tiles(source)
    return tile(source.dtype, _window(attrs, source).shape)


def _widths(given: Any, rank: int) -> Widths:
    pairs = all(type(pair) is tuple and len(pair) == 2 for pair in given)
    sound = pairs and all(are_sizes(*pair) for pair in given)
    need(sound and len(given) == rank, f"{given} is not a pair of widths for each of {rank} axes")
    return tuple(given)


def pad(attrs: Attrs, source: Type, fill: Type) -> Type:
    _tiles(source, fill)
    need(fill == tile(source.dtype, ()), f"{source} is padded with one {source.dtype}, not {fill}")
    widths = _widths(attrs["widths"], len(source.shape))
    return tile(source.dtype, padded_shape(source.shape, widths))


def concat(attrs: Attrs, first: Type, *others: Type) -> Type:
    _tiles(first, *others)
    axis = attrs["axis"]
    need(0 <= axis < len(first.shape), "{} has no axis {}", first, axis)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for other in others:
        alike = other.dtype is first.dtype and len(other.shape) == len(first.shape)
        rest = other.shape[:axis] + other.shape[axis + 1 :]
        alike = alike and all(map(agree, before + after, rest))
        need(alike, "{} and {} cannot be joined along axis {}", first, other, axis)
    return tile(first.dtype, (*before, sum(t.shape[axis] for t in (first, *others)), *after))


def gather(attrs: Attrs, table: Type, indices: Type) -> Type:
    _tiles(table, indices)
    # An instruction may have a table for each row of the indices.
    by_row = "instruction" in attrs and table.shape[:-1] == indices.shape[:1] == indices.shape[:-1]
    is_table = (len(table.shape) == 1 or by_row) and table.shape[-1]
    need(is_table, "a table has one axis and is not empty: {}", table)
    need(indices.dtype is i32, "indices are i32, not {}", indices.dtype)
    return tile(table.dtype, indices.shape)


def lookup(attrs: Attrs, table: Type, rows: Type) -> Type:
    _tiles(table, rows)
    need(len(table.shape) == 2 and table.shape[0], "a table is a matrix with rows, not {}", table)
    need(rows.dtype is i32 and rows.shape[1:] == (1,), "rows are a column of i32, not {}", rows)
    return tile(table.dtype, (rows.shape[0], table.shape[1]))


def _product_types(total: DType, a: Type, b: Type, zeros: tuple[Type, ...]) -> None:
    _tiles(a, b, *zeros)
    if total.is_float:
        alike = a.dtype is b.dtype and a.dtype.is_float and a.dtype.bits <= max(total.bits, 32)
        need(alike, "{} times {} does not sum into {}", a.dtype, b.dtype, total)
        need(not zeros, "floats have no zero points")
    else:
        need(total in (i32, i64), "an integer accumulator is i32 or i64, not {}", total)
        integers = all(t.dtype.is_integer for t in (a, b, *zeros))
        need(integers, "{} times {} does not sum into {}", a.dtype, b.dtype, total)
    need(len(zeros) in (0, 2), "there is one zero point for each operand")


def _product_shape(total: DType, a: Type, b: Type, zeros: tuple[Type, ...]) -> Shape:
    need(min(len(a.shape), len(b.shape)) >= 2, "the operands must be matrices")
    need(
        agree(a.shape[-1], b.shape[-2]),
        "the operands are {} and {}, but the first needs as many columns as the second has rows",
        a,
        b,
    )
    _product_types(total, a, b, zeros)
    if zeros:
        _spreads(zeros[0], (*a.shape[:-1], 1), "the first zero point")
        _spreads(zeros[1], (*b.shape[:-2], 1, b.shape[-1]), "the second zero point")
    return (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _initial(init: Type, dtype: DType, shape: Shape) -> None:
    _tiles(init)
    # An integer start may be wider than the sum: only the total has to fit.
    suits = init.dtype is dtype or (dtype is i32 and init.dtype is i64)
    need(suits, "the initial value is {}, not {}", init.dtype, dtype)
    _spreads(init, shape, "the initial value")


def contract(attrs: Attrs, init: Type, a: Type, b: Type, *zeros: Type) -> Type:
    total = attrs["dtype"]
    shape = _product_shape(total, a, b, zeros)
    _initial(init, total, shape)
    return tile(total, shape)


def _real(attrs: Attrs, rank: int) -> tuple[Shape, ...]:
    given: tuple[Shape, ...] = attrs.get("real", ())
    are_ranges = all(type(part) is tuple and len(part) == 3 and are_sizes(*part) for part in given)
    is_sound = are_ranges and len(given) == rank and attrs["dtype"].is_float
    need(is_sound or "real" not in attrs, "real has a start, stop and step for each axis of floats")
    return given


def conv(attrs: Attrs, init: Type, x: Type, w: Type, *zeros: Type) -> Type:
    total, groups, rank = attrs["dtype"], attrs["groups"], len(x.shape) - 2
    _product_types(total, x, w, zeros)
    need(rank > 0 and len(w.shape) == len(x.shape), "{} is no filter for {}", w, x)
    steps = attrs["strides"], attrs["dilations"], w.shape[1:-1]
    sound = all(
        len(given) == rank and all(type(n) is int and n > 0 for n in given) for given in steps
    )
    need(sound, "strides, dilations and the filter need a positive size for each of {} axes", rank)
    fits = groups > 0 and x.shape[-1] == groups * w.shape[-1] and w.shape[0] % groups == 0
    need(fits, "the channels of {} and {} do not make {} groups", x, w, groups)
    for zero, shape in zip(zeros, ((), w.shape[:1]), strict=False):
        _spreads(zero, shape, "a zero point")
    _initial(init, total, w.shape[:1])
    for places, extent in zip(_real(attrs, rank), x.shape[1:-1], strict=False):
        need(
            are_sizes(places[1] - places[0], extent - places[1], places[2] - 1),
            "a pixel is outside the image",
        )
    image = padded_shape(x.shape[1:-1], _widths(attrs["padding"], rank))
    extents = map(slid_extent, image, w.shape[1:-1], attrs["strides"], attrs["dilations"])
    return tile(total, (x.shape[0], *extents, w.shape[0]))


def _combines(attrs: Attrs, dtype: DType) -> None:
    need(attrs["fn"] in ("add", "mul", "max", "min"), "fn is add, mul, max or min")
    need(dtype in (f32, f64, i32, i64), "{} is not combined as it is; cast it first", dtype)
    is_float_sum = attrs["fn"] == "add" and dtype.is_float
    need(is_float_sum or not attrs.get("logarithmic"), "only a float sum is logarithmic")
    is_bounded = is_float_sum and not attrs.get("logarithmic")
    need(is_bounded == ("name" in attrs), "a plain float sum has a name, and nothing else does")


def _is(given: Type, dtype: DType, shape: Shape, what: str) -> None:
    fits = len(given.shape) == len(shape) and all(map(agree, given.shape, shape))
    need(given.kind == "tile" and given.dtype is dtype and fits, "{} cannot be {}", what, given)


def _sizes(given: Type, rank: int) -> Shape:
    need(given.kind == "tile" and len(given.shape) == rank, "{} needs {} axes", given, rank)
    return given.shape


def scan(attrs: Attrs, x: Type) -> Type:
    _combines(attrs, x.dtype)
    return tile(x.dtype, _sizes(x, 3))


def scatter(attrs: Attrs, matrix: Type, places: Type, updates: Type) -> Type:
    (_, width), (count,) = _sizes(matrix, 2), _sizes(places, 1)
    _is(places, i32, (count,), "the places")
    _is(updates, matrix.dtype, (count, width), "the updates")
    need("fn" in attrs or not attrs, "only a sum has a name or a result")
    if "fn" in attrs:
        _combines(attrs, matrix.dtype)
    return matrix


def argsort(attrs: Attrs, keys: Type) -> Type:
    (rows, length), result = _sizes(keys, 2), tile(i32, _shape(attrs))
    need(keys.dtype in (f32, f64, i32, i64), "{} is not sorted as it is; cast it first", keys.dtype)
    is_part = _sizes(result, 2)[0] == rows and least(length - result.shape[1]) >= 0
    need(is_part, "{} has no order of shape {}", keys, result.shape)
    return result


def suppress(
    attrs: Attrs, corners: Type, scores: Type, candidates: Type, limit: Type, overlap: Type
) -> Type:
    """Of the `candidates` best boxes of each class, it keeps up to `limit` that are apart."""
    (batch, classes, boxes), result = _sizes(scores, 3), tile(i32, _shape(attrs))
    _is(scores, f32, scores.shape, "the scores")
    _is(corners, f32, (batch, boxes, 4), "the corners")
    _is(candidates, i32, (batch, classes), "the numbers of candidates")
    _is(limit, i32, (), "the limit")
    _is(overlap, f32, (), "the most overlap")
    need(least(_sizes(result, 1)[0]) > 0, "the result needs room for its count")
    return result


CELLS = {"rnn": (1, 1), "gru": (3, 2), "lstm": (4, 3)}
"""How many gates and activations each kind has."""


def recurrence(attrs: Attrs, inputs: Type, hidden: Type, weights: Type, *extras: Type) -> Type:
    """`inputs` has each step's terms for the gates, which are added to `hidden @ weights`."""
    cell, names, dtype = attrs["cell"], attrs["extras"], hidden.dtype
    (gates, activations), steps = CELLS[cell.partition("_")[0]], _sizes(inputs, 4)[0]
    ways, batch, size = _sizes(hidden, 3)
    need(dtype in (f32, f64) and least(size) > 0, "the state cannot be {}", hidden)
    _is(inputs, dtype, (steps, ways, batch, gates * size), "the inputs")
    _is(weights, weights.dtype, (ways, size, gates * size), "the weights")
    need(len(attrs["backwards"]) == len(attrs["activations"]) == ways, "a direction is missing")
    need({*map(type, attrs["backwards"])} <= {bool}, "backwards has truth values")
    for own in attrs["activations"]:
        known = [each[0] for each in own if [*map(type, each)] == [str, float, float]]
        is_sound = len(known) == len(own) == activations and {*known} <= {*get_args(ActivationName)}
        need(is_sound, "{} are not the activations of {}", own, cell)

    choices: dict[str, tuple[DType, Shape]] = {"mask": (boolean, (steps, batch, 1))}
    if gates == 4:
        choices |= {"memory": (dtype, hidden.shape), "peepholes": (dtype, (ways, 3, size))}
    if cell == "gru_reset_after":
        choices["bias"] = dtype, (ways, 1, size)
    if weights.dtype.is_integer:
        need(weights.dtype.bits == 8 and dtype is f32, "quantised weights have 8 bits, for f32")
        columns = ways, 1, gates * size
        choices |= {"scale": (f32, columns), "zero": (weights.dtype, columns)}
    else:
        _product_types(dtype, weights, weights, ())
    is_listed = choices.keys() - {"mask", "peepholes"} <= {*names} <= choices.keys()
    need(is_listed and len(names) == len(extras), "the extras of {} are {}", cell, list(choices))
    for name, extra in zip(names, extras, strict=True):
        _is(extra, *choices[name], f"the {name}")
    return tile(dtype, (steps + 1 + ("memory" in names), *hidden.shape))


def alloc(attrs: Attrs) -> Type:
    layout = attrs.get("layout")
    need(layout is None or len(attrs["shape"]) >= 2, "only matrices are packed")
    return Type("buffer", attrs["dtype"], _shape(attrs), layout)


def load(attrs: Attrs, source: Type) -> Type:
    need(source.kind == "buffer", "load reads a buffer")
    return tile(source.dtype, _window(attrs, source).shape)


def store(attrs: Attrs, target: Type, value: Type) -> None:
    need(target.kind == "buffer", "store writes a buffer")
    _tiles(value)
    need(value.dtype is target.dtype, "{} is stored into {}", value.dtype, target.dtype)
    window = _window(attrs, target)
    need(window.size == 0 or not window.repeats, "a broadcast view cannot be written")
    need(not window.may_overlap, "a window that overlaps itself cannot be written")
    _spreads(value, window.shape, "the stored value")
    is_index = value.dtype is i64 and not window.shape and not attrs.get("atomic")
    need(is_index or "binds" not in attrs, "only a plain store of one i64 binds a symbol")


def cache_op(attrs: Attrs, cached: Type) -> None:
    need(cached.kind == "buffer", "only a buffer is flushed or evicted")
    _window(attrs, cached)


def copy(attrs: Attrs, source: Type) -> Type:
    _tiles(source)
    return source


def acc(attrs: Attrs, init: Type) -> Type:
    shape = _shape(attrs)
    need(len(shape) == 2, "an accumulator is a matrix, but its shape is given as {}", shape)
    _initial(init, attrs["dtype"], shape)
    return Type("acc", attrs["dtype"], shape)


def mma(attrs: Attrs, total: Type, a: Type, b: Type, *zeros: Type) -> Type:
    need(total.kind == "acc", "mma adds into an accumulator")
    need(a.shape[:-2] == b.shape[:-2], f"mma takes two matrices or equal stacks, not {a} and {b}")
    need(len(a.shape) < 3 or "phase" not in attrs, "a stack has no phase; loop over its matrices")
    need(all(len(zero.shape) < 3 for zero in zeros), "the matrices of a stack share zero points")
    shape = _product_shape(total.dtype, a, b, zeros)[-2:]
    need(shape == total.shape, "a product of shape {} is added into {}", shape, total)
    return total


def fold(attrs: Attrs, total: Type, rows: Type) -> Type:
    need(total.kind == "acc", "fold adds into an accumulator")
    _tiles(rows)
    integers = total.dtype.is_integer and rows.dtype.is_integer
    floats = total.dtype in (f32, f64) and rows.dtype is total.dtype
    need(integers or floats, "fold takes integers, or f32 or f64 as its accumulator has them")
    need(attrs.get("fn", "max") in ("max", "min"), "fn is max or min, or left out to add")
    need(len(rows.shape) == 2, "fold takes a matrix")
    shape = (1, rows.shape[1]) if attrs.get("columns") else (rows.shape[0], 1)
    need(total.shape == shape, "sums of shape {} are added into {}", shape, total)
    return total


def drain(attrs: Attrs, total: Type) -> Type:
    need(total.kind == "acc", "drain takes an accumulator")
    return tile(total.dtype, total.shape)


def of_floats(attrs: Attrs, x: Type) -> Type:
    need(x.kind == "tile" and x.dtype.is_float, f"{x} is not a tile of floats")
    return tile(computed_in(x.dtype), x.shape)


def _names(attrs: Attrs, sums: int) -> None:
    need([*map(type, attrs["names"])] == [str] * sums, f"names must have {sums} strings")


def normalizing(sums: int, attrs: Attrs, x: Type) -> Type:
    _names(attrs, sums)
    need(0 <= attrs.get("eps", 0) < inf, "eps must be finite, and not negative")
    reduce(attrs | {"fn": "add"}, result := of_floats(attrs, x))
    return result


def attention(attrs: Attrs, q: Type, k: Type, v: Type, *others: Type) -> Type:
    _names(attrs, 3)
    masks = [x for x in others if not ("kernel" in attrs and x.dtype.is_integer)]
    need(len(masks) < 2, "attention takes one mask at most")
    zero = tile(of_floats(attrs, q).dtype, ())
    scores = contract({"dtype": zero.dtype}, zero, q, k)
    for mask in masks:
        suits = mask.kind == "tile" and mask.dtype in (boolean, zero.dtype)
        need(suits and broadcasts_to(mask.shape, scores.shape), f"{mask} is no mask for {scores}")
    need(of_floats(attrs, v).dtype is zero.dtype, f"{q} and {v} are not summed in one type")
    return contract({"dtype": zero.dtype}, zero, tile(v.dtype, scores.shape), v)


def pool(attrs: Attrs, x: Type) -> Type:
    rank, steps = len(x.shape), (attrs["sizes"], attrs["strides"], attrs["dilations"])
    sound = all([type(n) is int and n > 0 for n in given] == [True] * rank for given in steps)
    need(sound and rank, f"sizes, strides and dilations need a positive number for {rank} axes")
    padded = pad({"widths": attrs["padding"]}, x, tile(x.dtype, ()))
    summed = computed_in(x.dtype) if x.dtype.is_float or attrs["fn"] != "add" else i64
    reduce(attrs | {"axes": ()}, tile(summed, ()))
    shape = Window.sliding(padded.shape, *steps).shape[:rank]
    return tile(summed if attrs["fn"] == "add" else x.dtype, shape)


def _scaled(attrs: Attrs, x: Type, codes: DType, scale: Type, zero: Type | None) -> Type:
    fits = (t.kind == "tile" and broadcasts_to(t.shape, x.shape) for t in (x, scale, zero or x))
    need(all(fits), "the scale and the zero point must be tiles that broadcast to the first")
    need(scale.dtype in (f32, f64), "a scale is f32 or f64")
    need(codes is not boolean, "truth values are not quantised")
    suits = not zero or (zero.dtype is codes and codes not in (i32, i64))
    need(suits, "a zero point has the quantised type, which may not be i32 or i64")
    return tile(attrs["dtype"], x.shape)


def quantize(attrs: Attrs, x: Type, scale: Type, zero: Type | None = None) -> Type:
    dtype = attrs["dtype"]
    need(dtype.is_float or attrs.get("saturate"), "quantize to integers needs saturate=True")
    return _scaled(attrs, x, dtype, scale, zero)


def dequantize(attrs: Attrs, x: Type, scale: Type, zero: Type | None = None) -> Type:
    need(attrs["dtype"].is_float, "dequantize gives floats")
    return _scaled(attrs, x, x.dtype, scale, zero)
