"""Dropout for a CPU, where drawing a fresh mask costs more than the layer that it follows."""

from functools import cache

import torch
from torch import Tensor

_SHARE = 0.2


@cache
def _masks(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) > _SHARE
    return (kept / (1 - _SHARE)).to(device, dtype)


def dropout(x: Tensor, training: bool) -> Tensor:
    """The mask is a random window on a long one that is drawn once."""
    if not training:
        return x
    masks = _masks(2 << max(x.numel().bit_length(), 20), x.dtype, x.device)
    start = int(torch.randint(len(masks) - x.numel(), ()))
    return x * masks[start : start + x.numel()].view(x.shape)
