# Needs only the Python that the packages are pinned for. Every target sets up .venv first.
VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(VERSION) || echo python3)
PY := .venv/bin/python
PIP := $(PY) -m pip install --disable-pip-version-check --quiet
READY := .venv/.installed

.PHONY: book serve test test-site test-install test-newest lint bench lab setup requirements clean

# Reruns the chapters that may have changed. With STRICT=1 it runs all of them, and one whose data
# cannot be downloaded fails instead of drawing its record.
book: $(READY)
	$(PY) -m book.build $(if $(filter-out 0,$(STRICT)),--all --require-data)

# Browsers allow the site's search only when it is served.
serve: | $(PY)
	$(PY) -m http.server --bind 127.0.0.1 --directory _build/html

test: $(READY)
	$(PY) -m pytest --numprocesses auto --dist loadgroup

# The browser test, on the site that `make book` built.
test-site: $(READY)
	JOFC_SITE=_build/html $(PY) -m pytest tests/test_site.py

test-install: $(READY)
	$(PY) -m pytest tests/test_install.py

# The README's example and commands on the newest Python at hand, or NEWEST, and unpinned packages.
test-newest: $(READY)
	JOFC_NEWEST="$(NEWEST)" $(PY) -m pytest tests/test_newest.py

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

bench: $(READY)
	$(PIP) --constraint requirements.txt --editable '.[bench]'
	$(PY) -m tests.benchmarks

lab: $(READY)
	$(PIP) --constraint requirements.txt --editable '.[lab]'
	$(PY) -m jupyterlab

setup: $(READY)

# Keeps the pins that still fit pyproject.toml; with UPGRADE=1, takes the newest versions.
requirements: | $(PY)
	$(PIP) uv
	$(PY) -m uv pip compile pyproject.toml --extra book --extra dev --extra dask \
		--universal --python-version $(VERSION) --no-annotate --quiet $(if $(UPGRADE),--upgrade) \
		--custom-compile-command 'make requirements' --output-file requirements.txt

clean:
	rm -rf _build

$(PY):
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' || { \
		echo "The pinned packages need Python $(VERSION), and $(PYTHON) is not that." >&2; \
		echo "Install it, or name it: make PYTHON=/path/to/python$(VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(READY): requirements.txt pyproject.toml | $(PY)
	@echo "Installing the pinned packages into .venv; the first time takes a few minutes."
	$(PIP) --requirement requirements.txt
	$(PIP) --no-deps --editable .
	touch $@
