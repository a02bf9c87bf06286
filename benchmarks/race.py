"""Races one case and writes its row."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import augend as ag
from augend.backends.cpu.peak import peak_loop
from benchmarks import markdown, models, networks, ours, peers, serving, shipped
from benchmarks.cases import SHIPPED_MEAN_REACH, Case, Layer, Model, Network, Row, Shipped, Stream
from benchmarks.timing import interleaved, median_ratio, seconds_per_call
from benchmarks.work import Contender, LayerWork, NetworkWork, Work, aligned

HEADER = ("case", "threads", "Augend", "fastest peer", "its time", "ratio", "reach", "of peak",
          "fastest doing less", "notes")  # fmt: skip
LEGEND = (
    "Products are M x K x N. The ratio is the fastest peer's time over ours for the same result, "
    "as the median of the rounds; a miss is in bold. The peak is one core's, times the threads. "
    "A peer that does less skips a zero point or a transpose, or returns f32; its ratio follows "
    "its name."
)


class Result(NamedTuple):
    """`ratio` is this contender's time over ours."""

    contender: Contender
    seconds: float
    ratio: float
    is_right: bool


class Outcome(NamedTuple):
    case: Row
    threads: int
    own: Result
    rivals: list[Result]
    eager: Result | None
    share_of_peak: float | None


def _network_work(stem: str) -> NetworkWork:
    """Quantised networks round to other steps here and there, and that grows through the layers."""
    from benchmarks.peers.with_onnxruntime import reference_server

    path = networks.onnx_file(stem)
    inputs = {name: aligned(x) for name, x in networks.seeded_inputs(stem).items()}
    expected = reference_server(path).answer(inputs)[0]
    return NetworkWork(path, inputs, expected, 0.2 if "int8" in stem else 1e-4)


def entries(
    case: Case | Layer | Model | Network, peer_names: Sequence[str], **options: Any
) -> tuple[ag.Program, Contender, list[Contender], Contender | None]:
    """Our program and its call, its rivals, and the eager call if that is timed too."""
    threads = options["threads"]
    if isinstance(case, Model):
        program, own, rival = models.entries(case, **options)
        return program, own, [rival], None
    if isinstance(case, Layer):
        layer = LayerWork(case)
        rivals = peers.able_to("convolutions", peer_names, layer, threads)
        return *ours.conv2d(layer, **options), rivals, None
    if isinstance(case, Network):
        network, precision = _network_work(case.stem), ag.Precision(winograd=case.is_winograd)
        rivals = peers.able_to("networks", peer_names, network, threads)
        return *ours.network(network, precision=precision, **options), rivals, None
    work = Work(case)
    if case.kind == "kernel":
        return *ours.users_kernel(work, **options), [ours.matmul(work, **options)[1]], None
    eager = ours.eager_matmul(work) if "tiny" in case.group and not case.constant else None
    return *ours.matmul(work, **options), peers.contenders(peer_names, work, threads), eager


def race(case: Row, threads: int, target: str, peer_names: Sequence[str], rounds: int) -> Outcome:
    if isinstance(case, Stream):
        servers, parts = serving.timed(case, peer_names, threads=threads, target=target)
        ourselves, *others = (
            Result(entry, sum(t), sum(t) / sum(parts[0]), entry.is_right(entry.call()))
            for entry, t in zip(servers, parts, strict=True)
        )
        return Outcome(case, threads, ourselves, others, None, None)
    if isinstance(case, Shipped):
        contenders, eager_call, peak = shipped.contenders(case.stem, threads, target), None, None
    else:
        program, own, rivals, eager_call = entries(case, peer_names, threads=threads, target=target)
        contenders, report = [own, *rivals, *filter(None, [eager_call])], program.report.to_dict()
        peak = peak_loop(program.target, report["instructions"][0])

    calls = [contender.call for contender in contenders] + ([peak] if peak else [])
    times = interleaved([partial(seconds_per_call, call) for call in calls], rounds)
    # Checking last also catches a result that goes wrong only when a call is repeated.
    results = [
        Result(entry, statistics.median(t), median_ratio(t, times[0]), entry.is_right(entry.call()))
        for entry, t in zip(contenders, times, strict=False)
    ]
    share = None
    if peak:
        # The loop's best round, since a disturbed one would flatter us.
        peak_rate = threads * peak.operations / min(times[-1])
        share = report["operations"] / results[0].seconds / peak_rate
    eager = results.pop() if eager_call else None
    return Outcome(case, threads, results[0], results[1:], eager, share)


def row(outcome: Outcome, *, every_peer: bool) -> list[str]:
    case, threads, own, rivals, eager, share = outcome
    ranked = sorted((rival for rival in rivals if rival.is_right), key=lambda rival: rival.ratio)
    notes = [
        f"**{result.contender.name} gives wrong results**"
        for result in (own, eager, *rivals)
        if result and not result.is_right
    ]
    exact = [rival for rival in ranked if not rival.contender.shortcut]
    lighter = [rival for rival in ranked if rival.contender.shortcut]
    versus = ["-", "-", "-"]
    if exact:
        ratio = markdown.ratio(exact[0].ratio, reached=exact[0].ratio >= case.reach)
        versus = [exact[0].contender.name, markdown.duration(exact[0].seconds), ratio]
    if every_peer:
        notes += [_aside(rival) for rival in ranked]
    if eager:
        notes.append(f"{eager.contender.name} {markdown.duration(eager.seconds)}")
    return [
        case.name,
        str(threads),
        markdown.duration(own.seconds),
        *versus,
        f"{case.reach:.2f}",
        "-" if share is None else f"{share:.0%}",
        f"{lighter[0].contender.name} {lighter[0].ratio:.2f}" if lighter else "-",
        "; ".join(notes),
    ]


def shipped_rows(ratios: dict[Shipped, float], threads: int) -> Iterator[list[str]]:
    """The geometric mean and the worst of the shipped models, if several have run."""
    if len(ratios) < 2:
        return
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    for title, value, reach, note in (
        ("mean", mean, SHIPPED_MEAN_REACH, f"geometric, of {len(ratios)}"),
        ("worst", ratios[worst], worst.reach, worst.stem),
    ):
        versus = "ONNX Runtime", "-", markdown.ratio(value, reached=value >= reach)
        yield [f"shipped, {title}", str(threads), "-", *versus, f"{reach:.2f}", "-", "-", note]


def _aside(result: Result) -> str:
    name, shortcut = result.contender.name, result.contender.shortcut
    less = f", {shortcut}" if shortcut else ""
    return f"{name} {markdown.duration(result.seconds)} ({result.ratio:.2f}{less})"
