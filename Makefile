PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: train test setup lint faults bench

train: setup
	$(BIN)/python jobs/meta_train.py $(ARGS)

test: setup
	$(BIN)/python -m pytest $(ARGS)

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[hub,onnx,dev]'
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Kills real processes and servers, and takes about a quarter of an hour.
faults: setup
	$(BIN)/python -m pytest tests/faults $(ARGS)

bench: .venv/.peers
	$(BIN)/python -m benchmarks.training $(ARGS)
	$(BIN)/python -m benchmarks.scoring

.venv/.peers: .venv/.ready
	$(BIN)/python -m pip install --quiet -c constraints.txt 'easyfsl==1.5.0'
	touch $@
