"""Builds and runs an export's runner, natively or under qemu-user."""

import platform
import shutil
import subprocess

import pytest

STRICT = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run(*command, folder):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def build(*command, folder):
    done = run(*command, folder=folder)
    assert (done.returncode, done.stderr) == (0, "")


def launch(folder, architecture=None, model=None):
    """What the runner prints. With a `model` of processor, it is emulated."""
    is_own = architecture in (None, platform.machine())
    compiler = tool("cc" if is_own else f"{architecture}-linux-gnu-gcc")
    emulator = [tool(f"qemu-{architecture}"), "-cpu", model] if model else []
    flags = [*STRICT, "-lm", "-pthread", *["-static"] * bool(model)]
    build(compiler, "run.c", *folder.glob("*.o"), *flags, "-o", "run", folder=folder)
    done = run(*emulator, "./run", folder=folder)
    assert (done.returncode == 0) == (done.stdout == "PASS\n"), done
    return done.stdout
