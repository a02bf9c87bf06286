"""Launches the kernel on the test vectors, and compares its outputs with the simulator's."""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

HERE = Path(__file__).resolve().parent


def read(buffer: dict[str, Any], key: str, passed: dict[str, Any]) -> Any:
    """A file, as the kernel takes it."""
    dtype = getattr(ml_dtypes, passed["dtype"], passed["dtype"])
    return np.fromfile(HERE / buffer[key], dtype).reshape(passed["shape"])


def verdict(actual: Any, expected: Any, tolerance: float) -> tuple[bool, str]:
    """`tolerance` is a share of the largest finite value. Any at all lets integers be one off."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False, f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    if actual.tobytes() == expected.tobytes():
        return True, "has the simulator's bits"
    is_integer = "int" in expected.dtype.name
    if is_integer and not tolerance:
        return False, f"differs in {np.count_nonzero(actual != expected)} of {actual.size} places"
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    error = np.abs(actual[differs] - expected[differs]).max(initial=0)
    allowed = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    allowed = max(allowed, int(is_integer))
    return bool(error <= allowed), f"differs by up to {error:.3g}, and {allowed:.3g} is allowed"


def main() -> int:
    manifest = json.loads((HERE / "manifest.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", action="store_true", help="use nki.simulate, on the CPU")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="for outputs that need not be identical, as a share of their largest value "
        "(default: each one's own, in the manifest)",
    )
    options = parser.parse_args()

    (launch,) = manifest["launches"]
    os.environ.update(launch["environment"])
    kernel = getattr(importlib.import_module(launch["module"]), launch["function"])
    kernel = kernel[launch["cores"]]
    if options.simulate:
        kernel = importlib.import_module("nki").simulate(kernel)
    buffers, passed = {each["name"]: each for each in manifest["buffers"]}, manifest["arrays"]
    given = kernel(*(read(buffers[name], "file", passed[name]) for name in launch["arguments"]))
    results = given if isinstance(given, tuple | list) else [given]

    all_agree = True
    for name, result in zip(launch["results"], map(np.asarray, results), strict=True):
        if name == "status":
            status = int(result.max())
            failed = [each["what"] for each in manifest["checks"] if each["status"] == status]
            agrees, text = status == 0, ": ".join([f"is {status}", *failed])
        else:
            expected = read(buffers[name], "expected", passed[name])
            if buffers[name]["dtype"] == "i64":
                result, expected = (x.copy().view(np.int64) for x in (result, expected))
            tolerance = passed[name]["tolerance"]
            if tolerance and options.tolerance is not None:
                tolerance = options.tolerance
            agrees, text = verdict(result, expected, tolerance)
        print(f"{'ok' if agrees else 'FAILED'}: {name} {text}")
        all_agree &= agrees
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
