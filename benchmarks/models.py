"""MLPerf Tiny's models: our TOSA files against LiteRT on the originals."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import augend as ag
from benchmarks.cases import Model
from benchmarks.work import Array, Contender, aligned

_PROJECT = Path(__file__).resolve().parents[1]
FOLDER = _PROJECT.parent / "shared" / "models"
_ARM = _PROJECT / ".venv-tosa" / "bin" / "python"
_REFERENCE = """
import sys, numpy as np
from tosa_tools import tosa_reference_model
outputs, _ = tosa_reference_model.run(open(sys.argv[1], "rb").read(), [np.load(sys.argv[2])])
np.save(sys.argv[2], outputs[0])
"""
_LITERT_STEPS = 64
"""LiteRT rounds otherwise, which moves its outputs by tens of steps."""


def _arms_bits(path: Path, x: Array) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "values.npy", x)
        subprocess.run([_ARM, "-c", _REFERENCE, path, file], check=True, capture_output=True)
        return np.asarray(np.load(file))


def entries(model: Model, **options: Any) -> tuple[ag.Program, Contender, Contender]:
    from ai_edge_litert.interpreter import Interpreter

    path = FOLDER / f"{model.stem}.tosa"
    program = ag.load(path, **options)
    x = aligned(np.random.default_rng(0).integers(-128, 128, program.inputs[0].shape, np.int8))
    expected = _arms_bits(path, x)
    y = aligned(np.zeros_like(expected))
    own = Contender("Augend", lambda: program(x, out=y), lambda _: np.array_equal(y, expected))

    litert = Interpreter(str(path.with_suffix(".tflite")), num_threads=options["threads"])
    litert.allocate_tensors()
    (given,), (result,) = litert.get_input_details(), litert.get_output_details()

    def is_near(_: Any) -> bool:
        # Its arena reuses the input's bytes.
        litert.set_tensor(given["index"], x.reshape(given["shape"]))
        litert.invoke()
        gaps = litert.get_tensor(result["index"]).astype(int).ravel() - expected.ravel()
        return bool(abs(gaps).max() <= _LITERT_STEPS)

    is_near(None)
    return program, own, Contender("LiteRT", litert.invoke, is_near)
