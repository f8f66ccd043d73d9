PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint wheel

demo: .venv/installed
	$(BIN)/torchtzmg demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs into a scratch folder outside the checkout, and removes it afterward.
wheel:
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && $(PYTHON) -m venv "$$scratch/venv" \
	&& cp -r README.md pyproject.toml setup.cfg torchtzmg "$$scratch" && cd "$$scratch" \
	&& venv/bin/pip wheel --quiet --no-deps --wheel-dir dist . && rm -r torchtzmg build \
	&& venv/bin/pip install --quiet --no-compile --constraint "$(CURDIR)/constraints.txt" dist/*.whl \
	&& venv/bin/torchtzmg demo && venv/bin/torchtzmg report runs/demo

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[dev]"
	touch $@
