"""A log's counts, against their definition."""

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_export.dataset.synthetic import CONFIG
from crossrank_export.preparation import prepare
from crossrank_service.catalog.builder import NO_SOURCES
from crossrank_service.errors import ConfigError, DataError
from crossrank_service.feedback.sorting import Sorter

START, HALF_LIVES = 1.7e9, {"1h": 3600, "1d": 86_400, "1w": 604_800}
QUICK = {"train": {"trials": 1, "max_epochs": 4}}
ROLES = {"label": "click", "item": "ad", "user": "user", "time": "at", "counts": True}


def small_log(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "at": START + random.integers(6 * 86_400 // 30, size=rows) * 30.0,
            "ad": random.integers(12, size=rows),
            "user": [f"u{each}" for each in random.integers(9, size=rows)],
            "words": random.choice(["red shoes", "Red  Shoes", "blue tent"], rows),
            "click": (random.random(rows) < 0.2).astype(int),
        }
    )


def counts_of(log, config=None, **flags):
    """What training gives each row, in the log's order."""
    prepared = prepare(log, None, NO_SOURCES, config, ROLES | flags, None, None, False)
    names = list(prepared.signature.counted)
    parts = [
        {name: b.rows.columns[name].to_pandas() for name in names} for b in prepared.log.read("")
    ]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def test_each_row_has_the_decayed_events_that_are_older_by_the_delay():
    log = small_log()
    found = counts_of(log, {"data": {"counts_delay": "5m"}})
    for at, row in log.sample(150, random_state=0).iterrows():
        before = log[log["at"] <= row["at"] - 300]
        if before.empty:
            assert found.loc[at].isna().all()
            continue
        for key in (["ad"], ["user"], ["user", "ad"]):
            own, name = before[(before[key] == row[key]).all(axis=1)], "+".join(key)
            ages = row["at"] - own["at"]
            for scale, half_life in HALF_LIVES.items():
                shown, clicks = (
                    (0.5 ** (ages / half_life)).sum(),
                    0.5 ** (ages / half_life) @ own["click"],
                )
                assert found.at[at, f"{name}:shown_{scale}"] == pytest.approx(shown, abs=6e-4)
                assert found.at[at, f"{name}:click_{scale}"] == pytest.approx(clicks, abs=6e-4)
                assert found.at[at, f"{name}:click_rate_{scale}"] == pytest.approx(
                    (clicks + 1) / (shown + 4)
                )
            since = found.loc[at, [f"{name}:since_first", f"{name}:since_last"]].tolist()
            assert since == ([ages.max(), ages.min()] if len(own) else [1e9, 1e9])


@pytest.mark.parametrize("delay", ["0", "1m"])
def test_no_label_changes_the_counts_of_its_own_or_an_earlier_row(delay):
    log, config = small_log(), {"data": {"counts_delay": delay}}
    cut, changed = log["at"].quantile(0.7, "lower"), log.copy()
    later = changed["at"] >= cut
    changed.loc[later, "click"] = np.random.default_rng(1).permutation(log["click"][later])
    before, after = counts_of(log, config), counts_of(changed, config)
    pd.testing.assert_frame_equal(before[log["at"] <= cut], after[log["at"] <= cut])
    assert not before[later].equals(after[later])


def test_the_order_of_rows_and_files_does_not_matter(tmp_path):
    log = small_log(20_000)
    newest_first = log.sort_values("at", ascending=False)
    for at in range(3):
        newest_first[at * 7000 : (at + 1) * 7000].to_csv(tmp_path / f"part{at}.csv", index=False)
    expected = counts_of(log).loc[newest_first.index].reset_index(drop=True)
    pd.testing.assert_frame_equal(counts_of(tmp_path), expected, atol=1.1e-3)


def test_weights_impressions_and_dropped_non_clicks_count_as_the_rows_they_stand_for():
    log = small_log(1500)
    times = np.where(log["click"], 1, 4)
    firsts = np.cumsum(times) - times
    expected = counts_of(log.loc[log.index.repeat(times)]).loc[firsts].reset_index(drop=True)
    for found in (
        counts_of(log.assign(w=times), weight="w"),
        counts_of(log.assign(n=times), impressions="n"),
        counts_of(log, {"data": {"negative_keep_rate": 0.25}}),
    ):
        pd.testing.assert_frame_equal(found, expected, atol=1.1e-3)


def test_each_label_is_counted_and_a_text_may_be_part_of_a_key():
    log = small_log()
    log["buy"] = log["click"] * (log.index % 2)
    config = {"features": {"words": {"type": "text"}}}
    found = counts_of(log, config, label=["click", "buy"], counts=[["words", "ad"]])
    plain = log.assign(click=log["buy"], words=log["words"].str.contains("tent"))
    expected = counts_of(plain.drop(columns="buy"), counts=[["words", "ad"]])
    assert found["words+ad:buy_1d"].equals(expected["words+ad:click_1d"])
    assert found["words+ad:buy_1d"].sum() < 0.7 * found["words+ad:click_1d"].sum()


def test_rows_with_no_key_no_time_or_a_mistyped_year_are_not_counted():
    log = small_log()
    odd = log[:3].assign(user=[None, "u1", "u1"], ad=99, at=[START + 86_400, None, 4e9])
    found = counts_of(pd.concat([log, odd], ignore_index=True))
    pd.testing.assert_frame_equal(found[: len(log)], counts_of(log), atol=1.1e-3)
    assert found.iloc[-3].isna().tolist() == [name.startswith("user") for name in found]
    assert found.iloc[-2:].isna().all(axis=None)


@pytest.mark.parametrize(
    ("stretch", "scales"), [(1 / 48, ["1m", "10m", "1h"]), (20, ["1h", "1d", "1w", "30d"])]
)
def test_the_time_scales_come_from_the_log(stretch, scales):
    log = small_log()
    names = counts_of(log.assign(at=START + (log["at"] - START - 6 * 86_400) * stretch)).columns
    assert [name[9:] for name in names if name.startswith("ad:shown_")] == scales


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        (small_log().drop(columns="at"), {"time": None}, "name its column with --time"),
        (small_log(), {"item": None, "user": None}, "name an --item or a --user"),
        (small_log(), {"counts": [["advertiser"]]}, "no column 'advertiser'"),
        (small_log().assign(at=START), {}, "span more than the delay"),
    ],
)
def test_what_cannot_be_counted_is_refused(log, flags, message):
    with pytest.raises((ConfigError, DataError), match=message):
        counts_of(log, **flags)


def test_shuffled_labels_teach_nothing(tmp_path):
    log = small_log(60_000)
    is_earlier = log["at"] < START + 4 * 86_400
    crossrank.train(log[is_earlier], tmp_path / "model", config=QUICK, **ROLES)
    found = crossrank.evaluate(tmp_path / "model", log[~is_earlier])
    assert found["auc"] == pytest.approx(0.5, abs=0.015)
    # The version's own counts hold the labels of its log's rows, which must not be given them.
    own = log[is_earlier].reset_index(drop=True)
    as_trained = crossrank.evaluate(tmp_path / "model", own.join(counts_of(own)))
    assert crossrank.evaluate(tmp_path / "model", own) == as_trained


def test_the_sorter_sorts_more_than_its_memory():
    random, dtype = np.random.default_rng(0), np.dtype([("by", "f8"), ("row", "i8")])
    records, sorter = np.zeros(10_000, dtype), Sorter(dtype, "by", memory_bytes=16 * 500)
    records["by"], records["row"] = random.integers(50, size=10_000), np.arange(10_000)
    for part in np.array_split(records, 37):
        sorter.add(part)
    found = np.concatenate(list(sorter.chunks(300)))
    assert found["by"].tolist() == sorted(records["by"])
    assert np.array_equal(found[np.argsort(found["row"])], records)


@pytest.mark.parametrize(
    ("ignored", "gain", "unfed_loss"),
    # Better ads go higher, so a logged position tells most of what their counts can. The model
    # shares the credit between the two, and with the counts gone it trails one that never had them.
    [(["position"], 0.01, 1.005), ([], 0.001, 1.015)],
    ids=["without a position", "with a position"],
)
def test_counts_know_new_ads_and_without_them_the_model_stays_calibrated(
    counted, tmp_path, capsys, ignored, gain, unfed_loss
):
    config = CONFIG | {"features": {}, "train": {"trials": 1}}
    roles = {"user": "user_id", "time": "shown_at", "ignore": ignored}
    later, found = pd.read_parquet(counted / "later.parquet"), []
    for counts in (False, True):
        model = tmp_path / str(counts)
        crossrank.train(counted / "week.parquet", model, config=config, counts=counts, **roles)
        assert ("--counts" in capsys.readouterr().err) != counts
        found.append(crossrank.evaluate(model, later))
    plain, fed = found
    assert fed["logloss"] < plain["logloss"] - gain
    names = crossrank.Ranker.load(model)._servable.signature.counted
    unfed = crossrank.evaluate(model, later.assign(**dict.fromkeys(names, np.nan)))
    assert unfed["calibration"] == pytest.approx(1, abs=0.1)
    assert unfed["logloss"] < plain["logloss"] * unfed_loss
