"""Faults that pass, or that strike one worker, leave the server serving."""

import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np

import crossrank
from crossrank_service.catalog.settling import QUIET_SECONDS
from crossrank_service.model.directory import ModelDirectory
from tests.harness import Server, add_version, by_index, serves, wait_for, write_rows

REQUEST = {"candidates": [{"id": "a1", "price": 5, "title": "tent"}]}


def starved(pid, limit=3):
    """Leave a process no descriptor to open, and give what undoes that."""
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, before[1]))
    return lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def test_a_version_and_a_catalogue_that_failed_to_load_are_tried_again(own_model, tmp_path):
    catalog, version = write_rows(tmp_path / "items.csv", [{"ad_id": "a1"}]), add_version(own_model)
    with Server(own_model, "--catalog", catalog) as server:
        undo = starved(server.process.pid)
        ModelDirectory(own_model).promote(version)
        write_rows(tmp_path / "next.csv", [{"ad_id": "a2"}]).replace(catalog)
        wait_for(lambda: server.logged("refused"))
        undo()
        serves(server, version)
        wait_for(lambda: server.rank({"candidates": ["a2"]})["results"])


def test_a_worker_that_cannot_open_what_its_fellows_serve_is_replaced(own_model):
    def spare_room(pid):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
        return pages * resource.getpagesize() + (20 << 20)

    def enlarge(folder):
        file = folder / "embeddings.npy"
        np.save(file, np.pad(np.load(file), (0, 25 << 20)))

    version = add_version(own_model, edit=enlarge)
    with Server(own_model, "--workers", 2) as server:
        first, _ = wait_for(lambda: len(found := server.logged("serving")) == 2 and found)
        resource.prlimit(first["pid"], resource.RLIMIT_AS, (spare_room(first["pid"]), -1))
        ModelDirectory(own_model).promote(version)
        wait_for(lambda: sum(e["version"] == version for e in server.logged("serving")) == 2)
        assert [each["pid"] for each in server.logged("this worker stops")][:1] == [first["pid"]]
        assert server.metric("model_info") == server.metric("model_info", version=version) == 1


def test_a_fast_graph_that_will_not_load_gives_way_to_fp32(own_model):
    version = add_version(own_model, edit=lambda f: (f / "tuned-int8.onnx").write_bytes(b"no"))
    ModelDirectory(own_model).promote(version)
    with Server(own_model) as server:
        (serving,) = server.logged("serving")
    assert serving["precision"] == "fp32"
    assert "cannot load tuned-int8.onnx" in serving["passed_over"][-1]


def test_a_worker_that_cannot_be_replaced_leaves_the_others_serving(own_model, tmp_path):
    logs = tmp_path / "logs"
    with Server(own_model, "--workers", 2, "--request-log", logs) as server:
        first, _ = wait_for(lambda: len(found := server.logged("serving")) == 2 and found)
        shutil.rmtree(logs)
        logs.touch()
        os.kill(first["pid"], signal.SIGKILL)
        wait_for(lambda: len(server.logged("did not start")) >= 2)
        wait_for(lambda: server.answers("/readyz"))
        logs.unlink()
        shutil.rmtree(own_model / first["version"])  # the server has its own copy
        wait_for(lambda: len(server.logged("serving")) == 3)
    assert server.process.returncode == 0


def test_a_cleaned_temporary_folder_is_made_again_and_a_killed_servers_is_removed(
    own_model, tmp_path
):
    (scratch := tmp_path / "scratch").mkdir()
    catalog, env = write_rows(tmp_path / "items.csv", [{"ad_id": "a1"}]), {"TMPDIR": str(scratch)}
    with Server(own_model, "--catalog", catalog, "--workers", 2, env=env) as server:
        wait_for(lambda: len(server.logged("serving")) == 2)
        server.rank(REQUEST)
        for each in scratch.iterdir():
            shutil.rmtree(each, ignore_errors=True)
        server.rank(REQUEST)
        wait_for(lambda: server.metric("requests_total", status="200") == 2)
        ModelDirectory(own_model).promote(version := add_version(own_model))
        wait_for(
            lambda: server.metric("model_info") == server.metric("model_info", version=version)
        )
        wait_for(lambda: [each.name for each in scratch.glob("*/versions/[!.]*")] == [version])
        own = set(scratch.glob("crossrank-server-*"))
        with Server(own_model, env=env):
            assert all(each.exists() for each in own)
        server.kill()
    with Server(own_model, env=env):
        assert not own & set(scratch.iterdir())


def test_files_overwritten_in_place_change_no_score(counted, tmp_path):
    model = shutil.copytree(counted / "model", tmp_path / "model")
    ranker = crossrank.Ranker.load(model)
    request = ranker.example
    with Server(model) as server:
        before = by_index(server.rank(request))
        for spoil in (lambda file: bytes(file.stat().st_size), lambda _: b""):
            for file in ModelDirectory(model).bundle().iterdir():
                file.write_bytes(spoil(file))
            assert by_index(server.rank(request)) == by_index(ranker.rank(**request)) == before


def test_a_side_table_that_is_still_being_written_does_not_go_live(own_model, tmp_path):
    catalog = write_rows(tmp_path / "items.csv", [{"ad_id": "old"}])

    def known():
        return [each["id"] for each in server.rank({"candidates": ["old", "a", "b"]})["results"]]

    with Server(own_model, "--catalog", catalog) as server:
        with catalog.open("w") as file:
            print("ad_id\na", file=file, flush=True)
            time.sleep(QUIET_SECONDS)  # so that only the open file tells
            ModelDirectory(own_model).promote(version := add_version(own_model))
            serves(server, version)
            assert known() == ["old"]
            print("b", file=file)
        wait_for(lambda: known() != ["old"])
        assert sorted(known()) == ["a", "b"]
        assert not server.logged("refused")
