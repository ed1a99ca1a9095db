# uv finds or fetches this Python, whatever `python3` is. Try another with `make test PYTHON=3.12`.
PYTHON ?= $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
OWN_UV := $(abspath $(VENV))-uv/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))
INSTALLED := $(VENV)/installed-$(notdir $(PYTHON))

.PHONY: demo test test-slow

demo: $(INSTALLED)
	$(BIN)/pcjax --config=demo

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy & $(BIN)/pytest -n 2 -m "not slow"; tests=$$?; wait $$! && exit $$tests

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow

# Without bytecode, each process would compile JAX anew wherever Python may not write its own.
$(INSTALLED): pyproject.toml | $(UV)
	test -e $@ || $(UV) venv --quiet --clear --seed --python $(PYTHON) $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@

# Outside this folder, because pyenv's `python3` fails here if it lacks the version named above.
$(OWN_UV):
	cd / && python3 -m venv $(abspath $(VENV))-uv
	$(dir $@)pip install --quiet uv
