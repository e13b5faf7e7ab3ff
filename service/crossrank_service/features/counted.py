"""`Counting`: what a model counts, and the features that it gets from those counts."""

import re
from collections.abc import Collection, Sequence

from .feature import Feature, Frozen
from .formats import duration_text

SHOWN = "shown"
"""The event of an impression. Every other event is named for a label."""
COUNT_NAME = re.compile(r".+:(since_first|since_last|.+_\d+[smhdw])", re.DOTALL)


class Counting(Frozen):
    keys: tuple[tuple[str, ...], ...]
    """Each is the features whose values, together, are counted. The context's keys come first."""
    half_lives: tuple[float, ...]
    """In seconds, shortest first."""
    priors: tuple[float, ...]
    """For each label, the rate of a key that has no events."""
    delay: float
    """How many seconds older than a row an event must be, for the row to see it in a replay."""
    stale_after: float
    """Counts are missing once this many seconds have passed without an impression."""

    def features(self, labels: Sequence[str], context: Collection[str]) -> list[Feature]:
        """Key by key, in the order in which `feedback.counts` writes them."""
        kinds = [SHOWN, *(name for label in labels for name in (label, f"{label}_rate"))]
        names = [f"{kind}_{duration_text(each)}" for kind in kinds for each in self.half_lives]
        return [
            Feature(
                name=f"{'+'.join(key)}:{name}",
                type="number",
                context=all(each in context for each in key),
                counted=True,
            )
            for key in self.keys
            for name in (*names, "since_first", "since_last")
        ]
