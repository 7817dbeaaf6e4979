PYTHON ?= python3
UV := $(if $(shell command -v uv),uv,.tools/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml uv.lock | $(filter .tools/%,$(UV))
	$(UV) sync --frozen
	@$(BIN)/python -m compileall -q shared services
	@touch $@

.tools/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit("turnlog needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv

demo: install
	@$(BIN)/turnlog demo

test: install browser
	$(BIN)/pytest -n 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

MODEL_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnlog/model

# The converter's packages go into a throwaway environment.
.PHONY: test-model
test-model: install
	$(UV) run --frozen --isolated --only-group model python -m tests.model.prepare "$(MODEL_DIR)"
	TURNLOG_MODEL_DIR="$(MODEL_DIR)" $(BIN)/pytest tests/model

.PHONY: generate
generate: install
	$(BIN)/python -m turnlog_services.generate

PEERS := bench/peers/.venv

$(PEERS)/.installed: bench/peers/requirements.txt | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(PEERS)
	$(UV) pip install --quiet --compile-bytecode --python $(PEERS) -r $<
	@touch $@

# ONLY=cpu,hop takes those parts, and merges them into the saved figures.
.PHONY: bench bench-wide bench-approvals
bench: install $(PEERS)/.installed
	$(BIN)/python -m bench all --only "$(ONLY)"

bench-wide: install
	$(BIN)/python -m bench wide --only "$(ONLY)"

bench-approvals: install
	$(BIN)/python -m bench wide --only many-approvals

SEED ?= 1

.PHONY: chaos
chaos: install
	CHAOS_RUNS=1000 CHAOS_SEED=$(SEED) $(BIN)/pytest -s tests/crashes/test_chaos.py

# The console's tests need a Chromium. This installs one only if the machine has none.
.PHONY: browser screenshot
browser: install
	$(BIN)/python -m tests.console.chromium

screenshot: browser
	$(BIN)/python -m tests.console.screenshot docs/console.png

.PHONY: changes-soak
changes-soak: install
	CHANGES_RUNS=1000 $(BIN)/pytest -s tests/changes/test_killed_projector.py

VIEWERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnlog/viewers

# Phoenix does not import with a newer OpenTelemetry SDK.
$(VIEWERS)/phoenix/bin/phoenix: | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(VIEWERS)/phoenix
	$(UV) pip install --quiet --python $(VIEWERS)/phoenix arize-phoenix==20.26.1 opentelemetry-sdk==1.44.0

# Prometheus and promtool come from the PATH, or else from Debian's package, which is only unpacked.
.PHONY: test-viewers
test-viewers: install $(VIEWERS)/phoenix/bin/phoenix
	command -v promtool || test -x $(VIEWERS)/usr/bin/promtool || \
		(cd $(VIEWERS) && apt-get download prometheus && dpkg -x prometheus_*.deb .)
	PATH="$$PATH:$(VIEWERS)/usr/bin" TURNLOG_VIEWERS="$(VIEWERS)" $(BIN)/pytest tests/observability/test_viewers.py

# The React example, which the tests build and run. It needs Node 20 or later.
.PHONY: react
test: react
react: examples/react/node_modules/.installed

examples/react/node_modules/.installed: examples/react/package-lock.json
	npm ci --prefix examples/react --ignore-scripts --no-audit --no-fund
	@touch $@

FRAMEWORKS := tests/proxy/.venv

$(FRAMEWORKS)/.installed: tests/proxy/requirements.txt | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(FRAMEWORKS)
	$(UV) pip install --quiet --python $(FRAMEWORKS) -r $<
	@touch $@

# LangGraph and Pydantic AI through the recording proxy.
.PHONY: test-frameworks
test-frameworks: install $(FRAMEWORKS)/.installed
	FRAMEWORKS_PYTHON="$(CURDIR)/$(FRAMEWORKS)/bin/python" $(BIN)/pytest tests/proxy/test_sdks.py -k framework

FRONTENDS := tests/frontends/node_modules/.installed

# The stock AG-UI and AI SDK clients, which need Node 20 or later.
.PHONY: frontends
frontends: $(FRONTENDS)
test: frontends

$(FRONTENDS): tests/frontends/package-lock.json
	cd tests/frontends && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

MINUTES ?= 30

.PHONY: soak
soak: install
	SOAK_MINUTES=$(MINUTES) $(BIN)/pytest -s tests/soak

FUZZ_SECONDS ?= 600

# For each parser in turn. ONLY="json export" takes those.
.PHONY: fuzz
fuzz: install
	$(UV) run --frozen --group fuzz python -m tests.fuzz $(FUZZ_SECONDS) $(ONLY)

# A cluster needs nats-server 2.10.23 or later. If the machine has none, the tests put one in the cache.
.PHONY: chaos-cluster
chaos-cluster: install
	CHAOS_RUNS=$(or $(RUNS),300) CHAOS_SEED=$(SEED) $(BIN)/pytest -s tests/cluster/chaos.py

POOLER := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnlog/pgbouncer

# PgBouncer comes from the PATH, or else from Debian's packages, which are only unpacked.
.PHONY: test-pgbouncer
test-pgbouncer: install
	command -v pgbouncer || test -x $(POOLER)/usr/sbin/pgbouncer || (mkdir -p $(POOLER) && cd $(POOLER) && \
		apt-get download pgbouncer libc-ares2 libevent-2.1-7 && for each in *.deb; do dpkg -x $$each .; done)
	PATH="$$PATH:$(POOLER)/usr/sbin" LD_LIBRARY_PATH="$$(echo $(POOLER)/usr/lib/*-linux-gnu)" \
		$(BIN)/pytest -s tests/cluster/pgbouncer.py

# It needs Compose, kubectl, nginx, wget and nats-server 2.10.23 or later.
.PHONY: test-deploy
test-deploy: install
	PATH="$$PATH:$(CURDIR)/.tools/bin:/usr/sbin" TEST_DEPLOY=1 $(BIN)/pytest tests/deploy

PYTHONS ?= python3.11 python3.13

# Installs a wheel, and the last commit, with each Python. As root it tries a plain user too.
.PHONY: test-packaging
test-packaging: install
	TEST_PYTHONS="$(PYTHONS)" $(BIN)/pytest tests/packaging

# The log and database of this version, which later ones must open.
.PHONY: fixture
fixture: install
	$(BIN)/python -m tests.formats.record

# The cap leaves room for the 1 GB that a tool of the test returns, and for no copy of it.
.PHONY: test-memory
test-memory: install
	CAP_MIB=1792 $(BIN)/pytest -s tests/limits/test_memory.py

# Also restores a backup that was taken under traffic.
.PHONY: test-backup
test-backup: install
	TEST_BACKUP=1 $(BIN)/pytest tests/backup
