"""Prevalences, their differences and the paired test, against SciPy, statsmodels and published values."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from bids_cnn.stats.paired import paired_test
from bids_cnn.stats.prevalence import compare_prevalences, estimate_prevalence


def estimate(ratings, probabilities=np.nan, at_random=True, families=None):
    count = len(ratings)
    if families is None:
        families = np.arange(count)
    ratings = np.array(ratings, float)
    return estimate_prevalence(
        ratings, np.broadcast_to(probabilities, count), np.broadcast_to(at_random, count), families
    )


def wilson(cases, count):
    return stats.binomtest(cases, count).proportion_ci(method="wilson")


@given(st.integers(4, 60), st.integers(4, 60), st.integers(0, 200))
def test_with_a_model_that_knows_nothing_the_interval_is_wilsons_of_the_rated(cases, others, unrated):
    found = estimate([1] * cases + [0] * others + [np.nan] * unrated, 0.3)
    if found.bounds and unrated:  # So few are unrated that allowing for any verdict in them says more.
        assert np.ptp(found.interval()) < np.ptp(wilson(cases, cases + others))
    else:
        assert found.share == pytest.approx(cases / (cases + others))
        assert found.interval() == pytest.approx(wilson(cases, cases + others), abs=1e-6)


def test_a_good_model_narrows_the_interval_and_its_bias_is_corrected():
    rng = np.random.default_rng(0)
    held = []
    widths = []
    for _ in range(400):
        truth = rng.random(300) < 0.17
        probabilities = np.clip(0.7 * truth + rng.normal(0.2, 0.05, 300), 0, 1)
        low, high = estimate(np.where(np.arange(300) < 60, truth, np.nan), probabilities).interval()
        held.append(low <= 0.17 <= high)
        widths.append(high - low)
    assert np.mean(held) > 0.93
    assert np.mean(widths) < 0.8 * np.ptp(wilson(10, 60))


def test_when_everyone_is_rated_it_is_a_count_however_they_were_chosen():
    found = estimate([1] * 8 + [0] * 22, 0.9, at_random=False)
    assert found.interval() == pytest.approx(wilson(8, 30))


def test_people_who_were_chosen_give_no_interval_by_themselves():
    assert np.isnan(estimate([1] * 20 + [np.nan] * 80, 0.1, at_random=False).interval()).all()


def test_a_group_that_was_seldom_rated_weighs_by_its_size_and_one_that_never_was_gives_no_interval():
    strata = np.repeat([0, 1], 100)
    ratings = np.repeat([0, np.nan, 1, np.nan], [50, 50, 5, 95])
    arguments = (np.full(200, 0.1), np.ones(200, bool), np.arange(200), strata)
    assert estimate_prevalence(ratings, *arguments).share == pytest.approx(0.5)
    assert not estimate_prevalence(np.where(strata, np.nan, ratings), *arguments).has_interval


def test_twins_who_are_always_alike_count_as_one():
    found = estimate([1] * 20 + [0] * 40, families=np.arange(60) // 2)
    assert found.interval() == pytest.approx(wilson(10, 30))


@given(st.integers(4, 40), st.integers(4, 40))
def test_the_difference_of_two_groups_is_newcombes_and_its_p_value_agrees(first, second):
    people = np.arange(120)
    one = estimate(np.where(people < 50, people < first, np.nan))
    other = estimate(np.where(people >= 50, people < 50 + second, np.nan))
    found = compare_prevalences(one, other)
    expected = confint_proportions_2indep(first, 50, second, 70, method="newcomb")
    assert (found.ci_low, found.ci_high) == pytest.approx(expected, abs=1e-6)
    at_its_level = confint_proportions_2indep(first, 50, second, 70, method="newcomb", alpha=found.p_value)
    assert np.abs(at_its_level).min() < 1e-4


def test_the_test_between_sides_is_paired_as_mcnemars_is():
    left = np.repeat([1, 1, 0, 0], [60, 25, 10, 105])
    right = np.repeat([1, 0, 1, 0], [60, 25, 10, 105])
    found = compare_prevalences(estimate(left), estimate(right))
    assert found.p_value == pytest.approx(stats.chi2.sf(15**2 / 35, 1), rel=0.2)


def test_the_paired_test_is_students_and_with_siblings_it_is_clustered():
    differences = np.random.default_rng(0).normal(0.3, 1, 30)
    found = paired_test(np.append(differences, np.nan), np.arange(31))
    expected = stats.ttest_1samp(differences, 0)
    assert found[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    families = np.arange(30) // 3
    clustered = sm.OLS(differences, np.ones(30)).fit(cov_type="cluster", cov_kwds={"groups": families}, use_t=True)
    assert paired_test(differences, families).p_value == pytest.approx(clustered.pvalues[0])
