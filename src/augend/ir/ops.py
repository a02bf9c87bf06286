"""The op table: each op's levels, attributes, type rule and NumPy meaning.

Integer ops are exact: a result that does not fit its type is an error, unless the op says `wrap`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from types import UnionType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from augend.ir import block_rules, field_rules, meanings, offset_rules, type_rules
from augend.ir.attributes import Attrs, OpName
from augend.ir.core import LEVELS, Level, Op, Type
from augend.ir.index import Index
from augend.ir.scalar import SCALARS
from augend.ir.sizes import Size
from augend.numerics.dtypes import Array

Kind = Literal["pure", "elementwise", "composite", "routine", "write", "control"]


class OpSpec(NamedTuple):
    levels: tuple[Level, ...]
    attributes: tuple[str, ...]
    """In the order in which they are printed."""
    required: frozenset[str]
    type_rule: Callable[..., Type | None]
    meaning: Callable[..., Array | None]
    kind: Kind


def _op(
    levels: tuple[Level, ...],
    signature: str,
    type_rule: Callable[..., Type | None] = lambda *_: None,
    meaning: Callable[..., Array | None] = lambda *_: None,
    kind: Kind = "pure",
) -> OpSpec:
    """`signature` names fields of `Attrs`. Those after a slash are optional."""
    required, _, optional = (part.split() for part in signature.partition("/"))
    return OpSpec(levels, (*required, *optional), frozenset(required), type_rule, meaning, kind)


_GRAPH: tuple[Level, ...] = ("graph",)
_UNPLACED: tuple[Level, ...] = ("graph", "tile")
_LOOPED: tuple[Level, ...] = ("tile", "engine")
_ENGINE: tuple[Level, ...] = ("engine",)

_FORMATS = "result algorithm given formats imprecise"
_BLOCKS = "shape bits block zero"
_LEGAL = "ranges instruction"


def _composite(signature: str, type_rule: Callable[..., Type]) -> OpSpec:
    """Its meaning is its decomposition, in `lang/decompositions.py`."""
    return _op(_GRAPH, signature, type_rule, kind="composite")


OPS: dict[OpName, OpSpec] = {
    "const": _op(LEVELS, "value dtype shape", type_rules.const, meanings.const),
    "index": _op(LEVELS, "value dtype shape", type_rules.index, meanings.index),
    # Counts from 0, for a length that is known only at run time.
    "arange": _op(_GRAPH, "dtype shape", type_rules.arange, meanings.arange),
    "map": _op(
        LEVELS, f"fn / check wrap wide {_LEGAL}", type_rules.map_, meanings.map_, "elementwise"
    ),
    # A cast with a `name` gives that sum of products the type in which it has to fit. With an
    # `axis` too, it only marks a kernel's running sums for the report.
    "cast": _op(
        LEVELS,
        "dtype / saturate truncate what name axis result check wrap wide auto summed promoted "
        f"limits {_LEGAL}",
        type_rules.cast,
        meanings.cast,
        "elementwise",
    ),
    # The same bits, as another type of their size.
    "bitcast": _op(
        LEVELS, "dtype / instruction", type_rules.bitcast, meanings.bitcast, "elementwise"
    ),
    # Passes its operand on, and raises if an element is outside the limits.
    "require": _op(
        LEVELS,
        f"low high what / stated check {_LEGAL}",
        type_rules.require,
        meanings.require,
        "elementwise",
    ),
    "rescale": _op(
        LEVELS, f"dtype rounding / {_LEGAL}", type_rules.rescale, meanings.rescale, "elementwise"
    ),
    # A vector instruction whose meaning is in `ir/primitives.py`.
    "primitive": _op(
        _ENGINE,
        "kind dtype / wrap instruction",
        type_rules.primitive,
        meanings.primitive,
        "elementwise",
    ),
    # Raises if any element of its first operand is not zero, and passes its last operand on.
    "guard": _op(
        _ENGINE,
        "what problem check / overflow instruction",
        type_rules.guard,
        meanings.guard,
        "elementwise",
    ),
    "view": _op(_UNPLACED, "window", type_rules.view, meanings.window),
    # Operands: the initial value, a, b and, for integers, perhaps their zero points.
    "contract": _op(
        _GRAPH, f"dtype name / {_FORMATS} kernel", type_rules.contract, meanings.contract
    ),
    # The same operands, with channels last. Padding makes no term, even with an infinite weight.
    "conv": _op(
        _GRAPH,
        f"dtype name strides padding dilations groups / {_FORMATS} kernel winograd padded limits "
        "real tile_side",
        type_rules.conv,
        meanings.conv,
    ),
    # Operands: an array, and the one value around it.
    "pad": _op(_GRAPH, "widths / dense", type_rules.pad, meanings.pad),
    "concat": _op(_GRAPH, "axis", type_rules.concat, meanings.concat),
    # Operands: a table of one axis, and indices. One outside it takes the nearest end.
    "gather": _op(LEVELS, "/ instruction", type_rules.gather, meanings.gather),
    # Operands: a matrix, and a column of row numbers that are all within it. Gives those rows.
    "lookup": _op(LEVELS, "", type_rules.lookup, meanings.lookup),
    # Operands: an array and an offset, by which the window moves along its first axis. It must stay
    # inside. An update has the window's new elements too, and gives the whole array.
    "dynamic_slice": _op(_LOOPED, "window", offset_rules.dynamic_slice, meanings.dynamic_slice),
    "dynamic_update": _op(_LOOPED, "window", offset_rules.dynamic_update, meanings.dynamic_update),
    # The reduced axes stay, with one element.
    "reduce": _op(
        _UNPLACED, "fn axes name / at_once what result", type_rules.reduce, meanings.reduce
    ),
    # A routine is a loop with a kernel of its own, which takes and gives whole arrays in memory.
    # Running results along the middle one of three axes. A float sum with a `name` is reported.
    "scan": _op(
        _GRAPH, "fn / logarithmic wrap name result", type_rules.scan, meanings.scan, "routine"
    ),
    # Operands: a matrix, row numbers, and a row for each. In order, these replace the matrix's
    # rows or are combined with them by `fn`. One whose number is outside the matrix is dropped.
    "scatter": _op(_GRAPH, "/ fn name result", type_rules.scatter, meanings.scatter, "routine"),
    # The first places of each row's stable order, in which NaN is the largest number.
    "argsort": _op(_GRAPH, "shape / descending", type_rules.argsort, meanings.argsort, "routine"),
    # Non-maximum suppression. Gives the flat places of the chosen scores, zeros, and their count.
    "suppress": _op(_GRAPH, "shape", type_rules.suppress, meanings.suppress, "routine"),
    # Gives the hidden state after each step, and then the last states. Its meaning is the step in
    # `lang/cells.py`, repeated.
    "recurrence": _op(
        _GRAPH,
        "cell backwards activations extras name / clip wide imprecise",
        type_rules.recurrence,
        kind="routine",
    ),
    "softmax": _composite("axes names / result", partial(type_rules.normalizing, 1)),
    # A norm's scale and bias are ops of their own.
    "layer_norm": _composite("axes eps names / what result", partial(type_rules.normalizing, 2)),
    "rms_norm": _composite("axes eps names / result", partial(type_rules.normalizing, 1)),
    "gelu": _composite("/ approximate", type_rules.of_floats),
    # Operands: queries, transposed keys, values and perhaps a mask. Batches broadcast. One that
    # stays whole has the `sizes` of its blocks, and its causal `kernel` takes integers as well.
    "attention": _composite(
        "scale names / causal trailing fill zero_if_masked zero_if_nan result formats imprecise "
        "sizes kernel",
        type_rules.attention,
    ),
    # Reduces a box that slides along every axis. Padding makes no term.
    "pool": _composite("fn sizes strides padding dilations name / what result", type_rules.pool),
    # Operands: an array, a scale in the type of the arithmetic, and perhaps a zero point.
    "quantize": _composite("dtype / saturate", type_rules.quantize),
    "dequantize": _composite("dtype", type_rules.dequantize),
    # Operands: rows of activations, or the numbers of columns, and then the packed parts of a
    # block-scaled matrix. On a CPU the product stays one op, of fewer rows and panels, to the end.
    "block_matmul": _op(
        LEVELS,
        f"{_BLOCKS} name / table extras rounds result formats kernel",
        block_rules.block_matmul,
        kind="composite",
    ),
    "block_lookup": _composite(f"{_BLOCKS} / table extras", block_rules.block_lookup),
    # The product as an NPU takes it. Its `sizes` are the rows and the terms of a step.
    "field_matmul": _op(
        _GRAPH,
        f"{_BLOCKS} name kernel sizes / table extras rounds result formats",
        field_rules.field_matmul,
        field_rules.multiplied,
    ),
    "alloc": _op(
        LEVELS,
        "dtype shape / layout memory unit address arena slot pitch resident ring spilled",
        type_rules.alloc,
        meanings.alloc,
    ),
    "load": _op(LEVELS, "window", type_rules.load, meanings.window),
    "store": _op(
        LEVELS,
        "window / atomic binds what check through lane unit phase neighbours",
        type_rules.store,
        meanings.store,
        "write",
    ),
    # The same tile, to be held in memory. A later pass decides where and how early.
    "copy": _op(("tile",), "/ layout", type_rules.copy, meanings.copy),
    "acc": _op(_LOOPED, "dtype shape / name reach", type_rules.acc, meanings.acc),
    # a and b may be equal stacks of matrices, whose products are added in order.
    "mma": _op(
        _LOOPED,
        "/ phase ranges instruction imprecise wide pieces streamed unpacks",
        type_rules.mma,
        meanings.mma,
    ),
    # Adds up each row, or with `columns` each column. `fn` may be max or min instead.
    "fold": _op(_LOOPED, "/ columns fn instruction", type_rules.fold, meanings.fold),
    "drain": _op(_LOOPED, "/ phase wrap", type_rules.drain, meanings.drain),
    # Synchronisation between an NPU's queues. In program order these do nothing. Without `unit`, an
    # event between the two sides of a core involves every unit.
    "signal": _op(_ENGINE, "lane to event / unit", kind="write"),
    "wait": _op(_ENGINE, "lane source event / unit", kind="write"),
    # A fence waits until its queue has finished all that it has started. A barrier waits for all
    # queues of all cores or, with `workers`, of one core's workers.
    "fence": _op(_ENGINE, "lane / unit", kind="write"),
    "barrier": _op(_ENGINE, "/ workers", kind="write"),
    # The queue's cache writes back the lines under a window. An eviction also drops them.
    "flush": _op(_ENGINE, "window lane", type_rules.cache_op, kind="write"),
    "evict": _op(_ENGINE, "window lane", type_rules.cache_op, kind="write"),
    # These have blocks, whose yields give the types and the values of their results.
    "for": _op(_LOOPED, "spans / parallel cores workers grid", kind="control"),
    "if": _op(_LOOPED, "condition", kind="control"),
    # Runs once, when the program is loaded.
    "setup": _op(_LOOPED, "", kind="control"),
    # One store, tiled into independent blocks: none writes an outer element that another uses.
    "job": _op(_LOOPED, "", kind="control"),
    # Holds a whole kernel that binds a symbol outside any loop, so that it stays one step.
    "scope": _op(_LOOPED, "", kind="control"),
    # Fused steps that each need only their own row of the others' results, and their stores.
    "rows": _op(_GRAPH, "", kind="control"),
}

REGIONS: tuple[OpName, ...] = ("setup", "job", "rows", "scope")
"""The ops that IR text writes as `with op.name():`."""


def is_product(op: Op) -> bool:
    """Whether it is a graph's sum of products."""
    return op.name in ("contract", "conv")


def takes_epilogue(op: Op) -> bool:
    """Whether a library kernel computes it, and can apply elementwise steps to its result."""
    return is_product(op) or op.name in ("attention", "block_matmul", "field_matmul")


def has_mma(op: Op) -> bool:
    """Whether it is an `mma`, or has one in its blocks."""
    return any(part.name == "mma" for part in op.walk())


def terms_of(op: Op) -> int:
    """How many terms a product or a fold adds to each of its sums."""
    shape = op.operands[1].shape
    if op.name == "conv":
        return prod(op.operands[2].shape[1:])
    return prod(shape[: -2 if op.name == "mma" else 0]) * shape[-1 - bool(op.attrs.get("columns"))]


def is_elementwise(op: Op) -> bool:
    return OPS[op.name].kind == "elementwise"


def is_composite(op: Op) -> bool:
    return OPS[op.name].kind == "composite"


def is_routine(op: Op) -> bool:
    return OPS[op.name].kind == "routine"


def may_fail(op: Op) -> bool:
    """Whether an op's types alone leave room for a value outside its limits."""
    # An instruction that does not wrap is only chosen where its result has been proved to fit.
    if op.attrs.get("wrap") or op.attrs.get("instruction", "scalar") != "scalar":
        return "check" in op.attrs and "wrap" not in op.attrs
    match op.name:
        case "map":
            return op.result.dtype.is_integer and SCALARS[op.attrs["fn"]].may_overflow
        case "cast":
            source, dtype = op.operands[0].dtype, op.result.dtype
            widens = not source.is_float and dtype.holds(source.min, source.max)
            return dtype.is_integer and not widens and not op.attrs.get("saturate")
        case "store" if symbol := op.attrs.get("binds"):
            cast = op.operands[1].made_by("cast")
            source = (cast.operands[0] if cast else op.operands[1]).dtype
            return source.is_float or (symbol.low, symbol.high) != (
                Index(source.min),
                Index(source.max),
            )
        case "store":
            return bool(op.attrs.get("atomic")) and op.operands[0].dtype.is_integer
    return op.name == "require"


def _test_for(annotation: Any) -> Callable[[object], bool]:
    """Whether a value has an attribute's type. A type rule looks inside a tuple, if it must."""
    origin = get_origin(annotation)
    if origin is Literal:
        return get_args(annotation).__contains__
    choices = get_args(annotation) if origin is UnionType else (annotation,)
    kinds = tuple(get_origin(choice) or choice for choice in choices)
    return lambda value: isinstance(value, kinds)


_HAS_ITS_TYPE = {key: _test_for(annotation) for key, annotation in Attrs.__annotations__.items()}
_HAS_ITS_TYPE |= dict.fromkeys(("low", "high"), _test_for(int | Size))


def infer(name: OpName, attrs: Mapping[str, object], *operands: Type) -> Type | None:
    """The result type of an op without blocks, or `IllTyped`."""
    spec = OPS[name]
    for key, value in attrs.items():
        if key not in spec.attributes or not _HAS_ITS_TYPE[key](value):
            raise type_rules.IllTyped(f"{name} does not take {key}={value!r}")
    if not attrs.keys() >= spec.required:
        missing = spec.required - attrs.keys()
        raise type_rules.IllTyped(f"{name} needs {', '.join(sorted(missing))}")
    try:
        return spec.type_rule(attrs, *operands)
    except TypeError:
        raise type_rules.IllTyped(f"{name} does not take {len(operands)} operands") from None
