"""A program that follows a release's manual keeps working."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from promises import store

ROOT = Path(__file__).parents[2]


def test_calls_and_commands_keep_their_names_and_parameters(release):
    today = store.interface()
    for name, parameters in release["interface"]["calls"].items():
        assert [word for word in today["calls"][name] if word in parameters] == parameters, name
    for name, flags in release["interface"]["commands"].items():
        # Nobody types the name of a positional argument.
        options = {flag for flag in flags if flag.startswith("-")}
        assert options <= set(today["commands"][name]), name


def git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"this checkout lacks the release: {done.stderr}")
    return done.stdout


def examples(read, files):
    pages = "".join(read(file) for file in files if file.endswith(".md"))
    tutorials = {read(file) for file in files if file.endswith(".py")}
    return tutorials | set(re.findall(r"```python\n(import .*?)```", pages, re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize("commit", [file.name[:7] for file in sorted(store.RELEASES.iterdir())])
def test_a_releases_examples_run(commit, tmp_path):
    """Those that are still in the manual word for word run in its own tests."""
    places = "README.md", "docs", "examples"
    files = git("ls-tree", "-r", "--name-only", commit, *places).split()
    released = examples(lambda file: git("show", f"{commit}:{file}"), files)
    current = examples(lambda file: (ROOT / file).read_text(), git("ls-files", *places).split())
    assert released
    for code in sorted(released - current):
        (tmp_path / "example.py").write_text(code)
        command = [sys.executable, "example.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
