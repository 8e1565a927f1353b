PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
UV := 0.13.15
# uv leaves bytecode to the first import, which must then be allowed to keep it.
BYTECODE := $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)
PAGES := $(wildcard *.md docs/*.md docs/*/*.md examples/*.md)

.PHONY: run test lint docs blocks examples bench accelerator

run: .venv/requirements.txt
	$(BIN)/python launch.py --config=configs/gaussian.py --workdir=runs/gaussian

test: .venv/requirements-dev.txt
	$(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/requirements-dev.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# mkdocstrings finds ruff on the PATH, and formats signatures with it.
docs: .venv/requirements-docs.txt
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

# `make blocks SLOW=1` also runs the manual's slow blocks. The quick ones are tiny, and spend most of
# their time compiling, so they skip the compiler's optimisations.
blocks: .venv/requirements.txt
	$(if $(SLOW),,XLA_FLAGS=--xla_backend_optimization_level=0 OPENBLAS_NUM_THREADS=1) \
	  $(BIN)/python -m tools.run_blocks --jobs=2 $(if $(SLOW),--slow) $(PAGES)

examples: .venv/requirements-docs.txt
	PYTHONPATH="$(CURDIR)" $(BIN)/jupyter-execute examples/*.ipynb

bench: .venv/requirements.txt
	$(BIN)/python -m benchmarks $(ONLY)

accelerator: .venv/requirements.txt
	$(BIN)/python -m benchmarks.accelerator

# Each copy records what was installed, so a changed list is installed again.
# uv is many times faster than pip, which takes over where only its own settings name the index.
.venv/requirements-dev.txt: .venv/requirements.txt
.venv/requirements-docs.txt: .venv/requirements-dev.txt
.venv/%.txt: %.txt
	@test -d .venv || $(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("Python 3.11 to 3.14 is needed. Name one, as in: make PYTHON=python3.13")'
	test -d .venv || $(PYTHON) -m venv .venv
	$(PIP) uv==$(UV)
	$(BIN)/uv pip install --python $(BIN)/python $(BYTECODE) --quiet --no-deps -r $*.txt \
	  || $(PIP) -r $*.txt
	cp $*.txt $@
