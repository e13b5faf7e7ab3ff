"""crossrank turns a click log into a ranking service.

`train` writes a model directory, `evaluate` and `compare` measure it, and `Ranker` ranks with it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import crossrank_service  # noqa: F401 (turns telemetry off, before the caller loads ONNX Runtime)

if TYPE_CHECKING:
    from crossrank_export.outcome import Outcome
    from crossrank_service.errors import CrossrankError

    from .api import compare, evaluate, train
    from .ranker import Ranker

__all__ = ["CrossrankError", "Outcome", "Ranker", "compare", "evaluate", "train"]

_HOMES = {
    "CrossrankError": "crossrank_service.errors",
    "Outcome": "crossrank_export.outcome",
    "Ranker": "crossrank.ranker",
    "compare": "crossrank.api",
    "evaluate": "crossrank.api",
    "train": "crossrank.api",
}


def __getattr__(name: str) -> object:
    """Each name is imported when first used, so that `crossrank --help` loads none of them."""
    if name not in _HOMES:
        raise AttributeError(f"module 'crossrank' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
