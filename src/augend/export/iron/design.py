"""Prints the command processor's lists as Python, from which `dataflow` builds the IRON design."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from augend.check.npu.dma.chains import Descriptor
from augend.check.npu.dma.commands import Await, Command, Commands, SetLock, Start, Write
from augend.check.npu.dma.wiring import Port, Tile
from augend.export.c_syntax import indented
from augend.export.iron.places import Places
from augend.export.iron.routes import TOKEN_IDS, Route

_FIRST_ROWS = {"dram": 0, "memory tile": 1, "core": 2}
_WORD = 4
_ODD_DESCRIPTORS = 24
"""A memory tile's even channels reach the descriptors below this, and its odd ones the rest."""

_HEAD = '''\
"""The routes, locks and DMA tasks of {name}. `python design.py` prints the design as MLIR.

A tile is a column and a row, and a channel adds a direction and a number. A descriptor has its
number, its buffer, and an offset, sizes and strides in words. A first of four sizes is its
iteration. A lock comes with the amount to acquire or release.
"""

from dataflow.builder import BD, mlir

ARGUMENTS = {arguments}
SIZES = {sizes}
'''


def design_text(
    name: str, places: Places, images: Mapping[str, tuple[Commands, Mapping[Route, int | None]]]
) -> str:
    """`images` are by the name of their cores' entry."""
    parts = [_HEAD.format(name=name, arguments=places.arguments, sizes=places.sizes)]
    for number, (entry, (commands, routes)) in enumerate(images.items()):
        printer = _Printer(commands, routes, places)
        bodies = {"configure": printer.configuration(entry), "run": printer.sequence()}
        for verb, body in bodies.items():
            lines = [f"def {verb}_{number}(npu):", *indented(body)]
            parts.append("\n".join(lines) + "\n")
    pairs = ", ".join(f"(configure_{n}, run_{n})" for n in range(len(images)))
    parts.append(f'if __name__ == "__main__":\n    print(mlir([{pairs}], ARGUMENTS, SIZES))\n')
    return "\n\n".join(parts).replace("'", '"')


def _tile(tile: Tile) -> tuple[int, int]:
    return tile.column, _FIRST_ROWS[tile.memory] + tile.row


def _channel(port: Port) -> tuple[int, int, str, int]:
    return *_tile(port.tile), "MM2S" if port.sends else "S2MM", port.channel


def _first_numbers(
    shares: Mapping[tuple[bool, int], int], memory: str
) -> dict[tuple[bool, int], int]:
    """The first descriptor of each channel."""
    firsts, taken = {}, Counter[int]()
    for (sends, channel), share in sorted(shares.items()):
        half = channel % 2 * _ODD_DESCRIPTORS * (memory == "memory tile")
        firsts[sends, channel], taken[half] = half + taken[half], taken[half] + share
    return firsts


class _Printer:
    def __init__(
        self, commands: Commands, routes: Mapping[Route, int | None], places: Places
    ) -> None:
        self._commands, self._routes, self._bases = commands, routes, places.bases
        self._firsts = {name: _first_numbers(own, name) for name, own in commands.shares.items()}

    def configuration(self, entry: str) -> Iterator[str]:
        commands, locks = self._commands, defaultdict[Tile, dict[int, int]](dict)
        for (tile, number), value in sorted(commands.initial.items()):
            locks[tile][number] = value
        yield from (f"npu.locks({_tile(tile)}, {values})" for tile, values in locks.items())
        for (source, targets), packet in self._routes.items():
            ends = f"{_channel(source)}, {list(map(_channel, targets))}"
            yield f"npu.route({ends}{'' if packet is None else f', packet={packet}'})"
        awaited = {each.port.tile for each in commands if isinstance(each, Await)}
        for column, row in sorted(map(_tile, awaited)):
            yield f"npu.tokens({column, row}, packet={TOKEN_IDS[row]})"
        yield f"npu.cores({entry!r}, {list(map(_tile, commands.cores))})"

    def sequence(self) -> Iterator[str]:
        for stretch in self._commands.stretches:
            yield f"# Stage {stretch.barriers}"
            for command in stretch.commands:
                yield from self._command(command)

    def _number(self, port: Port, number: int) -> int:
        return self._firsts[port.tile.memory][port.sends, port.channel] + number

    def _command(self, command: Command) -> Sequence[str]:
        match command:
            case SetLock(tile, number, value):
                return [f"npu.set_lock({_tile(tile)}, {number}, {value})"]
            case Await(port):
                return [f"npu.wait({_channel(port)})"]
            case Start(port, first, task, has_token):
                more = f", repeats={task.repeats}" * (task.repeats > 1) + ", token=True" * has_token
                return [f"npu.start({_channel(port)}, {self._number(port, first)}{more})"]
        assert isinstance(command, Write)
        port, numbers, chain = command
        texts = [self._descriptor(port, *each) for each in zip(numbers, chain, strict=True)]
        if len(texts) == 1:
            return [f"npu.write({_channel(port)}, {texts[0]})"]
        return [f"npu.write({_channel(port)},", *indented(f"{text}," for text in texts), ")"]

    def _descriptor(self, port: Port, number: int, descriptor: Descriptor) -> str:
        buffer, byte = self._bases.get(descriptor.buffer, (descriptor.buffer, 0))
        dimensions = list(descriptor.dimensions)
        if descriptor.iteration[0] > 1:
            dimensions[:0] = [descriptor.iteration, *[(1, 0)] * (3 - len(dimensions))]
        sizes, strides = map(list, zip(*dimensions, strict=True))
        fields = [
            self._number(port, number),
            repr(buffer),
            byte // _WORD + descriptor.offset,
            sizes,
        ]
        fields += [strides] * (len(strides) > 1)
        named = {
            "acquire": descriptor.acquire and tuple(descriptor.acquire),
            "release": descriptor.release and tuple(descriptor.release),
            "packet": self._routes.get(Route(port, descriptor.route)),
        }
        fields += [f"{name}={value}" for name, value in named.items() if value is not None]
        return f"BD({', '.join(map(str, fields))})"
