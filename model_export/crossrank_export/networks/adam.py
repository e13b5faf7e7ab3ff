"""Adam, for a tower's weights."""

from collections.abc import Iterable
from typing import Any

import torch


def adam_on(device: torch.device, parameters: Iterable[Any], **options: Any) -> torch.optim.Adam:
    optimiser = torch.optim.Adam(parameters, fused=True, **options)
    if device.type == "cpu":  # or each step would ask a GPU that may not work
        optimiser._accelerator_graph_capture_health_check = lambda: None  # type: ignore[method-assign]
    return optimiser
