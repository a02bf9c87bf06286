"""Turns verified engine IR into an LLVM module with `augend_setup` and `augend_run`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from augend.check.engine import Verified
from augend.cpu import nests
from augend.cpu.code import Code, Reg, word
from augend.cpu.elementwise import elementwise
from augend.cpu.frame import PARALLEL_FOR, Frame, Layout
from augend.cpu.products import RegisterBlock
from augend.cpu.reductions import Fold
from augend.cpu.tiles import Tiles
from augend.errors import UnsupportedError
from augend.ir.core import Op, Span
from augend.ir.expressions import tree
from augend.ir.index import ZERO, Index, combine


class Module(NamedTuple):
    text: str
    layout: Layout


def emit(program: Verified) -> Module:
    if not isinstance(program, Verified):
        raise TypeError("the emitter takes only what verify_engine returns")
    emitter = _Emitter(program)
    ops = program.function.body.ops
    setup = [inner for op in ops if op.name == "setup" for inner in op.blocks[0].ops]
    emitter.entry("augend_setup", setup)
    emitter.entry("augend_run", [op for op in ops if op.name != "setup"])
    bits = 8 * program.target.processor.vector_bytes
    attributes = (
        "attributes #0 = "
        f'{{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    )
    return Module(
        "\n".join([*emitter.functions, *emitter.declarations.values(), attributes]), emitter.layout
    )


class _Emitter:
    def __init__(self, program: Verified) -> None:
        self.target = program.target
        self.layout = Layout.of(program.function, program.target)
        self.functions: list[str] = []
        self.declarations: dict[str, str] = {}

    def entry(self, name: str, ops: Sequence[Op]) -> None:
        frame = Frame(Code(self.declarations), self.layout, self.target, Reg("ptr", "%frame"))
        self.block(frame, ops, ())
        self.functions.append(frame.code.function(f"void @{name}(ptr %frame)"))

    def block(self, frame: Frame, ops: Sequence[Op], indices: tuple[str, ...]) -> None:
        """Tiles are computed by the stores that use them, so only these ops make code."""
        code = frame.code
        for op in ops:
            if op.name == "store":
                self.store(frame, op)
            elif op.name == "if":
                then, other = (lambda b=b: self.block(frame, b.ops, indices) for b in op.blocks)
                code.branch(
                    code.let("i1", f"icmp ne {code.index(op.attrs['condition'])}, 0"), then, other
                )
            elif "cores" in op.attrs:
                self.on_threads(frame, op, indices)
            elif op.name == "for":
                self.loops(frame, op, op.spans, indices)

    def loops(self, frame: Frame, op: Op, spans: Sequence[Span], indices: tuple[str, ...]) -> None:
        if not spans:
            self.block(frame, op.blocks[0].ops, indices)
            return
        name, start, stop = spans[0]
        frame.code.loop(
            start, stop, lambda *_: self.loops(frame, op, spans[1:], (*indices, name)), name=name
        )

    def on_threads(self, frame: Frame, op: Op, indices: tuple[str, ...]) -> None:
        """Makes the body a task, whose context is the frame and the outer loops' indices."""
        counts = [combine("max", span.stop - span.start, ZERO) for span in op.spans]
        task, number = Code(self.declarations), Reg("i64", "%number")
        base = task.let_at_entry("ptr", "load ptr, ptr %context")
        for place, name in enumerate(indices, start=1):
            task.known[name] = task.let(
                "i64", f"load i64, {task.offset(Reg('ptr', '%context'), Index(8 * place))}"
            )
        for span, count in zip(reversed(op.spans), reversed(counts), strict=True):
            step = task.binary("urem", number, task.index(count))
            number = task.binary("udiv", number, task.index(count))
            task.known[span.name] = task.binary("add", step, task.index(span.start))
        inner = (*indices, *(span.name for span in op.spans))
        self.block(Frame(task, self.layout, self.target, base), op.blocks[0].ops, inner)
        name = f"task{len(self.functions)}"
        self.functions.append(
            task.function(f"internal void @{name}(ptr %context, i64 %number, i64 %worker)")
        )

        code, total = frame.code, Index(1)
        context = code.let_at_entry("ptr", f"alloca [{1 + len(indices)} x i64]")
        for place, value in enumerate((frame.base, *(code.known[index] for index in indices))):
            code.do(f"store {value}, {code.offset(context, Index(8 * place))}")
        for count in counts:
            total *= count
        arguments = f"ptr @{name}, {context}, {code.index(total)}, {word(op.attrs['cores'])}"
        code.do(f"call void {frame.word(PARALLEL_FOR).name}({arguments})")

    def store(self, frame: Frame, op: Op) -> None:
        tiles = Tiles(frame.code, frame, max(1, len(op.window.shape)))
        layout = op.operands[0].type.layout
        summing = next(
            (part for part in tree(op.operands[1]) if part.name in ("mma", "fold")), None
        )
        if op.attrs.get("atomic") or (layout and summing):
            problem = "the CPU has no such store; compile from the tile level to have it planned"
            raise UnsupportedError(op.location.explain(problem))
        if layout is not None:
            nests.pack(tiles, op, layout)
        elif summing is None:
            elementwise(tiles, op)
        elif summing.name == "mma":
            RegisterBlock(tiles, op, summing).emit()
        elif "instruction" in summing.attrs:
            nests.row_sums(tiles, op, summing)
        else:
            Fold(tiles, op, summing).emit()
