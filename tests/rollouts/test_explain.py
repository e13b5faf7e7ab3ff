"""Explanations: they add up, never vary, keep to their limits, and find what was planted."""

import json

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_export.dataset.synthetic import _ADVERTISERS, _DEVICES, _SEGMENTS, SyntheticAds
from crossrank_service.model.explainer import _design
from tests.feedback.events import send
from tests.harness import Server, logit, without_id, write_rows

CONTEXT = {"query": "best camping stove", "device": "mobile", "segment": "regular"}
AD = {"title": "new camping tent", "advertiser": "acme", "price": 45, "tags": ["eco"]}


def contributions(ranker, context, ad):
    return ranker.rank(CONTEXT | context, [AD | ad], explain=True)["results"][0]["contributions"]


def test_they_add_up_and_are_the_same_from_the_server_in_any_company(server, ranker):
    ads = [AD | {"id": f"a{n}", "price": 10 + n} for n in range(80)]
    request = {"context": CONTEXT, "candidates": ads, "top_k": 4}
    before = server.metric("candidates_total")
    answer = server.rank(request | {"explain": True})
    assert server.metric("candidates_total") - before == len(ads)
    assert without_id(answer) == without_id(ranker.rank(**request, explain=True))
    for result, plain in zip(answer["results"], server.rank(request)["results"], strict=True):
        assert plain.items() < result.items()
        total = result["baseline"] + sum(result["contributions"].values())
        assert total == pytest.approx(logit(result["probability"]), abs=1e-9)
        alone = contributions(ranker, {}, ads[result["index"]])
        assert alone == pytest.approx(result["contributions"], abs=1e-2)
        assert alone.keys() == {*CONTEXT, *AD, "ad_id"}
    nothing = ranker.rank({}, [{}])["results"][0]["probability"]
    assert result["baseline"] == pytest.approx(logit(nothing), abs=1e-4)


def test_a_missing_value_adds_nothing_and_unknown_ones_are_named(ranker):
    ad = AD | {"id": "never seen", "advertiser": "newcomer", "price": None}
    (result,) = ranker.rank({"device": "fridge"}, [ad], explain=True)["results"]
    assert sorted(result["unknown_features"]) == ["ad_id", "advertiser", "device"]
    assert [result["contributions"][name] for name in ("price", "query", "segment")] == [0, 0, 0]


@pytest.mark.parametrize("count", [1, 4, 9, 10, 40, 300])
def test_effects_of_one_feature_and_of_pairs_are_shared_out_exactly(count):
    random, design = np.random.default_rng(0), _design(count)
    own, pairs = random.normal(size=count), np.triu(random.normal(size=(count, count)), 1)
    values = design.subsets @ own + (design.subsets @ pairs * design.subsets).sum(axis=1)
    found = np.bincount(
        design.added, design.weights * (values[design.after] - values[design.before])
    )
    assert found == pytest.approx(own + (pairs + pairs.T).sum(axis=1) / 2)


def test_they_recover_the_planted_effects(ranker, ads):
    rows = pd.read_csv(ads / "test.csv", usecols=[*CONTEXT, *AD, "ad_id"], keep_default_na=False)
    rows = rows[:600]
    found = pd.DataFrame(
        ranker.rank({}, [row], explain=True)["results"][0]["contributions"]
        for row in rows.to_dict("records")
    )
    fits = pd.DataFrame(SyntheticAds()._device_fit, _DEVICES, _ADVERTISERS).stack()
    topics = [rows[name].str.split().str[1] for name in ("query", "title")]
    planted = {
        ("query", "title"): 2.0 * (topics[0] == topics[1]),
        ("device", "advertiser"): fits[list(zip(rows["device"], rows["advertiser"], strict=True))],
        ("segment", "price"): 0.7
        * (rows["segment"].map(_SEGMENTS.index) - 1)
        * (np.log(rows["price"]) - 3.8),
    }
    for pair, effect in planted.items():
        for other in planted:
            alike = np.corrcoef(effect, found[list(other)].sum(axis=1))[0, 1]
            assert alike > 0.85 if other == pair else abs(alike) < 0.25
        # A model learns less than the whole of each, and credits some to the ad's id.
        assert 0.5 < np.polyfit(effect, found[list(pair)].sum(axis=1), 1)[0] < 1.1
    on_sale = rows["tags"].str.contains("sale")
    assert found["tags"][on_sale].mean() > found["tags"][~on_sale].mean()


def test_by_id_with_counts_they_are_as_with_features_and_can_be_sent_back(counted, tmp_path):
    model, context = counted / "model", CONTEXT | {"user_id": "u1", "shown_at": 1.77e9}
    catalog = write_rows(tmp_path / "items.csv", [{"ad_id": "a1", **AD, "tags": "eco"}])
    (expected,) = crossrank.Ranker.load(model).rank(context, [AD | {"id": "a1"}], explain=True)[
        "results"
    ]
    assert expected["contributions"]["counts"]
    with Server(model, "--catalog", catalog, "--feedback", tmp_path / "events") as server:
        answer = server.rank({"context": context, "candidates": ["gone", "a1"], "explain": True})
        assert answer["results"][0]["contributions"] == pytest.approx(
            expected["contributions"], abs=1e-3
        )
        about = {"request_id": "r", "event": "shown", "context": context}
        send(server, about | {"candidates": answer["results"]})


def test_too_much_to_explain_is_refused(server):
    def post(**request):
        return server.http.post("/rank", content=json.dumps(request | {"explain": True}))

    assert "set top_k" in post(candidates=[AD] * 101).json()["detail"]
    assert len(post(candidates=[AD] * 2000, top_k=100).json()["results"]) == 100
    assert post(context={"query": "tent " * 3000}, candidates=[AD] * 100).status_code == 413
    assert (
        post(candidates=[]).json()["results"]
        == post(candidates=[AD], top_k=0).json()["results"]
        == []
    )


def test_a_model_of_one_feature_and_no_context_is_explained(ads, tmp_path):
    log = pd.read_csv(ads / "test.csv")[["click", "advertiser"]]
    crossrank.train(log, tmp_path, label="click", config={"train": {"trials": 1, "max_epochs": 1}})
    (result,) = crossrank.Ranker.load(tmp_path).rank({}, [{"advertiser": "acme"}], explain=True)[
        "results"
    ]
    total = result["baseline"] + result["contributions"]["advertiser"]
    assert total == pytest.approx(logit(result["probability"]))
