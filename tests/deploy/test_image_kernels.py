"""What the image's build compiles is all that a container needs, whatever its model and CPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crossrank
import crossrank_service
from tests.harness import ROOT, Server, by_index, write_rows

WARM_UP = ROOT / "deploy/docker/warm-up"


def test_no_server_compiles_after_the_build(model, counted, rows, tmp_path):
    source, ignored = Path(crossrank_service.__file__).parent, shutil.ignore_patterns("__pycache__")
    installed = shutil.copytree(source, tmp_path / "site" / "crossrank_service", ignore=ignored)
    env = {"PYTHONPATH": f"{installed.parent}:{ROOT}", "CROSSRANK_PORTABLE_KERNELS": "1"}
    script = ROOT / "deploy/docker/compile-kernels.py"
    subprocess.run([sys.executable, script], env=os.environ | env, check=True)
    compiled = sorted(installed.glob("__pycache__/kernels-*/*"))
    assert len(compiled) > 50
    catalog = write_rows(tmp_path / "items.csv", [{"ad_id": "a1", "price": 5, "title": "tent"}])
    stores = "--feedback", tmp_path / "events", "--request-log", tmp_path / "log"
    for folder, flags in ((model, ("--catalog", catalog)), (counted / "model", stores)):
        with Server(folder, *flags, env=env) as server:
            for size in (1, 1000):
                answer = server.rank({"candidates": rows[:size]})
            server.rank({"candidates": rows[:9], "explain": True})
            expected = crossrank.Ranker.load(folder).rank(candidates=rows[:1000])
            assert by_index(answer) == pytest.approx(by_index(expected), abs=1e-4)
            event = {"request_id": 1, "event": "shown", "context": {"user_id": 1}}
            server.http.post("/feedback", json=event | {"candidates": [{"id": "a1"}, "a2"]})
    assert sorted(installed.glob("__pycache__/kernels-*/*")) == compiled


def test_the_warm_up_model_gives_the_scores_that_it_gave():
    """It was written once, so it also holds the format of a version's counts."""
    tables = {"catalog": WARM_UP / "items.csv", "users": WARM_UP / "users.csv"}
    ranker = crossrank.Ranker.load(WARM_UP / "model", precision="fp32", **tables)
    gave = json.loads((WARM_UP / "gave.json").read_text())
    answer = ranker.rank(**gave["request"])
    assert "absent" not in answer
    assert by_index(answer) == pytest.approx(gave["scores"], abs=1e-5)
