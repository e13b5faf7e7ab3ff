PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
PORT ?= 8000
export ORT_DISABLE_TELEMETRY := 1
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.PHONY: demo test bench gpu-check clean

demo: $(VENV)/.train
	$(BIN)/crossrank demo --port $(PORT)

test: $(VENV)/.train,dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# Without CRITEO=folder, the benchmark runs on a synthetic log of the same shape.
bench: $(VENV)/.train,bench
	$(BIN)/python -m bench.serving $(if $(CRITEO),--criteo $(CRITEO))

# It has an environment of its own, as the two builds of ONNX Runtime cannot share one.
gpu-check:
	$(MAKE) VENV=.venv-gpu .venv-gpu/.train,bench
	.venv-gpu/bin/python -m pip uninstall --quiet --yes onnxruntime
	.venv-gpu/bin/python -m pip install --quiet \
	  "onnxruntime-gpu[cuda,cudnn]==$$(sed -n 's/^onnxruntime==//p' constraints.txt)"
	.venv-gpu/bin/python -m bench.gpu_check

# Numba's compiled kernels.
clean:
	rm -rf service/*/__pycache__/kernels-* model_export/*/__pycache__/kernels-*

# The stamp's name lists the extras to install. An environment of another Python is made afresh.
$(VENV)/.%: pyproject.toml constraints.txt .python-version
	@$(BIN)/python -V 2>&1 | grep -q '^Python $(PYTHON_VERSION)\.' || { \
	  $(PYTHON) -V 2>&1 | grep -q '^Python $(PYTHON_VERSION)\.' || { \
	    echo "crossrank needs Python $(PYTHON_VERSION), but $(PYTHON) gives: $$($(PYTHON) -V 2>&1)"; \
	    echo "Install it, or name it, as in: make PYTHON=/usr/bin/python$(PYTHON_VERSION)"; exit 1; }; \
	  $(PYTHON) -m venv $$(test -f $(VENV)/pyvenv.cfg && echo --clear) $(VENV); }
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
