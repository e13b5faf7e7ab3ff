"""`Signature`: what a model takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple

from ..features.feature import Feature

_UNUSED = Feature(name="", type="category")


class Signature(NamedTuple):
    features: Sequence[Feature]
    """In the order of the model's input: context features first."""
    columns: Sequence[str] = ()
    """The log's and its side tables', in their order. A request may bring any."""
    item: str | None = None
    user: str | None = None
    clock: Feature | None = None
    """How to read the time of a row, if any feature depends on it."""
    labels: Sequence[str] = ()

    @property
    def fields(self) -> list[Feature]:
        """How to read each column of `Given.cells`: the features, the `id`, and the clock."""
        for_ids = next((each for each in self.features if each.name == self.item), _UNUSED)
        return [*self.features, for_ids, self.clock or _UNUSED]

    def places(self, as_logged: bool = False) -> dict[str, int]:
        """The column of `Given.cells` of each value that an input gives by name."""
        places = {
            each.name: at
            for at, each in enumerate(self.features)
            if not each.of_clock and (as_logged or each.serve_as is None)
        }
        return places | ({self.clock.name: len(self.features) + 1} if self.clock else {})

    @property
    def id_place(self) -> int:
        """A feature that is named `id` has the `id` in its own column."""
        return self.places().get("id", len(self.features))
