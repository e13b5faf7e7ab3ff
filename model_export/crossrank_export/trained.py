"""A trained model: what training gives, what a bundle stores, and what export starts from."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save

from crossrank_service.bundle.config import Config
from crossrank_service.bundle.manifest import EMBEDDINGS, Manifest
from crossrank_service.encoder.embedding import Embeddings
from crossrank_service.encoder.vocabulary import Codes, Vocabulary

from .graphs.trace import Node, trace
from .networks.lookup import look_up
from .networks.towers import Tower, make_tower

_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Trained:
    config: Config
    vocabulary: Vocabulary
    embeddings: Embeddings
    tower: Tower
    """Gives the logit of a click in the log, which may have dropped some non-clicks."""

    @property
    def context_width(self) -> int:
        return sum(each.dim for each in self.vocabulary.features if each.context)

    def _logit(self, tower_logit: "torch.Tensor | Node") -> "torch.Tensor | Node":
        keep_rate = self.config.data.negative_keep_rate
        return tower_logit + torch.tensor([math.log(keep_rate)]) if keep_rate < 1 else tower_logit

    def traced(self) -> Node:
        """The served logit, as a function of x0."""
        return self._logit(trace(self.tower, self.embeddings.width))  # type: ignore[return-value]

    def probabilities(self, codes: Codes) -> NDArray[np.float64]:
        """By PyTorch alone: what every graph is checked against."""
        with torch.no_grad():
            logit = self._logit(self.tower.eval()(look_up(self.embeddings, codes)))
        return logit.double().sigmoid()[:, 0].numpy()  # type: ignore[union-attr]

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        np.save(folder / EMBEDDINGS, self.embeddings.table)
        (folder / _WEIGHTS).write_bytes(save(self.tower.state_dict()))

    @classmethod
    def load(cls, folder: Path, manifest: Manifest) -> Self:
        features = manifest.features
        tower = make_tower(features, manifest.config.model)
        tower.load_state_dict(load_file(folder / _WEIGHTS))
        embeddings = Embeddings(features, np.load(folder / EMBEDDINGS, mmap_mode="c"))
        return cls(manifest.config, Vocabulary.load(features, folder), embeddings, tower)
