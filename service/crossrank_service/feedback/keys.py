"""Resolved rows to the hashes of their counted keys. They are part of the bundle format."""

from collections.abc import Sequence

import numpy as np

from ..features.batch import FeatureBatch
from ..features.feature import Feature
from ..features.hashing import as_key, mix
from ..features.keys import MISSING, key_span
from ..native.kernel import Indices, Ints, kernel

NO_KEY = 0
"""For a key with a part that is missing. It is not counted, and its features are missing."""
_KEY, _PLACE, _IS_BAG = range(3)


def key_parts(features: Sequence[Feature], keys: Sequence[Sequence[str]]) -> Ints:
    """A row for each part of each key."""
    places = {each.name: (at, each.is_bag) for at, each in enumerate(features)}
    parts = [(number, *places[name]) for number, key in enumerate(keys) for name in key]
    return np.array(parts, np.int64).reshape(-1, 3)


def hashes_of(batch: FeatureBatch, parts: Ints) -> Ints:
    """[rows, keys]"""
    out = np.empty((len(batch), parts[-1, _KEY] + 1 if len(parts) else 0), np.int64)
    hash_keys(batch.contexts, batch.context_of, batch.keys, batch.tokens, parts, out)
    return out


@kernel
def hash_keys(
    contexts: Ints, context_of: Indices, keys: Ints, tokens: Ints, parts: Ints, out: Ints
) -> None:
    """The first four are as a `FeatureBatch` has them. `out` is [rows, keys]."""
    split = contexts.shape[1]
    for part in range(len(parts)):
        number, place = parts[part, _KEY], parts[part, _PLACE]
        is_first, before, digest = part == 0 or parts[part - 1, _KEY] != number, MISSING, 0
        for row in range(len(out)):
            value = contexts[context_of[row], place] if place < split else keys[row, place - split]
            so_far = number + 1 if is_first else out[row, number]
            if value != before:  # a context's text is gone through once
                before = digest = value
                if parts[part, _IS_BAG]:
                    start, end = key_span(value)
                    digest = 0
                    for token in range(start, end):
                        digest = mix(digest + tokens[token])
            is_there = so_far != NO_KEY and not 0 <= value <= MISSING
            out[row, number] = as_key(mix(mix(so_far) + digest)) if is_there else NO_KEY


def candidate_ids(requests: Ints, hashes: Ints, items: Ints) -> Ints:
    """What tells one candidate of one request from all others, in an event and in a log's row."""
    out = np.empty(len(requests), np.int64)
    _candidate_ids(np.column_stack([requests, items, hashes]), out)
    return out


@kernel
def _candidate_ids(parts: Ints, out: Ints) -> None:
    for row in range(len(out)):
        digest = 0
        for column in range(parts.shape[1]):
            digest = mix(digest + parts[row, column])
        out[row] = as_key(digest)
