# Every target sets up what it needs in .venv or .tox, and installs nothing into the Python that it starts from.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py pyproject.toml $(shell find ext pydl -type f ! -name '*.pyc' ! -name '*.so')

.PHONY: demo test test-sanitize test-neon docs benchmark install clean

demo: install
	$(BIN)/pydl demo

test: .venv/has-tox
	$(BIN)/tox run -e lint,types,py

test-sanitize: .venv/has-tox
	$(BIN)/tox run -e sanitize $(if $(ARGS),-- $(ARGS))

test-neon: | $(BIN)/pip
	PYTHON=$(BIN)/python .ci/neon $(ARGS)

docs: .venv/has-tox
	$(BIN)/tox run -e docs

benchmark: .venv/has-tox
	$(BIN)/tox run -e benchmark -- $(ARGS)

install: .venv/has-pydl

clean:
	rm -rf .venv .tox build dist *.egg-info pydl/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-tox: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check 'tox>=4.21'
	touch $@

.venv/has-pydl: $(SOURCES) | $(BIN)/pip
	@echo "Compiling pydl. The first time takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check .
	touch $@
