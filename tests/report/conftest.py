import sys

import numpy as np
import pytest
from click.testing import CliRunner

from augend.cli.commands import augend

MODELS = """
import numpy as np
import augend as ag

random = np.random.default_rng(1)
X = random.integers(-128, 128, (8, 16), np.int8)
W = [random.integers(-n, n, (16, 16), np.int8) for n in (4, 128, 16)]


def dense(x, w):
    return ag.rescale(ag.matmul(x, w, zero_points=(-2, 0)), 1 << 30, 36)


def three(**options):
    return ag.compile(lambda x: dense(dense(dense(x, W[0]), W[1]), W[2]), X, **options)


def sixty(**options):
    def deep(x):
        for layer in range(60):
            x = dense(x, W[1] if layer == 41 else W[2])
        return x

    return ag.compile(deep, X, **options)


def doubles(**options):
    return ag.compile(lambda x: x @ x, np.ones((4, 4)), **options)


def biased(**options):
    bias = np.zeros(16, np.int32)
    return ag.compile(lambda x, b: ag.matmul(x, W[1], bias=b), X, bias, **options)


def halves(**options):
    x = np.ones((4, 4), np.float16)
    return ag.compile(lambda x: ag.matmul(x, x, out_dtype=ag.f16), x, **options)
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs `augend check` on a function of models.py, beside which x.npy is its input."""
    (tmp_path / "models.py").write_text(MODELS)
    np.save(tmp_path / "x.npy", np.random.default_rng(2).integers(-128, 128, (8, 16), np.int8))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def invoke(arguments, status=0):
        result = CliRunner().invoke(augend, f"check models.py:{arguments}", catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
