"""A stand-in for the calls of mlir-aie 1.4.3 that a design makes. It records them.

Its functions have that version's signatures, and it refuses what its passes or the chip would.
"""

import enum
import re
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from math import prod
from types import SimpleNamespace as Names

STACK_BYTES, MOST_ARGUMENTS, QUEUE_DEPTH = 896, 16, 4
Way = enum.IntEnum("DMAChannelDir", "S2MM MM2S", start=0)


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


@dataclass
class Device:
    """`routes` leads from a sending port and a packet number to the ports that receive it."""

    tiles: dict = field(default_factory=dict)
    buffers: list = field(default_factory=list)
    locks: dict = field(default_factory=dict)
    routes: dict = field(default_factory=lambda: defaultdict(list))
    tokens: set = field(default_factory=set)
    cores: dict = field(default_factory=dict)
    hosts: list = field(default_factory=list)
    commands: list = field(default_factory=list)


def words_of(type):
    (words,), dtype = type.__args__
    assert dtype.__args__[0].__name__ == "int32"
    assert words > 0
    return words


class Design:
    def __init__(self):
        self.devices = {}

    def aie(self):
        calls = "device tile buffer lock flow packetflow external_func core bds use_lock dma_bd"
        return Names(
            **{name: getattr(self, name) for name in [*calls.split(), "next_bd", "EndOp"]},
            AIEDevice=Names(npu2="npu2"),
            WireBundle=Names(DMA="DMA", South="South", TileControl="TileControl"),
            DMAChannelDir=Way,
            LockAction=Names(AcquireGreaterEqual="acquire", Release="release"),
        )

    def aiex(self):
        calls = "runtime_sequence dma_configure_task dma_free_task npu_push_queue npu_sync"
        more = "set_lock_value", "ConfigureOp", "RunOp"
        return Names(**{name: getattr(self, name) for name in [*calls.split(), *more]})

    def device(self, device, *, sym_name="main"):
        assert (device, sym_name in self.devices) == ("npu2", False)
        self.now = self.devices[sym_name] = Device()
        self._claimed, self._queued, self._in_sequence = {}, defaultdict(list), False
        return lambda body: body()

    def tile(self, col, row, *, allocation_scheme=None):
        assert 0 <= col < 8
        assert 0 <= row < 6
        assert not self._in_sequence
        assert (col, row) not in self.now.tiles
        assert row > 0 or allocation_scheme is None
        return self.now.tiles.setdefault((col, row), Tile(col, row))

    def buffer(self, tile, datatype, name=None, address=None):
        made = Buffer(tile, address, words_of(datatype))
        end = address + 4 * made.words
        assert tile.limit(1 << 30, 0, STACK_BYTES) <= address
        assert end <= tile.limit(0, 512 << 10, 64 << 10)
        assert address % 64 == 0
        for other in (other for other in self.now.buffers if other.tile == tile):
            assert end <= other.address or other.address + 4 * other.words <= address
        self.now.buffers.append(made)
        return made

    def lock(self, tile, *, lock_id=None, init=None, sym_name=None):
        assert (tile, lock_id) not in self.now.locks
        assert 0 <= lock_id < tile.limit(16, 64, 16)
        assert 0 <= init <= 63
        self.now.locks[tile, lock_id] = init
        return tile, lock_id

    def _port(self, tile, way, channel):
        assert self.now.tiles[tile.column, tile.row] is tile
        assert 0 <= channel < tile.limit(2, 6, 2)
        return tile, Way(way), channel

    def _join(self, source, packet, target):
        """A circuit has its ports to itself."""
        for (other, its_packet), targets in self.now.routes.items():
            if None in (packet, its_packet) and (other, its_packet) != (source, packet):
                assert other != source
                assert target not in targets
        self.now.routes[source, packet].append(target)

    def flow(self, source, source_bundle, source_channel, dest, dest_bundle, dest_channel):
        assert source_bundle == dest_bundle == "DMA"
        sender = self._port(source, Way.MM2S, source_channel)
        self._join(sender, None, self._port(dest, Way.S2MM, dest_channel))

    def packetflow(self, pkt_id, source, source_port, source_channel, dests, keep_pkt_header=None):
        assert 0 <= pkt_id < 32
        assert bool(keep_pkt_header) == (source_port == "TileControl")
        if source_port == "TileControl":
            assert dests == [{"dest": Tile(source.column, 0), "port": "South", "channel": 0}]
            assert re.search(rf"pkt_id = {pkt_id}>", source.attributes["controller_id"])
            self.now.tokens.add(source)
            return
        sender = self._port(source, Way.MM2S, source_channel)
        assert (sender, pkt_id) not in self.now.routes
        for dest in dests:
            assert source_port == dest["port"] == "DMA"
            self._join(sender, pkt_id, self._port(dest["dest"], Way.S2MM, dest["channel"]))

    def external_func(self, name, inputs, link_with=None):
        def call(number, *buffers):
            assert [buffer.words for buffer in buffers] == list(map(words_of, inputs[1:]))
            assert {buffer.tile for buffer in buffers} == {self._core}
            assert all(buffer.address >= self._stack for buffer in buffers)
            self.now.cores[self._core] = name, number, buffers

        assert link_with == "kernels.o"
        return call

    def core(self, tile, stack_size=None):
        assert tile.row >= 2
        assert stack_size >= STACK_BYTES
        self._core, self._stack = tile, stack_size
        return lambda body: body()

    def runtime_sequence(self, *inputs, sym_name=None):
        assert len(inputs) <= MOST_ARGUMENTS
        assert sym_name == "sequence"
        self._in_sequence = True
        self.now.hosts = [Buffer(None, place, words_of(type)) for place, type in enumerate(inputs)]
        return lambda body: body(*self.now.hosts)

    def ConfigureOp(self, symbol):
        self._configured = self.devices[symbol]
        return Names(body=Names(blocks=Names(append=nullcontext)))

    def RunOp(self, runtime_sequence_symbol, args):
        assert runtime_sequence_symbol == "sequence"
        assert [x.words for x in args] == [x.words for x in self._configured.hosts]
        self.now.commands.append(("run", self._configured, args))

    def dma_configure_task(self, tile, direction, channel):
        self._task = Names(port=self._port(tile, direction, channel))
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
            block.next = block.next and block.next.id
            self.now.commands.append(("write", task.port[0], block))

    def use_lock(self, lock, action, value=None):
        assert lock[0] == self._task.port[0]
        assert 0 <= value <= 63
        self._block.locks[action] = lock, value

    def dma_bd(
        self, buffer, sizes=None, strides=None, offset=None, transfer_len=None, *, bd_id, packet
    ):
        tile, way, _ = self._task.port
        assert buffer.tile == (tile if tile.row else None)
        self._check_number(self._task.port, bd_id)
        assert self._claimed.setdefault((tile, bd_id), self._block) is self._block
        assert 0 < transfer_len < 1 << tile.limit(32, 17, 14)
        assert packet is None or way == Way.MM2S
        given = list(zip(sizes or [transfer_len], strides or [1], strict=True))
        assert len(given) <= 4
        iteration, *dimensions = every = [(1, 0)] * (4 - len(given)) + given
        counts, steps = zip(*dimensions, strict=True)
        assert prod(counts) == transfer_len
        assert counts[:2] == (1, 1) or max(counts[1:]) <= tile.limit(1023, 1023, 255)
        assert 1 <= iteration[0] <= 64
        assert all(n == 1 or 0 < step <= 1 << tile.limit(20, 17, 13) for n, step in every)
        assert 0 <= offset <= offset + sum((n - 1) * step for n, step in every) < buffer.words
        vars(self._block).update(buffer=buffer, offset=offset, counts=counts, strides=steps)
        vars(self._block).update(id=bd_id, packet=packet and packet[1], iteration=iteration)

    def _check_number(self, port, bd_id):
        tile, _, channel = port
        assert 0 <= bd_id < tile.limit(16, 48, 16)
        assert tile.row != 1 or bd_id // 24 == channel % 2

    def next_bd(self, dest):
        self._block.next = dest

    def EndOp(self):
        self._block.next = None

    def dma_free_task(self, *tasks):
        for task in tasks:
            for block in task.blocks.values():
                del self._claimed[task.port[0], block.id]

    def npu_push_queue(self, column, row, direction, channel, issue_token, repeat_count, bd_id):
        """The compiler takes a task to be queued until its token, or a later one, is awaited."""
        assert isinstance(direction, Way)
        port = self._port(self.now.tiles[column, row], direction, channel)
        self._check_number(port, bd_id)
        assert 0 <= repeat_count <= 255
        assert not issue_token or row == 0 or port[0] in self.now.tokens
        self._queued[port].append(issue_token)
        assert len(self._queued[port]) <= QUEUE_DEPTH
        self.now.commands.append(("start", port, bd_id, repeat_count + 1, issue_token))

    def npu_sync(self, column, row, direction, channel, column_num=1, row_num=1):
        port = self._port(self.now.tiles[column, row], direction, channel)
        del self._queued[port][: self._queued[port].index(True) + 1]
        self.now.commands.append(("await", port))

    def set_lock_value(self, lock, value):
        assert 0 <= value <= 63
        self.now.commands.append(("set", lock, value))
