BIN := .venv/bin
# An installed uv is used as it is. Otherwise one is installed into .uv, with whichever Python 3 is the default.
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: demo test lint setup

demo: setup
	$(BIN)/dlsm train demo --out runs/demo
	$(BIN)/dlsm evaluate runs/demo
	$(BIN)/dlsm export runs/demo runs/demo.parquet

# Without cached bytecode, each of the many child processes would compile the source again.
test: setup
	env -u PYTHONDONTWRITEBYTECODE OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --frozen --compile-bytecode
	touch $@

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
