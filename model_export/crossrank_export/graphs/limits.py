"""How far the fast graph may be from the exact one, and the check of that."""

from collections.abc import Mapping

import numpy as np

from crossrank_service.features.vocabulary import Codes
from crossrank_service.model.envelope import Bounds, Envelope
from crossrank_service.model.runtime import Graph, GuardedGraph
from crossrank_service.native.kernel import Doubles
from crossrank_service.quality import auc, log_loss

from ..dataset.spool import Examples
from ..networks.trained import Trained
from .tuned import probabilities_of_vectors, tuned_probabilities
from .worst_case import at_the_edge, climb

LIMITS = {
    "auc_drop": 0.0002,
    "logloss_rise": 0.001,
    "mean_shift": 0.005,
    "logit_p99": 0.05,
    "logit_worst": 0.25,
}


def moves(a: Doubles, b: Doubles) -> Doubles:
    """How far each row's logit is from the other's, for the label where that is most."""
    a, b = (each.clip(1e-300, 1 - 1e-15) for each in (a, b))
    return np.abs(np.log(a / (1 - a)) - np.log(b / (1 - b))).max(axis=0)


class Check:
    """On labelled `rows` and on `unusual` ones, none of which the fast graph was fitted to."""

    def __init__(
        self,
        exact: Graph,
        model: Trained,
        envelope: Mapping[str, Bounds],
        rows: Examples,
        unusual: Codes,
    ) -> None:
        self._exact, self._model, self._rows, self._codes = (
            exact,
            model,
            rows,
            (rows.codes, unusual),
        )
        self._envelope = Envelope(model.vocabulary.features, envelope)
        self._searched = at_the_edge(
            model.embeddings, envelope, model.embeddings.vectors(unusual), seed=2
        )
        self._expected = [tuned_probabilities(exact, model, each) for each in self._codes]

    def cost(self, fast: Graph) -> dict[str, float]:
        """By the names of `LIMITS`, each for the label where it is most."""
        model, served = self._model, GuardedGraph(fast, self._envelope, self._exact)
        found = [tuned_probabilities(served, model, each) for each in self._codes]
        by_label = []
        for label, pair in enumerate(zip(self._expected[0], found[0], strict=True)):
            counts = self._rows.outcomes.counts(label, model.config.data.negative_keep_rate)
            areas, losses = ([each(*counts, scores) for scores in pair] for each in (auc, log_loss))
            means = [sum(counts) @ scores for scores in pair]
            shift = abs(means[1] / means[0] - 1)
            by_label.append([np.nan_to_num(areas[0] - areas[1]), losses[1] / losses[0] - 1, shift])

        def harm(x0: np.ndarray) -> Doubles:
            return moves(
                *(probabilities_of_vectors(each, model, x0) for each in (fast, self._exact))
            )

        moved = list(map(moves, self._expected, found, strict=True))
        worst = harm(climb(harm, model.embeddings, self._searched, seed=2))
        return dict(zip(LIMITS, np.max(by_label, axis=0).tolist(), strict=False)) | {
            "logit_p99": max(float(np.quantile(each, 0.99)) for each in moved),
            "logit_worst": max(float(each.max()) for each in (*moved, worst)),
        }
