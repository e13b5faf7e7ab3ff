"""A trained model: what training gives, what a bundle stores, and what export starts from."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save

from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.vocabulary import Codes, Vocabulary
from crossrank_service.model.config import Config
from crossrank_service.model.manifest import EMBEDDINGS, Manifest
from crossrank_service.model.predictor import parent_places, probabilities_of
from crossrank_service.native.kernel import Ints

from .lookup import look_up
from .towers import Tower, make_tower

_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Trained:
    config: Config
    vocabulary: Vocabulary
    embeddings: Embeddings
    tower: Tower
    """Gives the logit of a click in the log, which may have dropped some non-clicks."""
    parent_of: Ints
    """For each label, the earlier one that its logit is conditional on, or -1."""

    @property
    def context_width(self) -> int:
        return sum(each.dim for each in self.vocabulary.features if each.context)

    def logit(self, x0: Any) -> Any:
        """The served logit, of a tensor or of a symbol that is being traced."""
        logit, keep_rate = self.tower.eval()(x0), self.config.data.negative_keep_rate
        shift = torch.tensor([math.log(keep_rate)] + [0] * (len(self.parent_of) - 1))
        return logit + shift if keep_rate < 1 else logit

    def probabilities(self, codes: Codes) -> NDArray[np.float64]:
        """[labels, rows], by PyTorch alone: what every graph is checked against."""
        with torch.no_grad():
            return probabilities_of(
                self.logit(look_up(self.embeddings, codes)).numpy(), self.parent_of
            )

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        np.save(folder / EMBEDDINGS, self.embeddings.table)
        (folder / _WEIGHTS).write_bytes(save(self.tower.state_dict()))

    @classmethod
    def load(cls, folder: Path, manifest: Manifest) -> Self:
        features = manifest.features
        tower = make_tower(features, manifest.config)
        tower.load_state_dict(load((folder / _WEIGHTS).read_bytes()))
        embeddings = Embeddings(features, np.load(folder / EMBEDDINGS, mmap_mode="c"))
        parent_of = parent_places(manifest.config.data.labels, manifest.parents)
        return cls(manifest.config, Vocabulary.load(features, folder), embeddings, tower, parent_of)
