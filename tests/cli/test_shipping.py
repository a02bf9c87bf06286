"""A cache that `augend compile` filled serves another machine, user and path with no compile."""

import json
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.numpy_helper
import onnx.parser
import pytest
from click.testing import CliRunner
from support import assert_same, wide_matmul

import augend as ag
from augend.cli import compile as command
from augend.cli.commands import augend
from augend.driver import models, options, pipeline, targets, tuning
from augend.runtime import cache, llvm, native
from augend.targets.cores import with_core

RNG = np.random.default_rng(0)
W, X = RNG.integers(-128, 128, (256, 320), np.int8), RNG.integers(-128, 128, (300, 256), np.int8)
Y = wide_matmul(X, W, 0, 0).astype(np.int32)

# The interpreter may be where only root can read, so it imports before it changes user.
SERVER = """
import json, logging, os, sys
import numpy as np
import augend as ag
from augend.driver import models, options
from augend.runtime import cache, llvm

work = []
def count(owner, name):
    real = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: work.append(name) or real(*given, **named))
count(llvm, "Compilation")
count(models, "import_model")
options.usable_cores = lambda: 3
x, y = np.load(sys.argv[2]), np.load(sys.argv[3])
cache.key()
if os.geteuid() == 0:
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
program = ag.load(sys.argv[1])
is_right = all(np.array_equal(program(x[:n]), y[:n]) for n in (1, 300))
print(json.dumps([os.geteuid(), work, is_right, program.stats.workers]))
"""


def compile_into(folder, *arguments, status=0):
    environment = {"AUGEND_CACHE_DIR": str(folder)}
    result = CliRunner().invoke(augend, ["compile", *map(str, arguments)], env=environment)
    assert result.exit_code == status, result.output
    return result


def read_only_copy(folder, copy):
    shutil.copytree(folder, copy)
    for path in copy, *copy.iterdir():
        path.chmod(0o555 if path.is_dir() else 0o444)
    return copy


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        dense (int8[rows, 256] x) => (int32[rows, 320] y) { y = MatMulInteger(x, w) }
    """)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    (file := tmp_path_factory.mktemp("model") / "dense.onnx").write_bytes(proto.SerializeToString())
    return file


@pytest.fixture(scope="module")
def filled(model):
    """On a machine with two cores, for the portable path alone."""
    folder = model.parent / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "available_cores", lambda: 2)
        assert compile_into(folder, model, "--target", "cpu:generic").stdout == f"{folder}\n"
    return folder


@pytest.fixture
def serve_from(tmp_path, monkeypatch):
    """Uses a read-only copy of a folder. Returns a list of the imports and compiles since."""
    work = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: work.append(name) or real(*a, **k))

    def serve(folder):
        monkeypatch.setenv("AUGEND_CACHE_DIR", str(read_only_copy(folder, tmp_path / "copy")))
        count(llvm, "Compilation")
        count(models, "import_model")
        count(pipeline, "lower")
        return work

    return serve


def test_another_user_is_served_at_other_paths(filled, model):
    with tempfile.TemporaryDirectory() as name:
        (home := Path(name)).chmod(0o755)
        Path(shutil.copy(model, home / "renamed.bin")).chmod(0o444)
        np.save(home / "x", X)
        np.save(home / "y", Y)
        environment = os.environ | {"AUGEND_CACHE_DIR": str(read_only_copy(filled, home / "ro"))}
        arguments = [sys.executable, "-c", SERVER, "renamed.bin", "x.npy", "y.npy"]
        done = subprocess.run(arguments, cwd=home, env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout) == [os.geteuid() or 65534, [], True, 2]


@pytest.mark.parametrize(
    ("cores", "planned", "used"), [(1, 1, 1), (2, 2, 2), (3, 8, 3), (9, 64, 9), (100, 64, 64)]
)
def test_any_number_of_cores(filled, model, serve_from, monkeypatch, cores, planned, used):
    work = serve_from(filled)
    monkeypatch.setattr(options, "usable_cores", lambda: cores)
    program = ag.load(model)
    assert (program.target.name, program._compiled.options.threads) == ("cpu:generic", planned)
    assert program.report.to_dict()["cores_used"] == used
    if cores < 9:  # The pool's threads would outlive the test.
        assert_same(program(X), Y)
    assert work == []


def test_options_that_are_given_never_give_way(filled, model, serve_from, monkeypatch):
    serve_from(filled)

    def refuse(*_):
        raise LookupError

    monkeypatch.setattr(models, "import_model", refuse)
    assert_same(ag.load(model, threads=1, target="cpu:generic")(X), Y)
    others = {"threads": 3}, {"overflow": "prove"}, {"shapes": {"x": (5, 256)}}
    for other in (*others, {"target": "cpu:avx2"}):
        with pytest.raises(LookupError):
            ag.load(model, **other)


def test_a_cache_that_can_be_written_gets_the_best_program(filled, model, tmp_path, monkeypatch):
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(shutil.copytree(filled, tmp_path / "own")))
    assert ag.load(model).target == targets.host_target()


def test_a_folder_that_others_can_write_is_not_trusted(filled, model, serve_from):
    work = serve_from(filled)
    Path(cache.folder_path()).chmod(0o557)
    assert_same(ag.load(model, threads=1, target="cpu:generic")(X), Y)
    assert "Compilation" in work


@pytest.mark.slow
def test_targets_that_the_building_machine_cannot_run(model, tmp_path, serve_from, monkeypatch):
    is_arm = platform.machine() == "aarch64"
    foreign, other = ("cpu:avx2", "x86_64") if is_arm else ("cpu:neon", "aarch64")
    own = targets.host_target()
    flags = ["--target", own.name, "--target", foreign, "--threads", 2, "--shape", "x=n:300,256"]
    with monkeypatch.context() as patch:
        patch.setattr(models, "runs_here", lambda _: False)
        patch.setattr(models.Compiled, "pack", None)
        compile_into(tmp_path / "cache", model, *flags)
    work = serve_from(tmp_path / "cache")
    program = ag.load(model, shapes={"x": (ag.Dim("n", max=300), 256)})
    assert_same(program(X), Y)
    machine = native.object_code("entry", other)[18]
    assert (program.target, machine, work) == (own, 62 if is_arm else 183, [])


@pytest.mark.slow
def test_an_npus_report_is_shipped(model, tmp_path, serve_from, monkeypatch):
    compile_into(tmp_path / "cache", model, "--target", "trn2", "--shape", "x=4x256")
    work = serve_from(tmp_path / "cache")
    monkeypatch.setattr(options, "usable_cores", lambda: 77)
    assert ag.load(model, target="trn2", shapes={"x": (4, 256)}).report.to_dict()["estimate"]
    assert work == ["import_model"]


def test_a_cache_that_cannot_keep_the_model_is_an_error(filled, model, tmp_path, monkeypatch):
    copy = read_only_copy(filled, tmp_path / "copy")
    assert "it is read-only" in compile_into(copy, model, status=2).stderr
    monkeypatch.setattr(cache, "has_room_for", lambda size: size < W.nbytes)
    small = shutil.copytree(filled, tmp_path / "small")
    max(small.iterdir(), key=lambda file: file.stat().st_size == W.nbytes).unlink()
    refused = compile_into(small, model, "--target", "cpu:generic", "--threads", 8, status=1)
    assert "could not keep" in refused.stderr


@pytest.mark.slow
def test_a_python_file(cli, tmp_path):
    assert compile_into(tmp_path / "c", "models.py:layer").stdout == f"{tmp_path / 'c'}\n"
    assert len(list((tmp_path / "c").iterdir())) > len(native.LEVELS) + 1


def with_other_caches(monkeypatch):
    own = targets.host_target()
    other = with_core(own, {"l1_bytes": 80 << 10, "l2_bytes": 96 << 10, "l3_bytes": 1 << 20})
    monkeypatch.setattr(targets, "host_target", lambda: other)
    return own, other


@pytest.mark.parametrize("is_read_only", [True, False])
def test_a_machine_with_other_caches(model, tmp_path, serve_from, monkeypatch, is_read_only):
    compile_into(tmp_path / "cache", model, "--threads", 1)
    own, other = with_other_caches(monkeypatch)
    work = serve_from(tmp_path / "cache")
    if not is_read_only:
        Path(cache.folder_path()).chmod(0o755)
    for target in "cpu", own.name:
        program = ag.load(model, target=target, threads=1)
        assert_same(program(X), Y)
        assert (program.target, work) == (own, [])
    assert ag.load(model, threads=1, overflow="prove").target == other


def test_a_script_is_served_on_a_machine_with_other_caches(tmp_path, serve_from, monkeypatch):
    (script := tmp_path / "layer.py").write_text(
        "import augend as ag\n"
        "x = ag.Spec((8, 8), ag.i8)\n"
        "def build(**options): return ag.compile(lambda a, b: a @ b, x, x, **options)\n"
    )
    compile_into(tmp_path / "cache", f"{script}:build", "--threads", 1)
    with_other_caches(monkeypatch)
    work = serve_from(tmp_path / "cache")
    runpy.run_path(str(script))["build"](threads=1)
    assert work == []


@pytest.mark.slow
def test_later_loads_use_what_tuning_found(model, tmp_path, serve_from, monkeypatch):
    def last_is_quickest(calls):
        results = [call().copy() for call in calls]
        for result in results:
            assert_same(result, results[0])
        return np.linspace(1, 0.5, len(calls)).tolist()

    usual = ag.load(model, threads=1)
    monkeypatch.setattr(tuning, "relative_times", last_is_quickest)
    said = compile_into(tmp_path / "cache", model, "--tune", "--size", "rows=70", "--threads", 1)
    assert "rows" in said.stderr
    assert "less time" in said.stderr
    work = serve_from(tmp_path / "cache")
    Path(cache.folder_path()).chmod(0o755)
    program = ag.load(model, threads=1)
    assert_same(program(X), Y)
    assert work == []
    ((_, (rows, _, _)),) = program._compiled.options.blocks
    assert program.ir("tile") != usual.ir("tile")
    assert f"{rows} * i" in program.ir("tile")


@pytest.mark.slow
def test_tuning_by_the_clock(model, tmp_path, monkeypatch):
    compile_into(tmp_path, model, "--tune", "--shape", "x=300x256", "--threads", 1)
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(models, "import_model", None)
    assert_same(ag.load(model, threads=1, shapes={"x": X.shape})(X), Y)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--tune", "--target", "trn2"), "trn2 does not run here"),
        (("--tune", "--threads", 256), "for its 256 threads"),
        (("--size", "rows=4"), "--size is for the inputs that --tune times"),
    ],
)
def test_what_cannot_be_tuned(model, tmp_path, flags, cause):
    assert cause in compile_into(tmp_path, model, *flags, status=2).stderr
