"""`Signature`: what a model takes and gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..features.counted import Counting
from ..features.feature import Feature

_UNUSED = Feature(name="", type="category")


class Signature(NamedTuple):
    features: Sequence[Feature]
    """In the order of the model's input: context features first, and counts last on each side."""
    columns: Sequence[str] = ()
    """The log's and its side tables', in their order. A request may bring any."""
    item: str | None = None
    user: str | None = None
    clock: Feature | None = None
    """How to read the time of a row, if any feature depends on it."""
    labels: Sequence[str] = ()
    counting: Counting | None = None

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
            if not each.is_derived and (as_logged or each.serve_as is None)
        }
        return places | ({self.clock.name: len(self.features) + 1} if self.clock else {})

    def inputs(self, as_logged: bool = False) -> dict[str, Feature]:
        """How to read each of `places`."""
        fields = self.fields
        return {name: fields[at] for name, at in self.places(as_logged).items()}

    @property
    def counted(self) -> dict[str, int]:
        """The place of each feature that is a count."""
        return {each.name: at for at, each in enumerate(self.features) if each.counted}

    @property
    def key_names(self) -> list[str]:
        """The features that the counted keys are made of."""
        keys = self.counting.keys if self.counting else ()
        return list(dict.fromkeys(name for key in keys for name in key))

    @property
    def id_place(self) -> int:
        """A feature that is named `id` has the `id` in its own column."""
        return self.places().get("id", len(self.features))

    def mapped(self, change: Callable[[Feature], Feature]) -> Signature:
        """With `change` made to each feature, and to the clock."""
        return self._replace(
            features=list(map(change, self.features)), clock=self.clock and change(self.clock)
        )
