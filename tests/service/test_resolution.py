"""Where values come from, and the batch that they end up in."""

import gc

import numpy as np
import pytest

from crossrank_service.errors import RequestError
from crossrank_service.features.batch import ItemVectors, concatenate
from crossrank_service.features.feature import Feature
from crossrank_service.features.hashing import hash_text
from crossrank_service.features.index import sorted_index
from crossrank_service.features.keys import ABSENT, MISSING
from crossrank_service.inputs.requests import RequestReader
from crossrank_service.inputs.resolution import Source
from crossrank_service.inputs.side_table import SideTable, SideTables
from crossrank_service.inputs.signature import Signature

FEATURES = [
    Feature(name="position", type="category", context=True, serve_as=0),
    Feature(name="query", type="list", context=True),
    Feature(name="ad", type="category"),
    Feature(name="brand", type="category"),
    Feature(name="tags", type="list"),
]
NAMES = [each.name for each in FEATURES]


def resolved(context, candidates, side_table=None):
    reader = RequestReader(Signature(FEATURES, NAMES, "ad"), SideTables(side_table))
    return reader.from_python({"context": context, "candidates": candidates}, True).resolution


def contents(batch):
    return [
        [
            batch.tokens_of(key).tolist() if is_bag else key
            for key, is_bag in zip(row, batch.is_bag, strict=True)
        ]
        for row in batch.by_row()
    ]


def test_the_first_source_that_has_a_value_gives_it():
    index = sorted_index(np.array([hash_text("listed")]))
    items = ItemVectors(np.zeros((2, 0), np.float32), np.zeros((2, 3), np.uint8))
    side_table = SideTable((*index, np.int32([1])), ["ad", "brand"], *[np.zeros(0)] * 4, items)
    candidates = [
        {"id": "listed", "position": 3},
        "gone",
        {"id": "gone", "ad": "listed", "brand": None},
        {"id": "new", "brand": "acme"},
    ]
    found = resolved({"query": "a"}, candidates, side_table)
    assert (found.kept, found.absent, found.batch.item_of.tolist()) == (
        [0, 2, 3],
        ["tags"],
        [1, 1, 0],
    )
    assert [[Source(each).name for each in row] for row in found.trace.sources[:, :5]] == [
        ["SERVE_AS", "CONTEXT", "ID", "SIDE_TABLE", "SIDE_TABLE"],
        ["SERVE_AS", "CONTEXT", "CANDIDATE", "CANDIDATE", "SIDE_TABLE"],
        ["SERVE_AS", "CONTEXT", "ID", "CANDIDATE", "NOWHERE"],
    ]
    assert found.batch.contexts[:, 0].tolist() == [hash_text("0")]
    assert found.batch.keys.tolist() == [
        [ABSENT, ABSENT, ABSENT],
        [ABSENT, MISSING, ABSENT],
        [hash_text("new"), hash_text("acme"), MISSING],
    ]


@pytest.mark.parametrize("candidate", [{"ad": "b"}, {"id": "b"}])
def test_a_feature_in_both_places_is_refused(candidate):
    with pytest.raises(RequestError, match=r"context\.ad: the candidates have this feature too"):
        resolved({"ad": "a"}, [{}, candidate])


def test_neighbouring_flat_rows_share_an_equal_context():
    batch = resolved(
        {}, [{"query": each} for each in ("a|b", ["a", "b"], "a|c", "a|b", None)]
    ).batch
    assert batch.context_of.tolist() == [0, 0, 1, 2, 3]


def test_a_batch_cannot_be_changed():
    batch = resolved({"query": "a"}, [{"tags": "b"}]).batch
    with pytest.raises(AttributeError):
        batch.keys = None
    for array in (batch.contexts, batch.context_of, batch.keys, batch.tokens):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_rows_keep_their_meaning_when_batches_are_joined_cut_and_let_go():
    random = np.random.default_rng(0)

    def words():
        return random.integers(9, size=random.integers(4)).tolist()

    batches = [
        resolved({"query": words()}, [{"tags": words(), "ad": n} for n in range(4)]).batch
        for _ in range(3)
    ]
    batches.append(resolved({}, [{"query": words(), "tags": words()} for _ in range(5)]).batch)
    expected = [row for each in batches for row in contents(each)]
    joined, order = concatenate(batches), random.permutation(len(expected))[:9]
    del batches
    gc.collect()
    assert contents(joined) == expected
    assert contents(joined.take(slice(3, 14))) == expected[3:14]
    assert contents(joined.take(order)) == [expected[row] for row in order]
