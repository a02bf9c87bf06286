"""An embedding of floats is held once, even if the output product shares it."""

import numpy as np
import pytest
from frontends.gguf_decoding import assert_close, reference_logits
from frontends.gguf_files import tiny_decoder
from support import PATHS

import augend as ag

VOCABULARY = 2051
"""Its last panel is not full, and its table is most of the file."""
IDS = [0, 15, 16, 2047, 2048, 2050, 700, 129, 3]


def checked_logits(path, **options):
    weights = tiny_decoder(path, "F16", layers=1, tied=True, vocabulary=VOCABULARY)
    model = ag.load_decoder(path, context=len(IDS), **options)
    logits, chat = model.session().append(IDS, all_logits=True), model.session()
    assert_close(logits, reference_logits(weights, np.array(IDS)))
    assert np.stack([chat.append(token) for token in IDS]).tobytes() == logits.tobytes()
    assert model.stats.packed_bytes < path.stat().st_size / 2
    return logits.tobytes()


@pytest.mark.slow
def test_a_tied_table_has_no_packed_copy_and_the_same_bits_on_every_path(tmp_path):
    path = tmp_path / "tied.gguf"
    found = {checked_logits(path, target=x, threads=n) for n, x in enumerate(PATHS, start=1)}
    assert len(found) == 1


@pytest.mark.parametrize("dtype", [ag.f32, ag.f16, ag.bf16])
@pytest.mark.parametrize("columns", [slice(None), slice(11, 16)])
def test_a_stack_of_panels_is_read_in_place(dtype, columns):
    rng = np.random.default_rng(0)
    table, x = rng.normal(size=(5, 300, 16)).astype(dtype.numpy), rng.normal(size=(7, 300))
    program = product_with(table, columns)
    expected = x @ table[..., columns].astype(np.float64)
    assert_close(program(x.astype(np.float32)), expected)
    assert program.stats.packed_bytes == 0


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu:avx512", "cpu:neon"])
def test_so_it_is_with_other_vectors(target):
    program = product_with(np.ones((5, 300, 16), np.float16), target=target)
    assert "op.setup" not in program.ir("engine")


def product_with(table, columns=slice(None), **options):
    x = ag.Spec((ag.Dim("rows", max=20), 300), ag.f32)
    return ag.compile(lambda x, b: x @ b[..., columns], x, ag.const(table), **options)
