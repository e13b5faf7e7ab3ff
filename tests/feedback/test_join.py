"""The loop: rank, send feedback, join, and train again."""

import json

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from tests.feedback.events import USER, event, logged, send, served_counts, shown_and_clicked
from tests.harness import Server, run, wait_for

CONTEXT = ["query", "device", "segment", "user_id", "shown_at"]
QUICK = {"train": {"trials": 1, "max_epochs": 2}}


def join(folder, store, out, *flags):
    return json.loads(
        run("join", folder, "--feedback", store, "--out", out, "--json", *flags).stdout
    )


def replay(server, log, context_names=CONTEXT, labels=("click",)):
    """Rank each request of a log, and report its candidates as they were shown and clicked."""
    log = json.loads(log.to_json(orient="records", date_format="iso"))
    for start in range(0, len(log), 5):
        rows = sorted(log[start : start + 5], key=lambda row: row["position"])
        context = {name: rows[0][name] for name in context_names}
        ads = [
            {"id": row["ad_id"]} | {n: row[n] for n in ("title", "advertiser", "price", "tags")}
            for row in rows
        ]
        answer = server.rank({"context": context, "candidates": ads})
        shown = sorted(answer["results"], key=lambda result: result["index"])
        about = {"request_id": answer["request_id"], "context": context}
        events = [about | {"event": "shown", "candidates": shown}]
        for name in labels:
            events.append(
                about | {"event": name, "candidates": [r["ad_id"] for r in rows if r[name]]}
            )
        send(server, events)


def test_the_joined_log_is_what_was_served_and_trains_with_no_flags(counted, own_counted, tmp_path):
    day = pd.read_parquet(counted / "later.parquet")[:4000]
    log, store, out = tmp_path / "log", tmp_path / "events", tmp_path / "day.parquet"
    with Server(
        own_counted, "--request-log", log, "--feedback", store, "--precision", "fp32"
    ) as server:
        replay(server, day)
        wait_for(lambda: len(logged(log)) == len(day))
        report = join(log, store, out)
        assert (report["rows"], report["rows_with_click"]) == (len(day), day["click"].sum())
        joined, expected = pd.read_parquet(out), day.sort_values(["request_id", "position"])
        for name in ("ad_id", "user_id", "position", "click", "price", "shown_at"):
            assert joined[name].astype(expected[name].dtype).tolist() == expected[name].tolist()
        ranker = crossrank.Ranker.load(own_counted, precision="fp32")
        assert joined["ad_id:shown_1d"].notna().all()
        for rows in (out, log):
            assert ranker.score(rows) == pytest.approx(joined["served_probability"], abs=1e-6)
        assert "gauc" in crossrank.evaluate(own_counted, out)

        ad = day["ad_id"].iloc[-1]
        send(server, event("unmatched", "shown", [ad]))
        before, first = (
            shown_and_clicked(served_counts(server, log, ad)),
            Manifest.read(ranker._servable.version.folder),
        )
        join(log, store, tmp_path / "day.csv")
        for data, warm in ((out, True), (tmp_path / "day.csv", False)):
            version = crossrank.train(
                data, own_counted, config=QUICK, warm_start=warm, promote=False
            ).version
            new = Manifest.read(own_counted / version)
            assert (new.counting, new.signature.counted.keys()) == (
                first.counting,
                first.signature.counted.keys(),
            )
            assert new.signature.inputs().keys() == first.signature.inputs().keys()
            run("promote", own_counted, version)
            wait_for(lambda v=version: server.http.get("/model").json()["version"] == v)
            line = served_counts(server, log, ad)
            assert (line["ad_id:shown_1w"], line["ad_id:click_1w"]) == before
    # With no snapshot, the version's own counts hold the joined rows, and the events the rest.
    for snapshot in store.glob(".state/counts-*"):
        snapshot.unlink()
    with Server(own_counted, "--request-log", log, "--feedback", store) as server:
        line = served_counts(server, log, ad)
        assert (line["ad_id:shown_1w"], line["ad_id:click_1w"]) == before


def test_it_holds_back_open_requests_and_reports_what_it_cannot_match(counted, store, tmp_path):
    log, out, long_ago = tmp_path / "log", tmp_path / "out.parquet", "2020-01-01T00:00Z"
    with Server(counted / "model", "--request-log", log, "--feedback", store) as server:

        def rank(request_id, **context):
            body = {
                "context": USER | context,
                "candidates": [{"id": each} for each in (7, "b", "c", "d")],
            }
            server.http.post("/rank", json=body, headers={"X-Request-Id": request_id})

        for request_id in ("closed", "closed", "never shown"):  # the first was sent twice
            rank(request_id, shown_at=long_ago)
        rank("open")
        send(server, event("closed", "click", ["b", "d"]))
        send(server, [event("closed", "shown", ["c", "7"])] * 2)
        send(server, event("closed", "shown", ["7", {"id": "b", "position": 4}]))
        send(server, [event("open", "shown", ["b"]), event("unknown", "shown", ["b", "c"])])
    with next(log.iterdir()).open("a") as file:
        file.write('{"cut short by a kill')
    assert join(log, store, out) == {
        "rows": 3,
        "requests": 1,
        "requests_held_back": 1,
        "rows_with_click": 1,
        "events_matching_no_request": 2,
        "events_without_an_impression": 1,
    }
    rows = pd.read_parquet(out)[["request_id", "ad_id", "position", "click"]].to_numpy().tolist()
    assert rows == [["closed", "7", "1", 0], ["closed", "b", "4", 1], ["closed", "c", "0", 0]]
    assert join(log, store, out, "--window", "0s")["rows"] == 4
    assert join(log, store, out, "--until", "2021-01-01")["rows"] == len(pd.read_parquet(out)) == 0
    failed = run("join", log, "--feedback", tmp_path / "other", "--out", out, status=1)
    assert "knows none of this request log's versions" in failed.stderr


def test_a_log_with_weights_two_labels_and_dropped_rows_comes_round_too(counted, tmp_path):
    """It has no counts, no time and no group, and its position is ignored."""
    week = pd.read_parquet(counted / "week.parquet")[:9000]
    week["buy"] = week["click"] * (np.arange(len(week)) % 2)
    first = (
        week[:6000]
        .drop(columns=["shown_at", "request_id", "user_id"])
        .assign(w=np.arange(6000) % 3 + 1)
    )
    data = {"label": ["click", "buy"], "item": "ad_id", "weight": "w", "ignore": ["position"]}
    model, log, store, out = (tmp_path / name for name in ("model", "log", "events", "day.parquet"))
    crossrank.train(first, model, config=QUICK | {"data": data | {"negative_keep_rate": 0.8}})
    with Server(model, "--request-log", log, "--feedback", store) as server:
        replay(server, week[6000:], CONTEXT[:3], ["click", "buy"])
        for name in ("click", "buy"):
            assert server.metric("observed_clicks_total", label=name) == week[name][6000:].sum()
    assert join(log, store, out, "--window", "0")["rows_with_buy"] == week["buy"][6000:].sum()
    for warm in (True, False):
        version = crossrank.train(out, model, config=QUICK, warm_start=warm, promote=False).version
        manifest = Manifest.read(ModelDirectory(model).bundle(version))
        assert manifest.config.data.negative_keep_rate == 1
        assert not [
            each.name for each in manifest.features if each.name.startswith(("served", "pos"))
        ]
