# docs/testing.md says what each target does.

PYTHON ?= python3
UV := $(if $(shell command -v uv),uv,.tools/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/.installed
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnlog

# Or each of pytest's workers would compile every test again.
unexport PYTHONDONTWRITEBYTECODE

## Every day

.PHONY: install demo test lint

install: $(INSTALLED)

demo: install
	@$(BIN)/turnlog demo

test: install browser frontends react
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml uv.lock | $(filter .tools/%,$(UV))
	$(UV) sync --frozen
	@$(BIN)/python -m compileall -q shared services
	@touch $@

.tools/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit("turnlog needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv

## What the suite needs besides Python

.PHONY: browser frontends react

browser: install
	$(BIN)/python -m tests.console.chromium

frontends: tests/frontends/node_modules/.installed
react: examples/react/node_modules/.installed

%/node_modules/.installed: %/package-lock.json
	npm ci --prefix $* --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

## Files that are made from the code

.PHONY: generate screenshot fixture

generate: install
	$(BIN)/python -m turnlog_services.generate

screenshot: browser
	$(BIN)/python -m tests.console.screenshot docs/console.png

fixture: install
	$(BIN)/python -m tests.formats.record

## Faults and long runs

.PHONY: chaos chaos-cluster changes-soak soak fuzz test-memory test-backup test-disk

SEED ?= 1
RUNS ?= 300
MINUTES ?= 30
FUZZ_SECONDS ?= 600

chaos: install
	CHAOS_RUNS=1000 CHAOS_SEED=$(SEED) $(BIN)/pytest -s tests/crashes/test_chaos.py

chaos-cluster: install
	CHAOS_RUNS=$(RUNS) CHAOS_SEED=$(SEED) $(BIN)/pytest -s tests/cluster/leaders.py tests/cluster/chaos.py

changes-soak: install
	CHANGES_RUNS=1000 $(BIN)/pytest -s tests/changes/test_killed_projector.py

soak: install
	SOAK_MINUTES=$(MINUTES) $(BIN)/pytest -s tests/soak/test_soak.py

fuzz: install
	$(UV) run --frozen --group fuzz python -m tests.fuzz $(FUZZ_SECONDS) $(ONLY)

# The cap leaves room for the 1 GB that a tool of the test returns, and for no copy of it.
test-memory: install
	CAP_MIB=1792 $(BIN)/pytest -s tests/limits/test_memory.py

test-backup: install
	TEST_BACKUP=1 $(BIN)/pytest tests/backup

test-disk: install
	TEST_DISK=1 $(BIN)/pytest -rs tests/disk

## Tests with other programs

.PHONY: test-model test-frameworks test-viewers test-pgbouncer test-deploy test-packaging

MODEL_DIR ?= $(CACHE)/model
VIEWERS ?= $(CACHE)/viewers
PYTHONS ?= python3.11 python3.13
POOLER := $(CACHE)/pgbouncer
FRAMEWORKS := tests/proxy/.venv

# The converter's packages go into a throwaway environment.
test-model: install
	$(UV) run --frozen --isolated --only-group model python -m tests.model.prepare "$(MODEL_DIR)"
	TURNLOG_MODEL_DIR="$(MODEL_DIR)" $(BIN)/pytest tests/model

test-frameworks: install $(FRAMEWORKS)/.installed
	FRAMEWORKS_PYTHON="$(CURDIR)/$(FRAMEWORKS)/bin/python" $(BIN)/pytest tests/proxy/test_sdks.py -k framework

$(FRAMEWORKS)/.installed: tests/proxy/requirements.txt | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(FRAMEWORKS)
	$(UV) pip install --quiet --python $(FRAMEWORKS) -r $<
	@touch $@

# Prometheus and promtool come from the PATH, or else from Debian's package, which is only unpacked.
test-viewers: install $(VIEWERS)/phoenix/bin/phoenix
	command -v promtool || test -x $(VIEWERS)/usr/bin/promtool || \
		(cd $(VIEWERS) && apt-get download prometheus && dpkg -x prometheus_*.deb .)
	PATH="$$PATH:$(VIEWERS)/usr/bin" TURNLOG_VIEWERS="$(VIEWERS)" $(BIN)/pytest tests/observability/test_viewers.py

# Phoenix does not import with a newer OpenTelemetry SDK.
$(VIEWERS)/phoenix/bin/phoenix: | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(VIEWERS)/phoenix
	$(UV) pip install --quiet --python $(VIEWERS)/phoenix arize-phoenix==20.26.1 opentelemetry-sdk==1.44.0

# PgBouncer comes from the PATH, or else from Debian's packages, which are only unpacked.
test-pgbouncer: install
	command -v pgbouncer || test -x $(POOLER)/usr/sbin/pgbouncer || (mkdir -p $(POOLER) && cd $(POOLER) && \
		apt-get download pgbouncer libc-ares2 libevent-2.1-7 && for each in *.deb; do dpkg -x $$each .; done)
	PATH="$$PATH:$(POOLER)/usr/sbin" LD_LIBRARY_PATH="$$(echo $(POOLER)/usr/lib/*-linux-gnu)" \
		$(BIN)/pytest -s tests/cluster/pgbouncer.py

test-deploy: install
	PATH="$$PATH:$(CURDIR)/.tools/bin:/usr/sbin" TEST_DEPLOY=1 $(BIN)/pytest tests/deploy

test-packaging: install
	TEST_PYTHONS="$(PYTHONS)" $(BIN)/pytest tests/packaging

## Benchmarks

.PHONY: bench bench-wide bench-approvals

PEERS := bench/peers/.venv

bench: install $(PEERS)/.installed
	$(BIN)/python -m bench all --only "$(ONLY)"

bench-wide: install
	$(BIN)/python -m bench wide --only "$(ONLY)"

bench-approvals: install
	$(BIN)/python -m bench wide --only many-approvals

$(PEERS)/.installed: bench/peers/requirements.txt | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(PEERS)
	$(UV) pip install --quiet --compile-bytecode --python $(PEERS) -r $<
	@touch $@
