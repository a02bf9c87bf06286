"""One int8 convolution, planned for four chips. Each gives the CPU's bits.

The times are estimates: nothing here runs on an NPU. Give a folder to export them all into it:
`python examples/convolution_on_four_chips.py build`.
"""

import sys
from pathlib import Path

import numpy as np

import augend as ag

rng = np.random.default_rng(0)
image = rng.integers(-128, 128, (1, 15, 15, 24), np.int8)
filters = rng.integers(-127, 128, (40, 3, 3, 24), np.int8)


def convolve(x: np.ndarray) -> np.ndarray:
    return ag.conv2d(x, filters, padding=1, zero_points=(-5, 0), layout="NHWC")


expected = convolve(image)  # On arrays, it runs on this CPU.

print(f"{'':10} {'cores':>5} {'cycles':>9}  bound by")
# Trainium multiplies only floats. It is allowed here because the proof shows them to be exact.
for target in ("ascend-a2", "xdna2", "trn2", "etsoc1"):
    program = ag.compile(convolve, image, target=target)
    run, report = program.simulate(image), program.report.to_dict()
    assert (run.outputs[0] == expected).all()
    print(f"{target:10} {report['cores_used']:5} {run.cycles:9,}  {report['estimate']['bound_by']}")
    if len(sys.argv) > 1:
        program.export(Path(sys.argv[1], target), overwrite=True)
