"""Feedback: a week replayed over HTTP, events a second, and the cost of counts and logging."""

import argparse
import http.client
import json
import shutil
import socket
import subprocess
import time
import tomllib
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd

import crossrank
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from crossrank_service.quality import Outcomes, measure

from .rig import BENCH, LOAD_CORE, WORK, Server, hardware, print_table, write_bodies
from .workload import ITEM, Workload, config_of

USER, LIVE_KEYS = "C3", 10_000_000
_METRICS = "gauc", "auc", "logloss", "calibration"


class Client:
    def __init__(self, server):
        self._connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

    def call(self, path, body=None):
        body = body and msgspec.json.encode(body)
        headers = {"content-type": "application/json"}
        self._connection.request("POST" if body else "GET", path, body, headers)
        response = self._connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return json.loads(content) if body else content.decode()

    def metric(self, name):
        lines = self.call("/metrics").splitlines()
        return sum(
            float(each.split()[-1]) for each in lines if each.startswith(f"crossrank_{name}")
        )


def next_week(data, seeds):
    """EB-NeRD's second week, by `evaluate`, and for the first seed through the server too."""
    train, test = (data / "ebnerd" / f"behaviors_{part}.parquet" for part in ("train", "val"))
    config, found = BENCH.parent / "examples" / "ebnerd.toml", {}
    for seed in range(seeds):
        seeded = tomllib.loads(config.read_text()) | {"train": {"seed": seed}}
        counted, plain = (WORK / "ebnerd" / f"{kind}-{seed}" for kind in ("counts", "plain"))
        for model in (counted, plain):
            if not (model / "CURRENT").exists():
                crossrank.train(train, model, config=seeded, counts=model == counted)
        names = Manifest.read(ModelDirectory(counted).bundle()).signature.counted
        unfed = pd.read_parquet(test).assign(**dict.fromkeys(names, np.nan))
        for title, model, rows in (
            ("With `--counts`", counted, test),
            ("The same, with no feedback", counted, unfed),
            ("Without `--counts`", plain, test),
        ):
            found.setdefault(title, []).append(crossrank.evaluate(model, rows))
    found["The first seed, by `evaluate`"] = found["With `--counts`"][:1]
    found["The first seed, over HTTP"] = [replay(WORK / "ebnerd" / "counts-0", test)]
    print(
        json.dumps(
            {
                title: [[run[key] for key in _METRICS] for run in runs]
                for title, runs in found.items()
            }
        )
    )
    rows = [
        [title, *(f"{np.mean([run[key] for run in runs]):.4f}" for key in _METRICS)]
        for title, runs in found.items()
    ]
    print_table(["EB-NeRD's next week", "GAUC", "AUC", "Log loss", "Predicted / observed"], rows)


def replay(model, log):
    """Each request in order of time, with its events a minute later."""
    signature = Manifest.read(ModelDirectory(model).bundle()).signature
    table = pd.read_parquet(log).sort_values("impression_time", kind="stable")
    seconds = table["impression_time"].astype("datetime64[s]").astype(int).tolist()
    requests = json.loads(table.to_json(orient="records", date_format="iso"))
    shared = [name for name, each in signature.inputs().items() if each.context]
    waiting, scores, clicks, groups = deque(), [], [], []
    with (
        TemporaryDirectory() as store,
        Server.crossrank(model, b'{"candidates": []}', "--feedback", store) as server,
        server.running(),
    ):
        client = Client(server)
        for group, (now, row) in enumerate(zip(seconds, requests, strict=True)):
            while waiting and waiting[0][0] <= now - 60:
                client.call("/feedback", waiting.popleft()[1])
            context, shown = {name: row[name] for name in shared}, row["article_ids_inview"]
            answer = client.call("/rank", {"context": context, "candidates": {"id": shown}})
            about = {"request_id": answer["request_id"], "context": context}
            events = [
                about | {"event": "shown", "candidates": answer["results"]},
                about | {"event": signature.labels[0], "candidates": row["article_ids_clicked"]},
            ]
            waiting.append((now, events))
            scores += [each["probability"] for each in answer["results"]]
            clicks += [each["id"] in row["article_ids_clicked"] for each in answer["results"]]
            groups += [group] * len(shown)
    outcomes = Outcomes(np.array(clicks, np.float32)[:, None], np.ones(len(clicks)))
    return measure(signature.labels, outcomes, [np.array(scores)], groups=np.array(groups))


def models(workload, shape):
    """The reference workload's log with synthetic times, trained with counts and without."""
    log = pd.DataFrame(
        {name: each.to_pandas() for name, each in workload.rows("train").columns.items()}
    )
    log["at"] = np.linspace(time.time() - 8 * 86_400, time.time() - 86_400, len(log)).round()
    config = config_of(shape) | {"train": {"trials": 1}}
    for counts in (False, True):
        model = workload.folder / f"{shape}-{'counts' if counts else 'timed'}"
        if not (model / "CURRENT").exists():
            crossrank.train(
                log, model, config=config, item=ITEM, user=USER, time="at", counts=counts
            )
        yield model


def impressions(first, count, size, results=False):
    """Synthetic events of 100,000 users and a million items, so that most pairs are new."""
    random = np.random.default_rng(first)
    for number in range(first, first + count):
        ids = [f"i{each}" for each in random.integers(1_000_000, size=size).tolist()]
        if results:
            ids = [
                {"index": at, "id": each, "probability": 0.123456789} for at, each in enumerate(ids)
            ]
        context = {USER: f"u{random.integers(100_000)}"}
        yield {"request_id": f"r{number}", "event": "shown", "context": context, "candidates": ids}


def rank_rates(workload, seconds, rounds):
    rows = []
    for shape in ("reference", "default"):
        timed, counted = models(workload, shape)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(dir=WORK)))

            def start(model, *flags, stack=stack):
                return stack.enter_context(Server.crossrank(model, b'{"candidates": []}', *flags))

            plain, live = start(timed), start(counted, "--feedback", folder / "events")
            logging = start(timed, "--request-log", folder / "log")
            with live.running():
                client, sent = Client(live), 0
                while client.metric("counts_keys") < LIVE_KEYS:
                    client.call("/feedback", list(impressions(sent, 1000, 100)))
                    sent += 1000
                print(f"{client.metric('counts_bytes') / 2**20:,.0f} MiB of counts")
                time.sleep(15)  # for its snapshot
            for size in (1, 10, 100, 1000):
                # Each request is of a user and of items that have counts.
                requests, known = workload.requests(size), list(impressions(0, 1000, 100))
                for at, request in enumerate(requests):
                    events = [known[(at + each) % 1000] for each in range(size // 100 + 1)]
                    ids = (each for event in events for each in event["candidates"])
                    request["context"] |= events[0]["context"]
                    request["candidates"] = [c | {ITEM: next(ids)} for c in request["candidates"]]
                bodies, runs = write_bodies("counted", requests), []
                with live.running():
                    assert "absent" not in Client(live).call("/rank", requests[0])
                for _ in range(rounds):
                    runs.append(
                        [each.wrk(bodies, seconds)["rate"] for each in (plain, live, logging)]
                    )
                    for file in (folder / "log").iterdir():
                        file.unlink()
                ratios = [f"{median(run[at] / run[0] for run in runs):.0%}" for at in (1, 2)]
                rows.append([shape, f"{size:,}", f"{median(run[0] for run in runs):,.0f}", *ratios])
            with logging.running():
                assert not Client(logging).metric('request_log_requests_total{outcome="dropped"}')
    head = ["Shape", "Candidates", "Requests/s", "With counts", "Logging every request"]
    print_table(head, rows)


@contextmanager
def stores():
    """An address of each kind. Redis runs on the load's core."""
    with TemporaryDirectory(dir=WORK) as folder, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        options = f"--port {port} --bind 127.0.0.1 --appendonly yes --dir {folder}".split()
        command = ["taskset", "-c", str(LOAD_CORE), shutil.which("redis-server"), *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as redis:
            try:
                yield {"Folder": f"{folder}/events", "Redis": f"redis://127.0.0.1:{port}"}
            finally:
                redis.kill()


def event_rates(workload):
    *_, model = models(workload, "reference")
    shapes = {
        "100 events of 10 ids": (100, 10, False),
        "100 events of 10 results": (100, 10, True),
        "1,000 events of 1 id": (1000, 1, False),
        "1 event of 100 ids": (1, 100, False),
        "1 event of 100 results": (1, 100, True),
        "1 event of 10 ids": (1, 10, False),
    }
    rows = {title: [title] for title in (*shapes, "Seen by another server after: p50, max")}
    with stores() as addresses:
        for address in addresses.values():
            flags = b'{"candidates": []}', "--feedback", address
            with Server.crossrank(model, *flags) as server:
                for number, (title, (events, size, results)) in enumerate(shapes.items()):
                    # More than can be sent in the time, so that no event is a repeat.
                    posts = min(2_500_000 // (events * size), 100_000)
                    made = impressions(number * 10**7, posts * events, size, results)
                    bodies = write_bodies(
                        "events", [[next(made) for _ in range(events)] for _ in range(posts)]
                    )
                    found = server.wrk(bodies, 4, path="/feedback")
                    assert not found["refused"] and 4 * found["rate"] < posts, found
                    rows[title].append(f"{found['rate'] * events * size:,.0f}")
                with Server.crossrank(model, *flags) as other, server.running(), other.running():
                    delays = _delays(Client(server), Client(other))
            rows[[*rows][-1]].append(f"{median(delays):.0f} ms, {max(delays):.0f} ms")
    print_table(["Candidates' events a second, by body", *addresses], rows.values())


def _delays(first, second):
    delays = []
    for event in impressions(10**9, 100, 1):
        event["candidates"] = [f"new {event['request_id']}"]
        request = {"context": event["context"], "candidates": {"id": event["candidates"]}}
        before, sent = second.call("/rank", request)["results"][0], time.perf_counter()
        first.call("/feedback", [event, event | {"event": "label"}])
        while (
            abs(second.call("/rank", request)["results"][0]["probability"] - before["probability"])
            < 1e-4
        ):
            time.sleep(0.002)
        delays.append(1000 * (time.perf_counter() - sent))
        time.sleep(len(delays) % 7 / 150)
    return delays


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["week", "rank", "events"])
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.what == "week":
        next_week(options.data, options.seeds)
    elif options.what == "rank":
        rank_rates(Workload(options.data / "criteo"), options.seconds, options.rounds)
    else:
        event_rates(Workload(options.data / "criteo"))
    print(hardware())


if __name__ == "__main__":
    main()
