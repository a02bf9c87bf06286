"""One exported object serves every size up to its maxima."""

import ctypes

import numpy as np
import pytest
from export.cpu.linking import build, launch, tool
from export.export_cases import manifest_of
from robust.guards import guarded
from support import assert_same

import augend as ag

W = np.random.default_rng(0).standard_normal((8, 40)).astype(np.float32)
PAST, NEW = ag.Dim("past", max=3000), ag.Dim("new */ tokens", max=200)


def attend(new, past):
    keys = ag.matmul(ag.concatenate([past, new]), W)
    return ag.softmax(ag.matmul(ag.matmul(new, W), keys.T))


def attention(**options):
    specs = ag.Spec((NEW, 8), ag.f32), ag.Spec((PAST, 8), ag.f32)
    return ag.compile(attend, *specs, threads=2, **options)


class Library:
    def __init__(self, program, folder):
        program.export(folder)
        self.manifest = manifest = manifest_of(folder)
        build(tool("cc"), "-shared", *folder.glob("*.o"), "-lm", "-o", "lib.so", folder=folder)
        library, name = ctypes.CDLL(folder / "lib.so"), manifest["name"]
        self._run, self._bytes = library[f"{name}_run"], library[f"{name}_scratch_bytes"]
        self._bytes.restype = ctypes.c_int64
        packed, self.most_bytes = (each["bytes"] for each in manifest["workspaces"])
        least = [each["min"] for each in manifest["dimensions"]]
        self._packed, scratch = self._memory(packed), self._memory(self.scratch_bytes(*least))
        assert library[f"{name}_setup"](self._packed.ctypes, scratch.ctypes) == 0

    def _memory(self, size):
        return guarded(np.full(size, 0xFF, np.uint8), at_end=True)

    def scratch_bytes(self, *sizes):
        return self._bytes(*map(ctypes.c_int64, sizes))

    def run(self, sizes, *arrays):
        scratch = self._memory(max(self.scratch_bytes(*sizes), 0))
        numbers, pointers = map(ctypes.c_int64, sizes), (x.ctypes for x in arrays)
        return self._run(self._packed.ctypes, scratch.ctypes, None, *numbers, *pointers)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    program, folder = attention(), tmp_path_factory.mktemp("export")
    return program, Library(program, folder), folder


@pytest.mark.parametrize("sizes", [(0, 0), (1, 0), (0, 5), (1, 3000), (37, 101), (200, 3000)])
def test_each_size_has_the_programs_bits_within_its_own_scratch(exported, sizes):
    program, library, _ = exported
    inputs = [np.random.default_rng(n).standard_normal((n, 8)).astype(np.float32) for n in sizes]
    result = guarded(np.zeros((sizes[0], sum(sizes)), np.float32), at_end=True)
    assert library.run(sizes, *inputs, result) == 0
    assert_same(result, program(*inputs))
    assert library.scratch_bytes(*sizes) % 64 == 0


def test_scratch_follows_the_sizes_up_to_the_stated_most(exported):
    _, library, _ = exported
    assert library.scratch_bytes(1, 1) < library.scratch_bytes(200, 3000) <= library.most_bytes


@pytest.mark.parametrize("sizes", [(201, 0), (0, 3001), (-1, 5), (5, -(2**63)), (2**63 - 1, 1)])
def test_wrong_sizes_touch_nothing(exported, sizes):
    _, library, _ = exported
    nothing = guarded(np.zeros(0, np.float32), at_end=True)
    assert library.scratch_bytes(*sizes) == library.run(sizes, *[nothing] * 3) == -2


def test_the_runner_and_the_manifest(exported):
    _, library, folder = exported
    assert launch(folder) == "PASS\n"
    new, past = library.manifest["dimensions"]
    assert new == {
        "name": "dim_new_tokens",
        "label": NEW.name,
        "min": 0,
        "max": 200,
        "in_vectors": 1,
    }
    result = next(each for each in library.manifest["buffers"] if each["role"] == "out")
    assert result["sizes"] == ["dim_new_tokens", "dim_new_tokens + dim_past"]
    assert (result["shape"], result["bytes"], past["max"]) == ([1, 2], 8, 3000)
    assert "#define AG_ATTEND_MAX_DIM_PAST 3000" in (folder / "ag_attend.h").read_text()


def test_what_the_program_requires_is_checked(tmp_path):
    def fours(x):
        return ag.sum(x.reshape(-1, 4), axis=1)

    library = Library(ag.compile(fours, ag.Spec((ag.Dim("n", max=13),), ag.f32)), tmp_path)
    assert [n for n in range(-4, 20) if library.scratch_bytes(n) > 0] == [0, 4, 8, 12]
    result = np.zeros(2, np.float32)
    assert library.run([8], np.arange(8, dtype=np.float32), result) == 0
    assert result.tolist() == [6, 22]


def test_a_dimension_that_could_grow_is_refused(tmp_path):
    program = ag.compile(lambda x: x + x, ag.Spec((ag.Dim("n"),), ag.f32))
    with pytest.raises(ag.UnsupportedError, match=r"maximum for 'n'.*ag.Dim\('n', max=512\)"):
        program.export(tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_on_arm(tmp_path):
    attention(target="cpu:neon").export(tmp_path)
    assert launch(tmp_path, "aarch64", "neoverse-n1") == "PASS\n"
