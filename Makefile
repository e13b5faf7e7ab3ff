PYTHON ?= python3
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

# The stamp's name lists the extras to install.
$(VENV)/.%: pyproject.toml constraints.txt
	@test -x $(BIN)/python || $(PYTHON) -V 2>&1 | grep -Eq '^Python 3\.1[1-4]\.' || { \
	  echo "crossrank needs Python 3.11 to 3.14, but $(PYTHON) gives: $$($(PYTHON) -V 2>&1)"; \
	  echo "Name another, as in: make PYTHON=python3.12"; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
