# Targets: server (the default), server-cuda and exporter. See docs/deploying.md.

# Any Debian-like image whose python3 is 3.14 and has venv.
ARG BASE_IMAGE=docker.io/library/python:3.14-slim-bookworm

FROM ${BASE_IMAGE} AS base
ARG PIP_INDEX_URL=https://pypi.org/simple
# All that is written at run time, but for the model and feedback, goes under /tmp: the root may be
# read-only, and any user id will do.
ENV PATH=/opt/venv/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    ORT_DISABLE_TELEMETRY=1 \
    CROSSRANK_PORTABLE_KERNELS=1 \
    CROSSRANK_MODEL=/model \
    CROSSRANK_HOST=0.0.0.0 \
    CROSSRANK_PORT=8000
# A new named volume takes the owner and mode of its folder.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp crossrank \
 && install -d -o crossrank -g crossrank -m 2775 /model /feedback \
 && python3 -m venv /opt/venv
# Dependencies come before the source, so that an edit does not install them again.
COPY pyproject.toml constraints.txt deploy/docker/requirements.py /opt/build/
RUN python /opt/build/requirements.py > /opt/build/serve.txt \
 && pip install -c /opt/build/constraints.txt -r /opt/build/serve.txt
COPY deploy/docker/healthcheck.py /opt/
COPY deploy/docker/compile-kernels.py /opt/build/
COPY deploy/docker/warm-up /opt/build/warm-up

FROM base AS wheel
ARG PIP_INDEX_URL=https://pypi.org/simple
COPY . /src
RUN pip wheel --no-deps --wheel-dir /wheel /src

FROM base AS exporter
ARG PIP_INDEX_URL=https://pypi.org/simple
# PyPI's torch brings several gigabytes of CUDA libraries.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
RUN pip install -c /opt/build/constraints.txt --no-deps --index-url "$TORCH_INDEX_URL" torch \
 && python /opt/build/requirements.py train > /opt/build/train.txt \
 && pip install -c /opt/build/constraints.txt -r /opt/build/train.txt
COPY --from=wheel /wheel /opt/build/wheel
RUN pip install --no-deps /opt/build/wheel/*.whl
COPY deploy/docker/fill-model.sh /opt/
USER 10001:10001
CMD ["sh", "/opt/fill-model.sh"]

FROM base AS server-cuda
ARG PIP_INDEX_URL=https://pypi.org/simple
# CUDA and cuDNN come as wheels, in the versions that this ONNX Runtime asks for.
# The host supplies only the driver.
RUN version=$(sed -n 's/^onnxruntime==//p' /opt/build/constraints.txt) \
 && pip uninstall --yes onnxruntime \
 && pip install -c /opt/build/constraints.txt "onnxruntime-gpu[cuda,cudnn]==$version" \
 && ls -d /opt/venv/lib/python*/site-packages/nvidia/*/lib > /etc/ld.so.conf.d/cuda-wheels.conf \
 && ldconfig
COPY --from=wheel /wheel /opt/build/wheel
RUN pip install --no-deps /opt/build/wheel/*.whl && python /opt/build/compile-kernels.py
# Each worker would hold a CUDA context and a copy of the model.
ENV CROSSRANK_PROVIDER=cuda \
    CROSSRANK_WORKERS=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=120s CMD ["python", "/opt/healthcheck.py"]
CMD ["crossrank", "serve"]

FROM base AS server
COPY --from=wheel /wheel /opt/build/wheel
RUN pip install --no-deps /opt/build/wheel/*.whl && python /opt/build/compile-kernels.py
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=120s CMD ["python", "/opt/healthcheck.py"]
CMD ["crossrank", "serve"]
