"""What events do to the counts, through `Ranker`."""

import time

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.errors import RequestError
from crossrank_service.feedback.counter import Counter, Events
from crossrank_service.feedback.decay import LATEST
from crossrank_service.feedback.table import slot_of
from crossrank_service.quality import log_loss
from tests.feedback.events import USER, counts_in, event
from tests.harness import by_index


@pytest.fixture
def ranker(counted):
    return crossrank.Ranker.load(counted / "model", precision="fp32")


@pytest.fixture
def end(ranker):
    return float(ranker._servable.counter.counts.feed[LATEST])


def test_a_replay_gives_what_evaluate_does(counted, ranker):
    log = pd.read_parquet(counted / "later.parquet")[:5000]
    waiting, scores = [], []
    for request_id, rows in log.groupby("request_id"):
        context = rows.iloc[0][["query", "device", "segment", "user_id", "shown_at"]].to_dict()
        while waiting and waiting[0][0] <= context["shown_at"] - pd.Timedelta("1min"):
            ranker.feedback(waiting.pop(0)[1])
        ads = rows[["ad_id", "title", "advertiser", "price", "tags"]].to_dict("records")
        scores += by_index(ranker.rank(context, ads))
        ids = [{"id": ad} for ad in rows["ad_id"]], rows["ad_id"][rows["click"] > 0].tolist()
        events = [
            {"request_id": request_id, "event": kind, "context": context, "candidates": each}
            for kind, each in zip(("shown", "click"), ids, strict=True)
        ]
        waiting.append((context["shown_at"], events))
    found = crossrank.evaluate(counted / "model", log.assign(position=0), precision="fp32")
    clicks = log["click"].to_numpy()
    assert log_loss(clicks, 1 - clicks, np.array(scores)) == pytest.approx(
        found["logloss"], abs=1e-5
    )


def test_events_twice_late_or_in_any_order_count_the_same(counted, ranker, end):
    events = [event(f"r{at}", "shown", ["new", "a1"], end + 100 * at) for at in range(1, 30)]
    events += [event(f"r{at}", "click", ["new"], end + 100 * at + 5) for at in range(1, 30, 3)]
    ranker.feedback(events)
    other = crossrank.Ranker.load(counted / "model")
    for at in np.random.default_rng(0).permutation(3 * len(events)):
        other.feedback(events[at % len(events)])
    other.feedback(event("r1", "shown", {"id": ["a1", "new"]}, end + 2000))
    expected = counts_in(ranker, "new", end + 3000)
    assert counts_in(other, "new", end + 3000) == pytest.approx(expected)
    assert expected["user_id+ad_id:shown_1w"] == pytest.approx(29, rel=0.01)
    assert expected["ad_id:click_1w"] == pytest.approx(10, rel=0.01)
    assert (expected["ad_id:since_first"], expected["ad_id:since_last"]) == (2900, 100)


def test_what_the_log_holds_is_not_counted_again(counted, ranker, end):
    row = pd.read_parquet(counted / "week.parquet").query("click == 1").iloc[-1]
    before = counts_in(ranker, row["ad_id"], end + 60)
    ranker.feedback(event("old", "shown", [row["ad_id"]], end - 100))
    ranker.feedback(event("older", "shown", [row["ad_id"]], "1969-12-31"))
    late_click = event(int(row["request_id"]), "click", [row["ad_id"]], end + 30)
    late_click["context"]["user_id"] = row["user_id"]
    ranker.feedback(late_click)
    assert counts_in(ranker, row["ad_id"], end + 60) == before


def test_counts_are_missing_without_recent_feedback_and_return_with_it(ranker, end):
    def absent(when):
        return ranker.rank(USER | {"shown_at": when}, [{"id": "a1"}])["absent"]

    assert "counts" not in absent(end + 60)
    assert "absent" not in ranker.rank(**ranker.example)
    for when in (end + 86_400, end - 86_400, None):
        assert "counts" in absent(when)
        assert np.isnan(list(counts_in(ranker, "a1", when).values())).all()
    ranker.feedback(event("r", "shown", ["a1"]))
    assert "counts" not in absent(time.time())


def test_counts_are_missing_while_impressions_come_and_clicks_do_not(ranker, end):
    ads = [f"a{at}" for at in range(100)]
    ranker.feedback([event(at, "shown", ads, end + 60 * at) for at in range(1, 60)])
    assert np.isnan(counts_in(ranker, "a1", end + 3600)["ad_id:shown_1h"])
    ranker.feedback(event(59, "click", ["a1"], end + 3550))
    assert counts_in(ranker, "a1", end + 3600)["ad_id:shown_1h"] > 30


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (
            event("r", "shown", ["new"], "2091-01-01"),
            r"\[1\].context.shown_at: 2091.* is in the future",
        ),
        (event("r", "shown", ["new"], "soon"), r"\[1\].context.shown_at: 'soon' is not a date"),
        (event("r", "shown", ["new"], context={}), r"candidates\[0\].user_id: the model counts by"),
        (event("r", "shown", [{"index": 0}]), r"\[1\].candidates\[0\].ad_id: the model counts by"),
        (event("r", "shown", ["new"], context={"user": 1}), "did you mean 'user_id'"),
        (event("r", "clicked", ["new"]), "expected 'shown' or 'click', not 'clicked'"),
        (event(" ", "shown", ["new"]), "request_id: it is empty"),
        (event("r", "shown", [{"id": "new", "probability": 2}]), "probability: expected"),
        ({"event": "shown", "candidates": []}, "missing required field `request_id`"),
    ],
)
def test_a_wrong_event_is_refused_with_all_of_its_body(ranker, end, wrong, message):
    before = counts_in(ranker, "new", end + 60)
    with pytest.raises(RequestError, match=message):
        ranker.feedback([event("good", "shown", ["new"], end + 1), wrong])
    assert counts_in(ranker, "new", end + 60) == before


def test_an_event_a_little_ahead_counts_as_of_now_and_one_with_no_user_by_its_item(ranker):
    now = time.time()
    ranker.feedback(event("a", "shown", ["new"], now + 1800))
    ranker.feedback(event("b", "shown", ["new"], context={"user_id": None}))
    found = counts_in(ranker, "new", now + 600)
    assert found["ad_id:shown_1h"] == pytest.approx(2 * 0.5 ** (1 / 6), abs=0.01)
    assert found["user_id+ad_id:shown_1w"] == pytest.approx(1, abs=0.01)


def test_a_catalogue_gives_the_keys_that_bare_ids_lack(counted, tmp_path):
    log = pd.read_parquet(counted / "week.parquet")[-8000:]
    columns = ["ad_id", "advertiser", "title", "price", "tags"]
    items = log[columns].drop_duplicates("ad_id")
    keys = [["advertiser"], ["title", "device"]]
    config = {"data": {"counts": keys}, "train": {"trials": 1, "max_epochs": 1}}
    roles = {"label": "click", "item": "ad_id", "time": "shown_at", "context": ["device"]}
    crossrank.train(
        log.drop(columns=columns[1:]), tmp_path / "m", config=config, catalog=items, **roles
    )
    by_id, spelled_out = (
        crossrank.Ranker.load(tmp_path / "m", catalog=items),
        crossrank.Ranker.load(tmp_path / "m"),
    )
    ads, context = items[:20], {"device": "mobile"}
    before = by_index(by_id.rank(context, ads["ad_id"].tolist()))
    for ranker, candidates in (
        (by_id, ads["ad_id"].tolist()),
        (spelled_out, ads.to_dict("records")),
    ):
        ranker.feedback(
            {"request_id": 1, "event": "shown", "context": context, "candidates": candidates}
        )
    after = by_index(by_id.rank(context, ads["ad_id"].tolist()))
    assert after == pytest.approx(
        by_index(spelled_out.rank(context, ads.to_dict("records"))), abs=1e-4
    )
    assert after != pytest.approx(before, abs=1e-4)


def test_at_its_limit_it_drops_the_keys_that_have_decayed_most(ranker, end):
    counter, limit = Counter(ranker._servable.signature), 1 << 20
    keys = np.random.default_rng(0).integers(2, 2**62, size=(40, 1000, 1))
    for day, hashes in enumerate(keys):
        counter.counts = counter.counts.with_room(1000, 1000, limit)
        zeros = np.zeros(1000, np.int64)
        counter.add(
            Events(np.full(1000, end + 86_400 * day), zeros, hashes, hashes[:, 0].copy(), zeros)
        )
    assert 0.99 * limit < counter.counts.words.nbytes <= limit
    table = counter.counts.keys
    kept = np.array([[slot_of(table.hashes, key) >= 0 for key in day[:, 0]] for day in keys]).mean(
        axis=1
    )
    assert kept[-5:].min() > 0.99
    assert kept[:20].max() < 0.01
    smaller = counter.counts.with_room(0, 0, limit // 4).keys
    assert np.mean([slot_of(smaller.hashes, key) >= 0 for key in keys[-1, :, 0]]) > 0.95


def test_a_key_in_both_places_is_refused_as_in_a_request(ranker, end):
    with pytest.raises(RequestError, match=r"candidates\[1\].user_id: .* give it in one place"):
        ranker.feedback(event("r", "shown", ["a1", {"id": "a2", "user_id": "other"}], end + 9))
