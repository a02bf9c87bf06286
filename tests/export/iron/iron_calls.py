"""A stand-in for the IRON calls that a design makes. It records them, within the chip's limits."""

import re
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from types import SimpleNamespace as Names

STACK_BYTES = 896


@dataclass(frozen=True)
class Tile:
    column: int
    row: int
    attributes: dict = field(default_factory=dict, compare=False)

    def limit(self, shim, memory, core):
        return (shim, memory, core)[min(self.row, 2)]


@dataclass(eq=False)
class Buffer:
    """Without a tile, it is the host's argument of that number."""

    tile: Tile | None
    address: int
    words: int
    initial: object = None


@dataclass(eq=False)
class Task:
    port: tuple
    issue_token: bool
    blocks: dict = field(default_factory=dict)


def words_of(type):
    (words,), dtype = type.__args__
    assert dtype.__args__[0].__name__ == "int32"
    assert words > 0
    return words


class Design:
    """`routes` leads from a sending port and a packet number to the ports that receive it."""

    def __init__(self):
        self.tiles, self.buffers, self.locks = set(), [], set()
        self.routes, self.tokens, self.cores, self.commands = defaultdict(list), set(), {}, []
        self._owners, self._block = {}, None

    def aie(self):
        calls = "tile buffer lock flow packetflow external_func core bds use_lock dma_bd next_bd"
        return Names(
            **{name: getattr(self, name) for name in [*calls.split(), "npu_write_rtp", "EndOp"]},
            device=lambda device: lambda body: {"npu2": body}[device](),
            AIEDevice=Names(npu2="npu2"),
            WireBundle=Names(DMA="DMA", South="South", TileControl="TileControl"),
            DMAChannelDir=Names(MM2S="MM2S", S2MM="S2MM"),
            LockAction=Names(AcquireGreaterEqual="acquire", Release="release"),
        )

    def aiex(self):
        calls = "dma_configure_task dma_start_task dma_await_task dma_free_task set_lock_value"
        return Names(**{name: getattr(self, name) for name in [*calls.split(), "runtime_sequence"]})

    def tile(self, col, row, *, allocation_scheme=None):
        assert 0 <= col < 8
        assert 0 <= row < 6
        assert Tile(col, row) not in self.tiles
        self.tiles.add(made := Tile(col, row))
        return made

    def buffer(self, tile, datatype, name=None, address=None, initial_value=None):
        made = Buffer(tile, address, words_of(datatype), initial_value)
        end = address + 4 * made.words
        assert tile.limit(1 << 30, 0, STACK_BYTES) <= address
        assert end <= tile.limit(0, 512 << 10, 64 << 10)
        for other in (other for other in self.buffers if other.tile == tile):
            assert end <= other.address or other.address + 4 * other.words <= address
        self.buffers.append(made)
        return made

    def lock(self, tile, *, lock_id=None, init=None, sym_name=None):
        assert (init, (tile, lock_id) in self.locks) == (0, False)
        assert 0 <= lock_id < 16
        self.locks.add((tile, lock_id))
        return tile, lock_id

    def _port(self, tile, way, channel):
        assert tile in self.tiles
        assert 0 <= channel < tile.limit(2, 6, 2)
        return tile, way, channel

    def _join(self, source, packet, target):
        """A circuit has its ports to itself."""
        for (other, its_packet), targets in self.routes.items():
            if None in (packet, its_packet) and (other, its_packet) != (source, packet):
                assert other != source
                assert target not in targets
        self.routes[source, packet].append(target)

    def flow(self, source, source_bundle, source_channel, dest, dest_bundle, dest_channel):
        assert source_bundle == dest_bundle == "DMA"
        sender = self._port(source, "MM2S", source_channel)
        self._join(sender, None, self._port(dest, "S2MM", dest_channel))

    def packetflow(self, pkt_id, source, source_port, source_channel, dests, keep_pkt_header=None):
        assert 0 <= pkt_id < 32
        assert bool(keep_pkt_header) == (source_port == "TileControl")
        if source_port == "TileControl":
            assert dests == [{"dest": Tile(source.column, 0), "port": "South", "channel": 0}]
            assert re.search(rf"pkt_id = {pkt_id}>", source.attributes["controller_id"])
            self.tokens.add(source)
            return
        sender = self._port(source, "MM2S", source_channel)
        assert (sender, pkt_id) not in self.routes
        for dest in dests:
            assert source_port == dest["port"] == "DMA"
            self._join(sender, pkt_id, self._port(dest["dest"], "S2MM", dest["channel"]))

    def external_func(self, name, inputs, link_with=None):
        def call(number, *buffers):
            assert [buffer.words for buffer in buffers] == list(map(words_of, inputs[1:]))
            assert {buffer.tile for buffer in buffers} == {self._core}
            assert all(buffer.address >= self._stack for buffer in buffers)
            self.cores[self._core] = name, number, buffers

        assert link_with == "kernels.o"
        return call

    def core(self, tile, stack_size=None):
        assert tile.row >= 2
        assert stack_size >= STACK_BYTES
        self._core, self._stack = tile, stack_size
        return lambda body: body()

    def runtime_sequence(self, *inputs, sym_name=None):
        assert len(inputs) <= 5
        self.hosts = [Buffer(None, place, words_of(type)) for place, type in enumerate(inputs)]
        return lambda body: body(*self.hosts)

    def dma_configure_task(self, tile, direction, channel, *, issue_token=False):
        assert not issue_token or tile.row == 0 or tile in self.tokens
        self._task = Task(self._port(tile, direction, channel), issue_token)
        return self._task

    @contextmanager
    def bds(self, task):
        design = self

        class Block(Names):
            def __enter__(self):
                design._block = self

            def __exit__(self, *error):
                design._block = None

        task.blocks = defaultdict(lambda: Block(locks={}))
        yield task.blocks
        for block in task.blocks.values():
            assert len(block.locks) in (0, 2)
            assert hasattr(block, "next")

    def use_lock(self, lock, action, value=None):
        assert lock[0] == self._task.port[0]
        assert (action == "acquire") <= value <= 63
        self._block.locks[action] = lock, value

    def dma_bd(self, buffer, *, offset, len, dimensions, bd_id, packet):
        tile, way, channel = self._task.port
        assert buffer.tile == (tile if tile.row else None)
        assert 0 <= bd_id < tile.limit(16, 48, 16)
        assert tile.row != 1 or bd_id // 24 == channel % 2
        assert self._owners.setdefault((tile, bd_id), self._block) is self._block
        assert 0 < len < 1 << tile.limit(32, 17, 14)
        assert packet is None or way == "MM2S"
        if dimensions is not None:
            outer, middle, inner = dimensions
            assert max(middle[0], inner[0]) <= tile.limit(1023, 1023, 255)
            assert all(0 < x[1] <= 1 << tile.limit(20, 17, 13) for x in (outer, middle, inner))
        counts, strides = zip(*(dimensions or [(len, 1)]), strict=True)
        assert prod(counts) == len
        last = offset + sum((n - 1) * stride for n, stride in zip(counts, strides, strict=True))
        assert 0 <= offset <= last < buffer.words
        vars(self._block).update(buffer=buffer, offset=offset, counts=counts, strides=strides)
        vars(self._block).update(id=bd_id, packet=packet and packet[1])

    def next_bd(self, dest):
        self._block.next = dest

    def EndOp(self):
        self._block.next = None

    def dma_start_task(self, *tasks):
        self.commands += [("start", task) for task in tasks]

    def dma_await_task(self, *tasks):
        assert all(task.issue_token for task in tasks)
        self.commands += [("await", task) for task in tasks]
        self.dma_free_task(*tasks)

    def dma_free_task(self, *tasks):
        for task in tasks:
            self.commands.append(("free", task))
            for block in task.blocks.values():
                del self._owners[task.port[0], block.id]

    def npu_write_rtp(self, buffer, index, value):
        assert 0 <= index < buffer.words
        self.commands.append(("write", buffer, index, value))

    def set_lock_value(self, lock, value):
        self.commands.append(("set", lock, value))
