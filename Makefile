# `make run` and `make test` set up all that they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(filter-out %.pyc,$(wildcard native/*.py native/*/*))

.PHONY: all run test test-guests check benchmarks clean

all: vdsoscope/_native/.built

run: all
	@$(BIN)/vdsoscope audit

test: all .venv/.test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-guests: all .venv/.test
	$(BIN)/python -m pytest -m guest $(PYTEST_ARGS)

check: all .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: all
	set -e; for script in benchmarks/bench_*.py; do $(BIN)/python -m benchmarks.$$(basename $$script .py); done

clean:
	rm -rf .venv vdsoscope/_native

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "vdsoscope needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

vdsoscope/_native/.built: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@mkdir -p $(@D) && touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | all
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
