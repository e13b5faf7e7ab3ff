"""Online ranking, and all that training shares with it. docs/architecture.md has the layers."""

import os

# ONNX Runtime's official builds upload usage events and keep a device identifier, unless this is
# set when they load. Every module that imports it lies below this one, and children inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
