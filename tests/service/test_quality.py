import math

import numpy as np
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from crossrank_service import quality


def measure(labels, scores, negative_keep_rate=1, groups=None):
    outcomes = quality.Outcomes(labels[:, None], np.ones(len(labels)))
    return quality.measure(["click"], outcomes, [scores], negative_keep_rate, groups)


def test_aucs_interval_covers_the_truth_about_95_times_in_100():
    random, labels = np.random.default_rng(0), np.float32(np.arange(400) < 60)
    found = [measure(labels, quality.sigmoid(labels + random.normal(size=400))) for _ in range(400)]
    truth = (1 + math.erf(0.5)) / 2
    assert 0.92 < np.mean([each["auc_low"] < truth < each["auc_high"] for each in found]) < 0.99


def test_metrics_match_scikit_learn_with_ties_weights_and_groups():
    random = np.random.default_rng(0)
    scores = random.integers(1, 10, 900) / 10
    labels = (random.random(900) < scores / 2).astype(np.float32)
    groups, weights = random.integers(60, size=900), np.where(labels > 0, 1, 4)
    found = measure(labels, scores, 0.25, groups)

    members = [groups == group for group in range(60)]
    mixed = [each for each in members if 0 < labels[each].mean() < 1]
    aucs = [roc_auc_score(labels[each], scores[each]) for each in mixed]
    gains = [ndcg_score([labels[each]], [scores[each]]) for each in members if labels[each].any()]
    assert found["auc"] == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))
    assert found["logloss"] == pytest.approx(log_loss(labels, scores, sample_weight=weights))
    assert found["gauc"] == pytest.approx(
        np.average(aucs, weights=[weights[m].sum() for m in mixed])
    )
    assert found["ndcg"] == pytest.approx(np.mean(gains))


def test_predicting_the_true_rate_of_a_downsampled_log_is_calibrated_and_no_better_than_chance():
    found = measure(np.array([1, 0, 0], np.float32), np.full(3, 1 / 21), negative_keep_rate=0.1)
    entropy = -(math.log(1 / 21) + 20 * math.log(20 / 21)) / 21
    expected = {
        "rows": 3,
        "clicks": 1,
        "auc_low": 0,
        "auc_high": 1,
        "auc": 0.5,
        "logloss": entropy,
        "normalized_entropy": 1,
        "calibration": 1,
    }
    assert found == pytest.approx(expected)


def test_groups_of_one_class_leave_gauc_out():
    found = measure(np.array([1, 0], np.float32), np.array([0.9, 0.2]), groups=np.array([1, 2]))
    assert "gauc" not in found
    assert found["ndcg"] == 1
