"""The manual's complete examples run as they are printed, and what it names exists."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import augend as ag

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(import .*?)```", page.read_text(), re.DOTALL)
]

# These folders are part of an export, not of the source.
EXPORTED = {"constants", "dataflow", "host_after", "host_before", "vectors"}
# Names of a model's nodes, and a vendor's sources.
FOREIGN = {"call", "region_0", "python"}

# The Dask example has a test of its own.
TUTORIALS = sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/dask_sweep.py"})


def code_spans(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return re.findall(r"`([^`]+)`", prose)


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    assert runpy.run_path(tmp_path / "example.py")["ag"] is ag


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http|\.\.\.)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    """A path is given from the root or from the package."""
    bases = ROOT, ROOT / "src/augend"
    named = re.findall(r"(?<![\w./])(\w+)(/[\w./]*)", " ".join(code_spans(page)))
    paths = [folder + rest for folder, rest in named if folder not in EXPORTED | FOREIGN]
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []


def test_the_package_table_has_every_package():
    named = set(code_spans(ROOT / "docs/internals/architecture.md"))
    parts = {path.name for path in (ROOT / "src/augend").iterdir() if path.name[0] != "_"}
    assert parts - named == {"py.typed"}


def test_every_public_name_is_documented():
    words = {word for page in PAGES for word in re.findall(r"\w+", " ".join(code_spans(page)))}
    assert set(ag.__all__) - words == set()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.slow
@pytest.mark.parametrize("file", TUTORIALS, ids=lambda file: file.stem)
def test_tutorial(file, tmp_path):
    """Each checks its own results."""
    done = subprocess.run([sys.executable, file], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert f"(examples/{file.name})" in (ROOT / "README.md").read_text()
