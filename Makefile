# Each target does its own set-up. PYTHON picks the interpreter; ARGS goes to the command.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && exit; done; echo python3)
NEW_ENOUGH = import sys; sys.exit(sys.version_info < (3, 11))
BIN = .venv/bin
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check
QUICK = -m "not reference and not slow and not networks and not clients"
# These tests take long, and lean on no more of any library than the others do.
NOT_LOWEST = backends check export kernels
TOSA_TOOLS = tosa-tools==2026.11.0

.PHONY: run test test-lowest test-slow test-networks test-torch test-clients lint test-reference test-install test-calibration bench calibrate replay
# Two installs into one environment would trample each other.
.NOTPARALLEL:

run: .venv/.installed
	$(BIN)/augend run $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 $(QUICK) $(ARGS)

test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/python -m pytest -n 2 $(QUICK) $(addprefix --ignore=tests/,$(NOT_LOWEST)) $(ARGS)

test-slow: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

test-networks: .venv/.installed-dev .venv/.installed-networks
	$(BIN)/python -m pytest -n 2 --dist worksteal -m networks $(ARGS)

test-torch: .venv/.installed-dev .venv/.installed-clients
	$(BIN)/python -c "import torch"
	$(BIN)/python -m pytest tests/runtime/test_frameworks.py tests/runtime/test_calls.py $(ARGS)

# With tests/ on the path, tests/kernels would hide the package of that name from transformers.
test-clients: .venv/.installed-dev .venv/.installed-clients
	$(BIN)/python -m pytest -n 2 -o pythonpath=. -m clients tests/clients $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-reference: .venv/.installed-dev .venv-tosa/.installed
	AUGEND_TOSA_PYTHON="$(CURDIR)/.venv-tosa/bin/python" \
		$(BIN)/python -m pytest -n 2 -m reference tests/reference $(ARGS)

test-install: .venv/.installed-dev
	$(BIN)/python scripts/check_install.py

test-calibration: .venv/.installed
	$(BIN)/python -m calibration --check docs/reference/estimates.md

calibrate: .venv/.installed
	$(BIN)/python -m calibration --fit

bench: .venv/.installed-bench .venv-tosa/.installed
	$(BIN)/python -m benchmarks $(ARGS)

replay: .venv/.installed-dev
	$(BIN)/python -m replay $(ARGS)

.venv/.installed: pyproject.toml | .venv/bin/pip
	$(BIN)/python $(PIP_INSTALL) --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | .venv/bin/pip
	$(BIN)/python $(PIP_INSTALL) --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	@touch $@ .venv/.installed

# Arm's tools pin an older NumPy, so they get an environment of their own.
.venv-tosa/.installed: Makefile | .venv-tosa/bin/pip
	.venv-tosa/bin/python $(PIP_INSTALL) $(TOSA_TOOLS)
	@touch $@

# Every lower bound becomes a pin, so one that names no release, or that cannot be met, fails here.
.venv-lowest/.installed: pyproject.toml | .venv-lowest/bin/pip
	grep -oE '[a-z0-9_-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/python $(PIP_INSTALL) --constraint $(@D)/pins.txt --editable ".[stablehlo,test]"
	@touch $@

# pip is the last thing that venv writes, so a half-made environment is made again.
.venv/bin/pip .venv-lowest/bin/pip .venv-tosa/bin/pip:
	@$(PYTHON) -c '$(NEW_ENOUGH)' 2>/dev/null || { \
		echo "Augend needs Python 3.11 or newer, and $(PYTHON) is older or missing." >&2; \
		echo "Install one, or name it: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)
