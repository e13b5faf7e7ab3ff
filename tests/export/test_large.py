import numpy as np
import pyarrow as pa
import pytest

import crossrank
from crossrank_service.model.directory import ModelDirectory
from tests.harness import Server, by_index


@pytest.mark.slow
def test_a_bundle_with_over_two_gigabytes_of_weights_exports_and_serves(tmp_path):
    ids = np.arange(2_200_000)
    log = pa.table({"click": ids % 4 == 0, "ad_id": ids, "size": (ids % 4 > 1) | (ids % 3 == 0)})
    config = {
        "data": {"label": "click", "item": "ad_id"},
        "features": {"ad_id": {"type": "category", "dim": 256}},
        "train": {"max_epochs": 1, "min_count": 1},
    }
    crossrank.train(log, tmp_path, valid=log[-5000:], config=config)
    assert (ModelDirectory(tmp_path).bundle() / "embeddings.npy").stat().st_size > 2**31
    some = log[::100_001]
    with Server(tmp_path) as server:
        served = by_index(server.rank({"candidates": some.to_pylist()}))
    assert served == pytest.approx(crossrank.Ranker.load(tmp_path).score(some), abs=1e-5)
    assert np.ptp(served) > 0.1
