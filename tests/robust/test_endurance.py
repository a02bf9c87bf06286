"""Many calls and many compiles leave the process as large as it was."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import augend as ag

pytestmark = pytest.mark.slow

X = np.ones((4, 8), np.int8)


def footprint():
    """Resident KiB, Python's allocations, mappings and open files."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    mappings = Path("/proc/self/maps").read_text().count("\n")
    counts = sys.getallocatedblocks(), mappings, len(os.listdir("/proc/self/fd"))
    return np.array([pages * os.sysconf("SC_PAGESIZE") >> 10, *counts])


def calls(count):
    program, out = ag.compile(lambda x: x @ X.T, X), np.empty((4, 4), np.int32)
    narrowing, large = ag.compile(lambda x: ag.cast(x + 127, ag.i8), X), np.asfortranarray(X)
    for n in range(count // 10):
        for _ in range(3):
            program(X), program(X, out=out)
        program(large), program({"x": X}), ag.matmul(X, X.T)
        if n % 2:
            program.submit(X).result()
        else:
            with pytest.raises(ag.AccumulatorOverflowError):
                narrowing(X)


def compiles(count, offsets=iter(range(1 << 20))):  # noqa: B008
    """Each is new to the cache."""
    for n in range(count):
        offset = next(offsets)
        function = (lambda x, n: x + n) if n % 10 else (lambda x, n: x @ X.T + n)
        assert ag.compile(function, X, offset)(X)[0, 0] == offset + (1 if n % 10 else 8)


@pytest.mark.parametrize(("work", "count"), [("calls", 100_000), ("compiles", 1_000)])
def test_no_growth(work, count, tmp_path):
    environment = os.environ | {"AUGEND_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, __file__, work, str(count)], env=environment)
    resident, allocations, mappings, files = map(int, printed.split())
    assert resident < 1024
    assert allocations < 500
    assert mappings < 20
    assert files == 0


if __name__ == "__main__":
    # A process of its own, whose heap other tests have left no room in.
    work, count = globals()[sys.argv[1]], int(sys.argv[2])
    work(count // 5)
    sizes = [footprint()]
    for _ in range(2):
        work(count // 2)
        sizes.append(footprint())
    growth = sizes[-1] - sizes[0]
    # The heap can step by a megabyte either way, but a leak grows it in both halves.
    growth[0] = 2 * np.diff(sizes, axis=0)[:, 0].min()
    print(*growth)
