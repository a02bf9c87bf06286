"""Rewrites one expression so that each op names its instruction, or is marked as a scalar loop."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any, cast

from augend.backends.npu.legalize import rules as rules
from augend.backends.npu.legalize.catalogue import catalogue_of
from augend.backends.npu.legalize.emitter import Emitter, signed
from augend.backends.npu.legalize.folding import LIMITS
from augend.backends.npu.legalize.terms import Node, Term, Unreachable, in_order, need
from augend.errors import UnsupportedError
from augend.ir import Builder, Function, Op, OpName, Param, Ranges, Type, Value, Window
from augend.ir.attributes import without
from augend.ir.expressions import Restrictor, tree
from augend.ir.failures import claim, unplaced_failure
from augend.ir.rewrite import without_dead_ops
from augend.numerics.dtypes import Array, DType, boolean, i32, i64, u8
from augend.numerics.exact import MAX_SHIFT, MIN_SHIFT
from augend.numerics.floats import FORMATS, is_narrow
from augend.targets.record import Target
from augend.targets.vector_ops import SCALAR, entries_for, is_bitcast, scalar_entry, signature

_LEAVES = ("load", "const", "index")
_LARGEST_TABLE = 1 << 16
_LONGEST_LOOP = 1000
"""A fused loop of more instructions than this is too much code, and is left scalar."""


def is_legal(op: Op) -> bool:
    return "instruction" in op.attrs or op.name in (*_LEAVES, "acc", "drain") or is_bitcast(op)


class _Stuck(Exception):
    """No rule reaches this op."""

    def __init__(self, op: Op) -> None:
        self.op = op


class _Lowering:
    """One attempt at an expression, with the ops in `scalars` left to scalar loops."""

    def __init__(self, legalizer: Legalizer, ranges: Ranges, scalars: set[Op]) -> None:
        self.constants, self.ranges, self.scalars = legalizer.constants, ranges, scalars
        self.e, self.fabric = Emitter(legalizer.catalogue), legalizer.target.fabric
        self.terms: dict[Value, Term] = {}
        self.kept: dict[Value, Node] = {}
        """The node of each leaf, and of each op that already named its instruction."""
        self.loads: dict[tuple[Value, Window], Op] = {}
        self.checks: list[tuple[Op, Term]] = []
        """Each checked op that still needs a guard, and where it fails."""
        self.checking: list[tuple[Op, Node]] = []
        """Nodes that make an op's check as they are computed."""

    def run(self, value: Value) -> Node:
        for op in tree(value):
            self.e.location, self.e.is_last = op.location, op is value.op
            try:
                self.terms[op.result] = self._lowered(op)
            except Unreachable:
                raise _Stuck(op) from None
        node = self._stored(value, is_root=True)
        self._keep_checks(node)
        node = self._guarded(node)
        is_short = not self.fabric.is_programmable or len(in_order([node])) < _LONGEST_LOOP
        if not is_short and value.op:
            raise _Stuck(value.op)
        return node

    def _keep_checks(self, result: Node) -> None:
        """Limits may decide a result, but they hold only if the checks behind them run. So a node
        that nothing needs any more feeds a guard that never fails."""
        e, needed = self.e, set(in_order([result]))
        for op, node in (pair for pair in self.checking if pair[1] not in needed):
            x = e.term(e.bitcast(node, signed(node.dtype)))
            try:
                word = x if x.is_word else e("saturate", x, dtype=i32)
                self.checks.append((op, e("ne", word, word)))
            except Unreachable:
                raise _Stuck(op) from None

    def _read(self, node: Node) -> Term:
        """The term for a node of the type that the IR declares."""
        return (
            self.e.term(self.e.bitcast(node, u8), 0, 1)
            if self._is_byte(node)
            else self.e.term(node)
        )

    def _is_byte(self, node: Node) -> bool:
        is_mask = node.name == "map" and node.attrs["instruction"] != SCALAR
        return node.dtype is boolean and self.fabric.masks and not is_mask

    def _stored(self, value: Value, is_root: bool = False) -> Node:
        """A value in the type that the IR declares."""
        e, x, dtype = self.e, self.terms[value], value.dtype
        try:
            if dtype is boolean and self.fabric.masks and x.number is not None:
                return e.node(dtype, "const", (), {"value": x.number, "dtype": dtype})
            is_bytes = dtype is boolean and self.fabric.masks
            node = self.kept.get(value) or e.held(x, u8 if is_bytes else dtype)
            node = self._copyable(x, node) if is_root and not self.fabric.is_programmable else node
        except Unreachable:
            assert value.op is not None
            raise _Stuck(value.op) from None
        return e.bitcast(node, dtype)

    def _copyable(self, x: Term, node: Node) -> Node:
        """A fill or a copy of a type that has no such instruction goes through another type."""
        e, dtype, form = self.e, node.dtype, "s" if node.name == "const" else "t"
        types = [t for t in e.catalogue.types if e.catalogue.find("copy", t, form)]
        if node.operands or any(t.bits == dtype.bits for t in types):
            return node
        x, dtype = (e.bits(x), signed(dtype)) if x.dtype else (x, dtype)
        if dtype is i64:
            with suppress(Unreachable):
                return e("convert", x, dtype=dtype).nodes[dtype]
        for wider in filter(x.fits, types):
            with suppress(Unreachable):
                return e.held(e.term(e.listed("copy", wider, x), dtype.min, dtype.max), dtype)
        return node

    def _lowered(self, op: Op) -> Term:
        if op.name in _LEAVES:
            return self._leaf(op)
        if op.name in ("acc", "drain"):
            x, dtype = self.terms[op.operands[0]], op.result.dtype
            return x if x.dtype else self.e("wrap", x, dtype=dtype)
        if op in self.scalars or is_legal(op) or op.name in ("primitive", "guard"):
            return self._as_it_is(op)
        operands = self._operands(op)
        if op.name == "map":
            return self._map(op, operands)
        if op.name == "cast":
            return self._cast(op, *operands)
        if op.name == "bitcast":
            return self._reinterpreted(operands[0], op.result.dtype)
        if op.name == "require":
            return self._limited(op, operands[0], op.attrs["low"], op.attrs["high"])
        if op.name == "rescale":
            x, multiplier, shift, zero = operands
            scaling = multiplier.within(0, i32.max), shift.within(MIN_SHIFT, MAX_SHIFT)
            is_double = op.attrs["rounding"] == "double"
            return self.e("rescale", x, *scaling, zero, dtype=op.result.dtype, is_double=is_double)
        if op.name == "gather":
            last = op.operands[0].shape[0] - 1
            return self.e("gather", self.e("clamp", operands[1], low=0, high=last), operands[0])
        need(op.name == "fold")
        return self._fold(op, *operands)

    def _leaf(self, op: Op) -> Term:
        e, dtype = self.e, op.result.dtype
        if op.name == "const":
            return e.constant(op.number, dtype if dtype.is_float else None)
        if op.name == "index":
            node = e.node(dtype, "index", (), {"value": op.index, "dtype": dtype})
            return e.term(node).within(*op.index.bounds(self.ranges))
        first = self.loads.setdefault((op.operands[0], op.window), op)
        node = self.kept[op.result] = e.node(dtype, "load", (), {}, source=first)
        x, values = self._read(node), self.constants.get(op.operands[0])
        # Programs that differ only in float constants share a report, so those decide nothing.
        if values is None or dtype.is_float or not 0 < values.size <= _LARGEST_TABLE:
            return x
        if values.size != max(values.shape, default=1):
            return x
        table = e.constant(values.reshape(op.window.base or (1,)), None, op)
        table.nodes = x.nodes if table.like else {}
        return table

    def _operands(self, op: Op) -> list[Term]:
        terms, limits = [self.terms[value] for value in op.operands], op.attrs.get("ranges")
        if not limits or len(limits) != 2 * len(terms):
            return terms
        return [x if x.dtype else x.within(*limits[2 * n : 2 * n + 2]) for n, x in enumerate(terms)]

    def _as_it_is(self, op: Op) -> Term:
        attrs: dict[str, Any] = dict(without(op.attrs, "ranges"))
        if op in self.scalars:
            attrs["instruction"] = SCALAR
        elif not is_legal(op):
            entries = entries_for(op, self.fabric)
            need(entries)
            attrs["instruction"] = entries[0].mnemonic
        if op.name in ("fold", "rescale"):
            attrs["shape"] = op.operands[op.name == "fold"].shape
        operands = [self._stored(value) for value in op.operands]
        node = self.kept[op.result] = self.e.node(op.result.dtype, op.name, operands, attrs)
        self.checking += [(op, node)] * ("check" in attrs)
        x = self._read(node)
        return x.within(op.attrs["low"], op.attrs["high"]) if op.name == "require" else x

    def _map(self, op: Op, operands: Sequence[Term]) -> Term:
        e, fn, dtype = self.e, op.attrs["fn"], op.result.dtype
        if fn in ("shl", "shr"):
            operands = operands[0], operands[1].within(0, dtype.bits - 1)
        if "check" in op.attrs and fn in ("add", "sub") and dtype is i32:
            with suppress(Unreachable):
                return self._checked_sum(op, *operands)
        if "check" in op.attrs:
            return self._limited(op, e(fn, *operands), dtype.min, dtype.max)
        if operands[-1].dtype or dtype.holds(*(limits := LIMITS[fn](*operands))):
            return e(fn, *operands)
        # Unless it wraps it has been proved, by an analysis that knew more.
        wrapped = e("wrapping", *operands, fn=fn, dtype=dtype)
        return wrapped if "wrap" in op.attrs else wrapped.within(*limits)

    def _checked_sum(self, op: Op, a: Term, b: Term) -> Term:
        """A sum has wrapped if it moved the wrong way. That is far shorter than a wide sum."""
        e, fn = self.e, op.attrs["fn"]
        low, high = LIMITS[fn](a, b)
        need(e.catalogue.entries("lt", i32) and not i32.holds(low, high))
        total, falls = e("wrapping", a, b, fn=fn), b < 0 if fn == "add" else b > 0
        failed = (total < a) ^ falls
        clamped = e("where", failed, e("where", falls, i32.min, i32.max), total)
        self.checks.append((op, failed))
        return clamped.within(low, high)

    def _limited(self, op: Op, x: Term, low: int, high: int) -> Term:
        """A value that fails its check is clamped, since what follows relies on the limits."""
        e = self.e
        if "check" not in op.attrs:
            return x.within(low, high)
        if not x.is_word and i32.min < low and high < i32.max:
            x = e("saturate", x, dtype=i32)
        clamped = e("clamp", x, low=low, high=high)
        self.checks.append((op, e("ne", x, clamped) if x.is_word else (x < low) | (x > high)))
        return clamped

    def _cast(self, op: Op, x: Term) -> Term:
        e, dtype, attrs = self.e, op.result.dtype, op.attrs
        if dtype is boolean:
            return e("ne", x, 0.0 if x.dtype else 0)
        if dtype.is_float:
            if "saturate" in attrs:
                x = e("limit", x, dtype=dtype) if x.dtype else self._largest(x, dtype)
            return e("truncate" if "truncate" in attrs else "cast", x, dtype=dtype)
        if x.dtype and "check" in attrs:
            self.checks.append((op, e("misses", x, dtype=dtype)))
        if x.dtype and "ranges" in attrs:  # A float that has limits is not NaN.
            return e("saturate", x, dtype=dtype, is_number=True)
        if x.dtype or "saturate" in attrs:
            need("wrap" not in attrs)
            return e("saturate", x, dtype=dtype)
        if "wrap" in attrs:
            return e("wrap", x, dtype=dtype)
        return self._limited(op, x, dtype.min, dtype.max)

    def _reinterpreted(self, x: Term, dtype: DType) -> Term:
        e = self.e
        bits = e.bits(x) if x.dtype else x
        return e.from_bits(bits, dtype) if dtype.is_float else e("wrap", bits, dtype=dtype)

    def _largest(self, x: Term, dtype: DType) -> Term:
        largest = int(FORMATS[dtype].largest)
        return self.e("clamp", x, low=-largest, high=largest)

    def _fold(self, op: Op, start: Term, terms: Term) -> Term:
        """The checks of its terms go with them."""
        shape, columns = op.operands[1].shape, "columns" in op.attrs
        if 0 in shape:
            return start
        inside = set(tree(op.operands[1]))
        if own := [check for check in self.checks if check[0] in inside]:
            others = [check for check in self.checks if check[0] not in inside]
            self.checks = own
            node = self._guarded(self._stored(op.operands[1]))
            limits = (terms.low, terms.high) if terms.low < terms.high else (None, 0)
            terms = self.e.term(node) if terms.dtype else self.e.term(node, *limits)
            self.checks = others
        options = {"fn": op.attrs.get("fn", "add"), "columns": columns, "shape": shape}
        total = self.e("fold", start, terms, **options, dtype=op.result.dtype)
        self.checking += [(own[0][0], node) for node in total.roots() if own]
        return total

    def _guarded(self, node: Node) -> Node:
        e = self.e
        for op, failed in self.checks:
            e.location, (is_overflow, problem) = op.location, unplaced_failure(op)
            attrs = {"what": claim(op), "problem": problem, "check": True, "overflow": is_overflow}
            node = self._guard(op, failed, node, attrs) if failed.high else node
        return node

    def _guard(self, op: Op, failed: Term, node: Node, attrs: dict[str, Any]) -> Node:
        e, types = self.e, self.e.catalogue.types

        def cost(dtype: DType) -> float:
            fold = e.catalogue.find("fold max", dtype)
            return e.distance(failed, dtype) + (e.catalogue.cost(fold, dtype) if fold else 0)

        usable = (t for t in types if failed.fits(t) and not is_narrow(t))
        for dtype in sorted(usable, key=cost):
            for entry in e.catalogue.entries("guard", dtype):
                with suppress(Unreachable):
                    return e.instruction(entry, dtype, [e.held(failed, dtype), node], **attrs)
        raise _Stuck(op)


class Legalizer:
    """Serves one pass over a function, to which `finished` adds the tables that it has made."""

    def __init__(self, function: Function, target: Target) -> None:
        self.target, self.catalogue = target, catalogue_of(target)
        self.constants = function.constant_values()
        self._tables: dict[Hashable, Value] = {}

    def expression(self, builder: Builder, value: Value, most_folds: int | None = None) -> Value:
        """The same tile, or one that broadcasts to it. A programmable core computes all of it in
        vectors, with at most that many folds, or else none of it."""
        ops, fabric = tree(value), self.target.fabric
        if all(map(is_legal, ops)) and (fabric.is_programmable or len(ops) > 1):
            return value
        scalars = set[Op]()
        while True:
            try:
                nodes = in_order([_Lowering(self, builder.ranges, scalars).run(value)])
            except _Stuck as stuck:
                op = self._culprit(stuck.op, scalars)
            else:
                folds = [node for node in nodes if node.name == "fold"]
                if most_folds is None or len(folds) <= most_folds:
                    return self._emitted(builder, nodes)
                op = next(op for op in ops if op.name == "fold")
            if fabric.is_programmable:
                return self.scalar(builder, value)
            scalars.add(op)

    def _culprit(self, op: Op, scalars: set[Op]) -> Op:
        while op.name in ("drain", "acc") and op.operands[0].op:
            op = op.operands[0].op
        if op in scalars or is_legal(op) or not scalar_entry(op, self.target.fabric):
            what = "{} on {}".format(*signature(op)) if op.name not in _LEAVES else op.result.type
            problem = f"{self.target.name} has no instructions that compute {what}"
            advice = "compute in a narrower type, or use another target"
            raise UnsupportedError(op.location.explain(f"{problem}; {advice}"))
        return op

    def scalar(self, builder: Builder, value: Value) -> Value:
        """The same expression, with each op a scalar loop."""
        new, here = dict[Value, Value](), builder.location
        for op in tree(value):
            builder.location, attrs = op.location, without(op.attrs, "ranges")
            name = op.name
            if name == "bitcast" and not self.target.fabric.is_programmable:
                name, attrs["kind"] = "primitive", name  # The next loop reads the same bytes.
            elif name not in (*_LEAVES, "acc", "drain"):
                attrs["instruction"] = SCALAR
            operands = (new.get(operand, operand) for operand in op.operands)
            new[op.result] = builder.emit(name, *operands, **attrs)
        builder.location = here
        return new[value]

    def _emitted(self, builder: Builder, nodes: Sequence[Node]) -> Value:
        new, here = dict[Node, Value](), builder.location
        for node in nodes:
            builder.location = node.location
            new[node] = self._op(builder, node, [new[operand] for operand in node.operands])
        builder.location = here
        return new[nodes[-1]]

    def _op(self, builder: Builder, node: Node, operands: list[Value]) -> Value:
        if node.source:
            buffer = node.source.operands[0]
            if node.values is not None:
                buffer = self._table(node.values.reshape(buffer.shape), node.dtype)
            return builder.load(buffer, node.source.window)
        attrs, name = dict(node.attrs), cast(OpName, node.name)
        if name in _LEAVES:
            return builder.emit(name, **attrs, shape=())
        if (shape := attrs.pop("shape", None)) is not None:
            x = operands[name == "fold"]
            if x.shape != shape:
                spread = Window.whole(x.shape).broadcast(shape)
                operands[name == "fold"] = Restrictor(builder).part(x, spread)
        if name != "fold":
            return builder.emit(name, *operands, **attrs)
        sums = (1, shape[1]) if attrs.get("columns") else (shape[0], 1)
        total = builder.emit("acc", operands[0], dtype=node.dtype, shape=sums)
        total = builder.emit("fold", total, operands[1], **attrs)
        return builder.emit("drain", total, wrap=node.dtype.is_integer)

    def _table(self, values: Array, dtype: DType) -> Value:
        array = (values.astype(float) if dtype.is_float else values).astype(dtype.numpy)
        array.flags.writeable = False
        if (key := (dtype, array.shape, array.tobytes())) not in self._tables:
            self._tables[key] = Value(Type("buffer", dtype, array.shape))
            self.constants[self._tables[key]] = array
        return self._tables[key]

    def finished(self, function: Function) -> Function:
        if not self._tables:
            return function
        taken = {param.name for param in function.params}
        names = (name for n in count() if (name := f"table_{n}") not in taken)
        made = [Param(next(names), "captured", value) for value in self._tables.values()]
        params = sorted(
            [*function.params, *made], key=lambda p: (p.role == "result", p.role == "captured")
        )
        constants = {**function.constants, **{p.name: self.constants[p.value] for p in made}}
        return without_dead_ops(replace(function, params=tuple(params), constants=constants))
