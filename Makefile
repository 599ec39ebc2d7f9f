PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup constraints wheel demo test test-long test-compiled test-floors test-oldest lint bench bench-all

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	@command -v $(PYTHON) >/dev/null || { echo 'There is no $(PYTHON). Install it, or run make PYTHON=/path/to/it'; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@

# Not after `setup`, which fails while the two files disagree.
constraints:
	$(BIN)/uv pip compile --quiet --upgrade --universal --all-extras --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt pyproject.toml

# From the sdist and in isolation, so that what the sdist holds and what the build asks for are tested too.
wheel: setup
	rm -rf dist
	$(BIN)/uv build --quiet --python $(BIN)/python --build-constraints constraints.txt

demo: setup
	$(BIN)/sagabus dev consumers --load 2000 $(ARGS)

# Most tests spend their time waiting for real processes, so three at once fit on two cores.
# Files stay in their order, because a package's servers stop whenever a worker turns to another package.
test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m 'not long' $(ARGS)

test-long: setup
	$(BIN)/pytest -m long $(ARGS)

test-compiled: wheel
	$(BIN)/python -m tests.compiled $(ARGS)

test-floors: setup
	$(BIN)/python -m tests.floors $(ARGS)

test-oldest: setup
	$(BIN)/python -m tests.oldest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.compare $(ARGS)

bench-all: setup
	$(BIN)/python -m benchmarks.everything $(ARGS)
