"""Races one case and writes its row."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import augend as ag
from augend.backends.cpu.peak import peak_loop
from benchmarks import markdown, models, networks, ours, peers, serving, shipped
from benchmarks.cases import Case, Model, Network, Row, Shipped, Stream
from benchmarks.convolutions import LayerWork
from benchmarks.layers import Layer
from benchmarks.timing import interleaved, median_ratio, seconds_per_call
from benchmarks.work import ONLY_READS, Contender, NetworkWork, Work, aligned

HEADER = ("case", "threads", "Augend", "fastest peer", "its time", "ratio", "reach", "of peak",
          "fastest doing less", "notes")  # fmt: skip
LEGEND = (
    "Products are M x K x N. The ratio is the fastest peer's time over ours for the same result, "
    "as the median of the rounds; a miss is in bold. The peak is one core's, times the threads. "
    "A peer that does less skips a zero point or a transpose, or returns f32; its ratio follows "
    "its name."
)
_BANDWIDTH_REACH = 0.9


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
        return *ours.convolution(layer, **options), rivals, None
    if isinstance(case, Network):
        network, precision = _network_work(case.stem), ag.Precision(winograd=case.is_winograd)
        rivals = peers.able_to("networks", peer_names, network, threads)
        return *ours.network(network, precision=precision, **options), rivals, None
    work = Work(case)
    if case.kind == "kernel":
        return *ours.users_kernel(work, **options), [ours.matmul(work, **options)[1]], None
    eager = ours.eager_matmul(work) if "tiny" in case.group and not case.constant else None
    rivals = peers.contenders(peer_names, work, threads)
    if case.group == "gemv":
        rivals.append(ours.reading(work, **options))
    return *ours.matmul(work, **options), rivals, eager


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
        used = report["instructions"]
        peak = peak_loop(program.target, used[0]) if used else None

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


def ranked(rivals: Sequence[Result], *, does_less: bool) -> list[Result]:
    """Those that were right and do less than we do, or else as much, from the fastest down."""
    right = (r for r in rivals if r.is_right and bool(r.contender.shortcut) == does_less)
    return sorted(right, key=lambda rival: rival.ratio)


def row(outcome: Outcome, *, every_peer: bool) -> list[str]:
    case, threads, own, rivals, eager, share = outcome
    notes = [
        f"**{result.contender.name} gives wrong results**"
        for result in (own, eager, *rivals)
        if result and not result.is_right
    ]
    exact, lighter = ranked(rivals, does_less=False), ranked(rivals, does_less=True)
    share_of_bandwidth = next((r.ratio for r in lighter if r.contender.shortcut == ONLY_READS), 0)
    aims = {
        "the ratio": bool(exact) and exact[0].ratio >= case.reach,
        "the bandwidth": share_of_bandwidth >= _BANDWIDTH_REACH,
    }
    reached = [aim for aim, is_met in aims.items() if is_met]
    if share_of_bandwidth:
        verdict = " and ".join(reached) or "neither aim"
        notes.append(f"{share_of_bandwidth:.0%} of the memory bandwidth; reaches {verdict}")
    versus = ["-", "-", "-"]
    if exact:
        ratio = markdown.ratio(exact[0].ratio, reached=bool(reached))
        versus = [exact[0].contender.name, markdown.duration(exact[0].seconds), ratio]
    if every_peer:
        notes += [_aside(rival) for rival in exact + lighter]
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


def summary_rows(
    title: str, mean_reach: float, every_ratio: dict[Row, float], threads: int
) -> Iterator[list[str]]:
    """The geometric mean and the worst of the rows under a title, if several have run."""
    ratios = {case: ratio for case, ratio in every_ratio.items() if case.name.startswith(title)}
    if len(ratios) < 2:
        return
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    for word, value, reach, note in (
        ("mean", mean, mean_reach, f"geometric, of {len(ratios)}"),
        ("worst", ratios[worst], worst.reach, worst.name),
    ):
        versus = "-", "-", markdown.ratio(value, reached=value >= reach)
        yield [f"{title}, {word}", str(threads), "-", *versus, f"{reach:.2f}", "-", "-", note]


def _aside(result: Result) -> str:
    name, shortcut = result.contender.name, result.contender.shortcut
    less = f", {shortcut}" if shortcut else ""
    return f"{name} {markdown.duration(result.seconds)} ({result.ratio:.2f}{less})"
