# Needs only Python 3.11 or later and make: uv is fetched into .tools, the rest into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: demo test lint format generate bench interop interop-tools

demo: .venv/.synced
	$(BIN)/tracekeep demo

test: .venv/.synced
	$(BIN)/pytest -q

interop: .venv/.synced interop-tools
	$(BIN)/pytest -q -m interop

interop-tools:
	$(MAKE) -C tests/interop/tools

lint: .venv/.synced
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.synced
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

generate: .venv/.synced
	$(BIN)/python scripts/generate.py

bench: .venv/.synced
	$(MAKE) -C tests/interop/tools otelcol
	set -e; for name in in_process gateway capacity breadth agent reading; do \
		$(BIN)/python benchmarks/$$name.py; \
	done

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14,<0.15'

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --all-extras --compile-bytecode --python $(PYTHON)
	touch $@
