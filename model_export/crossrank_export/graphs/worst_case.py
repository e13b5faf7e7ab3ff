"""Bounds on the vectors of lists and texts, and a search within them for a graph's worst row."""

from collections.abc import Callable, Mapping

import numpy as np

from crossrank_service.features.embedding import Embeddings
from crossrank_service.model.envelope import Bounds

from .trace import Array

_USUAL_SHARE, _MARGIN = 0.9995, 1.15
_ROUNDS, _PARENTS, _CHILDREN, _MUTATED_SHARE = 12, 50, 600, 0.2


def _columns(embeddings: Embeddings) -> list[slice]:
    dims = embeddings.plan[:, 1].tolist()
    return [slice(end - dim, end) for dim, end in zip(dims, np.cumsum(dims).tolist(), strict=True)]


def _sizes(vectors: Array) -> Array:
    return np.stack([-vectors.min(axis=1), vectors.max(axis=1), np.linalg.norm(vectors, axis=1)])


def fit_envelope(embeddings: Embeddings, x0: Array) -> dict[str, Bounds]:
    """Room for nearly all rows of `x0`, and for any one item or token alone."""
    envelope = {}
    for at, (feature, columns) in enumerate(
        zip(embeddings.features, _columns(embeddings), strict=True)
    ):
        if feature.is_bag:
            usual = np.quantile(_sizes(x0[:, columns]), _USUAL_SHARE, axis=1)
            alone = _sizes(embeddings.of(at)).max(axis=1, initial=0)
            below, above, norm = (_MARGIN * np.maximum(usual, alone)).tolist()
            envelope[feature.name] = Bounds(-below, above, norm)
    return envelope


def extremes(embeddings: Embeddings, envelope: Mapping[str, Bounds]) -> Array:
    """[2, width]: the least and the greatest value of each column of x0."""
    ends = []
    for at, feature in enumerate(embeddings.features):
        table, bounds = embeddings.of(at), envelope.get(feature.name)
        ends.append(
            np.outer(bounds[:2], np.ones(feature.dim)) if bounds else [table.min(0), table.max(0)]
        )
    return np.hstack(ends).astype(np.float32)


def at_the_edge(
    embeddings: Embeddings, envelope: Mapping[str, Bounds], x0: Array, seed: int
) -> Array:
    """`x0`, with each list and text as large as it may be: as it was, or as one token repeated."""
    random, x0 = np.random.default_rng(seed), x0.copy()
    for at, (feature, columns) in enumerate(
        zip(embeddings.features, _columns(embeddings), strict=True)
    ):
        if bounds := envelope.get(feature.name):
            repeated = embeddings.of(at)[random.integers(feature.rows, size=len(x0))]
            x = np.where(random.random((len(x0), 1)) < 0.5, repeated, x0[:, columns])
            x = x * bounds.norm / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
            x0[:, columns] = x.clip(bounds.low, bounds.high)
    return x0


def offspring(
    rows: Array,
    harms: np.ndarray,
    pool: Array,
    count: int,
    embeddings: Embeddings,
    random: np.random.Generator,
) -> Array:
    """Copies of the `rows` with the most harm, each with some features of one of `pool`'s."""
    dims = embeddings.plan[:, 1]
    parents = rows[random.choice(np.argsort(-harms)[:_PARENTS], count)]
    mutated = (random.random((count, len(dims))) < _MUTATED_SHARE).repeat(dims, axis=1)
    return np.where(mutated, pool[random.integers(len(pool), size=count)], parents)


def climb(
    harm: Callable[[Array], np.ndarray], embeddings: Embeddings, pool: Array, seed: int
) -> Array:
    """The rows with the most `harm` that mixing the features of `pool`'s rows finds."""
    random, rows, harms = np.random.default_rng(seed), pool, harm(pool)
    for _ in range(_ROUNDS):
        best = np.argsort(-harms)[:_PARENTS]
        children = offspring(rows, harms, pool, _CHILDREN, embeddings, random)
        rows, harms = np.vstack([rows[best], children]), np.r_[harms[best], harm(children)]
    return rows[np.argsort(-harms)[:_PARENTS]]
