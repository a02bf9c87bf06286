"""Batches, and a sweep over targets, on Dask's worker processes.

A program is pickled like any other argument. The worker finds it in the cache, or compiles it.
Install Dask with `pip install dask`. With a `distributed.Client`, drop `scheduler=`.
"""

import dask
import numpy as np

import augend as ag

TARGETS = ("ascend-a2", "xdna2", "trn2", "etsoc1")


def make_layer(weights: np.ndarray, example: np.ndarray, target: str = "cpu") -> ag.Program:
    def layer(x: np.ndarray) -> np.ndarray:
        return ag.maximum(ag.matmul(x, weights, zero_points=(-2, 3)), 0)

    # Dask already has a process on each core.
    return ag.compile(layer, example, target=target, threads=1)


def run_batches(program: ag.Program, batches: np.ndarray) -> np.ndarray:
    """Each task unpickles the program, so it is given many batches."""
    return np.stack([program(batch) for batch in batches])


def try_target(weights: np.ndarray, x: np.ndarray, target: str) -> tuple[np.ndarray, float] | str:
    """Compiling is the work here, so the worker does it. A refusal is an answer too."""
    try:
        run = make_layer(weights, x, target).simulate(x)
    except ag.AugendError as refusal:
        return str(refusal)
    return run.outputs[0], run.seconds


def main() -> None:
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (96, 48), np.int8)
    batches = random.integers(-128, 128, (32, 16, 96), np.int8)
    program = make_layer(weights, batches[0])

    parts = [dask.delayed(run_batches)(program, part) for part in np.split(batches, 4)]
    sweep = {target: dask.delayed(try_target)(weights, batches[0], target) for target in TARGETS}
    parts, sweep = dask.compute(parts, sweep, scheduler="processes", num_workers=2, chunksize=1)

    results = np.concatenate(parts)
    assert (results == np.maximum((batches.astype(int) + 2) @ (weights.astype(int) - 3), 0)).all()
    print(f"{len(results)} batches agree with NumPy.")
    for target, answer in sweep.items():
        if isinstance(answer, str):
            print(f"{target}: refused: {answer}")
        else:
            output, seconds = answer
            assert (output == results[0]).all()
            print(f"{target}: the CPU's bits, in an estimated {seconds * 1e6:.1f} us")


# Workers import this file, and must not start workers of their own.
if __name__ == "__main__":
    main()
