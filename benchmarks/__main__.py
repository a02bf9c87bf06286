"""The benchmark's command line."""

from __future__ import annotations

import argparse
import sys
from importlib import metadata

from benchmarks import decoders, environment, layers, markdown, startup
from benchmarks.cases import Model, Row, Shipped, Stream, mean_reaches, rows
from benchmarks.inner_loop import inner_loop
from benchmarks.peers import PEERS


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    environment.prepare()
    every_case = rows(arguments.seed, _has_dot(arguments.target), arguments.every_layer)
    cases = [case for case in every_case if _is_picked(case.name, arguments)]
    starts = [start for start in startup.STARTS if _is_picked(start.name, arguments)]
    decoding = [row for row in decoders.ROWS if _is_picked(row.name, arguments)]
    if not (cases or decoding or starts):
        parser.error("no row has those words; see --list")
    if arguments.list:
        print(*(row.name for row in (*cases, *decoding, *starts)), sep="\n")
        return 0

    if arguments.disassemble:
        _disassemble(cases, arguments)
        return 0
    all_right = _race(cases, arguments) if cases else True
    if decoding:
        settings = arguments.threads, arguments.rounds, arguments.target
        all_right &= decoders.report(decoding, *settings)
    if starts:
        table = markdown.Table(startup.HEADER, (40, 0, 0, 0, 0, 0))
        for row in startup.rows(starts, arguments.threads, arguments.rounds):
            table.add(row)
    return 0 if all_right else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Races Augend against its peers and prints Markdown."
    )
    add = parser.add_argument
    add("rows", nargs="*", help="run the rows whose name has all the words of any one argument")
    add("-x", "--exclude", action="append", default=[], metavar="WORDS", help="leave rows out")
    add("-t", "--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add("-r", "--rounds", type=int, default=15, metavar="N", help="default: 15")
    add("-p", "--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    add("-s", "--seed", type=int, default=0, metavar="N", help="of the sweeps' shapes; default: 0")
    add("--every-layer", action="store_true", help="of the convolutions, and not a sample")
    add("--target", default="cpu", help="Augend's target in the races")
    add("-a", "--all-peers", action="store_true", help="note every peer's time and ratio")
    add("-d", "--disassemble", action="store_true", help="print each row's inner loop instead")
    add("-l", "--list", action="store_true", help="print the rows' names instead")
    return parser


def _has_dot(target: str) -> bool:
    """Whether the target multiplies bytes quickly with no sum that saturates."""
    from augend.driver.targets import find_target

    instructions = find_target(target).instructions
    return any(unit.a.bits == 8 and unit.pair_limit is None for unit in instructions)


def _is_picked(name: str, arguments: argparse.Namespace) -> bool:
    def matches(patterns: list[str]) -> bool:
        return any(all(word in name for word in pattern.split()) for pattern in patterns)

    return matches(arguments.rows or [""]) and not matches(arguments.exclude)


def _race(cases: list[Row], arguments: argparse.Namespace) -> bool:
    """Whether all of Augend's results were right."""
    # These load NumPy, so they wait until the environment is prepared.
    from augend.runtime.llvm import host_cpu
    from benchmarks import models, race

    if not models.FOLDER.is_dir() and any(isinstance(case, Model) for case in cases):
        print("The models are left out: their folder, ../shared/models, is absent.")
        cases = [case for case in cases if not isinstance(case, Model)]
    if not layers.LIST.is_file() and any(isinstance(case, layers.Layer) for case in cases):
        print("Most convolutions are left out: ../shared/data/conv-layers.csv is absent.")
    packages = dict.fromkeys(("augend", "llvmlite", *arguments.peers))
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    settings = f"target {arguments.target}, seed {arguments.seed}, {arguments.rounds} rounds"
    print(f"{host_cpu()}, {settings}; {versions}.")
    print(race.LEGEND)
    widest = max((len(case.name) for case in cases), default=0)
    table = markdown.Table(race.HEADER, (widest, 0, 8, 16, 8, 8, 0, 0, 32, 0))
    all_right = True
    for threads in arguments.threads:
        ratios: dict[Row, float] = {}
        for case in cases:
            outcome = race.race(case, threads, arguments.target, arguments.peers, arguments.rounds)
            table.add(race.row(outcome, every_peer=arguments.all_peers))
            all_right &= all(result.is_right for result in (outcome.own, outcome.eager) if result)
            if fastest := race.ranked(outcome.rivals, does_less=False):
                ratios[case] = fastest[0].ratio
        for title, reach in mean_reaches(_has_dot(arguments.target)).items():
            for row in race.summary_rows(title, reach, ratios, threads):
                table.add(row)
    return all_right


def _disassemble(cases: list[Row], arguments: argparse.Namespace) -> None:
    from benchmarks.race import entries

    for case in (case for case in cases if not isinstance(case, Stream | Shipped)):
        program = entries(case, (), threads=arguments.threads[0], target=arguments.target)[0]
        print(f"{case.name}\n```\n{inner_loop(program._assembly())}\n```\n")


if __name__ == "__main__":
    sys.exit(main())
