"""One key's decayed counts: adding an event to them, and reading them as features.

A count is kept as log2 of the sum of `weight * 2 ** (time / half_life)`. So nothing is ever aged,
the order of events does not matter, counts compare by how far they have decayed, and each is one
word that a reader sees whole.

A slot has a count for each kind of event (impressions, then each label) at each half-life, longest
first; and then the time of the first impression, negated, and of the last.
"""

import math

import numpy as np

from ..features.keys import MISSING, canonical_number_key
from ..native.kernel import Doubles, Ints, kernel
from ..native.memory import fence
from .keys import NO_KEY
from .table import Table, claim

# The state of the feed, in times of events. All start at -inf.
LATEST, HELD_UNTIL, WHOLE_UNTIL, _UNCLICKED_SINCE, _UNCLICKED = range(5)
"""The last impression; the end of the log that the counts began from; the first long pause."""
FEED_FIELDS = 5
_CLICKS_OVERDUE = 100
_NEVER = 1e9
"""The seconds since a key was shown, if it has not been."""


def slot_width(half_lives: int, labels: int) -> int:
    return half_lives * (1 + labels) + 2


@kernel
def add_to_key(table: Table, key: int, time: float, kind: int, weight: float, per: Doubles) -> None:
    """`per` has 1 / half-life for each half-life, shortest first. `weight` is above 0."""
    slot, size = claim(table, key), 0.0 if weight == 1 else math.log2(weight)
    values = table.slots[slot]
    for scale in range(len(per)):
        at = (kind + 1) * len(per) - 1 - scale
        old, new = values[at], time * per[scale] + size
        gain = math.log2(1 + math.exp2(-abs(old - new))) if old > -math.inf else 0.0
        values[at] = max(old, new) + gain
    if kind == 0:
        values[-2], values[-1] = max(values[-2], -time), max(values[-1], time)


@kernel
def add_to_feed(feed: Doubles, time: float, kind: int, weight: float, stale_after: float) -> None:
    """Note an event, for `is_live`."""
    is_resumed = kind == 0 and time - feed[LATEST] > stale_after
    if kind == 1 or is_resumed:
        feed[_UNCLICKED_SINCE], feed[_UNCLICKED] = max(time, feed[LATEST]), 0
    if kind == 0:
        if not is_resumed and feed[WHOLE_UNTIL] == feed[LATEST]:
            feed[WHOLE_UNTIL] = max(time, feed[LATEST])
        feed[LATEST], feed[_UNCLICKED] = max(time, feed[LATEST]), feed[_UNCLICKED] + weight


@kernel
def is_live(feed: Doubles, time: float, stale_after: float, prior: float) -> bool:
    """Whether the counts say anything about a row of this time, which may be NaN.

    They do not after impressions have stopped; nor after clicks alone have, which would make every
    rate sink; nor well within the log that they began from, whose labels they would give away.
    """
    lacks_clicks = feed[_UNCLICKED] * prior > _CLICKS_OVERDUE
    if lacks_clicks and feed[LATEST] - feed[_UNCLICKED_SINCE] > stale_after:
        return False
    return bool(feed[HELD_UNTIL] - stale_after <= time <= feed[LATEST] + stale_after)


@kernel
def _rounded(number: float, steps: float) -> int:
    """As a key. Few digits keep the request log short, and make what has faded exactly 0."""
    return canonical_number_key(np.rint(number * steps) / steps)


@kernel
def read_key(
    table: Table, key: int, slot: int, time: float, per: Doubles, priors: Doubles, out: Ints
) -> None:
    """Write one key's features, as `Counting.features` lists them, to the start of `out`.

    `slot` is the key's, or -1 if it has none.
    """
    scales, values = len(per), table.slots[max(slot, 0)]
    last = scales * (1 + 2 * len(priors))
    if key == NO_KEY:
        for at in range(last + 2):
            out[at] = MISSING
        return
    while True:
        is_shown = slot >= 0 and values[-1] > -math.inf
        time = max(time, values[-1]) if is_shown else time  # an event may be ahead of its reader
        for scale in range(scales):
            now = time * per[scale]
            shown = math.exp2(values[scales - 1 - scale] - now) if is_shown else 0.0
            out[scale] = _rounded(shown, 1e3)
            for label in range(len(priors)):
                own = values[(label + 2) * scales - 1 - scale] if slot >= 0 else -math.inf
                clicks = math.exp2(min(own - now, 60)) if own > -math.inf else 0.0
                # Smoothed by one click's worth of impressions. A click may precede its impression.
                rate = (clicks + 1) / (max(shown, clicks) + 1 / priors[label])
                out[(2 * label + 1) * scales + scale] = _rounded(clicks, 1e3)
                out[(2 * label + 2) * scales + scale] = _rounded(rate, 1e8)
        out[last] = _rounded(min(time + values[-2], _NEVER) if is_shown else _NEVER, 1)
        out[last + 1] = _rounded(min(time - values[-1], _NEVER) if is_shown else _NEVER, 1)
        fence()
        if slot < 0 or table.hashes[slot] == key:
            return
        slot = -1  # it has just made way for another key
