"""The streams that a list of commands needs. A channel with several partners uses packets."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from augend.check.npu.dma.commands import Commands, Write
from augend.check.npu.dma.wiring import Port, Unschedulable

TOKEN_IDS = (15, 26, 27, 29, 30, 31)
"""For each row, the packets in which its tiles report a finished task."""

_DATA_IDS = [number for number in range(32) if number not in TOKEN_IDS]


class Route(NamedTuple):
    source: Port
    targets: tuple[Port, ...]

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.source, *self.targets

    @property
    def columns(self) -> set[int]:
        columns = [port.tile.column for port in self.ports]
        return set(range(min(columns), max(columns) + 1))


def routes_of(commands: Commands) -> dict[Route, int | None]:
    """Each route's packet number, or None for a circuit."""
    writes = (each for each in commands if isinstance(each, Write) and each.port.sends)
    routes = sorted({Route(write.port, each.route) for write in writes for each in write.chain})
    users = Counter(port for route in routes for port in route.ports)
    numbers: dict[Route, int | None] = {}
    for route in sorted(routes, key=lambda route: -len(route.columns)):
        is_circuit = all(users[port] == 1 for port in route.ports)
        numbers[route] = None if is_circuit else _number(route, numbers)
    return {route: numbers[route] for route in routes}


def _number(route: Route, given: dict[Route, int | None]) -> int:
    """Routes that meet in a tile must differ, and it helps the router if near ones do."""
    tiles = {port.tile for port in route.ports}
    taken = {n for other, n in given.items() if any(port.tile in tiles for port in other.ports)}
    near = Counter(n for other, n in given.items() if other.columns & route.columns)
    free = [number for number in _DATA_IDS if number not in taken]
    if not free:
        raise Unschedulable(
            f"more routes meet in column {route.source.tile.column} than packets have numbers; "
            "export it in smaller parts"
        )
    return min(free, key=near.__getitem__)
