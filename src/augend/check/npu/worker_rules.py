"""Where ops and buffers may appear on a target with workers, and the limits of tensor moves."""

from __future__ import annotations

from collections.abc import Sequence

from augend.check.errors import refuse
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Product, Work
from augend.ir import ZERO, Index, Op, Window
from augend.ir.window import Axis
from augend.targets.layout import block_of
from augend.targets.record import Fabric, Lane, Target

_ONLY_WITH_WORKERS = ("workers", "through")


def check_place(op: Op, around: Sequence[Op], target: Target) -> None:
    fabric, is_inside = target.fabric, any("workers" in outer.attrs for outer in around)
    core, worker = fabric.names
    if not fabric.has_workers:
        if what := next(filter(op.attrs.get, _ONLY_WITH_WORKERS), None):
            raise refuse(op, f"the cores of {target.name} have no workers; drop {what}")
    elif "grid" in op.attrs:
        raise refuse(op, f"{target.name} multicasts nothing; drop the grid")
    elif op.name in ("store", "flush", "evict", "fence", "signal", "wait"):
        if op.name in ("signal", "wait"):
            raise refuse(op, f"a {worker} has no events; use op.fence or a barrier")
        if not is_inside:
            raise refuse(op, f"only a {worker} runs a {op.name}; put it in a loop over workers")
    elif is_inside and (op.name == "barrier" or "workers" in op.attrs):
        raise refuse(
            op, f"this is for all of a {core}'s workers; put it outside the loop over them"
        )
    elif op.blocks and "workers" in op.attrs:
        if "cores" in op.attrs:
            raise refuse(
                op, "a loop is over cores or over workers; put the second inside the first"
            )
        _check_count(op, fabric)


def threads_of(fabric: Fabric) -> list[Lane]:
    """The queues of a worker that run vector code, in the order in which they take iterations."""
    threads = (queue for queue in fabric.lanes if queue.reaches and not queue.issuer)
    return sorted(threads, key=lambda queue: queue.name != fabric.vector_lane)


def _check_count(loop: Op, fabric: Fabric) -> None:
    """A loop over more than a core's workers is over their threads, and only computes vectors."""
    count, core = loop.attrs["workers"], fabric.names[0]
    if count <= fabric.workers:
        return
    most = f"a {core} has {fabric.workers} workers, not {count}; use at most that"
    if count > fabric.workers * len(threads_of(fabric)):
        raise refuse(loop, most)
    for op in loop.walk():
        # The threads share one path past the caches, on which one can starve the other.
        if op.attrs.get("lane", fabric.vector_lane) != fabric.vector_lane or op.attrs.get(
            "through"
        ):
            raise refuse(
                loop, f"{most}, or only cached vector ops with lane={fabric.vector_lane!r}"
            )


def check_buffer(buffer: Buffer, around: Sequence[Op], target: Target) -> None:
    op, memory, (core, worker) = buffer.alloc, buffer.memory, target.fabric.names
    if memory.per_worker != any("workers" in outer.attrs for outer in around):
        whose, where = (worker, "inside") if memory.per_worker else (core, "outside")
        whose = "the chip" if buffer.is_shared else f"a {whose}"
        raise refuse(
            op, f"{memory.name} belongs to {whose}; allocate {where} the loop over workers"
        )
    block = block_of(memory, buffer.type)
    if memory.per_worker and memory.tiling and (not block or buffer.type.shape[-1] > block[1]):
        raise refuse(op, f"{memory.name} holds matrices one line wide; use a narrower matrix")
    if block and not memory.per_worker and target.fabric.has_workers:
        raise refuse(op, f"workers share only plain memories; drop the tiling of {memory.name}")


def check_work(work: Work, target: Target) -> None:
    op, fabric, queue = work.op, target.fabric, work.queue.spec
    if op.attrs.get("through") and (not queue.is_cached or work.target.buffer.memory.per_worker):
        raise refuse(op, "this store has no cache to pass by; drop through")
    issuer = fabric.queue(fabric.matrix_lane).issuer or fabric.matrix_lane
    for buffer, _ in work.operands:
        if buffer.memory.per_worker and issuer not in (queue.name, queue.issuer):
            raise refuse(
                op, f"{buffer.memory.name} is {issuer}'s; use that queue or one that it issues"
            )
    if isinstance(work, Move):
        route = fabric.route(work.source.buffer.memory, work.target.buffer.memory, queue.name)
        if route and route.by_lines:
            _check_lines(work, route.by_lines, fabric.line_bytes)
    elif isinstance(work, Product) and work.left.buffer.memory.per_worker:
        _check_words(work)


def _check_words(product: Product) -> None:
    left, right, depth = product.left.window, product.right.window, product.instruction.depth
    terms = left.starts[-1], right.starts[-2], Index(left.shape[1])
    if right.starts[-1] != ZERO or not all(index.is_multiple_of(depth) for index in terms):
        raise refuse(
            product.op,
            f"{product.instruction.name} takes terms {depth} at a time, and the right operand from "
            "its column 0; pad the operands with zeros",
        )


def in_words(load: Move) -> bool:
    """Whether a load names its elements by line, column and term. It then takes lines as they lie,
    and interleaves nothing."""
    return len(load.target.window.shape) == 3


def _check_whole_lines(load: Move, most: int, line: int, height: int) -> None:
    (near, window), far = load.target, load.source
    (lines, columns, _), item = window.shape, near.type.dtype.itemsize
    axes, shape = (Axis(0, height), Axis(1, 1), Axis(0, 1)), (lines, columns, height)
    starts = (top := window.starts[0]), ZERO
    if window != Window.make(near.type.shape, starts, axes, shape) or not top.is_multiple_of(
        height
    ):
        raise refuse(
            load.op,
            f"{load.queue} moves lines of {near}; name a matrix from column 0, or its lines, their "
            f"columns and the {height} rows of each",
        )
    if lines > most:
        raise refuse(load.op, f"{load.queue} moves at most {most} lines; use {most * height} rows")
    down, *inner = far.strides(shape)
    if inner != [height * (columns > 1), int(height > 1)]:
        raise refuse(load.op, f"{load.queue} moves dense lines; pack those of {far.buffer} first")
    if down * item % line or not far.first_byte.is_multiple_of(line):
        raise refuse(
            load.op,
            f"misaligned: these lines of {far.buffer} start at byte {far.first_byte} and are "
            f"{down * item} bytes apart; use multiples of {line}",
        )


def _check_lines(move: Move, most: int, line: int) -> None:
    """Checks a move of whole cache lines. The chip silently drops the low bits of addresses."""
    op, is_load = move.op, move.target.buffer.memory.per_worker
    near, far = (move.target, move.source) if is_load else (move.source, move.target)
    shape, item = move.target.window.shape, near.buffer.type.dtype.itemsize
    height, width = block_of(near.buffer.memory, near.buffer.type) or (1, line // item)
    if is_load and in_words(move):
        _check_whole_lines(move, most, line, height)
        return
    if not near.is_block(shape) or near.window.starts[-1] != ZERO:
        raise refuse(op, f"{move.queue} moves lines of {near.buffer}; name a matrix from column 0")
    rows, columns = shape
    if rows % height or not near.window.starts[-2].is_multiple_of(height):
        raise refuse(op, f"a line of {near.buffer} has {height} rows; move all or none of them")
    if rows > most * height:
        raise refuse(op, f"{move.queue} moves at most {most} lines; use {most * height} rows")
    sizes = line // 4, line // 2, line
    if not is_load and columns * item not in sizes:
        raise refuse(op, f"{move.queue} cannot store rows of {columns * item} bytes; use {sizes}")
    (down, across), unit = far.strides(shape), item * (width if is_load else columns)
    start: Index = far.buffer.start + far.window.strided()[0] * item
    if columns > 1 and across != 1:
        raise refuse(op, f"{move.queue} moves dense rows; pack those of {far.buffer} first")
    if down * item % line or not start.is_multiple_of(unit):
        raise refuse(
            op,
            f"misaligned: these rows of {far.buffer} start at byte {start} and are {down * item} "
            f"bytes apart; use multiples of {unit} and of {line}, or stage them with a vector op",
        )
