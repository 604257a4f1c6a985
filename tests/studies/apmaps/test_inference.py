"""The intervals and tests, against other libraries where they coincide, and over simulated cohorts."""

import numpy as np
import pytest
import statsmodels.api as sm
from claims import apmaps
from scipy import stats

from bids_cnn.studies.apmaps.blind_spots import blind_spot
from bids_cnn.studies.apmaps.inference import Cases, accuracy_interval, anova, paired_difference

FOLDS = np.repeat(np.arange(5), 12)
SIBLINGS = Cases(FOLDS, np.arange(60) // 2)


def accuracies(means, people=60, seed=0):
    return np.random.default_rng(seed).binomial(2, np.array(means)[:, None], (len(means), people)) / 2


def test_the_variance_is_the_clustered_one_plus_that_of_the_folds_means():
    values = accuracies([0.8])
    clustered = sm.OLS(values[0], np.ones(60)).fit(cov_type="cluster", cov_kwds={"groups": SIBLINGS.families})
    over_folds = stats.sem(values.reshape(5, 12).mean(axis=1)) ** 2
    assert SIBLINGS.variance(values).matrix.item() == pytest.approx(clustered.bse[0] ** 2 + over_folds)


def test_a_held_out_set_counts_once_however_many_folds_test_it():
    cases = Cases(FOLDS, np.tile(np.arange(12), 5))
    values = accuracies([0.8], people=12)
    assert cases.maps == 24
    assert cases.variance(np.tile(values, 5)).matrix.item() == pytest.approx(stats.sem(values[0]) ** 2)


def test_a_perfect_accuracy_has_wilsons_interval_over_the_people():
    expected = stats.binomtest(60, 60).proportion_ci(method="wilson")
    assert accuracy_interval(np.ones(60), SIBLINGS) == pytest.approx(tuple(expected))


def test_the_anova_of_two_conditions_is_their_t_test():
    values = accuracies([0.8, 0.7])
    assert anova(values, SIBLINGS) == pytest.approx(paired_difference(*values, SIBLINGS).p_value, rel=0.05)


def test_the_p_value_is_the_level_at_which_the_interval_reaches_zero():
    values = accuracies([0.8, 0.7])
    p_value = paired_difference(*values, SIBLINGS).p_value
    assert paired_difference(*values, SIBLINGS, alpha=p_value).low == pytest.approx(0, abs=1e-6)


def test_a_few_people_settle_no_blind_spot_either_way():
    few = Cases(np.arange(6) % 3, np.arange(6))
    assert blind_spot(np.ones(6), np.array([1, 1, 1, 1, 0.5, 0.5]), few, comparisons=2) is None
    assert blind_spot(np.ones(6), np.ones(6), few, comparisons=2) is None
    assert blind_spot(np.ones(60), np.ones(60), SIBLINGS, comparisons=2) is False
    assert blind_spot(*accuracies([0.98, 0.6]), SIBLINGS, comparisons=2) is True


@pytest.mark.parametrize("name", ["30 pairs of siblings", "100 people, a fifth held out"])
def test_every_claim_holds_over_simulated_cohorts(name):
    designs = [design for design in apmaps.DESIGNS if design.name == name]
    rates = {rate.claim: rate for rate in apmaps.measure(240, 0, designs)}
    assert [claim for claim, rate in rates.items() if not rate.holds] == []
    assert rates["t-test of a pair"].power > 0.45
    assert rates["a blind spot"].power > 0.8
    assert rates["exact threshold"].withheld == 0
