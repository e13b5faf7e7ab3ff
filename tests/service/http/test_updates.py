"""A running server follows its model directory and its catalogue."""

import shutil

import pytest

from crossrank_service.model.directory import ModelDirectory
from tests.harness import (
    Server,
    add_version,
    by_index,
    clients,
    damage,
    serves,
    shifted,
    wait_for,
    write_rows,
)

ITEM = ("ad_id", "title", "advertiser", "price", "tags")


def test_swaps_under_load_lose_nothing_and_each_answer_is_from_the_version_that_it_names(
    own_model, rows
):
    directory = ModelDirectory(own_model)
    with Server(own_model) as server:
        requests = [{"candidates": rows[:3]}, {"candidates": rows[:700]}]
        first = {len(each["candidates"]): by_index(server.rank(each)) for each in requests}
        shifts = {directory.live(): 0, add_version(own_model, shift=1): 1}
        with clients(server, requests) as exchanges:
            for version in [*shifts] * 3:
                directory.promote(version)
                serves(server, version)
        assert server.metric("model_info", version=version) == server.metric("model_info") == 1
        assert server.metric("model_loads_total", outcome="success") == 6
    answers = [response.raise_for_status().json() for _, response in exchanges]
    assert {answer["version"] for answer in answers} == shifts.keys()
    for answer in answers:
        expected = shifted(first[len(answer["results"])], shifts[answer["version"]])
        assert by_index(answer) == pytest.approx(expected, abs=1e-5)


def test_a_newer_versions_features_are_accepted_before_and_after_it_is_live(own_model):
    directory, request = ModelDirectory(own_model), {"candidates": [{"weather": "rain"}]}
    with Server(own_model) as server:
        assert server.http.post("/rank", json=request).status_code == 422
        old, new = directory.live(), add_version(own_model, columns=["weather"])
        wait_for(lambda: server.http.post("/rank", json=request).status_code == 200)
        with clients(server, [request], count=2) as exchanges:
            for version in (new, old):
                directory.promote(version)
                serves(server, version)
    assert {response.status_code for _, response in exchanges} == {200}


def test_a_bad_version_is_refused_with_its_cause_until_it_is_whole(own_model):
    live = ModelDirectory(own_model).live()
    causes = {
        "truncated": "checksum",
        "altered": "checksum",
        "newer": "newer",
        "half-copied": "No such",
    }
    versions = {how: add_version(own_model) for how in causes}
    with Server(own_model) as server:
        for how, version in versions.items():
            damage(own_model / version, how)
            (own_model / "CURRENT").write_text(version)
            wait_for(lambda v=version: any(v in each["cause"] for each in server.logged("refused")))
            assert causes[how] in server.logged("refused")[-1]["cause"]
            assert server.rank({"candidates": [{}]})["version"] == live
        assert server.metric("model_loads_total", outcome="failure") >= len(causes)
        shutil.copy(own_model / live / "vocabulary.npy", own_model / version)
        serves(server, version)


def test_an_empty_directory_is_unready_until_its_first_version(model, tmp_path):
    with Server(tmp_path, until="/healthz") as server:
        assert server.http.get("/readyz").status_code == 503
        assert server.http.post("/rank", json={"candidates": []}).status_code == 503
        shutil.copytree(model, tmp_path, dirs_exist_ok=True)
        wait_for(lambda: server.answers("/readyz"))


@pytest.fixture
def items(rows):
    return list({row["ad_id"]: {name: row[name] for name in ITEM} for row in rows[:60]}.values())


def test_ids_score_as_their_catalogue_rows_and_sent_values_override(model, ranker, items, tmp_path):
    context, ids = {"query": "best coffee grinder"}, [item["ad_id"] for item in items]
    catalog = write_rows(
        tmp_path / "items.csv", [{k: v for k, v in item.items() if k != "tags"} for item in items]
    )
    items = [item | {"tags": None} for item in items]
    with Server(model, "--catalog", catalog) as server:
        assert server.logged("catalogue loaded")[0]["lacks_features"] == ["tags"]
        for candidates in (ids, {"id": ids}, [{"id": each} for each in ids]):
            answer = server.rank({"context": context, "candidates": candidates})
            assert by_index(answer) == pytest.approx(
                by_index(ranker.rank(context, items)), abs=1e-6
            )
            assert answer["absent"] == ["device", "segment", "tags"]
        assert server.metric("feature_missing_total", feature="tags") == 3 * len(ids)
        assert server.metric("feature_missing_total", feature="title") == 0

        sent = ["gone", {"id": ids[0], "price": 999, "title": None}, {"id": "new", "price": 5}, 17]
        answer = server.rank({"context": context, "candidates": sent})
        whole = [items[0] | {"price": 999, "title": None}, {"id": "new", "price": 5}]
        assert answer["unknown"] == ["gone", 17]
        assert {each["index"]: each["id"] for each in answer["results"]} == {1: ids[0], 2: "new"}
        assert by_index(answer) == pytest.approx(by_index(ranker.rank(context, whole)), abs=1e-6)
        assert server.rank({"candidates": ["gone"]})["results"] == []


def test_a_catalogue_is_reloaded_and_a_bad_one_leaves_the_old_even_for_a_new_model(
    own_model, items, tmp_path
):
    catalog, request = (
        write_rows(tmp_path / "items.csv", items[:1]),
        {"candidates": [items[1]["ad_id"]]},
    )
    with Server(own_model, "--catalog", catalog, "--workers", 2) as server:
        wait_for(lambda: len(server.logged("serving")) == 2)
        assert server.rank(request)["results"] == []
        write_rows(tmp_path / "next.csv", items).replace(catalog)
        before = wait_for(lambda: by_index(server.rank(request)))

        write_rows(tmp_path / "next.csv", items[:1] * 2).replace(catalog)
        assert (
            "the same 'ad_id'" in wait_for(lambda: server.logged("catalogue refused"))[0]["cause"]
        )
        version = add_version(own_model, shift=1)
        ModelDirectory(own_model).promote(version)
        serves(server, version)
        assert by_index(server.rank(request)) == pytest.approx(shifted(before, 1), abs=1e-5)
