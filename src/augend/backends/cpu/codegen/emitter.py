"""Turns verified engine IR into LLVM modules.

Each outermost statement is a step: a function, and the numbers that lead it to its buffers. The
calls of an outlined function share its steps' code. The runtime walks the table
`augend_setup_steps` at load, and `augend_run` walks `augend_run_steps`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from blake3 import blake3

from augend.backends.cpu.codegen import nests
from augend.backends.cpu.codegen.blocks.products import emit_block_matmul
from augend.backends.cpu.codegen.code import Code, Reg, word
from augend.backends.cpu.codegen.elementwise import elementwise
from augend.backends.cpu.codegen.frame import PARALLEL_FOR, Frame, Layout, Places
from augend.backends.cpu.codegen.microkernels import microkernel_for
from augend.backends.cpu.codegen.outliers import list_outliers
from augend.backends.cpu.codegen.reductions import Fold
from augend.backends.cpu.codegen.tiles import Tiles, byte_strides
from augend.check.engine import Verified
from augend.errors import UnsupportedError
from augend.ir import ZERO, Index, Op, Span, Value
from augend.ir.expressions import tree
from augend.ir.index import combine
from augend.ir.outlining import Call
from augend.ir.sizes import least
from augend.lang.runtime_integers import depends_on_data
from augend.runtime.llvm import Machine
from augend.targets.record import Target

_MODULE_CHARACTERS = 1 << 16
"""Where a program is split, a module is closed once its functions' text is this long."""
_TASKS_IN_A_BATCH = 1024
_SUMS = "mma", "fold", "block_matmul"


class Module(NamedTuple):
    text: str
    layout: Layout
    setup: list[Op]
    steps: list[Op]
    """The statements in the two tables."""


class _Step(NamedTuple):
    function: str
    numbers: list[int]


def machine_for(target: Target) -> Machine:
    processor = target.processor
    features = ",".join(f"+{feature}" for feature in processor.features)
    return Machine(processor.triple, processor.model, features)


def emit(
    program: Verified, is_private: bool = False, split_off: Callable[[str], None] | None = None
) -> Module:
    """With `is_private`, no symbol is exported, and `augend_setup` is added to run the setup.

    `split_off` is given the steps' functions as they are written, a module of a few at a time.
    """
    if not isinstance(program, Verified):
        raise TypeError("the emitter takes only what verify_engine returns")
    emitter = _Emitter(program, "internal" if is_private else "protected", split_off)
    setup, steps = dict[Op, _Step](), dict[Op, _Step]()
    for call in program.outlined.calls:
        regions = (op.blocks[0] for op in call.ops if op.name == "setup")
        setup |= emitter.steps(call, [op for block in regions for op in block.ops])
        steps |= emitter.steps(call, call.ops)
    entries = [
        emitter.table("augend_setup", setup.values()),
        emitter.table("augend_run", steps.values()),
        emitter.walk("augend_run", len(steps)),
        *([emitter.walk("augend_setup", len(setup))] if is_private else []),
    ]
    return Module(emitter.close_module(*entries), emitter.layout, list(setup), list(steps))


def statements(ops: Sequence[Op]) -> list[Op]:
    """The ops that become steps. The others are computed inside the stores that use them."""
    return [op for op in ops if op.name in ("store", "if", "for", "scope")]


def _computed(statement: Op) -> list[Op]:
    return tree(*(op.operands[1] for op in statement.walk() if op.name == "store"))


class _Emitter:
    def __init__(
        self, program: Verified, linkage: str, split_off: Callable[[str], None] | None
    ) -> None:
        self.target, self.linkage, self.split_off = program.target, linkage, split_off
        self.layout = Layout.of(program.function, program.target)
        self.names: dict[bytes, str] = {}
        """The name of every function so far, by its text's hash, so that equal ones are shared."""
        self.functions: dict[str, str] = {}
        """The text of each function in the current module, by its name."""
        self.elsewhere: dict[str, None] = {}
        """The shared functions that have been split off."""
        self.written: dict[tuple[int, int], tuple[str, list[int]]] = {}
        """By an outlined function's statement: its code's name, and the parts that have numbers."""
        self.routines: dict[Hashable, str] = {}
        self.declarations: dict[str, str] = {}

    def define(self, code: Code, parameters: str, linkage: str = "internal") -> str:
        text = code.function(f"{linkage} void @NAME({parameters})")
        name = self.names.setdefault(blake3(text.encode()).digest(), f"@part{len(self.names)}")
        if name not in self.elsewhere:
            self.functions[name] = text.replace("@NAME", name, 1)
        return name

    def define_shared(self, code: Code, parameters: str) -> str:
        """A function of two pointers, which later modules can call."""
        return self.define(code, parameters, "protected" if self.split_off else "internal")

    def routine(self, key: Hashable, parameters: str, write: Callable[[Code], None]) -> str:
        """Such a function, written only the first time that its `key` is seen."""
        if key not in self.routines:
            write(code := Code(self.declarations))
            self.routines[key] = self.define_shared(code, parameters)
        return self.routines[key]

    def close_module(self, *entries: str) -> str:
        bits = 8 * self.target.processor.vector_bytes
        attributes = (
            "attributes #0 = "
            f'{{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
        )
        functions, self.functions = self.functions, {}
        entries += tuple(f"declare void {name}(ptr, ptr)" for name in self.elsewhere)
        shown = (name for name, text in functions.items() if text.startswith("define protected"))
        self.elsewhere |= dict.fromkeys(shown)
        return "\n".join([*functions.values(), *entries, *self.declarations.values(), attributes])

    def steps(self, call: Call, ops: Sequence[Op]) -> dict[Op, _Step]:
        """The step for each statement in `ops`. It reuses the code of an earlier call if it can."""
        layout, steps = self.layout, {}
        parts: list[Op | Value] = [buffer.op or buffer for buffer in call.buffers.values()]
        parts += (op for top in call.ops for op in top.walk()) if ops else ()
        for op in statements(ops):
            key = call.callee, parts.index(op)
            if (known := self.written.get(key)) is None:
                name, owners = self.step_function(op)
                known = name, [parts.index(owner) for owner in owners]
                # The code of a `rescale` depends on the values of its constants.
                if all(part.name != "rescale" for part in _computed(op)):
                    self.written[key] = known
            steps[op] = _Step(known[0], [n for at in known[1] for n in layout.numbers(parts[at])])
        return steps

    def step_function(self, op: Op) -> tuple[str, list[Op | Value]]:
        """Emits a step. Returns its name, and the buffers and checks whose numbers it reads."""
        frame = Frame(Code(self.declarations), self.layout, self.target, Places(self.layout))
        before = dict(self.functions)
        self.block(frame, [op], ())
        name = self.define_shared(frame.code, "ptr %frame, ptr %places")
        if name in self.elsewhere:
            self.functions = before  # Its tasks are there too.
        if self.split_off and sum(map(len, self.functions.values())) > _MODULE_CHARACTERS:
            self.split_off(self.close_module())
        return name, list(frame.places.starts)

    def table(self, name: str, steps: Iterable[_Step]) -> str:
        rows, numbers = [], list[int]()
        for function, own in steps:
            start = f"getelementptr (i64, ptr @{name}_places, i64 {len(numbers)})"
            rows += [f"ptr {function}", f"ptr {start}"]
            numbers += own
        places = ", ".join(f"i64 {number}" for number in numbers)
        return (
            f"@{name}_places = internal constant [{len(numbers)} x i64] [{places}]\n"
            f"@{name}_steps = {self.linkage} constant [{len(rows)} x ptr] [{', '.join(rows)}]"
        )

    def walk(self, name: str, count: int) -> str:
        code = Code(self.declarations)

        def call(index: Index, _: Sequence[Reg]) -> None:
            row = (code.offset(Reg("ptr", f"@{name}_steps"), index * 16 + n) for n in (0, 8))
            function, places = (code.let("ptr", f"load ptr, {address}") for address in row)
            code.do(f"call void {function.name}(ptr %frame, {places})")

        code.loop(0, count, call)
        return code.function(f"{self.linkage} void @{name}(ptr %frame)")

    def block(self, frame: Frame, ops: Sequence[Op], indices: tuple[str, ...]) -> None:
        """Tiles are computed by the stores that use them, so only these ops make code."""
        code = frame.code
        for op in ops:
            if "binds" in op.attrs:
                self.store(frame, op)
                indices = (*indices, self.bind(frame, op))
            elif op.name == "store":
                # An empty store must not even load what its loops would hoist.
                sizes = {Index.of(n) for n in op.window.shape if least(n) < 1}
                if sizes:
                    shortest = reduce(partial(combine, "min"), sorted(sizes, key=str))
                    code.when(shortest, partial(self.store, frame, op))
                else:
                    self.store(frame, op)
            elif op.name == "if":
                then, other = (partial(self.block, frame, b.ops, indices) for b in op.blocks)
                code.when(op.attrs["condition"], then, other)
            elif "cores" in op.attrs:
                self.in_batches(frame, op, op.spans, indices)
            elif op.name in ("for", "scope"):
                self.loops(frame, op, op.spans, indices)

    def bind(self, frame: Frame, op: Op) -> str:
        """Reads back the integer that `op` has stored, as the value of its symbol."""
        code, symbol = frame.code, op.attrs["binds"]
        cell = code.offset(frame.pointer(op.operands[0]), byte_strides(op, 0)[0])
        code.known[symbol] = value = code.let("i64", f"load i64, {cell}")
        if op.attrs.get("check"):
            tests = (("slt", code.index(symbol.low)), ("sgt", code.index(symbol.high)))
            small, large = (
                code.let("i1", f"icmp {test} {value}, {end.name}") for test, end in tests
            )
            frame.fail_if(code.binary("or", small, large), op)
        if not op.operands[1].made_by("index"):
            # Other checks let the kernel go on, and the integer may have come from a failed one.
            frame.return_if_failed()
        return symbol

    def loops(self, frame: Frame, op: Op, spans: Sequence[Span], indices: tuple[str, ...]) -> None:
        if not spans:
            self.block(frame, op.blocks[0].ops, indices)
            return
        name, start, stop = spans[0]
        frame.code.loop(
            start, stop, lambda *_: self.loops(frame, op, spans[1:], (*indices, name)), name=name
        )

    def in_batches(
        self, frame: Frame, op: Op, spans: Sequence[Span], indices: tuple[str, ...], done: int = 0
    ) -> None:
        """A limit from an array may be huge, and wrong. Its tasks stop once a check has failed."""
        if done == len(spans):
            self.on_threads(frame, op, spans, indices)
            return
        (name, start, stop), batch = spans[done], frame.code.fresh("#")
        if not depends_on_data(start, stop):
            self.in_batches(frame, op, spans, indices, done + 1)
            return

        def run(index: Index, _: Sequence[Reg]) -> None:
            first = start + index * _TASKS_IN_A_BATCH
            part = Span(name, first, combine("min", stop, first + _TASKS_IN_A_BATCH))
            cut = [*spans[:done], part, *spans[done + 1 :]]
            self.in_batches(frame, op, cut, (*indices, batch), done + 1)
            frame.return_if_failed()

        frame.code.loop(0, (stop - start - 1) // _TASKS_IN_A_BATCH + 1, run, name=batch)

    def on_threads(
        self, frame: Frame, op: Op, spans: Sequence[Span], indices: tuple[str, ...]
    ) -> None:
        """Makes the body a task. Its context is the frame, the places and the outer indices."""
        counts = [combine("max", span.stop - span.start, ZERO) for span in spans]
        task, number = Code(self.declarations), Reg("i64", "%number")
        task.prologue += [
            "  %frame = load ptr, ptr %context",
            "  %second = getelementptr ptr, ptr %context, i64 1",
            "  %places = load ptr, ptr %second",
        ]
        own = Frame(task, self.layout, self.target, frame.places)
        for place, name in enumerate(indices, start=2):
            task.known[name] = task.let(
                "i64", f"load i64, {task.offset(Reg('ptr', '%context'), Index(8 * place))}"
            )
        for span, count in zip(reversed(spans), reversed(counts), strict=True):
            step = task.binary("urem", number, task.index(count))
            number = task.binary("udiv", number, task.index(count))
            task.known[span.name] = task.binary("add", step, task.index(span.start))
        inner = (*indices, *(span.name for span in spans))
        self.block(own, op.blocks[0].ops, inner)
        name = self.define(task, "ptr %context, i64 %number, i64 %worker")

        code, total = frame.code, Index(1)
        context = code.let_at_entry("ptr", f"alloca [{2 + len(indices)} x i64]")
        known = (code.known[index] for index in indices)
        for place, value in enumerate(("ptr %frame", "ptr %places", *known)):
            code.do(f"store {value}, {code.offset(context, Index(8 * place))}")
        for count in counts:
            total *= count
        arguments = f"ptr {name}, {context}, {code.index(total)}, {word(op.attrs['cores'])}"
        code.do(f"call void {frame.word(PARALLEL_FOR).name}({arguments})")

    def store(self, frame: Frame, op: Op) -> None:
        tiles = Tiles(frame.code, frame, max(1, len(op.window.shape)))
        layout = op.operands[0].type.layout
        sums = (part for part in tree(op.operands[1]) if part.name in _SUMS)
        summing = next(sums, None)
        if op.attrs.get("atomic") or (layout and summing):
            problem = "the CPU has no such store; compile from the tile level to have it planned"
            raise UnsupportedError(op.location.explain(problem))
        if summing and summing.name == "block_matmul":
            emit_block_matmul(frame, op, summing)
        elif layout is not None:
            nests.pack(tiles, op, layout)
            if layout.summed:
                list_outliers(tiles, op, self.routine)
        elif summing is None:
            elementwise(tiles, op)
        elif summing.name == "mma":
            instruction = tiles.frame.target.instruction(summing.attrs["instruction"])
            microkernel_for(instruction)(tiles, op, summing, instruction).emit()
        elif "instruction" in summing.attrs:
            nests.row_sums(tiles, op, summing)
        else:
            Fold(tiles, op, summing).emit()
