PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# One more than CI has cores, since many tests only wait for a server or a process.
WORKERS ?= 3
PYTEST = $(BIN)/python -m pytest -n $(WORKERS) --dist worksteal

# The tests start hundreds of programs, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick grids test-all clients faults outages stubs lint docs coverage \
	simulate mutate soak bench

demo: $(VENV)/has-examples
	$(BIN)/python examples/webhooks.py $(ARGS)

test: $(VENV)/has-test
	$(PYTEST) -m "not grid" $(ARGS)

test-quick: $(VENV)/has-test
	$(PYTEST) -m "not grid and not slow" $(ARGS)

grids: $(VENV)/has-test
	$(PYTEST) -m grid $(ARGS)

test-all: $(VENV)/has-test
	$(PYTEST) --every-loop $(ARGS)
	CUEPOOL_REUSE_TASKS=0 $(PYTEST) --every-loop $(ARGS)

clients: $(VENV)/has-clients
	$(BIN)/python -m pytest tests/clients $(ARGS)

faults: $(VENV)/has-test
	CUEPOOL_LONG=1 $(BIN)/python -m pytest tests/shared $(ARGS)

outages: $(VENV)/has-test
	CUEPOOL_LONG=1 $(PYTEST) tests/outages/test_any_service.py $(ARGS)

stubs: $(VENV)/has-test
	$(BIN)/python -m tools.stubs

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-docs
	$(BIN)/python -m mkdocs build --strict $(ARGS)

coverage: $(VENV)/has-test
	$(BIN)/python -m coverage run -m pytest $(ARGS)
	$(BIN)/python -m coverage report

simulate: $(VENV)/has-test
	$(BIN)/python -m tests.simulation $(ARGS)

mutate: $(VENV)/has-test
	$(BIN)/python -m tests.mutation $(ARGS)

soak: $(VENV)/has-test
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# uv installs the test libraries in seconds, where pip takes minutes.
$(BIN)/uv:
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@
