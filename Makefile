# `make demo` and `make test` each set up .venv first, from the lock files.
# PYTHON=PATH chooses the interpreter; by default the one in .python-version is found or fetched.
BIN := .venv/bin
LOCK := uv pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $(file <.python-version)
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint docs lock

demo: .venv/installed
	$(BIN)/bids-cnn --demo demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

# Needs uv. Locks the latest release of each library.
lock:
	$(LOCK) setup.cfg -o requirements/run.txt
	$(LOCK) setup.cfg --extra gpu -c requirements/run.txt -o requirements/gpu.txt
	$(LOCK) setup.cfg --extra dev --extra training -c requirements/run.txt -o requirements/dev.txt

.venv/pyvenv.cfg: .python-version
	python=$${PYTHON:-$$(scripts/find_python.sh)} && "$$python" -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg requirements/run.txt setup.cfg
	$(INSTALL) --no-deps -r requirements/run.txt
	$(INSTALL) --no-deps -e .
	touch $@

.venv/installed-dev: .venv/installed requirements/dev.txt
	$(INSTALL) --no-deps --no-compile -r requirements/dev.txt
	touch $@
