"""The teacher: networks, a logistic regression and boosted trees, blended on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from crossrank_service.features.vocabulary import Codes
from crossrank_service.native.kernel import Doubles
from crossrank_service.quality import sigmoid

from ...dataset.spool import Examples, joined
from ...networks.trained import Trained
from ..trainer import logits_of
from .additive import Additive
from .crosses import Crossed, find_crosses
from .trees import Trees

_MOST_ADDITIVE_CELLS, _CHUNK_ROWS, _FORESTS = 6_000_000, 20_000, 2
_PRIOR = 4.0
"""The precision of the prior that the members' shares are equal."""


class Fold(NamedTuple):
    train: Examples
    held_out: Examples
    networks: Sequence[Trained]
    """Trained on `train`."""


class Committee:
    def __init__(self, rows: Examples, folds: Sequence[Fold], seed: int) -> None:
        features = folds[0].networks[0].vocabulary.features
        has_additive = rows.codes.index.size <= _MOST_ADDITIVE_CELLS
        self.crosses = (
            find_crosses(features, rows, Additive(features, rows).logits(rows.codes))
            if has_additive
            else []
        )
        self._crossed = crossed = Crossed(features, self.crosses, rows.codes)
        self._networks = [each for fold in folds for each in fold.networks]
        self._others: list[list[Callable[[Codes], Doubles]]] = []
        by_fold = []
        for fold in folds:
            train, held_out = (replace(each, codes=crossed.codes(each.codes)) for each in fold[:2])
            others: list[Callable[[Codes], Doubles]] = []
            if has_additive:
                others.append(Additive(crossed.features, train).logits)
            if not all(each.is_bag for each in features):
                seeds = range(seed, seed + (_FORESTS if len(folds) == 1 and has_additive else 1))
                others += [Trees(crossed.features, train, held_out, each).logits for each in seeds]
            self._others.append(others)
            by_fold.append(
                [
                    _mean_logits(fold.networks, fold.held_out.codes)[:, 0],
                    *(each(held_out.codes) for each in others),
                ]
            )
        self._shares, self._intercept, self.gain = _blend(
            np.hstack(by_fold), joined([fold.held_out for fold in folds])
        )
        """How far the blend's log loss is below the networks', on the held-out rows, as a share."""

    def probabilities(self, codes: Codes) -> Doubles:
        """[rows, labels]. The other labels' are the networks' alone."""
        chunks = (
            codes.take(slice(at, at + _CHUNK_ROWS))
            for at in range(0, len(codes.index), _CHUNK_ROWS)
        )
        return sigmoid(np.concatenate(list(map(self._logits, chunks))))

    def _logits(self, codes: Codes) -> Doubles:
        logits = _mean_logits(self._networks, codes)
        crossed = self._crossed.codes(codes)
        logits[:, 0] = self._intercept + self._shares[0] * logits[:, 0]
        for share, by_fold in zip(self._shares[1:], zip(*self._others, strict=True), strict=True):
            if share:
                logits[:, 0] += share * np.mean([each(crossed) for each in by_fold], axis=0)
        return logits


def _mean_logits(networks: Sequence[Trained], codes: Codes) -> Doubles:
    return np.mean([logits_of(each, codes) for each in networks], axis=0)


def _blend(logits: Doubles, rows: Examples) -> tuple[Doubles, float, float]:
    """From [members, rows]: each one's share, none negative; an intercept; and the gain."""
    labels, weights = rows.labels[:, 0], rows.weights[:, 0]

    def fitted(members: int) -> tuple[Doubles, float]:
        inputs, equal = (
            np.vstack([logits[:members], np.ones(len(rows))]),
            np.r_[np.full(members, 1 / members), 0],
        )

        def loss(terms: Doubles) -> tuple[float, Doubles]:
            blended, away = terms @ inputs, terms - equal
            total = (
                weights @ (np.logaddexp(0, blended) - labels * blended) + _PRIOR * away @ away / 2
            )
            return total, inputs @ (weights * (sigmoid(blended) - labels)) + _PRIOR * away

        found = minimize(loss, equal, jac=True, bounds=[(0, None)] * members + [(None, None)])
        return found.x, found.fun

    (terms, together), (_, alone) = fitted(len(logits)), fitted(1)
    return terms[:-1], float(terms[-1]), 1 - together / alone
