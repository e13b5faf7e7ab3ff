import fcntl
import json
import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from crossrank_service.errors import BundleError
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from tests.harness import add_version, damage, run


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("truncated", "embeddings.npy fails its checksum"),
        ("altered", "tuned-fp32.onnx fails its checksum"),
        ("half-copied", "vocabulary.npy: No such file"),
        ("newer", "format is 99, newer than"),
        ("edited", "manifest.json fails its checksum"),
    ],
)
def test_a_damaged_version_neither_opens_nor_is_promoted(own_model, how, cause):
    directory = ModelDirectory(own_model)
    live, version = directory.live(), add_version(own_model)
    damage(own_model / version, how)
    with pytest.raises(BundleError, match=cause):
        ModelVersion(directory.bundle(version))
    with pytest.raises(BundleError, match=cause):
        directory.promote(version)
    assert directory.live() == live


def test_a_graph_that_fails_its_probes_gives_way_or_is_refused(own_model):
    def spoil(precision):
        def edit(folder):
            probes = json.loads((folder / "probes.json").read_text())
            probes[0][precision] = [0.5] * 3
            (folder / "probes.json").write_text(json.dumps(probes))

        return own_model / add_version(own_model, edit=edit)

    assert ModelVersion(spoil("int8")).precision == "fp32"
    with pytest.raises(BundleError, match="fails its probes"):
        ModelVersion(spoil("fp32"), precision="fp32")


def test_pruning_spares_the_live_version_and_the_one_before_it(own_model):
    directory = ModelDirectory(own_model)
    versions = [directory.live(), *(add_version(own_model) for _ in range(4))]
    assert directory.versions() == versions
    directory.promote(versions[1])
    directory.prune(keep=4)
    assert directory.versions() == [versions[0], versions[1], versions[3], versions[4]]
    directory.prune(keep=1)
    assert directory.versions() == [versions[0], versions[1], versions[4]]


def test_the_columns_of_a_deleted_version_are_remembered(own_model):
    shutil.rmtree(own_model / add_version(own_model, columns=["weather"]))
    assert {"weather", "query"} <= ModelDirectory(own_model).columns()


def test_a_draft_in_progress_survives_another_writer_and_an_abandoned_one_does_not(own_model):
    abandoned = own_model / ".draft-killed"
    abandoned.mkdir()
    with ModelDirectory(own_model).draft() as draft:
        add_version(own_model)
        assert draft.exists()
    assert not list(own_model.glob(".*"))


def test_the_lock_is_on_a_file_that_is_open_for_writing_as_nfs_needs(own_model, monkeypatch):
    def flock_as_on_nfs(descriptor, how):
        assert stat.S_ISREG(os.fstat(descriptor).st_mode)
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR
        flock(descriptor, how)

    def add_one(_):
        with ModelDirectory(own_model).lock():
            seen = len(turns)
            time.sleep(0.001)
            turns.append(seen)

    flock, turns = fcntl.flock, []
    monkeypatch.setattr(fcntl, "flock", flock_as_on_nfs)
    add_version(own_model)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(200)))
    assert turns == list(range(200))


def test_versions_and_promote_roll_back(own_model):
    first, second = ModelDirectory(own_model).live(), add_version(own_model)
    run("promote", own_model, second)
    marks = [line.split()[:2] for line in run("versions", own_model).stdout.splitlines()]
    assert marks == [[first, "rows"], [second, "*"]]
    assert "has no version '../model'" in run("promote", own_model, "../model", status=1).stderr
    assert (own_model / "CURRENT").read_text() == f"{second}\n"
