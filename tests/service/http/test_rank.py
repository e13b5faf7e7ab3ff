"""POST /rank: its forms, its answers and its refusals."""
# ruff: noqa: E501

import json

import pytest

from tests.harness import Server, by_index, clients, read_rows, run, wait_for, without_id

CONTEXT = ("query", "device", "segment")
OWN = ("ad_id", "title", "advertiser", "price", "tags")


def pick(row, names):
    return {name: row[name] for name in names}


def split(rows):
    return {"context": pick(rows[0], CONTEXT), "candidates": [pick(row, OWN) for row in rows]}


@pytest.mark.parametrize(("precision", "rounding"), [("fp32", 1e-5), ("int8", 1e-4)])
def test_the_same_values_score_alike_in_every_form_alone_and_under_load(
    ads, model, rows, tmp_path, precision, rounding
):
    run("score", model, ads / "test.csv", "--out", tmp_path / "out.csv", "--precision", precision)
    scored = read_rows(tmp_path / "out.csv", len(rows))
    assert [pick(row, rows[0]) for row in scored] == rows
    expected = [float(row["probability"]) for row in scored]
    typed = [row | {"price": float(row["price"]), "tags": row["tags"].split("|")} for row in rows]
    forms = [
        ({"candidates": rows}, expected),
        ({"candidates": {name: [row[name] for row in typed] for name in rows[0]}}, expected),
        ({"context": pick(rows[7], CONTEXT + OWN), "candidates": [{}]}, expected[7:8]),
        *((split(typed[at : at + 5]), expected[at : at + 5]) for at in range(0, 50, 5)),
    ]
    with Server(model, "--precision", precision) as server:
        assert server.http.get("/model").json()["precision"] == precision
        for request, wanted in forms:
            assert by_index(server.rank(request)) == pytest.approx(wanted, abs=rounding)
        with clients(server, [request for request, _ in forms], count=6) as exchanges:
            wait_for(lambda: len(exchanges) > 150)
    for request, response in exchanges:
        wanted = next(wanted for each, wanted in forms if each is request)
        assert by_index(response.json()) == pytest.approx(wanted, abs=rounding)


def test_results_are_best_first_with_ties_by_index_and_cut_at_top_k(server, rows):
    request = split(rows[:5] * 2)
    results = server.rank(request)["results"]
    assert results == sorted(results, key=lambda each: (-each["probability"], each["index"]))
    assert [each["index"] + 5 for each in results[::2]] == [each["index"] for each in results[1::2]]
    assert server.rank(request | {"top_k": 3})["results"] == results[:3]
    assert server.rank(request | {"top_k": 0})["results"] == []


def test_an_id_supplies_the_item_and_comes_back_as_sent(server):
    ids = ["a7", 7, 7.0, 10**30, "鞋", None]
    results = server.rank({"candidates": [{"id": each} for each in ids] + [{"ad_id": "a7"}]})
    *echoed, named = sorted(results["results"], key=lambda each: each["index"])
    assert [repr(each["id"]) for each in echoed] == list(map(repr, ids))
    assert named == {"index": 6, "probability": echoed[0]["probability"]}
    assert len({echoed[at]["probability"] for at in (0, 1, 5)}) == 3  # known, unknown, missing


@pytest.mark.parametrize("candidates", [[], {}, {"price": []}])
def test_no_candidates_give_no_results(server, candidates):
    assert server.rank({"candidates": candidates}).keys() == {"version", "request_id", "results"}
    assert server.rank({"candidates": candidates})["results"] == []


def test_features_that_the_whole_request_leaves_out_are_missing_and_listed(server, rows):
    request = split(rows[:2])
    assert "absent" not in server.rank(request)
    with_nulls = {
        "context": request["context"] | {"device": None},
        "candidates": [each | {"tags": None} for each in request["candidates"]],
    }
    del request["context"]["device"], request["candidates"][0]["tags"]
    assert server.rank(request)["absent"] == ["device"]
    del request["candidates"][1]["tags"]
    assert without_id(server.rank(request)) == without_id(server.rank(with_nulls)) | {
        "absent": ["device", "tags"]
    }


def test_position_is_always_served_as_configured(server, rows):
    answer = server.rank({"candidates": [rows[0] | {"position": each} for each in (0, 4, None)]})
    assert len(set(by_index(answer))) == 1


def test_expected_value_is_bid_times_probability(server, rows):
    request, bids = split(rows[:4]), [0, 2.5, 1000, "0.5"]
    probabilities = by_index(server.rank(request))
    for candidate, bid in zip(request["candidates"], bids, strict=True):
        candidate["bid"] = bid
    results = server.rank(request | {"order_by": "expected_value"})["results"]
    values = [float(bid) * each for bid, each in zip(bids, probabilities, strict=True)]
    assert [(each["index"], each["expected_value"]) for each in results] == sorted(
        enumerate(values), key=lambda each: -each[1]
    )


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        (b'{"candidates": [{"title": "\\ud800"}]}', 422, "half of a surrogate pair"),
        (b"", 400, "not valid JSON"),
        (b'{"candidates": [{"price": NaN}]}', 400, "not valid JSON"),
        (b'{"typo": 1, "candidates": [', 400, "not valid JSON"),
        (b'{"candidates": [{"title": "\xff"}]}', 400, "not valid JSON"),
        (b'{"candidates": [{"click": %b}]}' % (b"[" * 10**6 + b"]" * 10**6), 400, "not valid JSON"),
        ([], 422, "the body: expected `object`"),
        ({}, 422, "missing required field `candidates`"),
        ({"candidates": [], "topk": 1}, 422, "topk: unknown key; did you mean 'top_k'?"),
        ({"candidates": [], "top_k": -1}, 422, "top_k: expected"),
        ({"candidates": [{}, {"prise": 1}]}, 422, "candidates[1].prise: unknown feature; did you mean 'price'?"),
        ({"candidates": [{}], "context": {"Device": 1}}, 422, "context.Device: unknown feature; did you mean 'device'?"),
        ({"candidates": [{}, {"price": "cheap"}]}, 422, "candidates[1].price: 'cheap' is not a number"),
        ({"candidates": [{"price": "NaN"}]}, 422, "candidates[0].price: 'NaN' is not a finite"),
        (b'{"candidates": [{"price": 1e999}]}', 422, "candidates[0].price"),
        ({"candidates": [{"advertiser": {}}]}, 422, "candidates[0].advertiser: expected"),
        ({"candidates": [{"tags": [[]]}]}, 422, "candidates[0].tags[0]: expected"),
        ({"candidates": [{"id": 1e17}]}, 422, "candidates[0].id: 1e+17 is a float too large"),
        ({"candidates": [{"title": "x" * 10**6}]}, 422, "candidates[0].title: 'xxx"),
        ({"candidates": {"price": [1, "x"]}}, 422, "candidates.price[1]: 'x' is not a number"),
        ({"candidates": {"id": [1], "price": [1, 2]}}, 422, "candidates.price: has 2 values, but id has 1"),
        ({"candidates": [{}, {"price": 1}], "context": {"price": None}}, 422, "context.price: the candidates have"),
        ({"candidates": [{}, "a1"]}, 422, "candidates[1]: expected an object; bare ids need a catalogue"),
        ({"candidates": [{"bid": 1}, {}], "order_by": "expected_value"}, 422, "candidates[1].bid"),
        ({"candidates": [{"bid": -1}], "order_by": "expected_value"}, 422, "candidates[0].bid"),
        ({"candidates": [{}] * 10_001}, 413, "10,001 is over the limit of 10,000"),
        ({"candidates": [{}] * 10**6}, 413, "1,000,000 is over the limit"),
        ({"candidates": {"price": [1] * 10_001}}, 413, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_bad_request_is_refused_with_its_place(server, body, status, detail):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = server.http.post("/rank", content=content)
    assert response.status_code == status
    assert detail in response.json()["detail"]
    assert len(response.content) < 500


def test_unused_columns_may_hold_anything(server, rows):
    extras = {"click": {"a": [1, 2.5, None, "x" * 300]}, "request_id": [-(2**40), 10**30]}
    assert without_id(server.rank({"candidates": [rows[0] | extras]})) == without_id(
        server.rank({"candidates": rows[:1]})
    )
    extras["request_id"].pop()
    assert without_id(server.rank({"candidates": [rows[0] | extras]})) == without_id(
        server.rank({"candidates": rows[:1]})
    )


def test_the_example_works_wherever_it_is_shown(server):
    card = server.http.get("/model").json()
    assert (card["synthetic"], card["provider"]) == (True, "cpu")
    assert server.logged("synthetic")
    document = server.http.get("/openapi.json").json()
    assert "price" in document["components"]["schemas"]["Candidate"]["properties"]
    for path in ("/rank", "/v2/models/model/infer"):
        body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        assert server.http.post(path, json=body["example"]).status_code == 200
    answer = server.rank(card["example"])
    assert (answer["version"], len(answer["results"])) == (card["version"], 3)
    assert "absent" not in answer
