"""Explanations: they add up, never vary, keep to their limits, and find what was planted."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_export.dataset.synthetic import SyntheticAds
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


def test_they_recover_the_planted_effects(ranker):
    def part(names, context=None, **ad):
        return sum(contributions(ranker, context or {}, ad)[name] for name in names.split())

    on_topic, off_topic = (
        part("query title", title=t) for t in ("new camping tent", "new baby crib")
    )
    assert on_topic - off_topic == pytest.approx(2, abs=0.5)
    assert part("tags", tags=["sale"]) - part("tags", tags=["eco"]) == pytest.approx(0.4, abs=0.25)
    slopes = [
        part("segment price", {"segment": each}, price=90)
        - part("segment price", {"segment": each}, price=22)
        for each in ("thrifty", "lavish")
    ]
    assert slopes == pytest.approx([-1, 1], abs=0.45)
    advertisers = ["acme", "borealis", "cobalt", "dune", "ember", "fjord", "granite", "helix"]
    cells = itertools.product(["mobile", "desktop", "tablet"], advertisers)
    fits = [part("device advertiser", {"device": d}, advertiser=a) for d, a in cells]
    assert np.corrcoef(fits, SyntheticAds()._device_fit.ravel())[0, 1] > 0.85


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
