"""Each of GGUF's quantised types, in Augend's encoding, against the `gguf` package's decoder."""

import tracemalloc

import gguf
import numpy as np
import pytest
from frontends.gguf_files import BLOCK_TYPES, decoded, opened, random_tensor, write_gguf

import augend as ag


def file_of(folder, kind, **stored):
    tensors = {name: (each, kind) for name, each in stored.items()}
    return opened(write_gguf(folder / "a.gguf", "llama", {}, tensors).read_bytes())


def random_bytes(kind, rows, depth):
    weights, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    return np.random.default_rng(0).integers(0, 256, (rows, depth // weights * nbytes), np.uint8)


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_random_bytes_decode_to_the_same_bits(kind, tmp_path):
    """Their scales include subnormals, infinities and NaNs."""
    stored = random_bytes(kind, 131, 512)
    matrix = file_of(tmp_path, kind, w=stored).matrix("w")
    with np.errstate(all="ignore"):
        expected = decoded(stored, kind).T
    actual, is_number = matrix.dequantized(), ~np.isnan(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert (np.signbit(actual) == np.signbit(expected))[is_number].all()


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_weights_stay_as_narrow_as_in_the_file(kind, tmp_path):
    stored = random_bytes(kind, 16, 256)
    assert file_of(tmp_path, kind, w=stored).matrix("w").nbytes <= 1.06 * stored.nbytes


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_a_product_rounds_its_activations_unless_told_not_to(kind, tmp_path):
    rng = np.random.default_rng(1)
    stored, x = random_tensor(rng, kind, (20, 256)), rng.standard_normal((2, 256), np.float32)
    matrix, real = file_of(tmp_path, kind, w=stored).matrix("w"), decoded(stored, kind).T
    steps = abs(x).reshape(2, -1, matrix.encoding.block).max(axis=2) / np.float32(127)
    steps = steps.repeat(matrix.encoding.block, axis=1)
    rounded = np.rint(x / steps) * steps.astype(np.float64)
    np.testing.assert_allclose(ag.matmul(x, matrix), rounded @ real, atol=1e-4)
    if kind == "Q4_K":
        exact = ag.compile(lambda x: x @ matrix, x, precision=ag.Precision(activations="f32"))
        np.testing.assert_allclose(exact(x), x.astype(np.float64) @ real, atol=1e-4)


def test_tensors_are_joined_and_their_rows_picked(tmp_path):
    rng = np.random.default_rng(2)
    parts = {name: random_tensor(rng, "Q5_0", (n, 4096)) for name, n in (("q", 150), ("k", 70))}
    file, rows = file_of(tmp_path, "Q5_0", **parts), rng.permutation(220)[:200]
    whole = decoded(np.concatenate([*parts.values()]), "Q5_0")
    np.testing.assert_array_equal(file.matrix(["q", "k"]).dequantized(), whole.T)
    np.testing.assert_array_equal(file.matrix(["q", "k"], rows).dequantized(), whole[rows].T)


def test_a_large_tensor_is_converted_a_part_at_a_time(tmp_path):
    stored = random_bytes("Q4_0", 8192, 2048)
    file = file_of(tmp_path, "Q4_0", w=stored)
    tracemalloc.start()
    try:
        file.matrix("w")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.15 * stored.nbytes + (3 << 20)
