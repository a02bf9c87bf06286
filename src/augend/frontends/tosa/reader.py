"""From the bytes of a TOSA flatbuffer to its main graph. Fields go by their schema numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from augend.errors import InputError, UnsupportedError
from augend.frontends.limits import MAX_TOSA_RANK, shape_problem
from augend.frontends.names import quoted
from augend.frontends.tosa.flatbuffer import Flatbuffer, Table, damaged
from augend.frontends.tosa.graph import Declaration, Graph, Node, invalid, node_label


def _numbered(names: str) -> dict[int, str]:
    """Every enumeration starts at 1; 0 means that the value was not set."""
    return dict(enumerate(names.split(), 1))


OPERATORS = _numbered("""
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
    TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
    BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR
    MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT
    NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY
    REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE
    TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE MATMUL_T_BLOCK_SCALED
    CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
    SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE
    DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE
""")
TYPES = _numbered("""
    bool i4 i8 i16 i32 i48 f32 f16 bf16 shape fp8_e4m3fn fp8_e5m2
    fp6_e2m3 fp6_e3m2 fp4_e2m1 fp8_ue8m0 i64 mxint8
""")
_NAN_MODES = _numbered("PROPAGATE IGNORE")
_ROUNDING_MODES = _numbered("SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND")


def _one_of(names: Mapping[int, str]) -> Callable[[Table, int], str]:
    return lambda table, field: names.get(table.int32(field), "unknown")


_Fields: TypeAlias = dict[str, Callable[[Table, int], Any]]

_AXIS: _Fields = {"axis": Table.int32}
_NAN_MODE: _Fields = {"nan_mode": _one_of(_NAN_MODES)}
_ACCUMULATOR: _Fields = {"acc_type": _one_of(TYPES)}
_PRODUCTS: _Fields = {"local_bound": Table.flag, **_ACCUMULATOR}
_POOL: _Fields = dict.fromkeys(("kernel", "stride", "pad"), Table.int32s)
_CONVOLUTION: _Fields = {**dict.fromkeys(("pad", "stride", "dilation"), Table.int32s), **_PRODUCTS}

ATTRIBUTES: dict[str, _Fields] = {
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"), _CONVOLUTION),
    **dict.fromkeys(("CONCAT", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_SUM", "REVERSE"), _AXIS),
    **dict.fromkeys(("ARGMAX", "REDUCE_MAX", "REDUCE_MIN"), _AXIS | _NAN_MODE),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), _NAN_MODE),
    "ARITHMETIC_RIGHT_SHIFT": {"round": Table.flag},
    "AVG_POOL2D": _POOL | _ACCUMULATOR,
    "CLAMP": {"min_val": Table.raw, "max_val": Table.raw, **_NAN_MODE},
    "MAX_POOL2D": _POOL | _NAN_MODE,
    "TRANSPOSE": {"perms": Table.int32s},
    "TRANSPOSE_CONV2D": {"out_pad": Table.int32s, "stride": Table.int32s, **_PRODUCTS},
    "RESCALE": {
        "scale32": Table.flag,
        "rounding_mode": _one_of(_ROUNDING_MODES),
        "per_channel": Table.flag,
        "input_unsigned": Table.flag,
        "output_unsigned": Table.flag,
    },
}
"""How to read each operator's attributes, in the order of their fields."""

_DYNAMIC = -1


def read_graph(data: bytes) -> Graph:
    file = Flatbuffer(data)
    root = Table(file, file.follow(0))
    _check_version(root.table(0))
    # Other regions and blocks are the bodies of control flow operators.
    block = _main(_main(root.tables(1), "region").tables(1), "block")
    declared: dict[str, Declaration] = {}
    tensors = (_tensor(table, file) for table in block.tables(2))
    for tensor in (*tensors, *map(_shape_value, block.tables(5))):
        if declared.setdefault(tensor.name, tensor) is not tensor:
            raise invalid(f"tensor {quoted(tensor.name)} is declared twice")
    return Graph(
        nodes=tuple(_node(table, declared) for table in block.tables(1)),
        inputs=_look_up(block.strings(3), declared, "the graph's inputs"),
        outputs=_look_up(block.strings(4), declared, "the graph's outputs"),
    )


def _check_version(version: Table | None) -> None:
    major, minor = (version.int32(0, -1), version.int32(1, -1)) if version else (-1, -1)
    if min(major, minor) < 0:
        raise damaged("it states no TOSA version")
    if (major, minor) != (1, 0):
        raise UnsupportedError(
            f"the file is TOSA {major}.{minor}, and Augend reads TOSA 1.0; export it for that "
            "version (with Arm's serializer: targetMajor=1, targetMinor=0, targetDraft=False)"
        )


def _main(tables: list[Table], what: str) -> Table:
    if not tables:
        raise damaged(f"it has no {what}")
    return next((table for table in tables if table.string(0) == "main"), tables[0])


def _tensor(table: Table, file: Flatbuffer) -> Declaration:
    name, extents, code = table.string(0), table.int32s(1), table.int32(2)
    if code not in TYPES:
        raise invalid(f"tensor {quoted(name)} has the unknown type number {code}")
    if problem := shape_problem([1 if n == _DYNAMIC else n for n in extents], MAX_TOSA_RANK):
        raise InputError(f"tensor {quoted(name)} {problem}; correct the model or export it again")
    is_variable, is_unranked = table.flag(4), table.flag(5)
    shape = None if is_unranked else tuple(None if n == _DYNAMIC else n for n in extents)
    # A writer may put the values after the flatbuffer; offsets 0 and 1 say that it did not.
    offset = table.uint64(7)
    data = file.span(offset, table.uint64(8)) if offset > 1 else table.raw(3)
    return Declaration(name, TYPES[code], shape, data, is_variable)


def _shape_value(table: Table) -> Declaration:
    name, rank = table.string(0), table.int32(1)
    if rank < 0:
        raise invalid(f"shape {quoted(name)} has rank {rank}")
    return Declaration(name, "shape", (rank,), table.raw(2))


def _node(table: Table, declared: Mapping[str, Declaration]) -> Node:
    code, inputs, outputs = table.int32(0), table.strings(3), table.strings(4)
    if code not in OPERATORS:
        raise invalid(f"{node_label('operator', outputs)} has the unknown number {code}")
    operator = OPERATORS[code]
    label, attributes = node_label(operator, outputs), {}
    if fields := ATTRIBUTES.get(operator):
        # Attribute tables are numbered like their operators.
        values = table.table(2) if table.uint8(1) == code else None
        if values is None:
            raise invalid(f"{label}: its attributes are missing")
        attributes = {name: read(values, n) for n, (name, read) in enumerate(fields.items())}
    operands, results = _look_up(inputs, declared, label), _look_up(outputs, declared, label)
    return Node(label, operator, operands, results, attributes)


def _look_up(
    names: Iterable[str], declared: Mapping[str, Declaration], user: str
) -> tuple[Declaration, ...]:
    try:
        return tuple(declared[name] for name in names)
    except KeyError as error:
        raise invalid(f"{user}: tensor {quoted(error.args[0])} is not declared") from None
