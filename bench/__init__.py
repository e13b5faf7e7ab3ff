"""Benchmarks. docs/benchmarks.md and docs/models.md have their commands and results."""

import os

# Peers inherit these, so that nothing here reports to anyone.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", OTEL_SDK_DISABLED="true", PIP_DISABLE_PIP_VERSION_CHECK="1"
)
