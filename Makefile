PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo test test-compiled test-oldest lint bench bench-all

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("sagabus needs Python 3.11 to 3.14: run make PYTHON=/path/to/python")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

demo: setup
	$(BIN)/sagabus dev consumers --load 2000 $(ARGS)

# Most tests spend their time waiting for real processes, so three at once fit on two cores.
test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-compiled: setup
	$(BIN)/python -m tests.compiled $(ARGS)

test-oldest: setup
	$(BIN)/python -m tests.oldest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# The benchmarks install what they measure into venvs of their own. Those are of /usr/bin/python3, which distributions
# build with optimisation, unless PYTHON is given.
MEASURED := $(if $(filter file,$(origin PYTHON)),,--python $(PYTHON))

bench: setup
	$(BIN)/python -m benchmarks.compare $(MEASURED) $(ARGS)

bench-all: setup
	$(BIN)/python -m benchmarks.everything $(MEASURED) $(ARGS)
