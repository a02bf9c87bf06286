"""Checks a list of commands against the record, by following each channel's queue."""

from __future__ import annotations

from collections import defaultdict

from augend.check.npu.dma.chains import Descriptor
from augend.check.npu.dma.commands import Await, Commands, SetLock, Start, Write
from augend.check.npu.dma.wiring import Port, Unschedulable
from augend.targets.record import Dma, Fabric


def _need(amount: int, limit: int, what: str, dma: Dma) -> None:
    if amount > limit:
        raise Unschedulable(f"it needs {amount} {what}, and the DMA of {dma.memory} has {limit}")


def check_limits(commands: Commands, fabric: Fabric) -> None:
    dmas, most = {dma.memory: dma for dma in fabric.dmas}, min(x.depth for x in fabric.links)
    queued: dict[Port, list[bool]] = defaultdict(list)
    for memory, shares in commands.shares.items():
        _need(sum(shares.values()), dmas[memory].descriptors, "descriptors", dmas[memory])
    for command in (*commands, *(SetLock(*lock, n) for lock, n in commands.initial.items())):
        match command:
            case SetLock(tile, number, value):
                _check_lock(number, value, dmas[tile.memory], most)
            case Write(port, numbers, chain):
                dma, share = dmas[port.tile.memory], commands.shares[port.tile.memory][port[1:]]
                _need(max(numbers) + 1, share, "descriptors on one channel", dma)
                for descriptor in chain:
                    _check_descriptor(descriptor, dma, most)
            case Start(port, _, task, has_token):
                queued[port].append(has_token)
                dma = dmas[port.tile.memory]
                _need(len(queued[port]), dma.queued, "tasks in a queue", dma)
                _need(task.repeats, dma.repeats, "repeats", dma)
            case Await(port):
                del queued[port][: queued[port].index(True) + 1]


def _check_lock(number: int, value: int, dma: Dma, most: int) -> None:
    _need(number + 1, dma.locks, "locks", dma)
    _need(value, most, "counts in a lock", dma)


def _check_descriptor(descriptor: Descriptor, dma: Dma, most: int) -> None:
    dimensions, (iterations, step) = descriptor.dimensions, descriptor.iteration
    _need(descriptor.words, dma.largest_length, "words in a descriptor", dma)
    _need(len(dimensions), dma.dimensions, "dimensions", dma)
    _need(iterations, dma.iterations, "iterations", dma)
    for count, _ in dimensions[1:]:
        _need(count, dma.largest_count, "steps in an inner dimension", dma)
    _need(max(step, *(x for _, x in dimensions)), dma.largest_stride, "words in a stride", dma)
    for lock in filter(None, (descriptor.acquire, descriptor.release)):
        _check_lock(*lock, dma, most)
