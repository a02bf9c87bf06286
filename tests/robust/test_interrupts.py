"""Ctrl-C, sent to a real process once it is in the step under test."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import augend as ag
from augend.runtime import cache, llvm

SCRIPT = """
import signal, sys
import numpy as np
import augend as ag
from augend.runtime import llvm
from augend.sim import launcher

signal.signal(signal.SIGINT, signal.default_int_handler)


def generate():
    steps = "".join(f"%v{n + 1} = sdiv i64 %v{n}, %v{n // 2}\\n" for n in range(200_000))
    text = f"define i64 @f(i64 %v0) {{\\n{steps}ret i64 %v200000\\n}}"
    print("started", flush=True)
    llvm.compile_object(text, llvm.baseline_machine())


def simulate():
    a = np.ones((1024, 1024), np.float32)
    program, execute = ag.compile(lambda a: a @ a, a, target="trn2"), launcher._execute

    def first(*arguments):
        launcher._execute = execute
        print("started", flush=True)
        execute(*arguments)

    launcher._execute = first
    program.simulate(a)


try:
    globals()[sys.argv[1]]()
except KeyboardInterrupt:
    print("interrupted", ag.maximum(np.int8([-1, 2]), 0), flush=True)
"""


def children(process):
    statuses = (Path("/proc", name, "stat") for name in os.listdir("/proc") if name.isdigit())
    found = []
    for status in statuses:
        try:
            if int(status.read_text().rpartition(")")[2].split()[1]) == process.pid:
                found.append(status.parent)
        except OSError:
            pass  # It has just ended.
    return found


@pytest.mark.slow
@pytest.mark.parametrize("step", ["generate", "simulate"])
def test_the_step_ends_and_the_process_goes_on(step):
    command = [sys.executable, "-c", SCRIPT, step]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        while step == "generate" and not (generators := children(process)):
            assert process.poll() is None, "LLVM ran in the process itself"
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "interrupted [0 2]\n"
    assert process.returncode == 0
    assert step == "simulate" or not any(child.exists() for child in generators)


@pytest.mark.parametrize("python", [sys.executable, "", "/nonexistent/python"])
def test_long_code_is_the_same_with_or_without_a_child(python, monkeypatch):
    text, machine = "define i32 @f() { ret i32 7 }", llvm.baseline_machine()
    expected = llvm.compile_object(text, machine)
    monkeypatch.setattr(llvm, "_LONG_TEXT", 0)
    monkeypatch.setattr(sys, "executable", python)
    if os.path.exists(python):
        monkeypatch.delattr(llvm, "parsed")
    assert llvm.compile_object(text, machine) == expected


def test_the_cache_does_not_swallow_an_interrupt(tmp_path, monkeypatch):
    def replace(*arguments, real=os.replace, **keywords):
        real(*arguments, **keywords)
        raise KeyboardInterrupt

    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(os, "replace", replace)
        cache.store(cache.key("entry"), {}, b"")
    assert ag.compile(lambda x: -x, np.int8([3]))(np.int8([3])).tolist() == [-3]
