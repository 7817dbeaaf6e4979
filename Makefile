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

test: install
	$(BIN)/pytest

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
