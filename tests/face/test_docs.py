"""Runs the commands, code, requests and configs that the manual shows."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, chdir
from pathlib import Path

import pandas as pd
import pytest

from crossrank_export.dataset.synthetic import SyntheticAds
from crossrank_service.model.config import Config
from tests.harness import ROOT, Server, read_rows, write_rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|json|toml)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(block):
    """Those of crossrank and curl. Installs, containers and benchmarks are not for a test."""
    return [
        each for each in re.split(r"\n(?=\S)", block) if each.startswith(("crossrank ", "curl "))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_shows_works(page, own_model, server, counted, tmp_path):
    for seed, name in enumerate(("clicks.csv", "new.csv")):
        SyntheticAds().write(tmp_path / name, 1500, seed)
    (tmp_path / "week.parquet").symlink_to(counted / "later.parquet")
    items = {row["ad_id"]: row for row in read_rows(tmp_path / "clicks.csv")}
    write_rows(tmp_path / "items.csv", list(items.values()))
    if "--label" in page.read_text():  # it makes its own model
        own_model.rename(tmp_path / "unused")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with chdir(tmp_path), ExitStack() as stack:
        for language, block in blocks(page):
            if language == "python":
                exec(block, {})
            elif language == "toml":
                Config.parse(tomllib.loads(block))
            elif language == "json":
                assert server.rank(json.loads(block))["results"]
            for command in commands(block) if language == "sh" else ():
                if command.startswith("crossrank serve"):
                    server = stack.enter_context(Server(*shlex.split(command)[2:]))
                    continue
                if command.startswith("crossrank train day"):  # a day has more than one request
                    pd.read_parquet("week.parquet")[-5000:].to_parquet("day.parquet")
                command = command.replace(":8000", f":{server.port}")
                command = command.replace("curl ", "curl -sS --noproxy '*' --fail-with-body ")
                done = subprocess.run(command, shell=True, env=env, capture_output=True, text=True)
                assert done.returncode == 0, (command, done.stdout, done.stderr)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.name
)
def test_the_examples_are_valid(path):
    assert Config.parse(tomllib.loads(path.read_text())).data.labels
