"""Chooses the back end for a target. None is imported until a program has to be compiled."""

from __future__ import annotations

from typing import TYPE_CHECKING

from augend.driver.options import Options
from augend.ir import Type
from augend.runtime import cache
from augend.targets.record import Processor

if TYPE_CHECKING:
    from augend.backends.backend import Backend
    from augend.backends.npu.plan import Plan


def backend_for(options: Options) -> Backend[Plan]:
    target = options.target
    if isinstance(target.hardware, Processor):
        from augend.backends.cpu.backend import CpuBackend

        return CpuBackend(target, options.threads, blocks=options.blocks)
    if target.workers > 1:
        from augend.backends.npu.worker_backend import WorkerBackend

        return WorkerBackend(target, verify=options.verify)
    from augend.backends.npu.queue_backend import QueueBackend

    return QueueBackend(target, verify=options.verify)


def block_shape(options: Options, a: Type, b: Type, b_is_constant: bool) -> tuple[int, int, int]:
    """For a user's kernel, which is captured before its code can be looked up in the cache. The
    answer is cached too, so that a cached kernel imports no back end."""
    key = cache.key("kernel block", repr((options.target, options.threads, a, b, b_is_constant)))
    found, _ = cache.load_or_make(
        key, lambda: ({"block": backend_for(options).block_shape(a, b, b_is_constant)}, b"")
    )
    rows, columns, depth = found["block"]
    return rows, columns, depth
