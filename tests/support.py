"""References and checks that the compiler's tests share."""

import numpy as np

import augend as ag
from augend.driver.pipeline import lower
from augend.driver.targets import all_targets, runs_here
from augend.interp import interpret
from augend.ir.verifier import verify

PATHS = [target.name for target in all_targets() if runs_here(target)]
"""Every CPU path that this machine can run."""

NPUS = ["ascend-a2", "ascend-a5", "xdna2", "trn2", "etsoc1"]
"""One of each kind. The other Trainiums differ only in what their own tests cover."""

ASCENDS = [name for name in NPUS if name.startswith("ascend")]


def edgy(rng, shape, dtype):
    """Random integers, a third of them at the type's limits or next to zero."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    edges = np.array([info.min, info.max, 0, 1, max(info.min, -1)], dtype)
    return np.where(rng.random(shape) < 1 / 3, rng.choice(edges, shape), values)


def wide_matmul(a, b, za=0, zb=0, bias=0):
    za, zb = np.asarray(za, np.int64), np.asarray(zb, np.int64)
    za = za[:, None] if za.ndim == 1 else za
    return (a.astype(np.int64) - za) @ (b.astype(np.int64) - zb) + np.asarray(bias, np.int64)


def wide_rescale(x, multiplier, shift, zin=0, zout=0, rounding="single", dtype=np.int8):
    """One element at a time, in Python's integers."""

    def one(value, multiplier, shift):
        value, multiplier, shift = int(value) - zin, int(multiplier), int(shift)
        nudge = 2**30 * (1 if value >= 0 else -1) if rounding == "double" and shift > 31 else 0
        scaled = (value * multiplier + 2 ** (shift - 1) + nudge) // 2**shift + zout
        return min(max(scaled, int(np.iinfo(dtype).min)), int(np.iinfo(dtype).max))

    return np.vectorize(one, otypes=[dtype])(x, multiplier, shift)


def assert_same(actual, expected, dtype=None):
    assert actual.shape == np.shape(expected)
    assert dtype is None or actual.dtype == dtype
    np.testing.assert_array_equal(actual, expected)


def run(program, *inputs):
    """A call, or on an NPU two launches on one device. The inputs stay unchanged."""
    if not program.target.is_simulated:
        return program(*(np.array(x) for x in inputs))
    device = ag.Device(program.target)
    for _ in range(2):
        outputs = program.simulate(*(np.array(x) for x in inputs), device=device).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def run_everywhere(program, *inputs):
    """Runs a program, and checks that the IR after every pass verifies, reads back, and gives
    the same bits in the interpreter."""
    native = run(program, *inputs)
    outputs = native if isinstance(native, tuple) else (native,)
    seen = {}

    def watch(name, function):
        verify(function)
        # Most passes leave most programs as they are.
        text, constants = str(function), function.constants
        if (key := (text, *map(id, constants.values()))) in seen:
            return
        seen[key] = constants
        assert str(ag.parse(text, constants)) == text, name
        for expected, actual in zip(interpret(function, *inputs), outputs, strict=True):
            np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)

    watch("capture", program._compiled.function)
    lower(program._compiled.function, program._compiled.options, watch)
    return native


def verdicts(program):
    return [total["verdict"] for total in program.report.to_dict()["accumulators"]]


def checks(program):
    return [check["what"] for check in program.report.to_dict()["checks"]]
