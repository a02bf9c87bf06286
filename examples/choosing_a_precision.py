"""What each way to multiply f32 matrices costs on Trainium, and how wrong it can be.

The bound comes from the report, before anything runs. The error is measured against float64.
"""

from functools import partial

import numpy as np

import augend as ag

CHOICES = {
    "f32": (None, ag.Precision()),
    "three bf16 products": ("BF16_BF16_F32_X3", ag.Precision()),
    "auto-cast to tf32": (None, ag.Precision(auto_cast="matmul", auto_cast_type="tf32")),
    "auto-cast to bf16": (None, ag.Precision(auto_cast="matmul")),
}

rng = np.random.default_rng(0)
x, w = rng.standard_normal((256, 500), np.float32), rng.standard_normal((500, 500), np.float32)
exact = x.astype(np.float64) @ w
# A bound is relative to the sum of the terms' sizes, since terms can cancel.
scale = abs(x).astype(np.float64) @ abs(w)

print(f"{'':20} {'bound':>8} {'error':>8}   cycles in the matrix unit")
for name, (algorithm, precision) in CHOICES.items():
    product = partial(ag.matmul, algorithm=algorithm)
    program = ag.compile(product, x, ag.const(w), target="trn2", precision=precision)
    report = program.report.to_dict()
    bound, cycles = report["accumulators"][0]["error_bound"], report["plans"][0]["computing"]
    error = (abs(program.simulate(x).outputs[0] - exact) / scale).max()
    assert error <= bound
    print(f"{name:20} {bound:8.1e} {error:8.1e} {cycles['products']:8,}")

# Sums outside products have a control of their own. Here 17 * 17 - 16 * 18 is 1, but bf16 has
# no 289, so it matters whether the products are rounded before they are summed.
a, b = np.array([17, -16], ag.bf16), np.array([17, 18], ag.bf16)
for is_on in (True, False):
    precision = ag.Precision(mixed_precision_accumulation=is_on)
    total = ag.compile(lambda a, b: ag.sum(a * b), a, b, precision=precision)(a, b)
    assert total == (1 if is_on else 0)
    print(f"mixed_precision_accumulation={is_on}: {total}")
