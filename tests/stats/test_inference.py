"""The prevalence and the calibration, on simulated numbers whose truth is known."""

import numpy as np
import pytest

from bids_cnn.stats.calibration import Ordinal
from bids_cnn.stats.prevalence import estimate_prevalence


def test_the_interval_of_a_prevalence_holds_the_truth_though_the_model_is_biased():
    rng, held, naive = np.random.default_rng(0), [], []
    for _ in range(400):
        truth = rng.random(300) < 0.17
        chances = np.clip(0.4 * truth + rng.normal(0.02, 0.05, 300), 0, 1)
        ratings = np.where(np.arange(300) < 60, truth, np.nan)
        low, high = estimate_prevalence(ratings, chances, np.ones(300, bool), np.arange(300)).interval()
        held.append(low <= 0.17 <= high)
        naive.append(chances.mean())
    assert np.mean(naive) < 0.12
    assert 0.93 < np.mean(held) < 0.99


def test_an_ordinal_model_is_recovered_and_its_calls_find_as_many_as_there_are():
    rng, true = np.random.default_rng(0), Ordinal(2.0, (1.0, 3.0))
    predicted = rng.normal(size=4000)
    levels = np.searchsorted(true.thresholds, 2 * predicted + rng.logistic(size=4000))
    found = Ordinal.fit(predicted, levels, 3)
    assert (found.slope, *found.thresholds) == pytest.approx((2, 1, 3), rel=0.08)
    assert (predicted > found.cuts(predicted)[1]).mean() == pytest.approx((levels == 2).mean(), abs=0.01)
