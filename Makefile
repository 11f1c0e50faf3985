PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test docs try-install examples pin

run: examples
	$(BIN)/batchinfer submit configs/quickstart.yaml

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/pytest

docs: .venv/installed
	$(BIN)/python docs/generate.py

# Installs the last commit as a user would, outside the checkout, and runs the quickstart.
try-install: examples
	PYTHON=$(PYTHON) .ci/try-install

examples: configs/data/made

configs/data/made: configs/make_examples.py | .venv/installed
	$(BIN)/python configs/make_examples.py configs/data
	rm -rf configs/output
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

# Records the versions now in .venv. To upgrade, empty constraints.txt and remove .venv first.
pin: .venv/installed
	$(BIN)/pip list --format freeze --exclude batchinfer --exclude pip --exclude setuptools | sed 's/+cpu//' > constraints.txt
