PYTHON ?= python3
BIN := .venv/bin
# Pools of threads on the same cores would wait for each other, and each of Ray's many processes would compile the source.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 2 --dist loadgroup --durations 25
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: train review test quick full setup lint faults bench gpu-check

train: setup
	$(BIN)/python jobs/meta_train.py $(ARGS)

review: setup
	$(BIN)/python examples/review_glyphs.py --open $(ARGS)

test: setup
	$(PYTEST) -m "not full" $(ARGS)

# Without the tests that start Ray, a server or a browser.
quick: setup
	$(PYTEST) -m "not processes" $(ARGS)

# The main job, and the check of a first GPU, at their full size.
full: setup
	$(BIN)/python -m pytest -m full $(ARGS)

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[hub,fast,onnx,video,dev]'
	@# pip would do this on one core. Some packages ship files that are not meant to compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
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
	$(BIN)/python -m benchmarks.prediction
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.bulk
	$(BIN)/python -m benchmarks.episodes
	$(BIN)/python -m benchmarks.training $(ARGS)
	$(BIN)/python -m benchmarks.top_blocks
	$(BIN)/python -m benchmarks.scoring

gpu-check: setup
	$(BIN)/python -m benchmarks.gpu_check

.venv/.peers: .venv/.ready
	$(BIN)/python -m pip install --quiet -c constraints.txt 'easyfsl==1.5.0'
	touch $@
