from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pingouin
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score

from bids_cnn.stats.agreement import best_cuts, correlation, icc, kappa
from bids_cnn.stats.bootstrap import resamples
from bids_cnn.stats.smoothed_bootstrap import SmoothedBootstrap
from bids_cnn.studies.criteria.calls import with_derived
from bids_cnn.studies.criteria.metrics import Agreement
from bids_cnn.studies.criteria.scale import read_scale

GRADES, SCALE = (0, 0.5, 1, 1.5, 2), read_scale(None)


def bootstrap_sample(seed):
    """Ratings, predictions and one row of weights, and the sample that those weights stand for."""
    rng = np.random.default_rng(seed)
    rated = rng.choice([0, 0.5, 1.5, 2], 40)  # Nobody has the middle grade.
    predicted, weights = 0.6 * rated + rng.normal(0.5, 0.6, 40), resamples(np.arange(40), seed, 1)
    return (rated, predicted, weights), [np.repeat(values, weights[0].astype(int)) for values in (rated, predicted)]


@given(st.integers(0, 10**6), st.booleans())
def test_kappa_equals_scikit_learns(seed, quadratic):
    ours, drawn = bootstrap_sample(seed)
    graded = [np.clip(np.rint(2 * values), 0, 4).astype(int) for values in drawn]
    expected = cohen_kappa_score(*graded, labels=range(5), weights="quadratic" if quadratic else None)
    assert kappa(*ours, GRADES, quadratic=quadratic)[0] == pytest.approx(expected)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_icc_equals_pingouins_absolute_agreement(seed):
    ours, drawn = bootstrap_sample(seed)
    long = pd.DataFrame(drawn).T.reset_index().melt("index")
    theirs = pingouin.intraclass_corr(long, "index", "variable", "value").set_index("Type")["ICC"]
    assert icc(*ours)[0] == pytest.approx(theirs["ICC(A,1)"])
    assert correlation(*ours)[0] == pytest.approx(np.corrcoef(*drawn)[0, 1])


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_no_other_cuts_give_a_better_balanced_accuracy(seed):
    rng = np.random.default_rng(seed)
    verdicts = np.array([0, 1, 2, *rng.choice(3, 40, p=(0.7, 0.2, 0.1))])
    sums = np.clip(np.round(1.5 * verdicts + rng.normal(1.5, 1.2, 43)), 0, 6)

    def merit(cuts):
        return balanced_accuracy_score(verdicts, np.searchsorted(cuts, sums))

    best = max(map(merit, combinations_with_replacement(np.arange(-0.5, 7), 2)))
    assert merit(best_cuts(sums, verdicts, (0, 1, 2))) == pytest.approx(best)


def test_the_sum_and_the_verdicts_follow_from_the_criteria():
    row = with_derived(
        SCALE, pd.DataFrame([[1, 1, 1, 1.5, 0, 1.0, *[np.nan] * 6]], columns=SCALE.targets), (2.25, 4.25)
    ).iloc[0]
    assert row[["SC_add_L", "C0_from_SC_add_L", "C0_from_SC_L"]].tolist() == [4.5, 1, 0]
    assert row[["SC_add_R", "C0_from_SC_add_R", "C0_from_SC_R"]].isna().all()


def test_differences_are_paired_and_an_undefined_measure_is_not_a_number():
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame(rng.choice(GRADES, (60, 12)), columns=SCALE.targets).assign(C5_R=0.0)
    noisy = with_derived(SCALE, (ratings + rng.normal(0, 0.5, ratings.shape)).assign(C5_R=0.0), (2, 4))
    found = Agreement(SCALE, ratings, {"a": noisy, "b": noisy}, np.arange(60), seed=0)
    metrics = found.metrics().set_index(["model", "target", "metric"])
    assert metrics.loc["a", "C1_L", "weighted_kappa"]["se"] > 0.02
    assert metrics.loc["a", "C5_R", "kappa"][["value", "se"]].isna().all()
    between = found.differences().query("model != other_model and target != 'C5_R'")
    assert len(between) > 10
    assert (between["value"] == 0).all()
    assert between["se"].isna().all(), "unpaired samples would differ, and give an error"
    assert (between["ci_low"] < 0).all()
    assert (between["ci_high"] > 0).all()


def test_perfect_agreement_on_a_few_people_is_not_taken_for_certain():
    rated = np.array([0.0] * 17 + [1, 2, 2])
    bootstrap = SmoothedBootstrap(rated, (0, 1, 2), resamples(np.arange(20), 0), np.arange(20))
    low, high = bootstrap.measure(partial(kappa, grades=(0, 1, 2), quadratic=False), rated).interval()
    assert 0.2 < low < 0.7
    assert high == pytest.approx(1)


def test_with_many_people_the_interval_of_a_correlation_is_fishers():
    rng = np.random.default_rng(0)
    rated = rng.normal(size=1000)
    predicted = rated + rng.normal(size=1000)
    bootstrap = SmoothedBootstrap(rated, (), resamples(np.arange(1000), 0), np.arange(1000))
    expected = stats.pearsonr(rated, predicted).confidence_interval()
    assert bootstrap.measure(correlation, predicted).interval() == pytest.approx(expected, abs=0.008)
