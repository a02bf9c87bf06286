"""Runs a recorded design: its commands, the words that its DMAs move, and its compiled cores."""

import ctypes
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np
from export.iron.iron_calls import Way

ACQUIRING, OWN_LOCKS = 1 << 8, 48
JUNK = 0x7FA5C3FF
"""As two bf16, it is a NaN and a large number."""


class Stuck(Exception):
    pass


def aligned(words):
    spare = np.full(words + 16, JUNK, np.int32)
    return spare[-spare.ctypes.data % 64 // 4 :][:words]


def memory_of(port):
    return port[0].limit("dram", "memory tile", "core")


@dataclass
class Task:
    """It is at descriptor `now`. Once that has its lock, `places` has the words still to move."""

    first: int
    now: int
    repeats: int
    has_token: bool
    places: object = None


class Array:
    """Its memories, descriptors, locks and cores outlast a launch, but not a new configuration.

    For the last launch, `counts` has the commands by kind and the descriptors that ran, and
    `arrived` the bytes that came from each kind of memory into each.
    """

    def __init__(self, design, library):
        self.main, self.library = design.devices["main"], ctypes.CDLL(str(library))
        self._configure(self.main)

    def _configure(self, device):
        self.device, tiles = device, device.tiles.values()
        self.memories = {tile: aligned(tile.limit(0, 1 << 17, 1 << 14)) for tile in tiles}
        self.words = {x: self.memories[x.tile][x.address // 4 :][: x.words] for x in device.buffers}
        for name, number, buffers in device.cores.values():
            pointers = (ctypes.c_void_p(self.words[buffer].ctypes.data) for buffer in buffers)
            self.library.start_core(getattr(self.library, name), number, *pointers)
        self.locks, self.wanted = dict(device.locks), dict.fromkeys(device.cores)
        self.descriptors, self.turns = {}, Counter()
        self.queues, self.tokens = defaultdict(deque), Counter()
        self.senders = defaultdict(dict)
        for (sender, _), receivers in device.routes.items():
            for receiver in receivers:
                self.senders[receiver][sender] = None

    def launch(self, hosts, order, seed=0):
        """The "commands", "moves" or "cores" go on only if those before them in `order` cannot.

        Without an order, they are shuffled anew at each step.
        """
        assert [x.size for x in hosts] == [buffer.words for buffer in self.main.hosts]
        self.counts, self.arrived, self.random = Counter(), Counter(), random.Random(seed)
        images = [command[1:] for command in self.main.commands if command[0] == "run"]
        for device, arguments in images:
            self._configure(device)
            self._run([hosts[x.address] for x in arguments], order)
        if not images:
            self._run(hosts, order)

    def _run(self, hosts, order):
        self.words |= dict(zip(self.device.hosts, hosts, strict=True))
        self.commands, self.stirred = deque(self.device.commands), {}
        self.awake = dict.fromkeys(self.device.cores)
        steps = {"commands": self._command, "moves": self._move, "cores": self._core}
        while self.commands:
            if not any(steps[name]() for name in order or self.random.sample(list(steps), 3)):
                raise Stuck(self.commands[0])
        assert not any(self.queues.values())
        assert not any(self.tokens.values())
        assert self.locks == self.device.locks
        for tile, (_, _, (memory, _)) in self.device.cores.items():
            assert (self.memories[tile][: memory.address // 4] == JUNK).all()

    def _command(self):
        kind, subject, *more = self.commands[0]
        if kind == "await":
            if not self.tokens[subject]:
                return False
            self.tokens[subject] -= 1
        elif kind == "write":
            key = subject, more[0].id
            assert key not in self._in_use(subject), "a descriptor is rewritten while in use"
            self.descriptors[key], self.turns[key] = more[0], 0
        elif kind == "start":
            self.queues[subject].append(Task(more[0], *more))
            self._stir(subject[0])
        else:
            self.locks[subject] = 0
            self._release(subject, more[0])
        self.counts[kind] += 1
        self.commands.popleft()
        return True

    def _ports(self, tile):
        return [(tile, way, n) for way in Way for n in range(6) if self.queues.get((tile, way, n))]

    def _in_use(self, tile):
        for task in (task for port in self._ports(tile) for task in self.queues[port]):
            number = task.first
            while number is not None:
                yield tile, number
                number = self.descriptors[tile, number].next

    def _stir(self, tile):
        """Only the channels and the core of a tile in which something has changed can go on."""
        self.stirred.update(dict.fromkeys(self._ports(tile)))
        if tile in self.wanted:
            self.awake[tile] = None

    def _release(self, lock, count):
        self.locks[lock] += count
        assert self.locks[lock] <= 63
        self._stir(lock[0])

    def _core(self):
        if not self.awake:
            return False
        tile = self.random.choice(list(self.awake))
        if lock := self.wanted[tile]:
            if not self.locks[lock]:
                del self.awake[tile]
                return True
            self.locks[lock] -= 1
        reason = self.library.resume_core(self.device.cores[tile][1])
        lock = tile, reason % ACQUIRING - OWN_LOCKS
        assert lock in self.locks, f"the core stopped with {reason}"
        self.wanted[tile] = lock if reason >= ACQUIRING else None
        if reason < ACQUIRING:
            self._release(lock, 1)
        return True

    def _move(self):
        """A stream holds nothing, so words go only when all its ends are ready for them."""
        if not self.stirred:
            return False
        del self.stirred[port := self.random.choice(list(self.stirred))]
        if not self._is_ready(port):
            return True
        senders = [port] if port[1] == Way.MM2S else self._senders(port)
        for sender in senders:
            receivers = self._receivers(sender)
            if all(map(self._is_ready, receivers)):
                self._carry(sender, receivers)
                break
        return True

    def _receivers(self, sender):
        packet = self.descriptors[sender[0], self.queues[sender][0].now].packet
        assert (sender, packet) in self.device.routes, "no route carries this"
        return self.device.routes[sender, packet]

    def _senders(self, port):
        ready = [x for x in self.senders[port] if self._is_ready(x)]
        return self.random.sample(ready, len(ready))

    def _is_ready(self, port):
        if not self.queues.get(port):
            return False
        task = self.queues[port][0]
        if task.places is None:
            block = self.descriptors[key := (port[0], task.now)]
            lock, count = block.locks.get("acquire", (None, 0))
            # The chip reads an amount of 0 as a test for equality.
            if lock and (self.locks[lock] < count if count else self.locks[lock]):
                return False
            if lock:
                self.locks[lock] -= count
            size, step = block.iteration
            task.places = np.array(block.offset + self.turns[key] % size * step)
            for count, stride in zip(block.counts, block.strides, strict=True):
                task.places = np.add.outer(task.places, np.arange(count) * stride).ravel()
            self.turns[key] += 1
        return True

    def _carry(self, sender, receivers):
        count, words = min(self.queues[x][0].places.size for x in (sender, *receivers)), None
        for port in (sender, *receivers):
            task = self.queues[port][0]
            block = self.descriptors[port[0], task.now]
            places, task.places = task.places[:count], task.places[count:]
            if port is sender:
                words = self.words[block.buffer][places]
            else:
                self.words[block.buffer][places] = words
                self.arrived[memory_of(sender), memory_of(port)] += 4 * count
            if not task.places.size:
                self._finish(port, task, block)
            self.stirred[port] = None

    def _finish(self, port, task, block):
        self.counts["descriptors"] += 1
        task.places, task.now = None, task.first if block.next is None else block.next
        task.repeats -= block.next is None
        if not task.repeats:
            self.tokens[port] += self.queues[port].popleft().has_token
        if "release" in block.locks:
            self._release(*block.locks["release"])
