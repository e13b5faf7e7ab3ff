"""Splitting, counting and spooling."""

import numpy as np
import pyarrow as pa

import crossrank
from crossrank_export.dataset import spool as spooling
from crossrank_export.dataset.fitting import KeyCounter
from crossrank_export.dataset.log import Log
from crossrank_export.dataset.split import make_split
from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import Codes
from crossrank_service.inputs.log_table import LogTable
from crossrank_service.inputs.signature import Signature
from crossrank_service.model.config import DataConfig
from crossrank_service.model.manifest import Manifest

random = np.random.default_rng(0)


def held_out(columns, **roles):
    data = DataConfig(label="click", **roles)
    table, time = (
        LogTable(pa.table(columns), data, data, ()),
        data.time and Feature(name=data.time, type="number"),
    )
    log = Log(
        table, data, Signature([Feature(name="x", type="category")]), make_split(table, time, None)
    )
    return np.concatenate([batch.valid.weights > 0 for batch in log.read("")])


def test_a_row_stays_a_validation_row_as_the_log_grows_or_is_reordered():
    columns = {"click": random.integers(2, size=5000), "x": np.arange(5000)}
    mask = held_out(columns)
    assert 0.08 < mask.mean() < 0.12
    assert (held_out({name: each[:3000] for name, each in columns.items()}) == mask[:3000]).all()
    assert (held_out({name: each[::-1] for name, each in columns.items()}) == mask[::-1]).all()


def test_equal_rows_are_shared_between_the_splits():
    x = random.integers(3, size=9000)
    mask = held_out({"click": x % 2, "x": x})
    assert all(0.08 < mask[x == value].mean() < 0.12 for value in range(3))


def test_groups_stay_whole_and_the_latest_rows_validate():
    order = random.permutation(1000)
    columns = {"click": order % 2, "x": order, "request": order // 8, "at": order}
    assert (held_out(columns, time="at") == (order >= 900)).all()
    assert (held_out(columns, time="at", group="request") == (order >= 896)).all()
    mask = held_out(columns, group="request")
    assert mask.any()
    assert not set(order[mask] // 8) & set(order[~mask] // 8)


def test_vocabularies_and_knots_come_from_training_rows_up_to_the_cap(tmp_path):
    at = np.arange(1000)
    late = at >= 900
    columns = {"click": at % 2, "at": at, "price": np.where(late, 1e6, at % 7 + 0.5)}
    columns |= {"ad": np.where(late, "new", np.where(at % 3, "a", "b")), "many": at % 50}
    config = {"data": {"label": "click", "time": "at"}, "features": {"many": {"type": "category"}}}
    config["train"] = {"max_epochs": 1, "max_vocabulary": 20}
    version = crossrank.train(pa.table(columns), tmp_path, config=config).version
    features = {each.name: each for each in Manifest.read(tmp_path / version).features}
    assert (features["ad"].known, features["many"].known) == (2, 20)
    assert features["price"].knots[-1] == np.arcsinh(6.5)


def test_counts_are_exact_over_many_merges():
    keys, counter = random.integers(400_000, size=1_500_000), KeyCounter(10**7)
    for some in np.array_split(keys, 20):
        counter.add(some)
    values, counts = np.unique(keys, return_counts=True)
    found = counter.commonest(10**7, min_count=5)
    assert np.array_equal(found, (values[counts >= 5], counts[counts >= 5]))


def test_a_spool_larger_than_its_window_gives_every_row_once_with_its_own_tokens(monkeypatch):
    monkeypatch.setattr(spooling, "_WINDOW_BYTES", 8000)
    with spooling.Spool() as spool:
        for block in np.arange(1000).reshape(10, 100):
            codes = Codes(
                np.arange(100, dtype="i4")[:, None], np.ones((100, 1), "f4"), block.astype("i4")
            )
            spool.append(spooling.Examples(codes, np.zeros((100, 1), "f4"), np.ones(100), block))
        batches = list(spool.shuffled(64, random))
    assert all((each.codes.padded(0)[:, 0] == each.groups).all() for each in batches)
    assert sorted(np.concatenate([each.groups for each in batches])) == list(range(1000))
    assert len(set(batches[0].groups // 100)) > 1
