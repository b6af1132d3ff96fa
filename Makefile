# Each target sets up $(VENV) first. `make PYTHON=python3.15 ...` recreates it with that interpreter.
VENV ?= .venv
BIN := $(VENV)/bin
PRINT_SUPPORTED_VERSION := -c 'import sys; sys.version_info >= (3, 14) and print("%d.%d" % sys.version_info[:2])' 2>/dev/null
ifndef PYTHON
PYTHON := $(shell for python in $(BIN)/python python$$(cat .python-version) python3; do \
	[ -n "$$($$python $(PRINT_SUPPORTED_VERSION))" ] && break; done; echo $$python)
endif
PYTHON_VERSION := $(shell $(PYTHON) $(PRINT_SUPPORTED_VERSION))
ifeq ($(PYTHON_VERSION),)
$(error signoff needs Python 3.14 or later, and $(PYTHON) is older or missing. Name another: make PYTHON=python3.14)
endif
LIB := $(VENV)/lib/python$(PYTHON_VERSION)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --only-binary :all: --constraint constraints.txt
# An editable install copies the pytest plugin.
INSTALLED_FROM := pyproject.toml constraints.txt feedback/testing/plugin.py

# Tests start many processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo sandbox test test-fast bench lint reference

demo: $(LIB)/.has-signoff
	@$(BIN)/signoff demo $(if $(FILE),"$(FILE)")

sandbox: $(LIB)/.has-signoff
	@$(BIN)/signoff sandbox $(ARGS)

# Two workers per core, because the slow tests mostly wait for servers and for Gitea's clock.
test: $(LIB)/.has-test
	$(BIN)/python -m pytest -n $$((2 * $$(getconf _NPROCESSORS_ONLN))) --maxprocesses 8 --dist worksteal -rfEs $(ARGS)

test-fast: $(LIB)/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -m "not slow" -rfEs $(ARGS)

bench: $(LIB)/.has-test
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(LIB)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(LIB)/.has-signoff
	$(BIN)/python docs/make_reference.py

$(LIB):
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(LIB)/.has-signoff: $(INSTALLED_FROM) | $(LIB)
	$(INSTALL) --editable .
	@touch $@

$(LIB)/.has-test $(LIB)/.has-lint: $(LIB)/.has-%: $(INSTALLED_FROM) | $(LIB)
	$(INSTALL) --editable '.[$*]'
	@touch $@ $(LIB)/.has-signoff
