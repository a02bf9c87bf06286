"""A fused store as a C++ function on aie_api's vectors. Stores that differ in numbers share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from augend.check.npu.core_code.loops import VectorCode, is_apart, takes_immediate
from augend.check.npu.core_code.patterns import Pattern
from augend.check.npu.core_code.tally import LANES
from augend.check.npu.vector_loops.accesses import Access
from augend.check.npu.vector_loops.steps import Loop, Step
from augend.export.c_syntax import block
from augend.export.loop_c import LoopFunction
from augend.export.scalar_c import literal, stored_type
from augend.export.source import cannot_export
from augend.ir import Op
from augend.numerics.dtypes import DType, bf16, i64, u16
from augend.targets.layout import block_of
from augend.targets.record import VectorOp
from augend.targets.vector_ops import FREE

_SHAPES = {"4 x 8": (4, 8), "8 x 4": (8, 4)}


def lane_type(dtype: DType) -> str:
    return "bfloat16" if dtype is bf16 else stored_type(dtype)


def function_name(entry: VectorOp) -> str:
    """What takes no instruction has no mnemonic to say."""
    is_free = entry.mnemonic == FREE
    return f"ag::{entry.name.split()[0]}" if is_free else entry.mnemonic.partition(".")[0]


def _call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))})"


def _is_one_call(pattern: Pattern, step: Step) -> bool:
    return pattern.form == "aligned" and pattern.run == LANES and step.dtype is not i64


class VectorLoops(LoopFunction[Step]):
    """Its `template` has a field for each of its `numbers`, which are pairs of C type and text."""

    def __init__(self, code: VectorCode, checks: Sequence[Op]) -> None:
        super().__init__(code.work, checks)
        self.code, self.nest, self.numbers = code, code.nest, list[tuple[str, str]]()
        self._names: dict[Step, str] = {}
        self._count = 0
        lines = (line.replace("{", "{{").replace("}", "}}") for line in self.body())
        self.template = tuple(line.replace("\0", "{").replace("\1", "}") for line in lines)

    def parameters(self) -> tuple[str, ...]:
        """All but the numbers."""
        own = "__restrict " * is_apart(self.work)
        target, *sources = (lane_type(x.buffer.type.dtype) for x in self.work.operands)
        return (
            f"{target} *{own}to",
            *(f"const {type} *{own}from{n}" for n, type in enumerate(sources)),
            *(f"{type} {name}" for (type, _), name in self.indices.items()),
            *["uint32_t *status"] * self.can_fail,
        )

    def _field(self, type: str, text: str) -> str:
        self.numbers.append((type, text))
        return f"\0{len(self.numbers) - 1}\1"

    def number(self, value: int) -> str:
        return self._field("int", str(value))

    def hints(self, loop: Loop[Step]) -> list[str]:
        return ["AG_AT_LEAST_FOUR"] * self.code.is_pipelined(loop)

    def statements(self, step: Step) -> list[str]:
        if step in self.code.immediates:
            return []
        given = [self._names.get(operand, "") for operand in step.operands]
        if step.kind == "store":
            return [f"{self._store(step, *given)};"]
        if step.kind == "update":
            return ["{} = {};".format(*given)]
        if step.op and step.op.name == "guard":
            self._names[step] = given[-1]
            check = self.number(self._checks.index(step.op) + 1)
            return [f"ag::guard({given[0]}, {self._lanes(step)}, status, {check});"]
        value, self._count = self._value(step, given), self._count + 1
        name = self._names[step] = f"v{self._count - 1}"
        return [f"auto {name} = {value};"]

    def _lanes(self, step: Step) -> str:
        return self._field("uint32_t", hex(sum(1 << n for n, on in enumerate(step.active) if on)))

    def _value(self, step: Step, given: list[str]) -> str:
        type = lane_type(step.dtype)
        match step.kind:
            case "const":
                return self._constant(step.number, step.dtype)
            case "index":
                assert step.op is not None
                return f"ag::splat<{type}>({self.parameter(step.op.index)})"
            case "load":
                return self._load(step)
            case "lookup":
                return self._lookup(step, *given)
            case "carry":
                return given[0]
            case "pad":
                return _call("ag::where", f"ag::Mask::from_uint32({self._lanes(step)})", *given)
            case "swap":  # Earlier swaps have made the lanes repeat, so a rotation does the same.
                return _call("aie::shuffle_down_rotate", *given, int(step.number))
        return self._instruction(step, given)

    def _lookup(self, step: Step, indices: str) -> str:
        assert step.access is not None
        buffer, window = self.work.operands[step.access.operand]
        if block_of(buffer.memory, buffer.type):
            problem = f"a table cannot be read from the strips of {buffer.memory.name}"
            raise cannot_export(self.work.op, f"{problem}; copy it to the vector memory first")
        last, stride = self.number(window.size - 1), self.number(window.strided()[1][0])
        return _call("ag::lookup", self._address(step.access), indices, last, stride)

    def _constant(self, number: float, dtype: DType) -> str:
        if dtype is bf16:
            bits = int(np.array(number, dtype.numpy).view(np.uint16))
            return f"ag::bitcast<bfloat16>({self._constant(bits, u16)})"
        type = lane_type(dtype)
        return f"ag::splat<{type}>({self._field(type, literal(number, dtype))})"

    def _instruction(self, step: Step, given: list[str]) -> str:
        entry, type = self.code.entry(step), lane_type(step.dtype)
        if entry is None:
            return _call(f"ag::bitcast<{type}>", *given)
        function = function_name(entry)
        arguments = (
            self.number(int(operand.number)) if takes_immediate(entry, n) else name
            for n, (operand, name) in enumerate(zip(step.operands, given, strict=True))
        )
        return _call(function + f"<{type}>" * (" to " in entry.name), *arguments)

    def _address(self, access: Access | None) -> str:
        assert access is not None
        offset = access.offset
        return self.pointer(access) + (
            f" + {self.index(offset)}" if offset.terms or offset.constant else ""
        )

    def _runs(self, pattern: Pattern) -> list[str]:
        numbers = [pattern.run] * (pattern.form != "elements") + [pattern.count, pattern.step]
        return list(map(self.number, numbers))

    def _aligned(self, function: str, pattern: Pattern, *operands: str) -> str:
        sizes = f"<{pattern.run}, {pattern.count}, {pattern.group}>"
        return _call(
            function + sizes, *operands, self.number(pattern.step), self.number(pattern.jump)
        )

    def _load(self, step: Step) -> str:
        pattern, address = self.code.patterns[step], self._address(step.access)
        if _is_one_call(pattern, step):
            lanes = f"aie::load_v<{LANES}>({address})"
        elif pattern.form == "aligned":
            lanes = self._aligned("ag::load_aligned", pattern, address)
        elif pattern.is_routine(is_store=False):
            many = "many_" * (pattern.form != "elements")
            lanes = _call(f"ag::load_{many}{pattern.form}", address, *self._runs(pattern))
        elif pattern.count > 1:
            numbers = pattern.run, pattern.count, self.number(pattern.step)
            lanes = _call(f"ag::load_{pattern.form}", address, *numbers)
        elif pattern.form == "runs":
            lanes = f"aie::load_unaligned_v<{LANES}>({address})"
        else:
            lanes = f"ag::splat(*({address}))"
        if pattern.order in _SHAPES:
            return _call("aie::transpose", lanes, *_SHAPES[pattern.order][::-1])
        return lanes

    def _store(self, step: Step, lanes: str) -> str:
        pattern, address = self.code.patterns[step], self._address(step.access)
        if pattern.order in _SHAPES:
            lanes = _call("aie::transpose", lanes, *_SHAPES[pattern.order])
        elif pattern.order == "halves":
            lanes = _call("ag::halves_apart", lanes)
        if _is_one_call(pattern, step):
            return _call("aie::store_v", address, lanes)
        if pattern.form == "aligned":
            return self._aligned("ag::store_aligned", pattern, address, lanes)
        if not pattern.is_routine(is_store=True):
            return f"*({address}) = {lanes}.get(0)"
        length = [self.number(pattern.length)] * (pattern.form == "runs")
        return _call(f"ag::store_{pattern.form}", address, lanes, *self._runs(pattern), *length)


class SharedLoops:
    """A number is a parameter only if it differs between the stores that share a function."""

    def __init__(self, functions: Iterable[VectorLoops]) -> None:
        groups: dict[object, list[VectorLoops]] = defaultdict(list)
        for each in functions:
            groups[each.parameters(), each.template].append(each)
        self._definitions: list[list[str]] = []
        self.calls: dict[Op, tuple[str, VectorLoops, list[str]]] = {}
        """For each store, its function's name, its loops, and the numbers to pass."""
        for number, members in enumerate(groups.values()):
            self._add(f"{members[0].kind}_{number}", members)

    def _add(self, name: str, members: Sequence[VectorLoops]) -> None:
        columns = list(zip(*(each.numbers for each in members), strict=True))
        varying = dict.fromkeys(column for column in columns if len(set(column)) > 1)
        names = {column: f"p{n}" for n, column in enumerate(varying)}
        fields = [names.get(column, column[0][1]) for column in columns]
        numbers = (f"{column[0][0]} {own}" for column, own in names.items())
        head = f"AG_ROUTINE void {_call(name, *members[0].parameters(), *numbers)}"
        self._definitions.append(block(head, (x.format(*fields) for x in members[0].template)))
        for place, each in enumerate(members):
            self.calls[each.work.op] = name, each, [column[place][1] for column in varying]

    def definitions(self) -> Iterator[list[str]]:
        return iter(self._definitions)
