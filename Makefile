BIN := .venv/bin
# uv finds or fetches the Python that .python-version names. Where uv is missing, it is installed into .uv/.
UV := $(or $(shell command -v uv),.uv/bin/uv)
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

# The install writes no bytecode, so with this set every process would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick lint install lock

demo: install
	$(BIN)/flawgate demo .

test: install
	$(PYTEST) --durations 15

test-quick: install
	$(PYTEST) -m "not end_to_end"

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml .python-version | $(UV)
	$(BIN)/python --version 2>/dev/null | grep -qF "Python $$(cat .python-version)." || $(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --no-deps --requirement requirements.lock --editable .
	touch $@

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

# Existing pins are kept where they still fit. `make lock LOCK_OPTIONS=--upgrade` takes the latest releases.
LOCK = $(UV) pip compile --quiet --universal --python-version $$(cat .python-version) --no-header --no-annotate $(LOCK_OPTIONS)
lock: | $(UV)
	$(LOCK) pyproject.toml --extra dev --output-file requirements.lock
	$(LOCK) serving/requirements.in --constraint requirements.lock --output-file serving/requirements.txt
	$(LOCK) serving/requirements-cuda.in --constraint requirements.lock --output-file serving/requirements-cuda.txt
