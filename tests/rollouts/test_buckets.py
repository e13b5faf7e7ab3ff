"""Logs, side tables, the model directory and the request log in a real S3 server."""

import io
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import crossrank
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.storage import lease
from crossrank_service.storage.bucket import Bucket
from crossrank_service.tables.reader import Table
from tests.feedback.test_join import join, replay
from tests.harness import Server, add_version, by_index, clients, run, serves, wait_for

QUICK = {"train": {"trials": 1, "max_epochs": 1}}


@pytest.mark.parametrize("scheme", ["gs", "s3a", "https", "file"])
def test_any_other_scheme_is_refused_and_becomes_no_folder(scheme, model, ads, tmp_path):
    there, log = f"{scheme}://b/x.csv", ads / "test.csv"
    commands = [
        ["serve", model, "--request-log", there, "--port", 0],
        ["score", model, log, "--out", there],
    ]
    if scheme == "gs":
        commands += [["train", log, "--label", "click", "--out", there], ["rollback", there]]
        commands += [["evaluate", model, there], ["serve", there], ["demo", "--out", there]]
    for command in commands:
        assert f"{scheme}:// is not supported" in run(*command, status=1, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_an_object_a_folder_and_a_glob_read_as_files_do(bucket):
    for key in ("day=1/p10.csv", "day=1/p2.csv", "day=2/p1.csv", "day=2/_tmp/p1.csv", "day=2/.crc"):
        bucket.put(f"log/{key}", f"name\n{key}\n")
    bucket.put("log/_SUCCESS", "")
    bucket.put("log2/other.csv", "a,b\n1,2\n3\n")

    def read(key):
        batches = Table(f"{bucket.url}/{key}").batches()
        return [(b.columns["name"][0].as_py(), b.columns["day"][0].as_py()) for b in batches]

    every = [("day=1/p2.csv", "1"), ("day=1/p10.csv", "1"), ("day=2/p1.csv", "2")]
    assert read("log") == read("log/") == read("log/**/*.csv") == read("log/day=[12]") == every
    assert read("log/*/p?.csv") == [every[0], every[2]]
    assert read("log/day=2/p1.csv") == every[2:]
    with pytest.raises(crossrank.CrossrankError, match=f"^{bucket.url}/log2/other.csv, row 3"):
        list(Table(f"{bucket.url}/log2").batches())
    for key in ("lo", "log/*.tsv"):
        with pytest.raises(crossrank.CrossrankError, match="no such object"):
            read(key)


def test_a_missing_bucket_a_wrong_key_and_a_foreign_folder_are_named(bucket, model, monkeypatch):
    bucket.put("data/clicks.csv", "click\n1\n")
    train = "train", f"{bucket.url}/data", "--label", "click", "--out", f"{bucket.url}/data"
    assert f"{bucket.url}/data is not a model directory" in run(*train, status=1).stderr
    serve = "serve", model, "--port", 0, "--request-log", "s3://no-such-bucket/log"
    assert "NoSuchBucket" in run(*serve, status=1).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    said = run("versions", f"{bucket.url}/model", status=1).stderr
    assert "SignatureDoesNotMatch" in said
    assert "wrong-secret" not in said


def test_the_whole_loop_needs_no_shared_folder(bucket, counted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, log = f"{bucket.url}/models/ads", f"{bucket.url}/requests"
    with Server(model, "--request-log", log, "--feedback", "events", until="/healthz") as server:
        assert not server.answers("/readyz")
        bucket.put_folder("models/ads", counted / "model")
        wait_for(lambda: server.answers("/v2/models/ads/ready"))
        replay(server, pd.read_parquet(counted / "later.parquet")[:2000])
    day = f"{bucket.url}/day.parquet"
    assert join(log, "events", day)["rows"] == 2000

    first = ModelDirectory(model).live()
    newer = [
        crossrank.train(day, model, config=QUICK, warm_start=True, promote=False, keep=2).version
        for _ in range(2)
    ]
    assert {key.split("/")[2] for key in bucket.names("models")} == {
        "COLUMNS",
        "CURRENT",
        first,
        newer[1],
    }
    assert b"<h1>ads <small>" in bucket.get(f"models/ads/{newer[1]}/report.html")
    run("promote", model, newer[1])
    run("score", model, day, "--out", f"{bucket.url}/scored.csv")
    scored = pd.read_csv(io.BytesIO(bucket.get("scored.csv")))
    assert crossrank.Ranker.load(model).score(day) == pytest.approx(scored["probability"])
    assert "is the input" in run("score", model, day, "--out", day, status=1).stderr
    assert run("rollback", model).stdout.strip() == first
    assert [each.name for each in tmp_path.iterdir()] == ["events"]


def test_a_server_follows_a_bucket_and_never_serves_half_a_version(bucket, own_model):
    model, old = bucket.put_folder("model", own_model), ModelDirectory(own_model).live()
    new, request = add_version(own_model, shift=1), {"candidates": ["a1"]}
    bucket.put("items.csv", "ad_id,price\na1,5\n")
    *early, last = sorted((own_model / new).iterdir())
    with (
        Server(model, "--catalog", f"{bucket.url}/items.csv", "--workers", 2) as server,
        clients(server, [request], count=1) as exchanges,
    ):
        for file in early:
            bucket.put(f"model/{new}/{file.name}", file.read_bytes())
        assert last.name in run("promote", model, new, status=1).stderr
        bucket.put("model/CURRENT", new)
        wait_for(lambda: server.logged("version refused"))
        assert {response.json()["version"] for _, response in exchanges[:]} == {old}
        bucket.put(f"model/{new}/{last.name}", last.read_bytes())
        wait_for(lambda: server.metric("model_info") == server.metric("model_info", version=new))

        before = by_index(server.rank(request))
        bucket.put("items.csv", "ad_id,price\na1,500\n")
        wait_for(lambda: by_index(server.rank(request)) != before)
        run("promote", model, old, "--share", 1)
        serves(server, old)
        run("promote", model, old, "--share", 0)
        assert "model/ROLLOUT" not in bucket.names()
        serves(server, new)
    assert {response.status_code for _, response in exchanges} == {200}


def test_a_server_outlives_its_bucket_and_loses_no_line(bucket, own_model):
    model, new = bucket.put_folder("model", own_model), add_version(own_model)
    bucket.put("items/part-0.csv", "ad_id\na1\n")
    flags = "--catalog", f"{bucket.url}/items", "--request-log", f"{bucket.url}/log"
    with Server(model, *flags) as server:
        bucket.client.delete_object(Bucket=bucket.name, Key="items/part-0.csv")
        wait_for(lambda: server.metric("buckets_failing") == 1)
        bucket.server.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(30):
                assert server.rank({"candidates": ["a1"]})["results"]
                time.sleep(0.1)
        finally:
            bucket.server.process.send_signal(signal.SIGCONT)
        wait_for(lambda: sum(bucket.get(key).count(b"\n") for key in bucket.names("log/")) == 30)
        for part in (1, 2):
            bucket.put(f"items/part-{part}.csv", f"ad_id\nb{part}\n")
        ModelDirectory(own_model).promote(new)
        bucket.put_folder("model", own_model)
        serves(server, new)
        assert len(wait_for(lambda: server.rank({"candidates": ["b1", "b2"]})["results"])) == 2
        assert server.metric("buckets_failing") == 0


def test_writers_take_turns_and_a_killed_ones_lock_lapses(bucket, monkeypatch):
    def add_one(own):
        with lease.leased(own, ".lock"):
            own.write("count", str(int(own.read("count")) + 1))

    bucket.put("count", "0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, [Bucket(bucket.name)] * 12))
    assert (bucket.get("count"), bucket.names()) == (b"12", ["count"])

    monkeypatch.setattr(lease, "ABANDONED_SECONDS", 0.5)
    bucket.put(".lock", "of a process that was killed")
    with lease.leased(Bucket(bucket.name), ".lock") as check:
        bucket.put(".lock", "of one that took it over")
        with pytest.raises(crossrank.CrossrankError, match="another writer"):
            check()
    assert ".lock" in bucket.names()
