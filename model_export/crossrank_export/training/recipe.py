"""The defaults, as rules from the data. docs/models.md says what each one earns."""

import math
from dataclasses import dataclass, replace

from crossrank_service.features.feature import Feature
from crossrank_service.model.config import Config

KNOTS = 17
SMALL_LOG_ROWS = 30_000
INITIAL_SPREAD = 0.03
MASKED_SHARE = 0.005
COUNT_DIM = 4
MANY_UNSEEN, _MOST_HIDDEN_ITEMS = 0.1, 0.5
# Prior, embedding rate, tower rate. The first suits logs that are mostly single effects and noise;
# the faster ones find crosses between features that say nothing alone.
_TRIALS = ((60, 4e-3, 2e-3), (20, 1e-2, 1e-2), (150, 4e-3, 1e-2), (60, 1e-2, 5e-3))
USUAL_WIDTH = 1024
_SEARCH_BUDGET = 4.5e12


@dataclass(frozen=True)
class Recipe:
    seed: int
    epochs: int
    batch_rows: int
    patience: int
    """Checks without a gain, of two an epoch, after which to stop."""
    l2: float
    """On the embeddings, against the mean loss. As a fixed prior, it weakens as rows grow."""
    embedding_rate: float
    tower_rate: float
    hidden_items: float = 0
    """The share of rows whose item is trained on as unknown, as tomorrow's items will be."""
    without_counts: float = 0.15
    """The share of rows that are trained on with their counts missing."""

    def taught(self) -> Recipe:
        """A teacher's labels have no noise to guard against."""
        epochs = min(self.epochs, 4)
        return replace(
            self, epochs=epochs, batch_rows=512, l2=1e-7, embedding_rate=1e-2, tower_rate=6e-3
        )

    def for_width(self, width: int) -> Recipe:
        """A step moves the logit by the sum over x0's columns, so a wide x0 needs shorter ones."""
        return replace(self, tower_rate=self.tower_rate * min(USUAL_WIDTH / width, 1))

    def warm(self) -> Recipe:
        """The tower moves slowly, as it also serves the ids that the new rows lack."""
        return replace(self, tower_rate=self.tower_rate / 10)


def recipes_for(config: Config, rows: int, impressions: float, unseen: float = 0) -> list[Recipe]:
    """The likeliest first. The `rows` stand for `impressions`.

    `unseen` is the share of validation rows whose item is new.
    """
    train = config.train
    batch_rows = min(max(2 ** int(math.log2(max(rows / 100, 1))), 256), 4096, max(rows // 16, 8))
    common = train.seed, train.max_epochs, train.batch_size or batch_rows, 3 if rows > 10**5 else 5
    # Counts tell what an id would, so the model loses little by learning to do without it.
    hidden = min(unseen, _MOST_HIDDEN_ITEMS) if unseen > MANY_UNSEEN and config.data.counts else 0
    return [
        Recipe(*common, prior / impressions, embedding_rate, tower_rate, hidden)
        for prior, embedding_rate, tower_rate in _TRIALS[: train.trials]
    ]


def can_afford(rows_seen: float, width: int, tower_weights: int) -> bool:
    """Whether the search may go through this many rows: about a minute of one core.

    It is counted in work, not by the clock, so that a seed gives the same model on a busy machine.
    """
    return (
        width <= 2 * USUAL_WIDTH
        and rows_seen * (120_000 + 700 * width + tower_weights) <= _SEARCH_BUDGET
    )


def default_dim(feature: Feature, features: int) -> int:
    """With few features, the ids carry the model and get more room."""
    if features <= 8 and 200 < feature.rows <= 500_000:
        return 32
    return 16 if features <= 128 else 8 if features <= 512 else 4
