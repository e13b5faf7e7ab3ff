"""Dropout for a CPU, where drawing a fresh mask costs more than the layer that it follows."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from crossrank_service.features.feature import Feature


@cache
def _masks(share: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) > share
    return (kept / (1 - share)).to(device, dtype)


class Dropout(nn.Module):
    """The mask is a random window on a long one that is drawn once."""

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        # Noise on an ad's features passes their credit to the position that the ad earned, and
        # `serve_as` would then take that credit away.
        self.share = 0.05 if any(each.serve_as is not None for each in features) else 0.2

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.share):
            return x
        masks = _masks(self.share, 2 << max(x.numel().bit_length(), 20), x.dtype, x.device)
        start = int(torch.randint(len(masks) - x.numel(), ()))
        return x * masks[start : start + x.numel()].view(x.shape)
