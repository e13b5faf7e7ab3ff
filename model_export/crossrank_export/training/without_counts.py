"""Prepares a model for the times when feedback has stopped, and its counts are missing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import MISSING_ROW, Codes
from crossrank_service.native.kernel import Ints

from ..dataset.spool import Examples, joined
from ..networks.trained import Trained

_ROWS, _STEPS, _LONGEST_STEP = 20_000, 6, 0.5


def counted_columns(features: Sequence[Feature]) -> Ints:
    return np.flatnonzero([each.counted for each in features])


def counts_by_part(features: Sequence[Feature], keys: Sequence[Sequence[str]]) -> list[Ints]:
    """For each part of a key, the counts that are missing when it is, as for an unknown user."""
    names = dict.fromkeys(name for key in keys for name in key)
    starts = (tuple(f"{'+'.join(key)}:" for key in keys if name in key) for name in names)
    return [
        np.flatnonzero([each.counted and each.name.startswith(own) for each in features])
        for own in starts
    ]


def hide_counts(codes: Codes, rows: Ints, columns: Ints) -> None:
    cells = np.ix_(rows, columns)
    codes.index[cells], codes.amount[cells] = MISSING_ROW, 0


def uncounted(rows: Examples, features: Sequence[Feature]) -> Examples:
    """A copy, with every count missing."""
    rows = rows.take(every := np.arange(len(rows)))
    hide_counts(rows.codes, every, counted_columns(features))
    return rows


def both_ways(rows: Examples, features: Sequence[Feature]) -> Examples:
    """Each row with its counts, and again without them, at half the weight each."""
    if not len(counted_columns(features)):
        return rows
    halved = replace(rows, weights=rows.weights / 2)
    return joined([halved, uncounted(halved, features)])


def level_without_counts(model: Trained, valid: Examples) -> None:
    """Make its mean prediction without counts the same as with them, which is calibrated.

    Only the counts' rows for a missing value move, by the least that does it, so no row that has
    its counts is touched.
    """
    embeddings, columns = model.embeddings, counted_columns(model.embeddings.features)
    if not len(columns):
        return
    rows = valid.take(np.random.default_rng(0).permutation(len(valid))[:_ROWS])
    is_counted = torch.from_numpy(
        np.isin(np.arange(len(embeddings.features)), columns).repeat(embeddings.plan[:, 1])
    )
    weights, tower = torch.from_numpy(rows.weights).float(), model.tower.eval()

    def levels(x0: torch.Tensor) -> torch.Tensor:
        return torch.log((weights * torch.sigmoid(tower(x0))).sum(0) + 1e-9)

    with torch.no_grad():
        wanted = levels(torch.from_numpy(embeddings.vectors(rows.codes)))
    x0 = torch.from_numpy(embeddings.vectors(uncounted(rows, embeddings.features).codes))
    shift = torch.zeros(embeddings.width)
    for _ in range(_STEPS):  # Gauss-Newton
        slopes = torch.autograd.functional.jacobian(lambda by: levels(x0 + by), shift) * is_counted  # type: ignore[no-untyped-call]
        with torch.no_grad():
            step = torch.linalg.pinv(slopes, rtol=1e-3) @ (wanted - levels(x0 + shift))
        shift = shift + step * min(_LONGEST_STEP / (float(step.norm()) + 1e-12), 1)
    for column, part in enumerate(np.split(shift.numpy(), embeddings.plan[:-1, 1].cumsum())):
        embeddings.of(column)[MISSING_ROW] += part
