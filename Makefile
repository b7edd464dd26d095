# Any Python 3. It only installs uv, and is not needed if uv is on the PATH.
PYTHON ?= python3
LOCAL_UV := .uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALL := echo "Installing the dependencies, then compiling their bytecode (about 30 s)..." && \
	$(UV) pip install --compile-bytecode --python $(BIN)/python -c constraints.txt

.PHONY: install demo test test-unit test-live test-batch check constraints

install: .venv/installed

demo: .venv/installed
	$(BIN)/surtitle demo

# Live tests mostly wait on the real clock. The others use the idle CPU time, at a low priority.
test: check
	$(MAKE) --jobs 2 --output-sync --no-print-directory test-live test-batch

test-unit: .venv/installed-dev
	$(BIN)/pytest tests/unit

test-live: .venv/installed-dev
	$(BIN)/pytest -m live

test-batch: .venv/installed-dev
	nice -n 19 $(BIN)/pytest -m 'not live'

# mypy and import-linter need the directories in their installed layout, under one package.
check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/layout && mkdir -p build/layout/surtitle
	cd build/layout/surtitle && ln -s ../../../surtitle/* $(addprefix ../../../,agents flywheel gateway models schemas streams) .
	cd build/layout && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p surtitle
	cd build/layout && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

constraints: .venv/pyvenv.cfg | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-header --no-annotate \
		pyproject.toml -o constraints.txt

# It runs in /, as pyenv's python3 fails here if it lacks the version in .python-version.
$(LOCAL_UV):
	@echo "Installing uv..."
	@(cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv") >/dev/null 2>&1 || \
		{ echo "Install uv (https://docs.astral.sh/uv/), or $(PYTHON) with its venv module, and run make again." >&2; exit 1; }
	@.uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/pyvenv.cfg: .python-version | $(UV)
	@$(UV) venv --clear --python $(PYTHON_VERSION) .venv || \
		{ echo "Install Python $(PYTHON_VERSION), which uv could not find or download, and run make again." >&2; exit 1; }

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	@$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	@$(INSTALL) -e '.[dev]'
	@touch $@
