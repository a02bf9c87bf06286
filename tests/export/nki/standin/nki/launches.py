"""A launch runs the kernel once for each core, in threads that meet only at `core_barrier`."""

import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

BANK = 2048
_RESERVED = 16384 + 8 + 520
"""The bytes of each SBUF partition that AWS's own kernels leave to the compiler."""


class Refused(Exception):
    pass


def need(condition, rule):
    if not condition:
        raise Refused(rule)


class Core:
    """A tile holds its bytes from its first use to its last."""

    def __init__(self, number):
        self.number, self.instructions, self.lives, self.names = number, 0, {}, set()

    def touch(self, life):
        self.lives.setdefault(life, [self.instructions, 0])[1] = self.instructions

    def peak(self, buffer):
        changes = np.zeros(self.instructions + 2, np.int64)
        for life, (first, last) in self.lives.items():
            if life.buffer == buffer:
                changes[first] += life.partition_bytes
                changes[last + 1] -= life.partition_bytes
        return int(changes.cumsum().max())


class Launch:
    """`executed` counts the instructions of all cores by name, and `moved` the bytes by route."""

    latest = None

    def __init__(self, cores):
        Launch.latest, self.cores = self, [*map(Core, range(cores))]
        self.generation = 1 + int(os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"].removeprefix("trn"))
        need(cores in (1, 2)[: self.generation - 1], "trn2 and trn3 pair cores, and trn1 does not")
        need(os.environ["NEURON_LOGICAL_NC_CONFIG"] == str(cores), "the runtime has another LNC")
        self.executed, self.moved, self.shared = Counter(), Counter(), {}
        self._own, self._turn, self._awaited = threading.local(), threading.Lock(), []
        self._barrier = threading.Barrier(cores, self._meet)

    @property
    def core(self):
        return self._own.core

    def run(self, fn, arguments):
        with ThreadPoolExecutor(len(self.cores)) as pool:
            runs = [pool.submit(self._on, core, fn, arguments) for core in self.cores]
        # A core that fails breaks the barrier for the other.
        runs.sort(key=lambda run: isinstance(run.exception(), threading.BrokenBarrierError))
        return [run.result() for run in runs]

    def _on(self, core, fn, arguments):
        self._own.core = core
        try:
            with self._turn, np.errstate(all="ignore"):
                given = fn(*arguments)
                self.wait(None)
        except BaseException:
            self._barrier.abort()
            raise
        need(core.peak("sbuf") <= (128 + 32 * self.generation) * 1024 - _RESERVED, "SBUF is full")
        need(core.peak("psum") <= 8 * BANK, "PSUM is full")
        return given

    def wait(self, storage):
        """For the other core to reach its barrier on `storage`, or with None its end."""
        self._awaited.append(storage)
        self._turn.release()
        try:
            self._barrier.wait()
        finally:
            self._turn.acquire()

    def _meet(self):
        (storage, *others), self._awaited = self._awaited, []
        need(all(other is storage for other in others), "the cores reach different barriers")
        if storage is not None:
            storage.claims[...] = 0
