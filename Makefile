PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-nodes lint bench constraints clean

demo: $(INSTALLED)
	$(BIN)/dryrack demo

test: $(INSTALLED)
	$(BIN)/dryrack fetch
	$(BIN)/python tests/peers.py mpi
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 3 --dist loadfile
	$(BIN)/python scripts/as_ordinary_user.py $(BIN)/pytest -n 2 -m sandbox -p no:cacheprovider

test-nodes: $(INSTALLED)
	$(BIN)/dryrack fetch
	$(BIN)/python tests/peers.py nodes
	tests/real_nodes/isolated.sh $(BIN)/pytest tests/real_nodes

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m bench $(ONLY)

constraints: $(INSTALLED)
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv src/dryrack/native/build

$(INSTALLED): pyproject.toml constraints.txt $(wildcard native/*.*) src/dryrack/driver/nvml/functions.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
