# The environment is rebuilt when its inputs change.
PYTHON ?= python3
# BlazeFL needs 3.12 or later.
NEWER_PYTHON ?= $(PYTHON)
BIN := .venv/bin
# A command to run Flower and Ray under, such as one that cuts the network off.
SANDBOX ?=

# Modules are compiled when first imported: the install is a minute shorter so.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-gpu benchmark benchmark-commands benchmark-gpu docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[test]"
	touch $@

demo: install
	$(SANDBOX) $(BIN)/flower-amc sweep examples/demo.toml

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(SANDBOX) $(BIN)/pytest -q -n 3 --dist loadgroup

test-gpu: install
	SECOND_DEVICE=cuda $(SANDBOX) $(BIN)/pytest -q tests/gpu/on_second_device.py

.venv-pfl/installed:
	$(PYTHON) -m venv .venv-pfl
	.venv-pfl/bin/pip install --quiet -c constraints.txt torch pfl==0.6.0
	touch $@

.venv-blazefl/installed:
	$(NEWER_PYTHON) -m venv .venv-blazefl
	.venv-blazefl/bin/pip install --quiet -c constraints.txt torch numpy tqdm blazefl==2.0.3
	touch $@

benchmark: install .venv-pfl/installed .venv-blazefl/installed
	$(SANDBOX) $(BIN)/python benchmarks/run.py --pfl-python .venv-pfl/bin/python \
	  --blazefl-python .venv-blazefl/bin/python

benchmark-commands: install
	$(SANDBOX) $(BIN)/python benchmarks/commands.py starts sweep methods models others studies crowds

benchmark-gpu: install
	$(SANDBOX) $(BIN)/python benchmarks/run.py --work split-64-cuda
	$(SANDBOX) $(BIN)/python benchmarks/commands.py paper

docs: install
	sed -i.old '/^| key | value/,$$d' docs/settings.md && rm docs/settings.md.old
	$(BIN)/flower-amc settings --markdown >> docs/settings.md
