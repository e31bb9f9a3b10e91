PYTHON ?= python3
BIN := .venv/bin
TYPESCRIPT := client/typescript
INSTALL := $(BIN)/python install.py --editable

.PHONY: install demo test faults lint typescript minimum-versions pins

# `make install SERVER=1` omits the trainer, and `make install GPU=1` adds FAISS's GPU build.
install: | $(BIN)/python
	rm -f .venv/runtime .venv/tools
	$(INSTALL) $(if $(SERVER),server,$(if $(GPU),gpu))
	$(if $(SERVER),,touch .venv/runtime)

demo: .venv/runtime
	$(BIN)/trainer demo

test: lint
	cd $(TYPESCRIPT) && npm test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The whole fault suite. `make test` runs its quick part.
faults: .venv/tools
	FAULTS=full $(BIN)/pytest -s tests/faults

# Run the API tests with the minimum version of each dependency.
minimum-versions:
	PYTHON=$(PYTHON) .ci/minimum-versions

lint: .venv/tools typescript
	cd $(TYPESCRIPT) && npm run lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=client $(BIN)/lint-imports

# Generate the TypeScript client's types from the server's OpenAPI document, and build the client.
typescript: .venv/runtime $(TYPESCRIPT)/node_modules
	$(BIN)/python $(TYPESCRIPT)/print_openapi.py > .venv/openapi.json
	cd $(TYPESCRIPT) && npm run generate < ../../.venv/openapi.json && npm run build

$(TYPESCRIPT)/node_modules: $(TYPESCRIPT)/package-lock.json
	cd $(TYPESCRIPT) && npm ci
	touch $@

# Pin what is installed now. A local suffix such as +cpu is left off, so that the pins suit every platform.
pins:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt constraints-gpu.txt | $(BIN)/python
	$(INSTALL)
	touch $@

.venv/tools: pyproject.toml constraints.txt constraints-gpu.txt | $(BIN)/python
	$(INSTALL) --dev
	touch .venv/runtime $@
