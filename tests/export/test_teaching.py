"""Small logs, where a teacher does most of the work; all synthetic."""

import numpy as np
import pandas as pd

import crossrank
from crossrank_service.quality import auc


def test_a_small_log_learns_who_a_person_is_from_their_answers_together(fit, tmp_path):
    """No answer says anything alone, and a person has no id."""
    random = np.random.default_rng(0)
    answers, appetite = random.integers(4, size=(150, 6)), random.normal(0, 1.5, 150)
    person = random.integers(150, size=7000)
    truth = 1 / (1 + np.exp(-appetite[person]))
    log = pd.DataFrame(answers[person], columns=list("abcdef")).assign(
        click=random.random(7000) < truth
    )
    fit(log[:3000], config={"train": {"trials": 2}})
    clicks = log.click.to_numpy(float)[3000:]
    best = auc(clicks, 1 - clicks, truth[3000:])
    assert crossrank.evaluate(tmp_path / "model", log[3000:])["auc"] > best - 0.04


def test_a_wide_log_trains_without_diverging(fit):
    random = np.random.default_rng(0)
    numbers = random.random((1900, 600))
    log = pd.DataFrame(numbers).assign(
        click=random.random(1900) < 0.1 + 0.8 * (numbers[:, 0] > 0.5)
    )
    assert fit(log)[0].metrics["auc"] > 0.8
