"""The exporter image's command, with `echo` in the place of `crossrank`."""

import os
import subprocess

import pytest

from tests.harness import ROOT

OWN_DATA = {"TRAIN_FROM": "data"}


@pytest.mark.parametrize(
    ("files", "variables", "status", "says"),
    [
        ([], {}, 0, "demo --no-serve --out model"),
        (["model/CURRENT"], OWN_DATA, 0, "Keeping the live version"),
        (
            ["data/config.toml", "data/1.csv", "data/2.csv", "data/_SUCCESS"],
            OWN_DATA,
            0,
            "train data/1.csv data/2.csv --config data/config.toml --out model",
        ),
        (["data/1.csv"], OWN_DATA, 1, "has no config.toml"),
        (["data/config.toml"], OWN_DATA, 1, "has no log"),
        ([], {"OWN_MODEL": "yes"}, 1, "has no live version"),
    ],
)
def test_it_trains_only_what_is_lacking(tmp_path, files, variables, status, says):
    for folder in ("model", "data"):
        (tmp_path / folder).mkdir()
    for file in files:
        (tmp_path / file).touch()
    (tmp_path / "crossrank").write_text('#!/bin/sh\necho "$@" >&2\n')
    (tmp_path / "crossrank").chmod(0o755)
    done = subprocess.run(
        ["sh", ROOT / "deploy/docker/fill-model.sh"],
        cwd=tmp_path,
        env={"PATH": f"{tmp_path}:{os.defpath}", "CROSSRANK_MODEL": "model"} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status
    assert says in done.stderr
