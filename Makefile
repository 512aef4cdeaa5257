PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-torch lint docs race clean

# Speed, a raw table and trust. Then a CSV in; a model, a picture and reasons out, in demo/.
demo: $(VENV)/.has-plot
	$(BIN)/python examples/demo.py
	mkdir -p demo && echo '*' > demo/.gitignore
	$(BIN)/python examples/wine_table.py > demo/wine.csv
	$(BIN)/mercer train demo/wine.csv --target cultivar -o demo/wine.mercer
	$(BIN)/mercer plot demo/wine.mercer --kind shapes -o demo/shapes.png
	$(BIN)/mercer explain demo/wine.mercer demo/wine.csv --row 1

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-slow: $(VENV)/.has-test $(VENV)/.has-tutorials
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m slow

# TORCH names the build to install; the default from PyPI is large on Linux.
TORCH ?= torch
test-torch: $(VENV)/.has-test
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pytest -m torch

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build

# make race DATA=folder; benchmarks/README.md says what goes in the folder.
race: $(VENV)/.has-bench
	$(BIN)/python benchmarks/race.py --data $(DATA)

clean:
	rm -rf $(VENV) demo site

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
