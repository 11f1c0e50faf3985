PYTHON ?= python3
BIN := .venv/bin
TWO_AT_ONCE := --numprocesses 2 --dist loadfile
ARM_FOLDER ?= $(HOME)/.cache/batchinfer-arm

.PHONY: run test test-lowest test-large test-arm docs try-install examples pin

run: examples
	$(BIN)/batchinfer submit configs/quickstart.yaml

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest $(TWO_AT_ONCE)

# The same tests, with each dependency at the lower bound that pyproject.toml gives it.
test-lowest:
	$(PYTHON) -m venv --clear --upgrade-deps .venv-lowest
	sed -n 's/^ *"\([A-Za-z0-9_.-]*\)[][a-z]*>=\([0-9.]*\)[",].*/\1==\2/p' pyproject.toml > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet --disable-pip-version-check --constraint .venv-lowest/bounds.txt --editable '.[test]'
	.venv-lowest/bin/pytest $(TWO_AT_ONCE)

# The tests that download large models, about 3 GB. Two of them skip without timm.
test-large: .venv/installed
	$(BIN)/pytest -m large

# The kernels' tests on an emulated Arm CPU. It needs Debian 12 with qemu-user, and is not part of CI.
test-arm:
	PYTHON=$(PYTHON) .ci/test-arm $(ARM_FOLDER)

docs: .venv/installed
	$(BIN)/python docs/generate.py

# Installs the last commit as a user would, outside the checkout and beside other tools, and runs the quickstart.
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
	$(BIN)/python -m compileall -q jobs pipeline runtime  # as pip does for any but an editable install
	touch $@

# Records the versions now in .venv. To upgrade, empty constraints.txt and remove .venv first.
pin: .venv/installed
	$(BIN)/pip list --format freeze --exclude batchinfer --exclude pip --exclude setuptools | sed 's/+cpu//' > constraints.txt
