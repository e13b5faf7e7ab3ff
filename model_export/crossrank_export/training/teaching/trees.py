"""Boosted trees, on numbers and on each category's click rate and count."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import MISSING_ROW, Codes
from crossrank_service.native.kernel import Doubles, Ints

from ...dataset.spool import Examples

_FOLDS, _PRIOR_ROWS, _FEW_VALUES = 10, 10, 32


class Trees:
    """Lists, texts and vectors are left out."""

    def __init__(
        self, features: Sequence[Feature], train: Examples, stop_on: Examples, seed: int
    ) -> None:
        self._features, weights = features, train.weights[:, 0]
        self._terms = weights * train.labels[:, 0], weights
        self._rate = self._terms[0].sum() / weights.sum()
        self._totals = {
            at: [np.bincount(train.codes.index[:, at], term, each.rows) for term in self._terms]
            for at, each in enumerate(features)
            if each.type == "category"
        }
        folds = np.random.default_rng(seed).integers(_FOLDS, size=len(train))
        valid = _by_class(self._table(stop_on.codes), stop_on)
        self._trees = HistGradientBoostingClassifier(
            learning_rate=0.06,
            max_iter=400,
            min_samples_leaf=min(max(len(train) // 1000, 20), 100),
            max_features=0.3,
            l2_regularization=20,
            early_stopping=True,
            n_iter_no_change=15,
            random_state=seed,
        ).fit(
            *_by_class(self._table(train.codes, folds), train),
            X_val=valid[0],
            y_val=valid[1],
            sample_weight_val=valid[2],
        )

    def logits(self, codes: Codes) -> Doubles:
        return self._trees.decision_function(self._table(codes))  # type: ignore[no-any-return]

    def _table(self, codes: Codes, folds: Ints | None = None) -> Doubles:
        """A training row's rate is of the other `folds`, or it would give its own label away."""
        columns = []
        for at, feature in enumerate(self._features):
            index = codes.index[:, at].astype(np.int64)
            if feature.is_numeric:
                columns.append(np.where(index == MISSING_ROW, -1, index + codes.amount[:, at]))
            elif not feature.is_bag:
                clicks, shown = (each[index] for each in self._totals[at])
                is_many = feature.rows > _FEW_VALUES
                if folds is not None and is_many:
                    own = index * _FOLDS + folds
                    clicks, shown = (
                        total - np.bincount(own, term)[own]
                        for total, term in zip((clicks, shown), self._terms, strict=True)
                    )
                columns.append((clicks + _PRIOR_ROWS * self._rate) / (shown + _PRIOR_ROWS))
                columns += [shown / (1 - (folds is not None) / _FOLDS)] * is_many
        return np.stack(columns, axis=1)


def _by_class(table: Doubles, rows: Examples) -> tuple[Doubles, Ints, Doubles | None]:
    """A row for each one's clicks, and another for the rest, where it has both."""
    labels, weights = rows.labels[:, 0], rows.weights[:, :1]
    weights = (weights * np.c_[labels, 1 - labels]).ravel()
    kept = np.flatnonzero(weights)
    return table[kept // 2], 1 - kept % 2, None if (weights[kept] == 1).all() else weights[kept]
