"""An exported object on a processor that lacks its instructions, and under its caller's modes."""

import ctypes
import dataclasses

import numpy as np
import pytest
from export.cpu.linking import launch
from export.export_cases import manifest_of

import augend as ag
from augend.driver.targets import all_targets
from augend.export.cpu.features import checked, has_features, unchecked
from augend.runtime import llvm

# Every thread of the runner flushes subnormals and rounds up, and must still do so afterwards.
MODES = """
#ifdef __x86_64__
#define SET() __builtin_ia32_ldmxcsr(0xdfc0)
#define KEPT() ((__builtin_ia32_stmxcsr() & ~0x3f) == 0xdfc0)
#else
#define SET() __builtin_aarch64_set_fpcr(0x1400000)
#define KEPT() (__builtin_aarch64_get_fpcr() == 0x1400000)
#endif
#define CHECK() need(KEPT(), "to keep the modes")
"""


def test_every_feature_of_our_targets_is_tested():
    for processor in (target.processor for target in all_targets() if not target.is_simulated):
        architecture = processor.triple.partition("-")[0]
        assert checked(architecture, processor.features) == list(processor.features)
        assert unchecked(processor) == []


@pytest.mark.parametrize(
    ("path", "model", "extra", "untested"),
    [
        ("cpu:avx2", "x86-64", (), []),
        ("cpu:avx2", "x86-64", ("gfni", "f16c"), ["gfni"]),
        ("cpu:neon", "neoverse-n1", ("lse",), ["lse", "cpu=neoverse-n1"]),
    ],
)
def test_an_export_names_what_its_setup_cannot_test(path, model, extra, untested, tmp_path):
    base = next(target for target in all_targets() if target.name == path)
    processor = base.processor._replace(model=model, features=base.processor.features + extra)
    target = dataclasses.replace(base, name="mine", hardware=processor)
    ag.compile(lambda x: x + x, np.ones(8, np.float32), target=target).export(tmp_path)
    assert manifest_of(tmp_path)["unsupported_processor"]["untested"] == untested
    for file in (next(tmp_path.glob("ag_*.h")), tmp_path / "README.md"):
        text = " ".join(file.read_text().split())
        assert (f"cannot test for {', '.join(untested)}" in text) == bool(untested)


def test_the_answers_are_those_of_llvm_on_this_processor():
    architecture = llvm.host_architecture()
    for name in checked(architecture, list(llvm.binding.get_host_cpu_features())):
        text = has_features(architecture, [name]).replace("internal i1", "zeroext i1")
        library = llvm.Library(llvm.compile_object(text, llvm.baseline_machine(), level=0))
        answer = ctypes.CFUNCTYPE(ctypes.c_bool)(library.address("has_features"))()
        assert answer == (name in llvm.host_features()), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "architecture", "model"),
    [
        ("cpu:avx2", "x86_64", "qemu64"),
        ("cpu:avx2", "x86_64", "IvyBridge"),
        ("cpu:avx2", "x86_64", "Haswell-v4,-xsave"),
        ("cpu:avxvnni", "x86_64", "Haswell-v4"),
        ("cpu:avx512", "x86_64", "Haswell-v4"),
        ("cpu:neon", "aarch64", "cortex-a53"),
        ("cpu:i8mm", "aarch64", "neoverse-n1"),
    ],
)
def test_the_setup_reports_missing_instructions(path, architecture, model, tmp_path):
    w = np.ones((16, 16), np.int8)
    ag.compile(lambda x: ag.matmul(x, w), w, target=path).export(tmp_path)
    assert launch(tmp_path, architecture, model).startswith("this processor lacks one of: ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "machine"), [("cpu", ()), ("cpu:neon", ("aarch64", "neoverse-n1"))]
)
def test_the_modes_of_the_callers_threads(path, machine, tmp_path):
    w = np.random.default_rng(0).normal(0, 2e-5, (128, 256)).astype(np.float16)
    x = np.ones((256, 128), np.float16)
    program = ag.compile(lambda x: x @ w, x, target=path, threads=2)
    program.export(tmp_path)
    assert "_THREADS 2" in next(tmp_path.glob("ag_*.h")).read_text()
    text = (tmp_path / "run.c").read_text()
    for old, new in [
        ("#define BUFFERS", MODES + "#define BUFFERS"),
        ("    int status = SETUP", "    SET();\n    int status = SETUP"),
        ("    return NULL;", "    CHECK();\n    return NULL;"),
        ("    return passed;", "    CHECK();\n    return passed;"),
    ]:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "run.c").write_text(text)
    assert launch(tmp_path, *machine) == "PASS\n"
