"""Installs Augend outside the checkout, from a wheel and from a git URL, and runs the example.

The wheel is built from the working tree. The git URL gives the last commit.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def install_and_run(requirement: str, folder: Path) -> None:
    print(f"Installing {requirement}", flush=True)
    python = folder / "bin" / "python"
    venv.create(folder, symlinks=True, with_pip=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["AUGEND_CACHE_DIR"] = str(folder / "cache")

    def run(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", requirement)
    # The first compiles, and the second finds the code in the cache.
    for command in ([folder / "bin" / "augend"], [python, "-m", "augend"]):
        printed = run(*command, "run")
        if "Accuracy: 9" not in printed:
            sys.exit(f"The example went wrong:\n{printed}")
        print(printed.splitlines()[-1])
    # The page's templates are data files, which a wheel could leave out.
    page = "import augend as ag, numpy; print(ag.compile(abs, numpy.ones(2)).report.to_html())"
    if "</html>" not in run(python, "-c", page):
        sys.exit("The report's page is incomplete.")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # With no --wheel flag the wheel is built from the source archive, which tests that too.
        subprocess.check_output([sys.executable, "-m", "build", "--outdir", folder, CHECKOUT])
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            if "augend/py.typed" not in archive.namelist():
                sys.exit("The wheel lacks py.typed, so type checkers would ignore Augend.")
        install_and_run(str(wheel), folder / "from-wheel")
        install_and_run(f"git+{CHECKOUT.as_uri()}", folder / "from-git")


if __name__ == "__main__":
    main()
