"""`augend compile`, on a model that runs as regions."""

import pytest
from frontends.onnx.flows import parsed

import augend as ag
from augend.cli import main
from augend.driver import models

pytestmark = pytest.mark.slow

MODEL = """
    m (float[n, 2] x, bool c) => (float[?, 2] y) <float[2, 2] w = {0, 1, 3, 0}> {
        y = If(c) <then_branch = t () => (float[?, 2] a) { a = MatMul(x, w) },
                   else_branch = e () => (float[?, 2] b) { b = Concat<axis = 0>(x, x) }>
    }"""


def test_a_shipped_model_has_all_its_regions(tmp_path, monkeypatch):
    (path := tmp_path / "branching.onnx").write_bytes(parsed(MODEL))
    with pytest.raises(SystemExit, match="0"):
        main(["compile", str(path)])
    monkeypatch.setattr(models, "import_model", None)
    for threads in None, 8:
        assert ag.load(path, threads=threads)([[1, 2]], True).tolist() == [[6, 1]]
