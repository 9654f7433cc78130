PYTHON ?= python3
BIN := .venv/bin
# Two single-threaded workers are faster than one process with two threads. With `loadfile` the
# tests of one file share a worker, so each module-scoped fixture is built once.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile
# The pytest marker expression of `make test`. An empty value selects every test.
MARKERS ?= not slow and not sweeps

.PHONY: install demo test test-all sweeps lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "forgeloc needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	# Without its dependencies, which pin old versions of NumPy and albumentations.
	$(BIN)/python -m pip install --no-deps imdlbenco==0.1.45
	touch $@

demo: install
	$(BIN)/python -m forgeloc.train model=amseanet data=demo

test: install
	$(PYTEST) -m '$(MARKERS)'

test-all: install
	$(PYTEST) -m ''

sweeps: install
	$(PYTEST) -m sweeps

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
