# 3.14 if there is one, since Ray and ONNX Runtime need it. Otherwise python3, as it is outside this folder: in here,
# pyenv would insist on .python-version.
FIND := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python3.14 $(FIND) 2>/dev/null || (cd / && python3 $(FIND)))
VENV ?= .venv
BIN := $(VENV)/bin
# Two tests run at once, so a library's threads must not spin while they wait for work.
SHARED_CORES := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1

.PHONY: demo test lint peers

demo: $(VENV)/.installed
	$(BIN)/embedding-density demo

test: $(VENV)/.installed-dev peers
	$(SHARED_CORES) $(BIN)/pytest -n 2 --dist loadfile $(PYTEST_OPTIONS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

peers: $(VENV)/peers/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[serve]"
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[chroma,onnx,ray,serve,text,dev]"
	touch $@ $(VENV)/.installed

# The libraries that the benchmarks compare with. Two of them need an older NumPy, so they get an environment of their
# own, which sees the packages of the main one.
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(VENV)/peers/.installed: benchmarks/requirements.txt $(VENV)/.installed-dev
	$(BIN)/python -m venv $(VENV)/peers
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(VENV)/peers/bin/python $(SITE))/main.pth"
	$(VENV)/peers/bin/python -m pip install --no-warn-conflicts -r $<
	touch $@
