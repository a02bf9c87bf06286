"""Makes IRON's explicit calls for a design's tiles, locks, routes, cores and commands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from aie.dialects import aie, aiex
from aie.extras.context import mlir_mod_ctx
from aie.ir import Attribute, FlatSymbolRefAttr, InsertionPoint
from aie.iron.controlflow import range_

Tile = tuple[int, int]
Channel = tuple[int, int, str, int]
Script = Callable[["Device"], None]

_SHIM, _MEMORY, _CORE = range(3)
"""The rows of a column's shim, its memory tile and its first core."""
_COLUMNS, _WORD, _CORE_BYTES, _MAIL_BYTES = 8, 4, 64 * 1024, 128
_MOST_DATA = 2048
"""Of the memory that the plan leaves, this much at most is for the linker's data."""
_IDLE = 0
"""A descriptor names two locks or none. This lock is always zero, and fills in for either."""
_FOR_EVER = 0xFFFFFFFF


class BD(NamedTuple):
    """A buffer descriptor."""

    number: int
    buffer: str
    offset: int
    sizes: list[int]
    strides: list[int] | None = None
    acquire: tuple[int, int] | None = None
    release: tuple[int, int] | None = None
    packet: int | None = None


def mlir(
    images: Sequence[tuple[Script, Script]], arguments: Mapping[str, int], sizes: Mapping[str, int]
) -> str:
    """Each image is a device, with a function that configures it and one that runs it.

    `arguments` has the bytes of the host's buffers, and `sizes` those used of each tile's memory
    and of a core's stack.
    """
    types = [_words(nbytes) for nbytes in arguments.values()]
    names = [f"image_{number}" for number in range(len(images))] if len(images) > 1 else ["main"]

    def declare(name: str, configure: Script, run: Script) -> None:
        def body() -> None:
            configure(device := Device(sizes))

            def sequence(*hosts: Any) -> None:
                device.hosts = dict(zip(arguments, hosts, strict=True))
                run(device)

            aiex.runtime_sequence(*types, sym_name="sequence")(sequence)

        aie.device(aie.AIEDevice.npu2, sym_name=name)(body)

    def in_turn(*hosts: Any) -> None:
        for name in names:
            with InsertionPoint(aiex.ConfigureOp(FlatSymbolRefAttr.get(name)).body.blocks.append()):
                aiex.RunOp(FlatSymbolRefAttr.get("sequence"), list(hosts))

    def main() -> None:
        aiex.runtime_sequence(*types, sym_name="sequence")(in_turn)

    with mlir_mod_ctx() as context:
        for name, (configure, run) in zip(names, images, strict=True):
            declare(name, configure, run)
        if len(images) > 1:
            aie.device(aie.AIEDevice.npu2, sym_name="main")(main)
        context.module.operation.verify()
        return str(context.module)


def _words(nbytes: int) -> Any:
    array: Any = np.ndarray
    return array[(nbytes // _WORD,), np.dtype[np.int32]]


class Device:
    """A tile is declared, with its buffers, when the configuration first names it."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.hosts: dict[str, Any] = {}
        self._sizes, self._tiles = sizes, dict[Tile, Any]()
        self._buffers: dict[tuple[Tile, str], Any] = {}
        self._locks: dict[tuple[Tile, int], Any] = {}
        spare = _CORE_BYTES - sizes["core"] - _MAIL_BYTES - sizes["stack"]
        self._stack = sizes["stack"] + spare - min(spare // 128 * 64, _MOST_DATA)

    def _tile(self, place: Tile) -> Any:
        if place in self._tiles:
            return self._tiles[place]
        column, row = place
        # The default scheme keeps each buffer within one bank.
        scheme = None if row == _SHIM else "basic-sequential"
        self._tiles[place] = aie.tile(column, row, allocation_scheme=scheme)
        if row == _MEMORY:
            self._buffer(place, "memory", self._sizes["memory tile"], 0)
        elif row >= _CORE:
            self._buffer(place, "memory", self._sizes["core"], self._stack)
            self._buffer(place, "mail", _MAIL_BYTES, self._stack + self._sizes["core"])
        return self._tiles[place]

    def _buffer(self, place: Tile, name: str, nbytes: int, address: int) -> None:
        symbol = f"{name}_{place[0]}_{place[1]}"
        made = aie.buffer(self._tiles[place], _words(nbytes), name=symbol, address=address)
        self._buffers[place, name] = made

    def locks(self, place: Tile, values: Mapping[int, int]) -> None:
        for number, value in {_IDLE: 0, **values}.items():
            name = f"lock_{place[0]}_{place[1]}_{number}"
            made = aie.lock(self._tile(place), lock_id=number, init=value, sym_name=name)
            self._locks[place, number] = made

    def route(self, source: Channel, targets: Sequence[Channel], packet: int | None = None) -> None:
        start, *ends = ((self._tile(x[:2]), aie.WireBundle.DMA, x[3]) for x in (source, *targets))
        if packet is None:
            for end in ends:
                aie.flow(*start, *end)
        else:
            names = "dest", "port", "channel"
            aie.packetflow(packet, *start, [dict(zip(names, end, strict=True)) for end in ends])

    def tokens(self, place: Tile, packet: int) -> None:
        """Lets a tile tell the command processor of a finished task."""
        tile, shim = self._tile(place), self._tile((place[0], _SHIM))
        controller = f"#aie.packet_info<pkt_type = 0, pkt_id = {packet}>"
        tile.attributes["controller_id"] = Attribute.parse(controller)
        # The compiler routes the shims' tokens itself.
        if place[1] != _SHIM:
            south = {"dest": shim, "port": aie.WireBundle.South, "channel": 0}
            aie.packetflow(
                packet, tile, aie.WireBundle.TileControl, 0, [south], keep_pkt_header=True
            )

    def cores(self, entry: str, places: Sequence[Tile]) -> None:
        types = [np.int32, _words(self._sizes["core"]), _words(_MAIL_BYTES)]
        kernel = aie.external_func(entry, inputs=types, link_with="kernels.o")
        for place in places:
            self._core(place, kernel)

    def _core(self, place: Tile, kernel: Any) -> None:
        tile, number = self._tile(place), (place[1] - _CORE) * _COLUMNS + place[0]

        def launches() -> None:
            for _ in range_(_FOR_EVER):
                kernel(number, self._buffers[place, "memory"], self._buffers[place, "mail"])

        aie.core(tile, stack_size=self._stack)(launches)

    def write(self, channel: Channel, *chain: BD) -> None:
        place, way = channel[:2], getattr(aie.DMAChannelDir, channel[2])
        task = aiex.dma_configure_task(self._tiles[place], way, channel[3])
        with aie.bds(task) as blocks:
            for number, descriptor in enumerate(chain):
                with blocks[number]:
                    self._descriptor(place, descriptor)
                    if number + 1 < len(chain):
                        aie.next_bd(blocks[number + 1])
                    else:
                        aie.EndOp()
        # This frees only the compiler's claim. The commands never rewrite a descriptor in use.
        aiex.dma_free_task(task)

    def _descriptor(self, place: Tile, bd: BD) -> None:
        def use(lock: tuple[int, int] | None, action: Any) -> None:
            if bd.acquire or bd.release:
                number, count = lock or (_IDLE, 0)
                aie.use_lock(self._locks[place, number], action, value=count)

        use(bd.acquire, aie.LockAction.AcquireGreaterEqual)
        aie.dma_bd(
            self.hosts[bd.buffer] if place[1] == _SHIM else self._buffers[place, bd.buffer],
            sizes=bd.strides and bd.sizes,
            strides=bd.strides,
            offset=bd.offset,
            transfer_len=prod(bd.sizes[-3:]),
            bd_id=bd.number,
            packet=None if bd.packet is None else (0, bd.packet),
        )
        use(bd.release, aie.LockAction.Release)

    def start(self, channel: Channel, first: int, repeats: int = 1, token: bool = False) -> None:
        column, row, way, number = channel
        direction = getattr(aie.DMAChannelDir, way)
        aiex.npu_push_queue(column, row, direction, number, token, repeats - 1, first)

    def wait(self, channel: Channel) -> None:
        column, row, way, number = channel
        aiex.npu_sync(column, row, int(getattr(aie.DMAChannelDir, way)), number)

    def set_lock(self, place: Tile, number: int, value: int) -> None:
        aiex.set_lock_value(self._locks[place, number], value)
