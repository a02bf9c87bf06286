"""Runs a recorded design: its commands, the words that its DMAs move, and its compiled cores."""

import ctypes
import random
from collections import Counter, defaultdict, deque

import numpy as np

WAITING, OWN_LOCKS = -1, 48
JUNK = 0x7FA5C3FF
"""As two bf16, it is a NaN and a large number."""


class Stuck(Exception):
    pass


def aligned(words):
    spare = np.full(words + 16, JUNK, np.int32)
    return spare[-spare.ctypes.data % 64 // 4 :][:words]


class Array:
    """Its memories, locks and cores outlast a launch."""

    def __init__(self, design, library):
        self.design, self.library = design, ctypes.CDLL(str(library))
        self.memories = {tile: aligned(tile.limit(0, 1 << 17, 1 << 14)) for tile in design.tiles}
        self.words = {x: self.memories[x.tile][x.address // 4 :][: x.words] for x in design.buffers}
        for buffer in (buffer for buffer in design.buffers if buffer.initial is not None):
            self.words[buffer][...] = buffer.initial
        for name, number, buffers in design.cores.values():
            pointers = (ctypes.c_void_p(self.words[buffer].ctypes.data) for buffer in buffers)
            self.library.start_core(getattr(self.library, name), number, *pointers)
        self.locks, self.awake = Counter(), dict.fromkeys(design.cores)
        self.queues, self.finished = defaultdict(deque), set()

    def launch(self, hosts, order, seed=0):
        """The "commands", "moves" or "cores" go on only if those before them in `order` cannot.

        Without an order, they are shuffled anew at each step.
        """
        assert [x.size for x in hosts] == [buffer.words for buffer in self.design.hosts]
        self.words |= dict(zip(self.design.hosts, hosts, strict=True))
        self.commands, self.random = deque(self.design.commands), random.Random(seed)
        self.finished.clear()
        steps = {"commands": self._command, "moves": self._move, "cores": self._core}
        while self.commands:
            if not any(steps[name]() for name in order or self.random.sample(list(steps), 3)):
                raise Stuck(self.commands[0])
        assert not any(self.queues.values())
        assert not any(self.locks.values())
        for tile, (_, _, (memory, _)) in self.design.cores.items():
            assert (self.memories[tile][: memory.address // 4] == JUNK).all()

    def _command(self):
        kind, subject, *more = self.commands[0]
        if kind == "start":
            self.queues[subject.port].append([subject, subject.blocks[0], False])
            assert len(self.queues[subject.port]) <= 4
        elif kind == "await" and subject not in self.finished:
            return False
        elif kind == "free":
            assert subject in self.finished
        elif kind == "write":
            self.words[subject][more[0]] = more[1]
            self.awake[subject.tile] = None
        elif kind == "set":
            self.locks[subject] = more[0]
        self.commands.popleft()
        return True

    def _core(self):
        if not self.awake:
            return False
        tile = self.random.choice(list(self.awake))
        reason = self.library.resume_core(self.design.cores[tile][1])
        if reason == WAITING:
            del self.awake[tile]
            return True
        lock = tile, reason - OWN_LOCKS
        assert lock in self.design.locks, f"the core stopped with {reason}"
        self.locks[lock] += 1
        assert self.locks[lock] <= 63
        return True

    def _move(self):
        """A stream holds nothing, so a descriptor goes only when all its ends are ready."""
        senders = [port for port in self.queues if port[1] == "MM2S"]
        self.random.shuffle(senders)
        for sender in senders:
            receivers = self.design.routes[sender, self.queues[sender][0][1].packet]
            assert receivers, "no route carries this"
            if all([self._is_ready(port) for port in (sender, *receivers)]):  # noqa: C419
                words = self._finish(sender).flatten()
                for port in receivers:
                    place = self._finish(port)
                    place[...] = words.reshape(place.shape)
                return True
        return False

    def _is_ready(self, port):
        if port not in self.queues:
            return False
        head = self.queues[port][0]
        lock, count = head[1].locks.get("acquire", (None, 0))
        if not head[2] and self.locks[lock] >= count:
            self.locks[lock] -= count
            head[2] = True
        return head[2]

    def _finish(self, port):
        task, block, _ = self.queues[port].popleft()
        if block.next:
            self.queues[port].appendleft([task, block.next, False])
        else:
            self.finished.add(task)
        if not self.queues[port]:
            del self.queues[port]
        lock, count = block.locks.get("release", (None, 0))
        self.locks[lock] += count
        strides = [4 * stride for stride in block.strides]
        return np.ndarray(
            block.counts, np.int32, self.words[block.buffer], 4 * block.offset, strides
        )
