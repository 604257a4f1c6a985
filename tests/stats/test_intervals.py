import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from bids_cnn.stats.agreement import correlation
from bids_cnn.stats.intervals import Measure, jackknife
from bids_cnn.stats.ridge import dual_ridge
from bids_cnn.stats.roc import auc, auc_interval, roc_band

PATIENT = np.arange(60) < 20


def mean_of(values, families):
    weights = jackknife(families)
    return weights @ values / weights.sum(axis=1)


def test_the_interval_of_a_mean_is_students_and_a_copy_of_everyone_adds_nothing():
    values = np.random.default_rng(0).normal(size=25)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    for copies in (1, 2):
        found = Measure(mean_of(np.tile(values, copies), np.tile(np.arange(25), copies))).summary()
        assert [found["ci_low"], found["ci_high"]] == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 150, 500])
def test_the_interval_of_a_share_is_agresti_and_coulls_also_when_it_is_perfect(hits):
    found = Measure(mean_of(np.arange(500) < hits, np.arange(500)), "share", 500).summary()
    expected = proportion_confint(hits, 500, method="agresti_coull")
    assert [found["ci_low"], found["ci_high"]] == pytest.approx(expected, abs=2e-4)


def test_the_interval_of_a_correlation_holds_when_a_few_people_vary_more():
    rng = np.random.default_rng(3)
    spread = np.where(np.arange(40) < 8, 4.0, 1.0)
    weights = jackknife(np.arange(40))
    truth = 1 / np.sqrt(1 + 0.3 * np.mean(spread**2))
    covered = []
    for _ in range(2000):
        values = rng.normal(size=40)
        predicted = values + np.sqrt(0.3) * spread * rng.normal(size=40)
        found = Measure(correlation(values, predicted, weights), "correlation").summary()
        covered.append(found["ci_low"] <= truth <= found["ci_high"])
    assert np.mean(covered) == pytest.approx(0.95, abs=0.01)


def test_the_error_of_an_auc_is_delongs():
    scores = np.random.default_rng(1).normal(size=60) * (1 + 2 * PATIENT) + PATIENT
    wins = scores[PATIENT, None] > scores[~PATIENT]
    delong = np.sqrt(wins.mean(axis=1).var(ddof=1) / 20 + wins.mean(axis=0).var(ddof=1) / 40)
    found = auc_interval(scores, PATIENT, np.arange(60))
    assert found["value"] == pytest.approx(roc_auc_score(PATIENT, scores))
    assert found["se"] == pytest.approx(delong, rel=0.03)


def test_a_perfect_split_of_few_people_is_not_certain():
    patient = np.arange(12) < 6
    assert auc_interval(patient * 1.0, patient, np.arange(12))["ci_low"] < 0.8
    low, high = roc_band(patient * 1.0, patient, np.arange(12), np.array([0.05, 0.5]))
    assert (low < 0.8).all()
    assert (high == 1).all()


def test_an_auc_within_sites_ignores_their_shifts():
    site = np.arange(60) < 25
    assert auc(site * 1.0, PATIENT, np.ones((1, 60)), site) == 0.5


def test_a_ridge_within_sites_and_its_left_out_scores_are_scikit_learns_on_site_centred_data():
    rng = np.random.default_rng(2)
    sites = np.arange(24) % 3
    families = np.arange(24) // 2
    features = rng.normal(size=(24, 40)) + rng.normal(size=(3, 40))[sites]
    target = features[:, :5].sum(axis=1) + sites
    importance = np.tile([0.5, 1.5], 12)
    found = dual_ridge(features @ features.T, target[:, None], families, importance, sites)

    def coefficients(rows):
        both = np.column_stack([features, target])[rows]
        for site in range(3):
            own = sites[rows] == site
            both[own] -= np.average(both[own], axis=0, weights=importance[rows][own])
        return Ridge(found.penalties[0], fit_intercept=False).fit(both[:, :-1], both[:, -1], importance[rows]).coef_

    np.testing.assert_allclose(features.T @ found.weights[:, 0], coefficients(families >= 0), atol=1e-8)
    left_out = [features[row] @ coefficients(families != families[row]) for row in range(24)]
    np.testing.assert_allclose(found.left_out[:, 0] - found.intercepts, left_out, atol=1e-6)
