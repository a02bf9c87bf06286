"""Finds the instructions that a record lists for a vector op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from augend.ir import Op, Shape, Window
from augend.numerics.dtypes import DType, f32, i32
from augend.targets.record import Evidence, Fabric, VectorOp

FREE, SCALAR = "free", "scalar"
"""The mnemonics of what takes no instruction, and of a loop that takes one element at a time."""

FORMS = {
    "t": "a tile with dense rows",
    "g": "a tile with gaps in its rows",
    "k": "a tile that skips rows",
    "T": "a transposed tile",
    "r": "a row, repeated",
    "c": "a column, repeated",
    "e": "an element, repeated",
    "x": "a tile in any partitions",
    "s": "a constant",
    "i": "a loop index",
}
COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne", "mul_high"})

_SCALAR_STEPS = {
    "rescale": 10, "exp": 30, "log": 40, "tanh": 40, "erf": 35, "div": 8, "sqrt": 8,
    "floordiv": 10, "mod": 10,
}  # fmt: skip
"""About how many steps a scalar loop takes for each element, where that is not one."""
_GUESSED = Evidence("guessed", "a count of the steps in the loop")

Listing = dict[tuple[str, DType], tuple[VectorOp, ...]]
_LISTINGS: dict[int, tuple[Sequence[VectorOp], Listing]] = {}
_MOST_LISTINGS = 64


def listing(fabric: Fabric) -> Listing:
    """The record's entries by name and type. Cached by identity, since a record is slow to hash."""
    entries = fabric.vector_ops
    if (known := _LISTINGS.get(id(entries))) is None:
        found: Listing = defaultdict(tuple)
        for entry in entries:
            for dtype in entry.types:
                found[entry.name, dtype] += (entry,)
        if len(_LISTINGS) >= _MOST_LISTINGS:
            _LISTINGS.clear()
        known = _LISTINGS[id(entries)] = entries, dict(found)
    return known[1]


def signature(function: Op) -> tuple[str, DType]:
    """The name and the type under which a record lists an op."""
    attrs, operands = function.attrs, function.operands
    if function.name == "map":
        return attrs["fn"], operands[-1].dtype
    name, dtype = attrs.get("kind", function.name), operands[function.name == "fold"].dtype
    if function.name == "fold":
        name = f"fold {attrs.get('fn', 'add')}" + " columns" * ("columns" in attrs)
    keeps_type = function.result.dtype is dtype or function.name in ("guard", "rescale")
    return name if keeps_type else f"{name} to {function.result.dtype}", dtype


def entries_for(function: Op, fabric: Fabric) -> tuple[VectorOp, ...]:
    """The entries with an op's meaning, whatever the forms of its operands."""
    ways = {"wraps"} if "wrap" in function.attrs else None
    ways = {"saturates", "clamps"} if "saturate" in function.attrs else ways
    if "truncate" in function.attrs or ("check" in function.attrs and function.name != "guard"):
        return ()
    if "saturate" in function.attrs and function.result.dtype.is_float:
        return ()
    entries = listing(fabric).get(signature(function), ())
    return tuple(e for e in entries if e.mnemonic != SCALAR and (not ways or e.overflow in ways))


def rough_steps(function: Op) -> int:
    """About how many plain steps an op takes, before it has been legalised."""
    return _SCALAR_STEPS.get(signature(function)[0], 1) + 2 * ("check" in function.attrs)


def scalar_entry(function: Op, fabric: Fabric) -> VectorOp | None:
    """The cost of an op in a scalar loop, or None if the chip cannot run one."""
    name, dtype = signature(function)
    for entry in listing(fabric).get((name, dtype), ()):
        if entry.mnemonic == SCALAR:
            return entry
    cycles = rough_steps(function) * fabric.timing.scalar_cycles
    return VectorOp(name, (dtype,), _GUESSED, mnemonic=SCALAR, cycles=cycles) if cycles else None


def rough_cycles(function: Op, fabric: Fabric) -> float:
    """For one element of an op that is not yet legalised, on a core with one processor."""
    if not fabric.has_one_processor:
        return 0
    name, dtype = signature(function)
    wide, known = f32 if dtype.is_float else i32, listing(fabric)
    # A third of a routine's steps are multiplies, and those take most of its time.
    ways = {("mul", wide): _SCALAR_STEPS.get(name, 1) / 3, (name, wide): 1, (name, dtype): 1}
    entries = ((entry, ways[key]) for key in reversed(ways) for entry in known.get(key, ()))
    return next((times * x.cycles / x.lanes for x, times in entries if x.lanes), 0)


def is_bitcast(op: Op | None) -> bool:
    return op is not None and op.attrs.get("kind") == "bitcast"


def forms_of(window: Window, buffer: Shape, shape: Shape) -> str:
    """The letters that describe a window of a buffer, as an operand of an op of this `shape`."""
    rows, columns = (1, 1, *shape)[-2:]
    down, across = (0, 0, *window.broadcast(shape).strided()[1])[-2:]
    if rows > 1 and down == 1 and across != 1 and buffer[-1:] != (1,):
        return "T" if across or columns == 1 else ""
    if columns > 1 and across == 1 and buffer[-1:] == (1,):
        return "T" if rows == 1 else ""
    is_dense, is_one_row = columns == 1 or across == 1, rows == 1 or down == 0
    has_rows, is_one_column = rows == 1 or down > 0, columns == 1 or across == 0
    holds = {
        "t": has_rows and is_dense,
        "r": is_one_row and is_dense,
        "c": has_rows and is_one_column,
        "e": is_one_row and is_one_column,
        "g": (rows == 1 or down) and (columns == 1 or across),
        "k": rows > 1 and is_dense and len(buffer) > 1 and down > buffer[-1],
    }
    return "".join(letter for letter, is_so in holds.items() if is_so)


def matched_forms(entry: VectorOp, forms: Sequence[str]) -> list[str]:
    """For each operand, the first of its `forms` that the instruction takes, or else nothing."""
    taken = (*entry.forms, *["".join(FORMS)] * len(forms))
    pairs = zip(forms, taken, strict=False)
    return [next((letter for letter in own if letter in wanted), "") for own, wanted in pairs]
