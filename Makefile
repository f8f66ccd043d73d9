PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint wheel floors

demo: .venv/installed
	$(BIN)/torchtzmg demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Both install into a scratch folder outside the checkout, and remove it afterward.
SCRATCH := scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && $(PYTHON) -m venv "$$scratch/venv"

wheel:
	$(SCRATCH) && cp -r README.md pyproject.toml setup.cfg torchtzmg "$$scratch" && cd "$$scratch" \
	&& venv/bin/pip wheel --quiet --no-deps --wheel-dir dist . && rm -r torchtzmg build \
	&& venv/bin/pip install --quiet --no-compile --constraint "$(CURDIR)/constraints.txt" dist/*.whl \
	&& venv/bin/torchtzmg demo && venv/bin/torchtzmg report runs/demo

floors:
	$(SCRATCH) && grep -oE '[a-z0-9_-]+(\[[a-z0-9]+\])?>=[0-9.]+' setup.cfg | sed -E 's/(\[.*\])?>=/==/' > "$$scratch/floors.txt" \
	&& "$$scratch/venv/bin/pip" install --quiet --constraint "$$scratch/floors.txt" --editable ".[dev]" \
	&& "$$scratch/venv/bin/pytest" --numprocesses 2

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[dev]"
	touch $@
