import os
import shutil

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests load ONNX Runtime themselves

import pytest

import crossrank
from crossrank_export.dataset.synthetic import CONFIG, SyntheticAds
from crossrank_service.atomic import locked
from tests.harness import Server, read_rows


def _for_all_workers(tmp_path_factory, name):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    """A folder with a synthetic week.parquet, a `model` of it with counts, and later.parquet."""
    folder = _for_all_workers(tmp_path_factory, "counted")
    with locked(folder):
        if not (folder / "model" / "CURRENT").exists():
            world, end = SyntheticAds(users=300), 1.77e9
            world.write(folder / "week.parquet", 50_000, period=(end - 7 * 86_400, end))
            world.write(folder / "later.parquet", 20_000, 1, (end, end + 3 * 86_400))
            config = CONFIG | {"train": {"trials": 1}}
            roles = {"user": "user_id", "time": "shown_at", "counts": True}
            crossrank.train(folder / "week.parquet", folder / "model", config=config, **roles)
    return folder


@pytest.fixture(scope="session")
def ads(tmp_path_factory):
    """A folder with a synthetic train.csv and test.csv, and `model`, trained once for all tests."""
    folder = _for_all_workers(tmp_path_factory, "ads")
    with locked(folder):
        if not (folder / "model" / "CURRENT").exists():
            SyntheticAds().write(folder / "train.csv", 80_000)
            SyntheticAds().write(folder / "test.csv", 5_000, seed=1)
            config = CONFIG | {"train": {"trials": 1}}
            crossrank.train(folder / "train.csv", folder / "model", config=config)
    return folder


@pytest.fixture(scope="session")
def model(ads):
    """Shared, so never to be changed."""
    return ads / "model"


@pytest.fixture
def own_model(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


@pytest.fixture(scope="session")
def server(model):
    """Shared, with default settings."""
    with Server(model) as running:
        yield running


@pytest.fixture(scope="session")
def rows(ads):
    """The first test rows, as the text in the file."""
    return read_rows(ads / "test.csv", 1200)


@pytest.fixture(scope="session")
def ranker(model):
    return crossrank.Ranker.load(model)
