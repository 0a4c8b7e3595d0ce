# `make run` and `make test` set up all that they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin
OTHER_MACHINE := $(filter-out $(shell uname -m),x86_64 aarch64)
IN_PARALLEL := --numprocesses logical --maxprocesses 8 --dist worksteal
NATIVE := $(shell find native -type f ! -name '*.pyc') vdsoscope/calls.py

.PHONY: all run test test-slow test-guests torture wheels check check-c sanitize benchmarks picture clean

# Where PYTHONDONTWRITEBYTECODE is set, each run of the command would compile its modules anew.
all: vdsoscope/_native/.built
	@$(BIN)/python -m compileall -q vdsoscope

run: all
	@$(BIN)/vdsoscope audit

test: all .venv/.test
	$(BIN)/python -m pytest $(IN_PARALLEL) -m 'not slow and not guest' $(PYTEST_ARGS)

test-slow: all .venv/.test
	$(BIN)/python -m pytest $(IN_PARALLEL) -m slow $(PYTEST_ARGS)

test-guests: all .venv/.test .venv/.wheels
	$(BIN)/python -m pytest -m guest $(PYTEST_ARGS)

# For example TORTURE_ARGS='--cycles 5000 --seed 7'; --help lists the rest.
torture: all
	$(BIN)/python -m fixtures.torture $(TORTURE_ARGS)

# Into dist/, for both machines, or for those in MACHINES. It needs no compiler but the one that pip brings.
wheels: .venv/.wheels
	$(BIN)/python -m native.wheels dist $(MACHINES)

check: all .venv/.test .venv/.lint check-c
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The rest of native/probe is older than these checks. The hook is checked for each of its ABIs.
CHECKED_PROBE = $(patsubst %,native/probe/%.c,auxv clock_steps data_copy main rehearsal step witness)
CHECKED_C = $(CHECKED_PROBE) native/probe/probe.h $(shell find native/common native/protocol native/hook native/launcher native/sampler native/tracer tests/native -name '*.[ch]')
TIDY = xargs -P $(shell nproc) -I {} clang-tidy --quiet {} -- -std=gnu11 -Wall -Wextra -Inative -Ibuild/include

check-c: all
	clang-format --style=file:.clang-format --dry-run --Werror $(CHECKED_C)
	find native/common native/launcher native/sampler native/tracer tests/native -name '*.c' ! -name '*$(OTHER_MACHINE).c' | $(TIDY) -D_GNU_SOURCE
	ls $(CHECKED_PROBE) | $(TIDY) -ffreestanding
	set -e; for target in x86_64 i386 aarch64; do ls native/hook/*.c | $(TIDY) -ffreestanding -target $$target-linux; done

# In a copy of the tree, so that the usual helpers stay as they are. Any report fails it, even if the tests pass.
SANITIZED := $(CURDIR)/build/sanitized
SLOW_SANITIZED = tests/native tests/commands/warp/test_waits.py $(patsubst %,tests/commands/trace/test_%.py,harm injection eviction uring whole_log)
IN_SANITIZED := cd $(SANITIZED) && PYTHONPATH=$(SANITIZED) \
	VDSOSCOPE_HOSTED_CFLAGS='-g -fsanitize=address,undefined -fno-sanitize-recover=all -static-libasan -static-libubsan' \
	ASAN_OPTIONS=log_path=$(SANITIZED)/reports/asan UBSAN_OPTIONS=log_path=$(SANITIZED)/reports/ubsan \
	$(CURDIR)/$(BIN)/python

sanitize: all .venv/.test .venv/.lint
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)/reports
	cp -r native vdsoscope tests fixtures pyproject.toml $(SANITIZED)
	mkdir -p .cache && ln -s $(CURDIR)/.cache $(SANITIZED)/.cache
	$(IN_SANITIZED) native/hatch_build.py
	$(IN_SANITIZED) -m pytest $(IN_PARALLEL) -m 'not slow' tests/native tests/engine tests/commands/trace tests/commands/top tests/commands/warp
	$(IN_SANITIZED) -m pytest $(IN_PARALLEL) -m slow $(SLOW_SANITIZED)
	! grep -r '' $(SANITIZED)/reports

benchmarks: all .venv/.test wheels
	set -e; for script in benchmarks/bench_*.py; do $(BIN)/python -m benchmarks.$$(basename $$script .py); done

picture: all .venv/.test
	$(BIN)/python -m fixtures.picture docs/report.png

clean:
	rm -rf .venv build dist vdsoscope/_native

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "vdsoscope needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

vdsoscope/_native/.built: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@mkdir -p $(@D) && touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | all
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.venv/.wheels: wheel-tools.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
