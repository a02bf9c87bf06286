"""Chooses the kernel for each product, convolution and attention of a graph."""

from __future__ import annotations

from augend.interp.finite_weights import may_meet_padding
from augend.ir import Attrs, Builder, Function, Op, Values
from augend.ir.meanings import real_pixels
from augend.ir.ops import takes_epilogue
from augend.ir.rewrite import Rewriter, replace_ops
from augend.kernels.attention import Attention
from augend.kernels.conv import nonfinite
from augend.kernels.interface import LibraryKernel, Machine
from augend.lang.trace import Trace
from augend.numerics.dtypes import DType, f32


def _candidates(op: Op, graph: Function, machine: Machine, must_skip: bool) -> list[LibraryKernel]:
    kernels = (kind(op, machine) for kind in machine.kernels if kind.computes == op.name)
    return [k for k in kernels if k.applies(graph) and (not must_skip or k.skips_padding())]


def _guard_padding(graph: Function, machine: Machine) -> Function:
    """Keeps padding away from the weights that may be infinite.

    Afterwards a convolution has the attribute `real` only if its kernel must skip all other pixels.
    """
    careful = {op for op in graph.body.ops if may_meet_padding(op, graph)}

    def guarded(old: Rewriter, op: Op) -> Values:
        if op not in careful:
            return old.copy(op, real=None)
        if _candidates(op, graph, machine, must_skip=True):
            return old.copy(op, real=real_pixels(op))
        with Trace(old.builder).active():
            return [nonfinite.convolved(op, old.mapped(op.operands))]

    return replace_ops(graph, lambda op: op in careful or "real" in op.attrs, guarded)


def choose_kernels(graph: Function, machine: Machine) -> Function:
    """Gives each product the attribute `kernel`, and the operands that this kernel takes."""
    graph = _guard_padding(graph, machine)

    def prepared(old: Rewriter, op: Op) -> Values:
        if op.name == "attention":
            kernel = chosen_kernel(op, machine)
        else:
            candidates = _candidates(op, graph, machine, must_skip="real" in op.attrs)
            kernel = min(candidates, key=lambda candidate: candidate.cost())
        operands, attrs = kernel.prepare(old.builder, old.mapped(op.operands))
        return [old.builder.emit(op.name, *operands, **(attrs | {"kernel": kernel.name}))]

    return replace_ops(graph, takes_epilogue, prepared)


def chosen_kernel(op: Op, machine: Machine) -> LibraryKernel:
    return next(kind for kind in machine.kernels if kind.name == op.attrs["kernel"])(op, machine)


def plan_attention(op: Op, graph: Function, machine: Machine, narrow: DType) -> Attrs:
    """The `kernel` of an attention op and the `sizes` of its blocks, unless its steps are quicker.

    This is decided before auto-cast, which will round f32 operands to `narrow`.
    """
    if op.name != "attention":
        return {}
    aside = Builder(graph.name, "graph")
    factors = (aside.cast(v, narrow) if v.dtype is f32 else v for v in op.operands[:3])
    rounded = aside.repeat(op, [*factors, *op.operands[3:]])
    candidates = _candidates(rounded, graph, machine, must_skip=False)
    quicker = [k for k in candidates if isinstance(k, Attention) and k.cost() < k.cost_of_steps()]
    kernel = min(quicker, key=lambda candidate: candidate.cost(), default=None)
    return {"kernel": kernel.name, "sizes": kernel.block()} if kernel else {}
