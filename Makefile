# The version in .python-version if it is installed: the tests need it, and training does not.
PYTHON ?= $(shell command -v python$(shell cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train test lint

train: $(VENV)/.installed
	$(BIN)/python -m marlkit learner=coma env=unity_soccer $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -c requirements.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -c requirements.txt -e ".[dev]"
	touch $@ $(VENV)/.installed
