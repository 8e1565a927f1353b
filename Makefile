PYTHON ?= python3
BIN := .venv/bin
# PyTorch is no dependency.
EXAMPLES := $(filter-out examples/pytorch_loop.py,$(wildcard examples/*.py))

.PHONY: run test lint examples bench

run: .venv/requirements.txt
	$(BIN)/python launch.py --config=configs/gaussian.py --workdir=runs/gaussian

test: .venv/requirements-dev.txt
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/requirements-dev.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

examples: .venv/requirements.txt
	set -e; for script in $(EXAMPLES); do PYTHONPATH=. $(BIN)/python $$script; done

bench: .venv/requirements.txt
	$(BIN)/python -m benchmarks $(ONLY)

# Each copy records what was installed, so a changed list is installed again.
.venv/requirements-dev.txt: .venv/requirements.txt
.venv/%.txt: %.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r $*.txt
	cp $*.txt $@
