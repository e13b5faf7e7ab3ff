"""Directories that releases wrote. They are of synthetic data, and are never remade.

Beside each `N-odd-values` is what the release that wrote it gave for `odd_log`.
"""

import json
import shutil
from pathlib import Path

import pytest

import crossrank
from crossrank_export.release.reexport import export
from crossrank_service.model.manifest import FORMAT, Manifest
from tests.harness import by_index
from tests.service.odd_log import CONFIG, odd_log

FOLDER = Path(__file__).with_name("formats")
every_format = pytest.mark.parametrize("number", range(1, FORMAT + 1))


def written(number, tmp_path):
    model = shutil.copytree(FOLDER / f"{number}-odd-values", tmp_path / "model")
    return model, json.loads((FOLDER / f"{number}-odd-values.json").read_text())


def scores(model, version=None, precision="fp32"):
    return crossrank.Ranker.load(model, version=version, precision=precision).score(odd_log(40))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("model", sorted(FOLDER.glob("*/")), ids=lambda each: each.name)
def test_it_opens_and_its_example_gives_what_its_probe_holds(model, precision):
    ranker = crossrank.Ranker.load(model, precision=precision)
    probe = json.loads((model / ranker.version / "probes.json").read_text())[0]
    tolerance = 1e-5 if precision == "fp32" else 0.01
    assert by_index(ranker.rank(**ranker.example)) == pytest.approx(probe["fp32"], abs=tolerance)


@every_format
def test_it_gives_the_scores_that_it_gave_and_so_does_its_export(number, tmp_path):
    model, gave = written(number, tmp_path)
    assert scores(model) == pytest.approx(gave["scores"], abs=1e-5)
    version = export(model, odd_log(3000), None).version
    assert Manifest.read(model / version).format == FORMAT
    assert scores(model, version) == pytest.approx(gave["scores"], abs=1e-5)


@every_format
def test_a_warm_start_goes_on_from_it(number, tmp_path):
    model, gave = written(number, tmp_path)
    live = Manifest.read(next(model.glob("2*")))
    outcome = crossrank.train(
        odd_log(6000), model, warm_start=True, config={"train": {"max_epochs": 1}}
    )
    assert outcome.promoted
    assert Manifest.read(model / outcome.version).features == live.features
    assert scores(model) == pytest.approx(gave["scores"], abs=0.1)


@every_format
def test_training_afresh_holds_out_the_rows_that_it_held_out(number, tmp_path):
    """Or the gate would compare versions on rows that the live one was trained on."""
    model, gave = written(number, tmp_path)
    config, log = CONFIG | {"train": {"max_epochs": 1, "trials": 1}}, odd_log(6000)
    wider = log.append_column("day", [[str(row % 7) for row in range(len(log))]])
    outcome = crossrank.train(wider, model, config=config)
    assert outcome.metrics["rows"] == gave["validation"]["rows"]
    matching = {
        each.name: each.matching for each in Manifest.read(model / outcome.version).features
    }
    assert (matching["device"], matching["ad_id"]) == ("caseless", "exact")
