"""Trains a tower that has been cut to give the exact one's logits again. No label is used.

A cut sees one layer at a time, and only to first order. This wins back a third to a half of the
error, which buys lower ranks.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from crossrank_service.model.runtime import Graph

from ..networks.adam import adam_on
from ..networks.trained import Trained
from .layers import Layers
from .trace import Array
from .tuned import tuned_inputs
from .worst_case import offspring

BATCH_ROWS = 256
_RATE, _BIAS_RATE, _WARM_UP_STEPS = 0.01, 0.003, 20
"""A factor's rate is a share of its own size, as the cuts leave them at all scales."""
_BRED_SHARE = 0.25


class Refitter:
    def __init__(self, model: Trained, exact: Graph, draw: Callable[[], Array]) -> None:
        """`draw` gives new rows of x0 each time, a batch or more."""
        self._model, self._exact, self._draw = model, exact, draw
        self._random = np.random.default_rng(0)

    def refit(self, layers: Layers, steps: int) -> None:
        """Some of each draw are bred from the worst rows of the last, as those have a limit too."""
        optimiser, step = _optimiser(layers), 0
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
        )
        x0 = self._draw()
        while step < steps:
            exact = self._exact.logits(**tuned_inputs(x0, self._model.context_width))
            harms = np.zeros(len(x0))
            batches = np.array_split(self._random.permutation(len(x0)), len(x0) // BATCH_ROWS)
            for rows in batches[: steps - step]:
                logits = layers.values(torch.from_numpy(x0[rows]))[layers.all[-1]]
                squares = (logits - torch.from_numpy(exact[rows])).square()
                squares.mean().backward()  # type: ignore[no-untyped-call]
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
                harms[rows] = squares.detach().amax(1).numpy()
            step, pool = step + len(batches), self._draw()
            count, embeddings = int(_BRED_SHARE * len(pool)), self._model.embeddings
            x0 = np.vstack([pool, offspring(x0, harms, pool, count, embeddings, self._random)])
        for layer in layers.products:
            layer.factors = [each.detach() for each in layer.factors]
            layer.bias = layer.bias.detach()


def _optimiser(layers: Layers) -> torch.optim.Adam:
    """Of copies of the products' tensors, which the layers then have."""
    groups: list[dict[str, object]] = []
    for layer in layers.products:
        sizes = [math.sqrt(each.square().mean()) for each in layer.factors]
        layer.factors = [each.clone().requires_grad_() for each in layer.factors]
        layer.bias = layer.bias.clone().requires_grad_()
        pairs = zip(layer.factors, sizes, strict=True)
        groups += [{"params": [factor], "lr": _RATE * size} for factor, size in pairs]
        groups.append({"params": [layer.bias], "lr": _BIAS_RATE})
    # The errors are so small that the usual `eps` would outweigh their gradients.
    return adam_on(torch.device("cpu"), groups, betas=(0.9, 0.99), eps=1e-12)
