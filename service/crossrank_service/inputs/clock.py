"""What depends on a row's time: its hour, its weekday, and the age of every other time."""

import numpy as np

from ..features.hashing import hash_text
from ..features.keys import MISSING, canonical_number_key, key_number
from ..features.times import hour_and_weekday, zone_table
from ..native.kernel import Indices, Ints, kernel
from .signature import Signature

_AGE, _HOUR, _WEEKDAY = range(3)
_KINDS = {None: _AGE, "hour": _HOUR, "weekday": _WEEKDAY}


class Clock:
    def __init__(self, signature: Signature) -> None:
        assert signature.clock
        features = enumerate(signature.features)
        plan = [
            (at, _KINDS[each.of_clock])
            for at, each in features
            if each.of_clock or each.type == "time"
        ]
        numerals = np.array([hash_text(str(number)) for number in range(24)])
        self._tables = (
            np.array(plan, np.int64).reshape(-1, 2),
            zone_table(signature.clock.timezone),
            numerals,
        )

    def derive(self, times: Ints, contexts: Ints, context_of: Indices, keys: Ints) -> None:
        """Rewrite those features' keys, given the key of each row's time."""
        _derive(times, contexts, context_of, keys, *self._tables)


@kernel
def _derive(
    times: Ints,
    contexts: Ints,
    context_of: Indices,
    keys: Ints,
    plan: Ints,
    zone: Ints,
    numerals: Ints,
) -> None:
    """Rows that share a context have one time. `plan` has each feature's place and kind."""
    split = contexts.shape[1]
    for row in range(len(keys)):
        is_first = row == 0 or context_of[row] != context_of[row - 1]
        for at in range(len(plan)):
            feature, kind = plan[at, 0], plan[at, 1]
            if feature < split and not is_first:
                continue
            own = contexts[context_of[row]] if feature < split else keys[row]
            column = feature if feature < split else feature - split
            if times[row] == MISSING or (kind == _AGE and own[column] == MISSING):
                own[column] = MISSING
            elif kind == _AGE:
                own[column] = canonical_number_key(key_number(times[row]) - key_number(own[column]))
            else:
                hour, weekday = hour_and_weekday(key_number(times[row]), zone)
                own[column] = numerals[hour if kind == _HOUR else weekday]
