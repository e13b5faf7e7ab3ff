"""One training run, with a running average of the weights and early stopping."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import MISSING_ROW, UNKNOWN_ROW, Codes
from crossrank_service.model.config import Config
from crossrank_service.native.kernel import Floats, Ints

from ..dataset.spool import Examples, Spool
from ..networks.adam import adam_on
from ..networks.trained import Trained
from ..progress import say, tracked
from .calibration import calibrated_loss
from .process_group import ProcessGroup
from .recipe import MASKED_SHARE, Recipe
from .sparse import SparseOptimiser
from .without_counts import counted_columns, counts_by_part, hide_counts

_REAL_GAIN = 1e-4


@dataclass(frozen=True)
class Run:
    model: Trained
    recipe: Recipe
    loss: float
    curve: list[tuple[float, float, float]]
    """Epoch, training loss and validation loss, at each check."""


class Learner:
    """Trains `model` in place, a batch at a time."""

    def __init__(
        self, model: Trained, recipe: Recipe, group: ProcessGroup, anchored: bool = False
    ) -> None:
        self._embeddings, self._group = model.embeddings, group
        self._tower = group.wrap(model.tower.to(group.device).train())
        self._dense = adam_on(group.device, self._tower.parameters(), lr=recipe.tower_rate)
        self.sparse = SparseOptimiser(model.embeddings, recipe.embedding_rate, recipe.l2, anchored)
        self._random = np.random.default_rng(recipe.seed)
        self._counted, self._item = (
            counted_columns(model.embeddings.features),
            item_column(model.config, model.embeddings.features),
        )
        self._by_part = counts_by_part(model.embeddings.features, model.config.data.counted_keys)
        self._recipe = recipe
        self._bfloat16 = group.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def learn(self, batch: Examples, mean_weight: float = 1.0) -> float:
        """Returns the batch's summed loss."""
        group, codes = self._group, self._masked(batch.codes)
        self.sparse.prepare(codes)
        mine = group.share(len(batch))
        x0 = torch.from_numpy(self._embeddings.vectors(codes.take(mine))).to(group.device)
        x0 = x0.to(torch.bfloat16 if self._bfloat16 else torch.float32).requires_grad_()
        labels = torch.from_numpy(batch.labels[mine]).to(group.device)
        weights = torch.from_numpy(batch.weights[mine] / mean_weight).float().to(group.device)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            logits = self._tower(x0).float()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, labels, weights, reduction="sum"
        )
        (loss / len(batch)).backward()  # type: ignore[no-untyped-call]
        self._dense.step()
        self._dense.zero_grad()
        assert x0.grad is not None
        self.sparse.step(group.gather(x0.grad.float(), len(batch)).cpu().numpy())
        return loss.item() * group.size

    def _masked(self, codes: Codes) -> Codes:
        """Hide a few values, so that missing and unknown are learned from any log."""
        count = self._random.binomial(codes.index.size, 2 * MASKED_SHARE)
        hidden = self._random.integers(codes.index.size, size=count)
        codes.index.reshape(-1)[hidden] = self._random.choice([MISSING_ROW, UNKNOWN_ROW], count)
        codes.amount.reshape(-1)[hidden] = 0
        if len(self._counted):
            hide_counts(codes, self._some_rows(codes, self._recipe.without_counts), self._counted)
        for columns in self._by_part:
            hide_counts(codes, self._some_rows(codes, 4 * MASKED_SHARE), columns)
        if self._recipe.hidden_items:
            codes.index[self._some_rows(codes, self._recipe.hidden_items), self._item] = UNKNOWN_ROW
        return codes

    def _some_rows(self, codes: Codes, share: float) -> Ints:
        return np.flatnonzero(self._random.random(len(codes.index)) < share)


def item_column(config: Config, features: Sequence[Feature]) -> int | None:
    return next((at for at, each in enumerate(features) if each.name == config.data.item), None)


def logits_of(model: Trained, codes: Codes) -> Floats:
    """[rows, labels]"""
    device, starts = next(model.tower.parameters()).device, range(0, len(codes.index), 1024)
    with torch.no_grad():
        vectors = (model.embeddings.vectors(codes.take(slice(at, at + 1024))) for at in starts)
        logits = [model.tower.eval()(torch.from_numpy(x0).to(device)) for x0 in vectors]
    return torch.cat(logits).cpu().numpy()


def copied(model: Trained) -> Trained:
    embeddings = Embeddings(model.embeddings.features, model.embeddings.table.copy())
    return replace(model, embeddings=embeddings, tower=copy.deepcopy(model.tower))


def _move(target: Trained, towards: Trained, share: float) -> None:
    def tensors(model: Trained) -> list[Tensor]:
        return [torch.from_numpy(model.embeddings.table), *model.tower.parameters()]

    with torch.no_grad():
        for mine, theirs in zip(tensors(target), tensors(towards), strict=True):
            mine.lerp_(theirs, share)


def run(
    model: Trained,
    recipe: Recipe,
    train: Spool,
    valid: Examples,
    group: ProcessGroup,
    anchored: bool = False,
    title: str = "validation loss",
) -> Run:
    """Train from `model`, which is used up, and return the best average seen on `valid`.

    If `anchored`, embeddings decay towards where they started rather than to zero, so that ids
    which these rows lack keep what is known about them.
    """
    learner = Learner(model, recipe.for_width(model.embeddings.width), group, anchored)
    average, best = copied(model), copied(model)
    best_loss, stale = group.agreed(calibrated_loss(logits_of(best, valid.codes), valid)), 0
    curve = []
    for checks, training_loss in enumerate(_half_epochs(learner, recipe, train), 1):
        learner.sparse.settle()
        _move(average, model, 4 / (checks + 3))  # so that the k-th snapshot weighs about k^3
        loss = group.agreed(calibrated_loss(logits_of(average, valid.codes), valid))
        curve.append((checks / 2, training_loss, loss))
        say(f"epoch {checks / 2:4.1f}  training loss {training_loss:.4f}  {title} {loss:.4f}")
        stale = 0 if loss < best_loss * (1 - _REAL_GAIN) else stale + 1
        if loss < best_loss:
            best_loss = loss
            _move(best, average, 1.0)
        if stale >= recipe.patience:
            break
    return Run(best, recipe, best_loss, curve)


def _half_epochs(learner: Learner, recipe: Recipe, train: Spool) -> Iterator[float]:
    """Learn, and stop to give the mean loss after each half of an epoch."""
    random = np.random.default_rng(recipe.seed)
    for epoch in range(1, recipe.epochs + 1):
        seen = since = 0
        loss = 0.0
        batches = train.shuffled(recipe.batch_rows, random)
        for batch in tracked(batches, f"Epoch {epoch}", len(train)):
            loss, seen = (
                loss + learner.learn(batch, train.weights[0] / len(train)),
                seen + len(batch),
            )
            if seen == len(train) or (not since and 2 * seen >= len(train)):
                yield loss / (seen - since)
                loss, since = 0, seen
