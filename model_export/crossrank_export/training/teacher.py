"""Boosted trees as a teacher.

On small logs trees find thresholds and rare-id effects that a network misses. Their predictions,
mixed into the labels, pass that on; nothing of them is served.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import MISSING_ROW
from crossrank_service.native.kernel import Floats

from ..dataset.signal import held_out_rates
from ..dataset.spool import Examples


def tree_logits(
    features: Sequence[Feature], train: Examples, valid: Examples, seed: int
) -> tuple[Floats, Floats]:
    """For the training rows and the validation rows. Lists and text are left out."""
    inputs = []
    for column, feature in enumerate(features):
        index = np.concatenate([rows.codes.index[:, column] for rows in (train, valid)])
        if feature.is_numeric:
            amount = np.concatenate([rows.codes.amount[:, column] for rows in (train, valid)])
            inputs.append(np.where(index == MISSING_ROW, -1, index + amount))
        elif feature.type == "category":
            inputs += held_out_rates(index.astype(np.int64), train.labels[:, 0], seed)
    table = np.stack(inputs, axis=1)
    trees = HistGradientBoostingClassifier(
        learning_rate=0.06,
        max_iter=400,
        min_samples_leaf=100,
        max_features=0.3,
        l2_regularization=20,
        early_stopping=True,
        n_iter_no_change=20,
        random_state=seed,
    )
    rows = len(train)
    trees.fit(
        table[:rows], train.labels[:, 0] > 0.5, X_val=table[rows:], y_val=valid.labels[:, 0] > 0.5
    )
    logits = trees.decision_function(table).astype(np.float32)
    return logits[:rows], logits[rows:]
