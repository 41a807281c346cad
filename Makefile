PYTHON ?= python3
BACKEND ?= reference
BIN := .venv/bin

.PHONY: conform test lint

# Run the suite on one backend and print its scores.
conform: .venv/installed
	$(BIN)/pytest --backend=$(BACKEND) -n auto

test: lint
	$(BIN)/pytest tests -n auto
	$(BIN)/pytest --backend=reference -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
