import numpy as np
import pytest

import crossrank


@pytest.fixture(autouse=True)
def _same_draws(request):
    """A module's `random` starts afresh for each test, whichever ones this worker ran before."""
    if random := getattr(request.module, "random", None):
        random.bit_generator.state = np.random.PCG64(1).state


@pytest.fixture
def fit(tmp_path):
    """Trains quickly into `tmp_path / name`, and gives the outcome and a ranker of that version."""

    def train(log, name="model", config=None, **flags):
        config = {"train": {"trials": 1, "max_epochs": 8}} | (config or {})
        outcome = crossrank.train(log, tmp_path / name, config=config, **{"label": "click"} | flags)
        ranker = crossrank.Ranker.load(
            tmp_path / name,
            version=outcome.version,
            precision="fp32",
            catalog=flags.get("catalog"),
            users=flags.get("users"),
        )
        return outcome, ranker

    return train
