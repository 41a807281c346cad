PYTHON ?= python3
BACKEND ?= reference
# Own tests of an engine skip unless its extra is named here, as in EXTRAS=dev,models,jax.
EXTRAS ?= dev,models
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto
DEVELOP := .venv/installed-$(EXTRAS)

# Every case starts from the same imports, so they are worth keeping compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: conform test lint own-tests suite engines models bench

# Run the suite on one backend and print its scores.
conform: .venv/installed
	$(PYTEST) --backend=$(BACKEND)

test: lint own-tests suite engines

lint: $(DEVELOP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

own-tests: $(DEVELOP)
	$(PYTEST) tests

suite: $(DEVELOP)
	$(PYTEST) --backend=reference
	$(PYTEST) --backend=reference-jit --shard 1/8
	$(BIN)/graphcert fixtures refresh --check

# Other people's engines must fail exactly as recorded.
engines: $(DEVELOP)
	$(PYTEST) --backend=onnxruntime --expectations expectations/onnxruntime.toml
	$(PYTEST) --backend=onnxscript --expectations expectations/onnxscript.toml
	$(PYTEST) --backend=torch --expectations expectations/torch.toml

# Downloads about 1 GB of pretrained weights.
models: $(DEVELOP)
	$(BIN)/pytest -q tests/models --pretrained

bench: .venv/installed-bench
	$(BIN)/graphcert bench --plot docs/time-and-memory.svg

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml expectations/versions.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint expectations/versions.txt --editable '.[$*]'
	touch $@ .venv/installed
