"""The geometry of the page's drawings. Coordinates are in percent, so text does not scale."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil, floor, inf, log10
from typing import NamedTuple

from augend.report import sums
from augend.report.answers import is_loose, percent
from augend.report.facts import Facts
from augend.report.tables import span_text
from augend.wording import duration, size_text

MAP_HEIGHT, QUEUE_HEIGHT = 120, 10
"""Heights in SVG user units. A drawing is one unit wide for each time slice of the profile."""

_DECADES = 18
"""An error's bar runs from 1e-18 to 1."""
_NARROWEST_BAND = 0.002
_MOST_POINTS = 200


class Bar(NamedTuple):
    """One sum's proved `bound` and measured (`seen`) value, each as a length and as text."""

    name: str
    about: str
    tone: str
    bound: float
    bound_text: str
    seen: float | None
    seen_text: str
    is_worst: bool


def _clamped(share: float) -> float:
    return round(100 * min(max(share, 0), 1), 1)


def _about(report: Facts, entry: Facts) -> str:
    parts = entry["op"], f"{entry['terms']:,} terms", entry["dtype"], sums.place_of(report, entry)
    return ", ".join(filter(None, parts))


def headroom_bars(report: Facts) -> Iterator[Bar]:
    """A bar's length is the share of the type's magnitude bits that the sum uses."""
    entries = sums.integers(report)
    tightest = min(entries, key=sums.proved_headroom, default=None)
    for entry in entries:
        width, bits = sums.result_type(entry).bits - 1, sums.proved_headroom(entry)
        seen = sums.measured_headroom(entry) if entry.get("measured") else inf
        is_worst = entry["name"] == report.get("worst_layer", tightest and tightest["name"])
        yield Bar(
            entry["name"],
            f"{_about(report, entry)}, {entry['verdict']}: {span_text(entry['range'])}",
            "bad" if seen < 0 else "good" if entry["verdict"] == "proved" else "fair",
            _clamped(1 - bits / width),
            sums.bits_text(bits),
            None if seen == inf else _clamped(1 - seen / width),
            sums.bits_text(seen),
            is_worst and len(entries) > 1,
        )


def error_bars(report: Facts) -> Iterator[Bar]:
    def length(error: float) -> float:
        return _clamped(1 + log10(error) / _DECADES) if error else 0

    entries, loosest = sums.floats(report), sums.loosest(report)
    for entry in entries:
        seen = sums.measured_error(entry) if entry.get("measured") else None
        is_worst = entry["name"] == report.get("worst_layer", loosest and loosest["name"])
        is_finite = seen is None or entry["measured"]["finite"]
        yield Bar(
            entry["name"],
            f"{_about(report, entry)}, operands in {entry['operand_format']}",
            "bad" if not is_finite else "fair" if is_loose(entry["error_bound"]) else "good",
            length(entry["error_bound"]),
            sums.error_text(entry["error_bound"]) + sums.proviso([entry]),
            None if seen is None else length(seen),
            "" if seen is None else sums.error_text(seen) if is_finite else "not finite",
            is_worst and len(entries) > 1,
        )


class Band(NamedTuple):
    start: float
    width: float
    name: str
    about: str


def bands(profile: Facts) -> Iterator[Band]:
    """The layers along the time axis, except those too short to hover over."""
    for layer in profile["layers"]:
        if (share := layer["end"] - layer["start"]) >= _NARROWEST_BAND:
            seconds = profile["seconds"]
            about = f": {duration(share * seconds)}, {percent(share)}" if seconds else ""
            start, width = (round(100 * x, 2) for x in (layer["start"], share))
            yield Band(start, width, layer["name"], layer["name"] + about)


def time_ticks(seconds: float) -> list[tuple[float, str]]:
    """The position and label of each tick on the time axis. Ticks fall on round times."""
    magnitude = 10 ** floor(log10(seconds / 2))
    step = next(n * magnitude for n in (0.5, 1, 2, 5, 10) if seconds / (n * magnitude) <= 5)
    unit, name = next((p for p in ((1, "s"), (1e-3, "ms")) if step >= p[0]), (1e-6, "us"))
    times = (n * step for n in range(ceil(0.93 * seconds / step)))
    return [(round(100 * t / seconds, 2), f"{t / unit:g} {name}" if t else "0") for t in times]


def memory_map(memory: Facts) -> tuple[str, dict[str, str]]:
    """Draws a memory's addresses against time, as a caption and an SVG path for each role that a
    buffer can have. Regions that touch at this scale are merged."""
    top = max(max(high for *_, high, _ in memory["regions"]), 1)
    columns: dict[tuple[str, int, int], list[list[int]]] = defaultdict(list)
    for first, last, low, high, role in memory["regions"]:
        start = min(round(low * MAP_HEIGHT / top), MAP_HEIGHT - 1)
        end, stack = max(round(high * MAP_HEIGHT / top), start + 1), columns[role, first, last]
        if stack and start <= stack[-1][1] and (start < stack[-1][1] or end - start < 3):
            stack[-1][1] = max(stack[-1][1], end)
        else:
            stack.append([start, end])
    paths: dict[str, str] = defaultdict(str)
    for (role, first, last), stack in sorted(columns.items()):
        for start, end in stack:
            paths[role] += f"M{first} {MAP_HEIGHT - end}H{last}v{end - start}H{first}z"
    limit = f" of {size_text(memory['capacity'])}" if memory["capacity"] else ""
    return size_text(top) + limit, paths


def queue_path(busy: Sequence[int]) -> str:
    """Its height in each slice is the share of that time in which the queue is busy."""
    path, place = f"M0 {QUEUE_HEIGHT}", 0
    for level, run in groupby(ceil(share * QUEUE_HEIGHT / 100) for share in busy):
        place += len(list(run))
        path += f"V{QUEUE_HEIGHT - level}H{place}"
    return f"{path}V{QUEUE_HEIGHT}z"


Point = tuple[float, float]


class Series(NamedTuple):
    target: str
    colour: int
    roof: list[Point]
    about_roof: str
    whole: tuple[Point, str]
    layers: list[tuple[Point, str]]


class Roofline(NamedTuple):
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]


def _si(value: float) -> str:
    for prefix, size in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size * 0.9995:
            return f"{value / size:.3g} {prefix}"
    return f"{value:.3g} "


def _points(profile: Facts) -> Iterator[tuple[Point, str]]:
    """(Operations per byte, per second) and a label: the whole program, then its slow layers."""
    layers = profile["layers"]
    whole = {key: sum(layer[key] for layer in layers) for key in ("operations", "bytes")}
    whole |= {"name": "the whole program", "start": 0, "end": 1}
    slowest = sorted(layers, key=lambda layer: layer["start"] - layer["end"])
    for part in (whole, *slowest[: _MOST_POINTS * (len(layers) > 1)]):
        seconds = (part["end"] - part["start"]) * profile["seconds"]
        if part["operations"] and part["bytes"] and seconds:
            x, y = part["operations"] / part["bytes"], part["operations"] / seconds
            yield (x, y), f"{part['name']}: {x:.3g} op/byte, {_si(y)}op/s"


class _LogAxis:
    def __init__(self, values: Sequence[float]) -> None:
        self.low, self.high = floor(log10(min(values)) - 0.1), ceil(log10(max(values)) + 0.1)

    def place(self, value: float) -> float:
        return round(100 * (log10(value) - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[tuple[float, str]]:
        powers = (10.0**n for n in range(self.low, self.high + 1))
        return [(self.place(power), _si(power).strip()) for power in powers]


def roofline(profiles: Sequence[tuple[str, Facts | None]]) -> Roofline | None:
    """A roofline plot of the targets that have an estimate and multiply matrices."""
    drawn = [
        (target, colour, profile["roofs"], points)
        for colour, (target, profile) in enumerate(profiles)
        if profile and profile["roofs"] and all(profile["roofs"])
        if (points := list(_points(profile)))
    ]
    if not drawn:
        return None
    everywhere = [point for *_, points in drawn for point, _ in points]
    everywhere += [(peak / rate, peak) for _, _, (peak, rate), _ in drawn]
    x_axis, y_axis = (_LogAxis(values) for values in zip(*everywhere, strict=True))

    def placed(point: Point) -> Point:
        return x_axis.place(point[0]), round(100 - y_axis.place(point[1]), 2)

    series = []
    for target, colour, (peak, rate), points in drawn:
        first = max(10.0**x_axis.low, 10.0**y_axis.low / rate)
        roof = [(first, first * rate), (peak / rate, peak), (10.0**x_axis.high, peak)]
        whole, *layers = ((placed(point), f"{target}, {about}") for point, about in points)
        about_roof = f"{_si(peak)}op/s, {_si(rate)}B/s"
        series.append(Series(target, colour, list(map(placed, roof)), about_roof, whole, layers))
    return Roofline(x_axis.ticks(), [(100 - y, text) for y, text in y_axis.ticks()], series)
