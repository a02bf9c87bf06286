"""Checks the blocks that the CPU's model chooses against a timed search, on a sweep's shapes."""

from __future__ import annotations

import argparse
import statistics

import augend as ag
from augend.driver import tuning
from augend.driver.options import resolve
from augend.ir import Type
from benchmarks import markdown, sweep

_HEADER = "product", "threads", "the model's block", "the search's", "time over the search's"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.schedules", description=__doc__)
    add = parser.add_argument
    add("-s", "--seed", type=int, default=0, metavar="N", help="of the shapes; default: 0")
    add("-t", "--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add("-n", "--blocks", type=int, default=20, metavar="N", help="to try for each; default: 20")
    add("--type", choices=("f32", "i8"), default="f32", help="of the operands; default: f32")
    add("--most", type=float, default=4e9, help="leave out products of more multiply-adds")
    add("--target", default="cpu")
    arguments = parser.parse_args()
    dtype, table = getattr(ag, arguments.type), markdown.Table(_HEADER, (14, 0, 0, 14, 0))
    shapes = [(m, k, n) for m, k, n in sweep.shapes(arguments.seed) if m * k * n <= arguments.most]
    for threads in arguments.threads:
        options, losses = resolve(arguments.target, threads), []
        for m, k, n in shapes:
            product = tuning.Product(Type("tile", dtype, (m, k)), Type("tile", dtype, (k, n)), True)
            blocks = tuning.candidates(product, options, arguments.blocks)
            calls = tuning.calls_in_blocks(product, options, blocks)
            times = tuning.relative_times(calls, rounds=3)
            best = times.index(min(times))
            # The winner is timed afresh, since the least of many noisy times is too low.
            losses.append(1 / tuning.relative_times([calls[0], calls[best]])[1] if best else 1)
            shown = ["x".join(map(str, sizes)) for sizes in ((m, k, n), blocks[0], blocks[best])]
            table.add([shown[0], str(threads), *shown[1:], f"{losses[-1]:.3f}"])
        for title, summary in (("mean", statistics.geometric_mean), ("worst", max)):
            table.add([title, str(threads), "", "", f"{summary(losses or [1]):.3f}"])


if __name__ == "__main__":
    main()
