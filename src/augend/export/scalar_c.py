"""Elementwise expressions and indices as scalar C that is also C++. It needs `scalar_header`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isfinite, isnan

from augend.export.source import cannot_export
from augend.ir import Op, Value
from augend.ir.expressions import tree
from augend.numerics import rescale
from augend.numerics.dtypes import DType, f32, f64, i64, tf32
from augend.numerics.floats import FORMATS, computed_in, is_narrow

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "shr": ">>",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip


def stored_type(dtype: DType) -> str:
    """The type of an element in memory."""
    if dtype in (f32, tf32, f64):
        return "double" if dtype is f64 else "float"
    return f"{'int' if dtype.min < 0 else 'uint'}{dtype.bits}_t"


def value_type(dtype: DType) -> str:
    return stored_type(computed_in(dtype))


def _coded(call: str, text: str, dtype: DType) -> str:
    if stored_type(dtype) == value_type(dtype):
        return text
    return f"{call}({text}, {', '.join(str(int(field)) for field in FORMATS[dtype])})"


def from_stored(text: str, dtype: DType) -> str:
    return _coded("ag_decode", text, dtype)


def to_stored(text: str, dtype: DType) -> str:
    return _coded("ag_encode", text, dtype)


def literal(number: float, dtype: DType) -> str:
    if not dtype.is_float:
        return "INT64_MIN" if number == i64.min else str(int(number))
    number, suffix = float(dtype.numpy.type(number)), "" if dtype is f64 else "f"
    if isfinite(number):
        return f"{computed_in(dtype).numpy.type(number)!s}{suffix}"
    if isnan(number):
        return f'__builtin_nan{suffix}("")'
    return f"{'-' * (number < 0)}__builtin_inf{suffix}()"


def rounded(text: str, dtype: DType) -> str:
    """The C that rounds a float to a narrow type, to nearest even."""
    if not is_narrow(dtype):
        return text
    form = FORMATS[dtype]
    beyond = literal(float("inf" if form.has_infinity else "nan"), f32)
    largest = literal(form.largest, f32)
    return f"ag_round({text}, {form.fraction_bits}, {form.bias}, {largest}, {beyond})"


def applied(fn: str, dtype: DType, *operands: str) -> str:
    """The C for a `map` function whose integer result, if it is too large, wraps."""
    if fn == "where":
        return "{} ? {} : {}".format(*operands)
    return (_on_floats if dtype.is_float else _on_integers)(fn, dtype, *operands)


class Expression:
    """Collects in `lines` the statements that compute one element of a tile.

    `element(load, place)` gives the C for a load's stored element: the current one if `place` is
    None, and otherwise that entry of a gather's table. A failure of one of the `checks` is recorded
    through `uint32_t *status`.
    """

    def __init__(self, element: Callable[[Op, str | None], str], checks: Sequence[Op]) -> None:
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        """The C for each value so far. The caller enters those of `index` and `drain` ops."""
        self._element, self._checks = element, checks

    def value(self, root: Value) -> str:
        """The C for the element, as a `value_type`."""
        ops = tree(root, stop=lambda op: op.result in self.names)
        needed = {root, *(v for op in ops for v in op.operands[op.name == "gather" :])}
        for op in ops:
            if op.result in needed and op.result not in self.names:
                self.names[op.result] = self._computed(op)
        return self.names[root]

    def let(self, dtype: DType, text: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{value_type(dtype)} {name} = {text};")
        return name

    def fail_if(self, condition: str, op: Op) -> None:
        if op.attrs.get("check"):
            status = self._checks.index(op) + 1
            self.lines.append(f"if ({condition}) ag_fail(status, {status});")

    def _computed(self, op: Op) -> str:
        dtype = op.result.dtype
        if op.name == "const":
            text = literal(op.number, dtype)
            is_plain = text[0] != "-" and dtype is not i64
            return text if is_plain else f"({value_type(dtype)}){text}"
        if op.name == "load":
            return self.let(dtype, from_stored(self._element(op, None), dtype))
        if op.name == "gather" and (table := op.operands[0].made_by("load")):
            place = f"ag_clamp({self.names[op.operands[1]]}, 0, {table.result.shape[0] - 1})"
            return self.let(dtype, from_stored(self._element(table, place), dtype))
        if op.name not in ("map", "cast", "bitcast", "require", "rescale"):
            problem = f"a {op.name} inside this expression cannot be exported; store it first"
            raise cannot_export(op, problem)
        operands = [self.names[value] for value in op.operands]
        name: str = getattr(self, f"_{op.name}")(op, *operands)
        return name

    def _map(self, op: Op, *operands: str) -> str:
        fn, dtype = op.attrs["fn"], op.operands[-1].dtype
        name = self.let(op.result.dtype, applied(fn, dtype, *operands))
        if fn in ("add", "sub", "mul"):
            self.fail_if(f"__builtin_{fn}_overflow({', '.join(operands)}, &{name})", op)
        elif fn == "neg":
            self.fail_if(f"__builtin_sub_overflow(0, {operands[0]}, &{name})", op)
        elif fn == "abs":
            self.fail_if(f"{name} < 0", op)
        elif fn == "shl":
            self.fail_if(f"{name} >> {operands[1]} != {operands[0]}", op)
        return name

    def _bitcast(self, op: Op, x: str) -> str:
        source, dtype = op.operands[0].dtype, op.result.dtype
        bits = f"ag_bits_{source}({x})" if source in (f32, f64) else to_stored(x, source)
        if dtype in (f32, f64):
            return self.let(dtype, f"ag_from_bits_{dtype}({bits})")
        return self.let(dtype, from_stored(f"({stored_type(dtype)}){bits}", dtype))

    def _require(self, op: Op, x: str) -> str:
        """Clamps as well as checks, since the code that follows relies on the limits."""
        if not op.attrs.get("check"):
            return x
        dtype = op.result.dtype
        low, high = max(op.attrs["low"], dtype.min), min(op.attrs["high"], dtype.max)
        name = self.let(dtype, f"ag_clamp({x}, {literal(low, i64)}, {literal(high, i64)})")
        self.fail_if(f"{name} != {x}", op)
        return name

    def _rescale(self, op: Op, *operands: str) -> str:
        def step(fn: str, *given: object) -> str:
            return self.let(i64, applied(fn, i64, *map(str, given)))

        is_double, is_wide = op.attrs["rounding"] == "double", op.operands[0].dtype is i64
        dtype = op.result.dtype
        return self.let(dtype, rescale.in_64_bits(step, operands, dtype, is_double, is_wide))

    def _cast(self, op: Op, x: str) -> str:
        source, dtype = op.operands[0].dtype, op.result.dtype
        if dtype.is_float:
            return self.let(dtype, _to_float(op, x))
        if not dtype.is_integer:
            return self.let(dtype, f"{x} != 0")
        low, high, type = literal(dtype.min, dtype), literal(dtype.max, dtype), value_type(dtype)
        if source.is_float:
            wide = computed_in(source)
            whole = self.let(wide, f"ag_rint_{wide}({x})")
            start, stop = (literal(edge, wide) for edge in (dtype.min, dtype.max + 1))
            fits = f"{whole} >= {start} && {whole} < {stop}"
            self.fail_if(f"!({fits})", op)
            edge = f"{whole} > 0 ? {high} : {whole} < 0 ? {low} : 0"
            return self.let(dtype, f"{fits} ? ({type}){whole} : {edge}")
        if op.attrs.get("saturate"):
            return self.let(dtype, f"ag_clamp({x}, {low}, {high})")
        name = self.let(dtype, f"({type}){x}")
        self.fail_if(f"{name} != {x}", op)
        return name


def _to_float(op: Op, x: str) -> str:
    source, dtype = op.operands[0].dtype, op.result.dtype
    if is_narrow(dtype) and (source is f64 or (source.is_integer and source.bits > 16)):
        x = f"ag_odd_from_{'f64' if source is f64 else 'integer'}({x})"
    else:
        x = f"({value_type(dtype)}){x}"
    if op.attrs.get("saturate"):
        wide = computed_in(dtype)
        largest = literal(FORMATS[dtype].largest, wide)
        x = f"ag_min_{wide}(ag_max_{wide}({x}, -{largest}), {largest})"
    if op.attrs.get("truncate"):
        return f"ag_truncate({x}, {FORMATS[dtype].fraction_bits})"
    return rounded(x, dtype)


def _on_floats(fn: str, dtype: DType, *operands: str) -> str:
    wide, listed = computed_in(dtype), ", ".join(operands)
    if fn in ("lt", "le", "eq", "ne"):
        return f" {_OPERATORS[fn]} ".join(operands)
    if fn in _OPERATORS:
        return rounded(f" {_OPERATORS[fn]} ".join(operands), dtype)
    if fn in ("div", "sqrt"):
        return rounded(f"AG_{fn}_{wide}".upper() + f"({listed})", dtype)
    if fn == "neg":
        return f"-{listed}"
    call = f"ag_{fn}_{wide}({listed})"
    return call if fn in ("abs", "max", "min") else rounded(call, dtype)


def _on_integers(fn: str, dtype: DType, a: str, b: str = "") -> str:
    """Unsigned arithmetic wraps, where C leaves a signed overflow undefined."""
    type, unsigned = value_type(dtype), f"(uint{max(dtype.bits, 32)}_t)"
    if fn in ("add", "sub", "mul", "shl"):
        return f"({type})({unsigned}{a} {_OPERATORS.get(fn, '<<')} {b})"
    if fn in _OPERATORS:
        return f"{a} {_OPERATORS[fn]} {b}"
    if fn in ("neg", "abs"):
        negated = f"({type})-{unsigned}{a}"
        return negated if fn == "neg" else f"{a} < 0 ? {negated} : {a}"
    if fn in ("max", "min"):
        return f"{a} {'>' if fn == 'max' else '<'} {b} ? {a} : {b}"
    return f"ag_{fn}({a}, {b})"
