PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MERMAID := build/mermaid/node_modules/mermaid/dist/mermaid.min.js

.PHONY: demo test lint bench reference

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

test: $(VENV)/.test $(if $(shell command -v npm),$(MERMAID))
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.peers $(ARGS)

# docs/apis.md and opgraph/aclnn.pyi, from the declarations.
reference: $(VENV)/.test
	$(BIN)/python -m docs.reference

# The real Mermaid, which a test has draw the exported text.
$(MERMAID):
	npm install --prefix build/mermaid --no-package-lock --ignore-scripts --no-audit --no-fund mermaid@13.0.0

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
