"""Side tables, vectors, and logs with one row a request; all synthetic."""

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.errors import DataError, RequestError
from tests.harness import Server, by_index, run, wait_for

random = np.random.default_rng(0)
ITEMS = pd.DataFrame(
    {
        "ad": [f"a{n}" for n in range(3000)],
        "look": list(random.normal(size=(3000, 24)).astype("f4")),
    }
)
ITEMS["brand"] = random.choice(["acme", "dune"], 3000)
USERS = pd.DataFrame({"uid": range(2000), "member": random.random(2000) < 0.5})
USERS["history"] = [
    [f"h{n}" for n in random.integers(50, size=random.integers(5))] for _ in range(2000)
]


def log(rows):
    random = np.random.default_rng(rows)
    ad, user = random.integers(3000, size=rows), random.integers(2000, size=rows)
    logit = (
        1.5 * np.stack(ITEMS.look)[ad, 3]
        + 1.5 * (ITEMS.brand == "acme").to_numpy()[ad]
        + 1.5 * USERS.member.to_numpy()[user]
        - 2.5
    )
    return pd.DataFrame(
        {
            "ad": ITEMS.ad.to_numpy()[ad],
            "uid": user,
            "click": random.random(rows) < 1 / (1 + np.exp(-logit)),
        }
    )


def joined(rows):
    return rows.merge(ITEMS, how="left").merge(USERS, how="left")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sides")
    for name, frame in {
        "items": ITEMS,
        "users": USERS,
        "log": log(8000),
        "test": log(3000),
    }.items():
        frame.to_parquet(path / f"{name}.parquet")
    (path / "quick.toml").write_text("[train]\ntrials = 1\n")
    roles = "--label", "click", "--item", "ad", "--user", "uid", "--config", path / "quick.toml"
    run("train", path / "log.parquet", *roles, *flags(path), "--out", path / "model")
    return path


def flags(folder):
    return "--catalog", folder / "items.parquet", "--users", folder / "users.parquet"


def test_side_tables_are_the_same_as_their_columns_in_the_rows(folder):
    test, model = pd.read_parquet(folder / "test.parquet"), folder / "model"
    found = crossrank.evaluate(model, test, catalog=ITEMS, users=USERS)
    assert found == pytest.approx(crossrank.evaluate(model, joined(test)))
    assert found["auc"] > 0.81  # the truth has 0.85, and ids alone 0.6
    run("score", model, folder / "test.parquet", *flags(folder), "--out", folder / "out.parquet")
    assert pd.read_parquet(folder / "out.parquet").probability.to_numpy() == pytest.approx(
        crossrank.Ranker.load(model).score(joined(test)), abs=1e-5
    )
    with pytest.raises(DataError, match="training had it from --users"):
        crossrank.evaluate(model, test, catalog=ITEMS)
    with pytest.raises(DataError, match="the live version had 'look' from --catalog"):
        crossrank.train(test, model, users=USERS)


def test_a_server_takes_users_from_their_table_and_a_request_wins(folder, tmp_path):
    ranker, user = crossrank.Ranker.load(folder / "model"), USERS.iloc[1].to_dict()
    spelled_out = [{"id": "a5", "look": ITEMS.look[5], "brand": ITEMS.brand[5]}]
    users = tmp_path / "users.parquet"
    USERS.to_parquet(users)
    with Server(
        folder / "model",
        "--catalog",
        folder / "items.parquet",
        "--users",
        users,
        "--request-log",
        tmp_path / "log",
    ) as server:
        served = []
        for sent, meant in (
            ({"uid": 1}, user),
            (
                {"uid": 1, "member": not user["member"], "history": None},
                {"uid": 1, "member": not user["member"]},
            ),
            ({"uid": "stranger"}, {"uid": "stranger"}),
        ):
            answer = server.rank({"context": sent, "candidates": ["a5"]})
            assert by_index(answer) == pytest.approx(
                by_index(ranker.rank(meant, spelled_out)), abs=1e-5
            )
            assert "absent" not in answer
            served += by_index(answer)
        assert server.rank({"candidates": ["a5"]})["absent"] == ["uid"]
        USERS[:7].to_parquet(tmp_path / "next")
        (tmp_path / "next").rename(users)
        wait_for(lambda: server.http.get("/model").json()["users"]["users"] == 7)
    assert ranker.score(tmp_path / "log")[:3] == pytest.approx(served, abs=1e-5)


def test_a_long_history_is_cut_to_its_last_items(folder):
    history = [f"h{n}" for n in random.integers(50, size=30_000)]
    users = pd.DataFrame({"uid": [1, 2], "history": [history, history[-100:]], "member": True})
    ranker = crossrank.Ranker.load(folder / "model", users=users)
    contexts = (
        {"uid": 1},
        {"uid": 1, "history": history[-100:]},
        {"uid": 1, "history": "|".join(history)},
        {"uid": 1, "history": history[-99:]},
    )
    found = [by_index(ranker.rank(each, [{}])) for each in contexts]
    assert found[0] == found[1] == found[2] != found[3]


def test_a_vector_of_another_length_is_refused(folder):
    ranker = crossrank.Ranker.load(folder / "model")
    with pytest.raises(
        RequestError, match=r"candidates\[1\].look: .* is not a vector of 24 numbers"
    ):
        ranker.rank({}, [{"look": [0.5] * 24}, {"look": [0.5] * 23}])
    with pytest.raises(DataError, match=r"row 1, column 'look': .* is not a vector of 24 numbers"):
        ranker.score(joined(log(1)).assign(look=[[1.5]]))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_row_that_lists_a_requests_items_is_a_row_for_each(fit, suffix, tmp_path):
    shown = [random.choice(30, random.integers(2, 9), replace=False).tolist() for _ in range(1500)]
    clicked = [[ad for ad in ads if random.random() < 0.1 + 0.4 * (ad % 2)] for ads in shown]
    requests = pd.DataFrame(
        {
            "impression_id": range(1500),
            "device": random.choice(["a", "b"], 1500),
            "shown": shown,
            "click": clicked,
        }
    )
    path = tmp_path / f"log.{suffix}"
    save = {
        "parquet": requests.to_parquet,
        "csv": requests.to_csv,
        "jsonl": lambda to: requests.to_json(to, orient="records", lines=True),
    }
    save[suffix](path)
    _, ranker = fit(path, item="shown")
    flat = requests.explode("shown")
    flat["click"] = [ad in ads for ad, ads in zip(flat.shown, flat.click, strict=True)]
    found, by_row = (crossrank.evaluate(tmp_path / "model", each) for each in (path, flat))
    assert found.pop("gauc") > 0.7
    assert found.pop("ndcg") > 0.8
    assert found == pytest.approx(by_row)
    assert ranker.score(path) == pytest.approx(ranker.score(flat))
    assert list(ranker.example["context"]) == ["device"]


def test_it_learns_whether_an_item_is_in_the_history_also_for_new_items(fit):
    draw = np.random.default_rng(0)
    histories = draw.integers(5000, size=(6000, 4))
    is_again = draw.random(6000) < 0.3
    log = pd.DataFrame(
        {
            "read": ["|".join(f"a{each}" for each in row) for row in histories],
            "page": [f"a{each}" for each in draw.integers(50, size=6000)],
            "ad": [
                f"a{each}"
                for each in np.where(is_again, histories[:, 1], draw.integers(50, size=6000))
            ],
            "click": (draw.random(6000) < np.where(is_again, 0.05, 0.4)).astype(int),
        }
    )
    catalog = pd.DataFrame({"ad": [*log["ad"].unique(), "new", "other"]})
    _, ranker = fit(log, item="ad", context=["read", "page"], catalog=catalog)
    features = ranker._servable.signature.features
    assert [each.name for each in features if each.item_in] == ["read:has_item"]
    again, fresh = by_index(ranker.rank({"read": ["a1", "new"], "page": "a3"}, ["new", "other"]))
    assert again < fresh / 2


def test_a_catalogue_holds_first_products_in_less_memory_and_they_change_no_score(fit, tmp_path):
    draw = np.random.default_rng(0)
    items = pd.DataFrame({f"c{at}": draw.choice(list("abcdefgh"), 300) for at in range(12)})
    items = items.assign(ad=[f"a{at}" for at in range(300)], price=draw.lognormal(size=300))
    log = items.sample(6000, replace=True, random_state=0).assign(
        page=draw.choice(list("xyz"), 6000)
    )
    log["click"] = (draw.random(6000) < np.where(log["c0"] < "d", 0.5, 0.1)).astype(int)
    fit(log, item="ad", context=["page"])
    by_id, spelled_out = (
        crossrank.Ranker.load(tmp_path / "model", catalog=each) for each in (items, None)
    )
    held = by_id._servable.tables.catalog.side_table.vectors
    assert sum(each[0].nbytes for each in held) < 14 * 16 * 4
    assert held.products.any()
    for changed in ({}, {"price": 99}):
        rows = items.to_dict("records")
        rows[7] |= changed
        ids = [{"id": row["ad"]} | (changed if at == 7 else {}) for at, row in enumerate(rows)]
        for size in (10, 300):
            expected = by_index(spelled_out.rank({"page": "x"}, rows[:size]))
            assert by_index(by_id.rank({"page": "x"}, ids[:size])) == pytest.approx(
                expected, abs=1e-6
            )
