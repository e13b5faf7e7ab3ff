"""Whether a candidate's item is among a context feature's values: in a user's history, say.

A network cannot learn that from the two embeddings for an item that it has not seen.
"""

from collections.abc import Sequence

import numpy as np

from ..features.feature import Feature
from ..features.hashing import hash_text
from ..features.keys import MISSING, key_span
from ..native.kernel import Indices, Ints, kernel

_PLACE, _SOURCE, _IS_LIST = range(3)


class Matches:
    def __init__(self, features: Sequence[Feature], item: str) -> None:
        places = {each.name: at for at, each in enumerate(features)}
        split = sum(each.context for each in features)
        plan = [
            (at - split, places[each.item_in], features[places[each.item_in]].is_bag)
            for at, each in enumerate(features)
            if each.item_in
        ]
        self._tables = (
            np.array(plan, np.int64),
            places[item] - split,
            hash_text("0"),
            hash_text("1"),
        )

    def derive(self, contexts: Ints, context_of: Indices, keys: Ints, tokens: Ints) -> None:
        """Write those features' keys into the arrays of a batch."""
        _derive(contexts, context_of, keys, tokens, *self._tables)


@kernel
def _derive(
    contexts: Ints,
    context_of: Indices,
    keys: Ints,
    tokens: Ints,
    plan: Ints,
    item: int,
    no: int,
    yes: int,
) -> None:
    """`plan` has each one's place among the candidate features, and its source's in the context."""
    for row in range(len(keys)):
        wanted = keys[row, item]
        for at in range(len(plan)):
            held = contexts[context_of[row], plan[at, _SOURCE]]
            found = held == wanted
            if plan[at, _IS_LIST]:
                start, end = key_span(held)
                found = False
                for token in tokens[start:end]:
                    found |= token == wanted
            keys[row, plan[at, _PLACE]] = yes if found and wanted > MISSING else no
