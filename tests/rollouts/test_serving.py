"""A shadow and a canary in a running server."""

import json
import shutil
from contextlib import ExitStack

import pandas as pd
import pytest

import crossrank
from crossrank_export.dataset.synthetic import CONFIG
from crossrank_service.model.directory import ModelDirectory
from tests.feedback.events import event, logged, send
from tests.feedback.test_join import join, replay
from tests.harness import (
    Server,
    Wire,
    add_version,
    by_index,
    clients,
    damage,
    run,
    shifted,
    wait_for,
    write_rows,
)


@pytest.fixture
def with_users(counted, tmp_path):
    return shutil.copytree(counted / "model", tmp_path / "model")


def has(server, **roles):
    """Wait until every worker has just these versions."""

    def holds():
        found = (server.metric("model_info", role=r, version=v) for r, v in roles.items())
        return all(found) and server.metric("model_info") == len(roles)

    wait_for(holds)


def version_for(server, user=None, request_id=None):
    headers = {"X-Request-Id": request_id} if request_id else {}
    body = {"context": {"user_id": user}, "candidates": [{}]}
    return server.http.post("/rank", json=body, headers=headers).json()["version"]


def test_no_request_is_lost_at_any_step_and_two_replicas_agree(with_users, tmp_path):
    directory = ModelDirectory(with_users)
    old, new = directory.live(), add_version(with_users, shift=1)
    catalog = write_rows(tmp_path / "items.csv", [{"ad_id": f"a{n}", "price": n} for n in range(9)])
    context = {"shown_at": "2030-01-01T00:00:00Z"}
    requests = [
        {"context": context | {"user_id": f"u{n}"}, "candidates": ["a1", "a2"]} for n in range(60)
    ]
    flags = (
        "--catalog",
        catalog,
        "--feedback",
        tmp_path / "events",
        "--request-log",
        tmp_path / "log",
    )
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(with_users, *flags, "--workers", n)) for n in (1, 2)]
        before = {each["context"]["user_id"]: by_index(servers[0].rank(each)) for each in requests}
        exchanges = [stack.enter_context(clients(each, requests, count=2)) for each in servers]
        for command, roles in [
            (["promote", new, "--shadow"], {"live": old, "shadow": new}),
            (["promote", new, "--share", 0.3], {"live": old, "canary": new}),
            (["promote", new], {"live": new}),
            (["rollback"], {"live": old}),
        ]:
            run(command[0], with_users, *command[1:])
            for server in servers:
                has(server, **roles)
            if "shadow" in roles:
                assert {r.json()["version"] for each in exchanges for _, r in each[:]} == {old}
            if "canary" in roles:
                wait_for(
                    lambda: sum(e["role"] == "canary" for e in servers[1].logged("serving")) == 2
                )
                met = [[version_for(each, f"u{n}") for n in range(300)] for each in servers]
                assert met[0] == met[1]
                assert 50 < met[0].count(new) < 130
    for request, response in (pair for each in exchanges for pair in each):
        answer = response.raise_for_status().json()
        expected = shifted(before[request["context"]["user_id"]], answer["version"] == new)
        assert by_index(answer) == pytest.approx(expected, abs=1e-4)


def test_a_user_meets_one_version_by_every_route_and_keeps_it_as_the_share_grows(with_users):
    directory = ModelDirectory(with_users)
    old, new = directory.live(), add_version(with_users)
    directory.try_out(new, share=0.2)

    def infer(path="", user=None, **more):
        inputs = [{"name": "user_id", "shape": [1], "datatype": "BYTES", "data": [user or ""]}]
        return server.http.post(f"/v2/models/model{path}/infer", json={"inputs": inputs, **more})

    with Server(with_users) as server:
        first = [version_for(server, user) for user in range(200)]
        assert first == [version_for(server, str(user), "same") for user in range(200)]
        assert first == [infer(user=str(user)).json()["model_version"] for user in range(200)]
        by_id = [version_for(server, None, f"r{n}") for n in range(200)]
        assert by_id == [infer(id=f"r{n}").json()["model_version"] for n in range(200)]
        assert set(first) == set(by_id) == {old, new}
        met = 3 * first.count(new) + 2 * by_id.count(new)
        assert server.metric("requests_total", version=new, status="200") == met
        assert server.metric("candidates_total", version=old) == 1000 - met

        assert server.http.get("/v2/models/model").json()["versions"] == [old, new]
        for version in (old, new):
            assert infer(f"/versions/{version}", "u1").json()["model_version"] == version
            assert server.http.get(f"/v2/models/model/versions/{version}/ready").is_success
        assert infer("/versions/1").status_code == 404

        directory.try_out(new, share=0.6)
        wait_for(lambda: server.http.get("/model").json()["canary"]["share"] == 0.6)
        later = [version_for(server, user) for user in range(200)]
        assert (new, old) not in zip(first, later, strict=True)
        assert later.count(new) > first.count(new)
        directory.try_out(new, share=0)
        has(server, live=old)


def test_a_trial_that_cannot_load_or_be_read_leaves_the_live_version_serving(own_model):
    directory = ModelDirectory(own_model)
    live, canary, shadow = directory.live(), add_version(own_model), add_version(own_model)
    directory.try_out(canary, share=1)
    directory.try_out(shadow, as_shadow=True)
    for version in (canary, shadow):
        damage(own_model / version, "half-copied")
    with Server(own_model) as server:
        assert server.logged("canary refused")
        assert server.logged("shadow refused")
        assert server.rank({"candidates": [{}]})["version"] == live
        shutil.copy(own_model / live / "vocabulary.npy", own_model / canary)
        has(server, live=live, canary=canary)
        (own_model / "ROLLOUT").write_text('{"canary": ')
        wait_for(lambda: server.logged("rollout refused"))
        assert server.rank({"candidates": [{}]})["version"] == canary


def test_a_shadow_gives_way_to_requests_and_its_failures_reach_nobody(own_model, ads, tmp_path):
    log = pd.read_csv(ads / "test.csv")[["click", "price"]].assign(device=lambda f: f["price"] % 7)
    config = {"train": {"trials": 1, "max_epochs": 1}}
    shadow = crossrank.train(log, tmp_path / "other", label="click", config=config).version
    shutil.copytree(tmp_path / "other" / shadow, own_model / shadow)
    ModelDirectory(own_model).try_out(shadow, as_shadow=True)

    def outcomes():
        names = "scored", "dropped", "failed"
        return [server.metric("shadow_requests_total", outcome=each) for each in names]

    with Server(own_model) as server:
        server.rank({"candidates": [{"device": "mobile"}]})  # which is a number to the shadow
        server.rank({"candidates": [{"price": 5}] * 300})
        wait_for(lambda: outcomes() == [1, 0, 1])
        assert server.metric("candidates_total") == 301
        assert server.metric("shadow_probability_count", version=shadow) == 300
        assert server.http.get(f"/v2/models/model/versions/{shadow}").status_code == 404

        body = json.dumps({"candidates": [{"price": 5}]}).encode().ljust(5 << 20)
        with Wire(server) as wire:
            assert wire.send(Wire.request(body)).response()[0] == 200
        assert outcomes() == [1, 1, 1]


def test_a_trial_with_other_counts_gets_feedback_and_leaves_the_live_counts_alone(
    with_users, counted, tmp_path
):
    data = CONFIG["data"] | {"time": "shown_at", "counts": [["ad_id"]]}
    config = CONFIG | {"data": data, "train": {"trials": 1, "max_epochs": 1}}
    week, directory = pd.read_parquet(counted / "later.parquet")[:8000], ModelDirectory(with_users)
    other = crossrank.train(week, with_users, config=config, promote=False).version
    same = add_version(with_users)
    with Server(
        with_users, "--feedback", tmp_path / "e", "--request-log", tmp_path / "log"
    ) as server:
        send(server, event("r0", "shown", ["fresh"]))
        for number, shadow in enumerate((other, same), 2):
            directory.try_out(shadow, as_shadow=True)
            has(server, live=directory.live(), shadow=shadow)
            send(server, event(f"r{number}", "shown", ["fresh"]))

            def counts(number=number, shadow=shadow):
                server.rank({"candidates": [{"id": "fresh"}]})
                lines = logged(tmp_path / "log")
                seen = {(e["served_version"], round(e["ad_id:shown_1d"] or 0)) for e in lines}
                return {(directory.live(), number), (shadow, number)} <= seen

            wait_for(counts)


def test_an_event_without_a_version_is_the_live_ones_only_while_no_other_answers(
    own_model, tmp_path
):
    directory, canary = ModelDirectory(own_model), add_version(own_model, shift=1)
    live, shown = directory.live(), [{"id": "a1", "probability": 0.25}]
    with Server(own_model, "--feedback", tmp_path / "events") as server:
        send(server, {"request_id": "before", "event": "shown", "candidates": shown})
        directory.try_out(canary, share=0.5)
        has(server, live=live, canary=canary)
        send(server, {"request_id": "during", "event": "shown", "candidates": shown})
        send(server, {"request_id": "during", "event": "click", "candidates": ["a1"]})
        for version, expected in ((live, [0.25, 0]), (canary, [0, 0]), ("other", [0.25, 1])):
            names = "predicted_clicks_total", "observed_clicks_total"
            assert [server.metric(name, version=version) for name in names] == expected


def test_joined_rows_compare_the_canary_and_the_shadow_with_the_live_version(
    with_users, counted, tmp_path
):
    directory, log, out = ModelDirectory(with_users), tmp_path / "log", tmp_path / "day.parquet"
    live, canary, shadow = (
        directory.live(),
        add_version(with_users),
        add_version(with_users, shift=1),
    )
    directory.try_out(canary, share=0.4)
    directory.try_out(shadow, as_shadow=True)
    day = pd.read_parquet(counted / "later.parquet")[:3000]
    with Server(with_users, "--request-log", log, "--feedback", tmp_path / "events") as server:
        replay(server, day)
        wait_for(lambda: server.metric("shadow_requests_total") == len(day) / 5)
        scored = server.metric("shadow_probability_count")
    for file in (out, out.with_suffix(".csv")):
        assert join(log, tmp_path / "events", file)["rows"] == len(day)
    rows = pd.read_parquet(out)
    assert rows["served_shadow_probability"].count() == scored
    assert set(rows.groupby("user_id")["served_version"].nunique()) == {1}

    found = crossrank.compare(with_users, out)
    assert found["unit"] == "user"
    for version, own in rows.groupby("served_version"):
        assert found["versions"][version]["click_rate"] == pytest.approx(own["click"].mean())
        expected = own["served_probability"].sum() / own["click"].sum()
        assert found["versions"][version]["calibration"] == pytest.approx(expected)
    pairs = [(each["version"], each["base"], each["design"]) for each in found["differences"]]
    assert pairs == [(canary, live, "split"), (shadow, live, "shadow"), (shadow, canary, "shadow")]
    assert found["differences"][1]["logloss"]["low"] > 0
    printed = run("compare", with_users, out).stdout
    assert f"{shadow} against {live}, as its shadow" in printed
    assert run("compare", with_users, out.with_suffix(".csv")).stdout == printed
