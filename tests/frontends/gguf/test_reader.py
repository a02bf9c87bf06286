"""GGUF files are read as the `gguf` package reads them, and bad ones are refused by their cause."""

import struct
import sys

import gguf
import numpy as np
import pytest
from frontends.gguf_files import (
    BLOCK_TYPES,
    FLOAT_TYPES,
    decoded,
    opened,
    random_tensor,
    tiny_decoder,
    write_gguf,
)

import augend as ag

METADATA = {
    "count": 7,
    "negative": -3,
    "half": 0.5,
    "flag": True,
    "text": "naïve",
    "words": ["a", "", "Ġthe", "日本"],
    "numbers": [1, -2, 3],
    "scores": [0.25, -1.0],
}


@pytest.fixture
def written(tmp_path):
    def write(metadata=METADATA, tensors=None, **options):
        rng = np.random.default_rng(0)
        tensors = tensors or {
            "first": (random_tensor(rng, "Q4_0", (3, 64)), "Q4_0"),
            "other": (random_tensor(rng, "F32", (8,)), "F32"),
        }
        return write_gguf(tmp_path / "a.gguf", "llama", metadata, tensors, **options).read_bytes()

    return write


def patched(data, after, skip, form, value):
    """The file with a number changed, `skip` bytes past the end of a name."""
    at = data.index(after) + len(after) + skip
    return data[:at] + struct.pack(form, value) + data[at + struct.calcsize(form) :]


def test_metadata_is_plain_values(written):
    metadata = opened(written()).metadata
    assert dict(metadata) == {"general.architecture": "llama"} | METADATA
    assert all(type(metadata[key]) is type(value) for key, value in METADATA.items())


@pytest.mark.parametrize("kind", [*FLOAT_TYPES, *BLOCK_TYPES])
def test_a_model_has_the_tensors_that_the_package_finds(kind, tmp_path):
    weights = tiny_decoder(path := tmp_path / "a.gguf", kind, layers=0, vocabulary=8)
    file = opened(path.read_bytes())
    theirs = [(t.name, t.data_offset, t.n_bytes) for t in gguf.GGUFReader(path).tensors]
    assert [(t.name, t.offset, t.nbytes) for t in file.tensors.values()] == theirs
    for name, expected in weights.items():
        np.testing.assert_array_equal(file.array(name), expected, strict=True)


@pytest.mark.parametrize("kind", FLOAT_TYPES)
def test_float_matrices_are_joined_and_keep_their_type(kind, written):
    rng = np.random.default_rng(1)
    tensors = {name: (random_tensor(rng, kind, (3, 5)), kind) for name in "ab"}
    rows = np.array([5, 0, 3])
    matrix = opened(written({}, tensors)).matrix(["a", "b"], rows)
    assert matrix.itemsize == (4 if kind == "F32" else 2)
    expected = np.concatenate([decoded(*tensor) for tensor in tensors.values()])[rows]
    np.testing.assert_array_equal(matrix.astype(np.float32), expected.T)


def test_a_file_cut_anywhere_is_refused(written):
    data = written()
    for size in range(4, len(data), 3):
        with pytest.raises(ag.InputError, match="cut off"):
            opened(data[:size])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ((b"GGUF", 0, "<I", 1), ag.UnsupportedError, "version 1 of GGUF"),
        ((b"GGUF", 4, "<Q", 1 << 60), ag.InputError, "claims 1,152,921,504,606,846,976 tensors"),
        ((b"GGUF", 12, "<Q", 1 << 40), ag.InputError, "and 1,099,511,627,776 keys"),
        ((b"text", 4, "<Q", (1 << 64) - 1), ag.InputError, "cut off: its header"),
        ((b"text", 0, "<I", 99), ag.InputError, "damaged: 99 is not a valid"),
        ((b"words", 8, "<Q", 1 << 62), ag.InputError, "claims a list of"),
        ((b"words", 8, "<Q", 1 << 22), ag.InputError, "cut off: its header"),
        ((b"words", 4, "<I", 9), ag.UnsupportedError, "a list of lists"),
        ((b"numbers", 8, "<Q", 1 << 22), ag.InputError, "cut off: its header"),
        ((b"half", -4, "4s", b"flag"), ag.InputError, "comes twice"),
        ((b"half", -4, "B", 255), ag.InputError, "not UTF-8"),
        ((b"other", -5, "5s", b"first"), ag.InputError, "the same name"),
        ((b"first", 0, "<I", 1 << 31), ag.InputError, "cut off: its header"),
        ((b"first", 4, "<Q", 48), ag.InputError, "rows of 48, but Q4_0 has blocks of 32"),
        ((b"first", 12, "<Q", 1 << 63), ag.InputError, "elements, over the limit"),
        ((b"first", 12, "<Q", 0), ag.InputError, "a dimension of 0"),
        ((b"first", 20, "<I", 200), ag.UnsupportedError, "'first' has type number 200"),
        ((b"first", 24, "<Q", (1 << 64) - 32), ag.InputError, "cut off: the tensor 'first'"),
        ((b"other", 16, "<Q", 32), ag.InputError, "'first' and 'other' overlap"),
    ],
)
def test_a_damaged_header_is_refused_by_its_cause(change, error, message, written):
    with pytest.raises(error, match=message):
        opened(patched(written(), *change))


def test_random_damage_raises_only_our_errors(written):
    rng, data, refused = np.random.default_rng(2), written(), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.integers(opened(data).tensors["first"].offset)] = rng.integers(256)
        try:
            file = opened(bytes(damaged))
            dict(file.metadata), [file.array(name) for name in file.tensors]
        except (ag.InputError, ag.UnsupportedError):
            refused += 1
    assert 100 < refused < 300


def test_other_kinds_of_file_are_named(written):
    with pytest.raises(ag.UnsupportedError, match="big-endian"):
        opened(written(endianess=gguf.GGUFEndian.BIG))
    with pytest.raises(ag.UnsupportedError, match="one part of a split model"):
        opened(written({"split.count": 3}))
    with pytest.raises(ag.InputError, match="Git LFS pointer"):
        opened(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ag.InputError, match="is empty"):
        opened(b"")


def test_a_tensor_that_cannot_be_used_is_named(written):
    tensors = {"a": (np.zeros((2, 84), np.uint8), "Q2_K"), "b": (np.zeros(4, np.float32), "F32")}
    file = opened(written({}, tensors))
    with pytest.raises(ag.UnsupportedError, match=r"'a' has the type Q2_K; .* Q4_K"):
        file.matrix("a")
    with pytest.raises(ag.InputError, match=r"'b' has shape \(4,\), but a matrix"):
        file.matrix("b")
    with pytest.raises(ag.InputError, match="no tensor 'c'"):
        file.array("c")


def test_a_missing_package_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ag.UnsupportedError, match=r"pip install 'augend\[decoders\]'"):
        opened(b"GGUF")
