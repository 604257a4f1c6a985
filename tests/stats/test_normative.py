"""The normative model, its design and the conformal p-value, on simulated numbers whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression, Ridge

from bids_cnn.stats.coding import Coding, choose_coding
from bids_cnn.stats.conformal import calibrate, chance_of_so_many, cut, is_flagged, p_values, rank_in_study, recentre
from bids_cnn.stats.leverage import MOST_LEVERAGE, leverage
from bids_cnn.stats.normative import Normative, too_personal


def fit(values, covariates):
    coding, weights = choose_coding(covariates, np.arange(len(covariates)))
    return Normative.fit(values, coding.design(covariates), coding, weights), coding


def people(rng, count):
    return pd.DataFrame({"age": rng.uniform(20, 80, count), "sex": rng.choice(["F", "M"], count)})


# 20 controls are too few to show that the spread changes with age, so the old are then flagged more than the young.
@pytest.mark.parametrize(("controls", "voters", "widening"), [(20, 1, 0), (20, 15, 0), (50, 15, 0.2), (200, 15, 0.2)])
def test_false_alarms_are_five_percent_at_most_with_any_number_of_controls_and_voters(controls, voters, widening):
    rng = np.random.default_rng(0)
    everyone = np.arange(4 * controls)
    flagged = []
    ages = []
    for _ in range(8000 // controls):
        age = rng.uniform(-1.7, 1.7, len(everyone))
        skewed = age[:, None] + np.exp(widening * age[:, None]) * rng.gumbel(size=(len(everyone), voters))
        design = np.column_stack([np.ones(len(age)), age])
        ranking = rank_in_study(skewed, design, everyone < controls, everyone, np.zeros(voters))
        flagged.append(is_flagged(ranking.p_values[controls:]))
        ages.append(age[controls:])
    flagged = np.concatenate(flagged)
    ages = np.concatenate(ages)
    assert 0.03 < flagged.mean() < 0.055  # The standard error of the simulation is 0.003.
    assert max(flagged[ages < -0.6].mean(), flagged[ages > 0.6].mean()) < 0.065


@given(st.integers(19, 300), st.integers(0, 99))
def test_the_cut_and_the_p_value_flag_the_same_people(controls, seed):
    reference, scores = np.split(np.random.default_rng(seed).normal(size=controls + 200), [controls])
    np.testing.assert_array_equal(scores > cut(reference), is_flagged(p_values(scores, reference)))


def test_each_calibration_equals_scikit_learns_ridge_on_its_own_controls():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(30), rng.normal(size=(30, 2))])
    statistics = rng.normal(size=(30, 4)) + design[:, 1:2]
    included = rng.random((3, 30)) < 0.8
    calibrations = calibrate(statistics, design, included)
    for number, rows in enumerate(included):
        theirs = Ridge(1).fit(design[rows, 1:], statistics[rows]).predict(design[:, 1:])
        np.testing.assert_allclose(calibrations[number].expected(design)[0], theirs, atol=1e-9)


def test_a_control_without_any_statistic_does_not_count_as_the_most_unusual():
    statistics = np.random.default_rng(0).normal(size=(22, 3))
    statistics[0] = np.nan
    statistics[-1] = 20
    design = np.column_stack([np.ones(22), np.zeros(22)])
    ranking = rank_in_study(statistics, design, np.arange(22) < 21, np.arange(22), np.zeros(3))
    assert np.isnan(ranking.p_values[0])
    assert ranking.p_values[-1] == pytest.approx(1 / 21)


def test_a_local_control_is_recentred_without_their_family():
    standard = np.array([[9.0], [9], [0], [0], [0], [0], [0], [0]])
    assert recentre(standard, np.ones(8, bool), np.array([0, 0, 1, 2, 3, 4, 5, 6]))[0] == pytest.approx(
        9 / np.sqrt(7 / 6)
    )


@pytest.mark.parametrize(("flagged", "judged", "controls"), [(0, 10, 20), (12, 100, 20), (5, 30, 119)])
def test_the_chance_of_so_many_flags_is_beta_binomial(flagged, judged, controls):
    above = (controls + 1) // 20
    theirs = stats.betabinom.sf(flagged - 1, judged, above, controls + 1 - above)
    assert chance_of_so_many(flagged, judged, controls) == pytest.approx(theirs)


def test_evident_effects_equal_least_squares_among_those_who_have_each_measure():
    rng = np.random.default_rng(0)
    covariates = people(rng, 60)
    coding = Coding.of(covariates)
    design = coding.design(covariates)
    values = rng.normal(size=(60, 40)) + design @ rng.normal(0, 30, (design.shape[1], 40))
    values[covariates["age"] > 65, 0] = np.nan
    model = Normative.fit(values, design, coding)
    for measure in (0, 1):
        known = np.isfinite(values[:, measure])
        theirs = LinearRegression().fit(design[known], values[known, measure]).predict(design)
        np.testing.assert_allclose(model.expected(design)[0][:, measure], theirs, atol=0.02)


def test_new_people_have_unit_z_scores_however_much_they_moved():
    rng = np.random.default_rng(0)
    covariates = people(rng, 450).assign(motion=rng.normal(size=450), irrelevant=rng.normal(size=450))
    motion = covariates["motion"].to_numpy()
    values = rng.normal(size=(450, 500)) * np.exp(0.2 * motion)[:, None]
    values += (0.1 * covariates["age"] + 2 * covariates["sex"].eq("F")).to_numpy()[:, None]
    model, coding = fit(values[:40], covariates[:40])
    z = model.z(values[40:], coding.design(covariates[40:]))
    for rows in (motion[40:] < -0.7, motion[40:] > 0.7):
        assert (z[rows].mean(), z[rows].std()) == pytest.approx((0, 1), abs=0.06)
    # Least squares alone would give the irrelevant covariate effects of about 0.16.
    assert model.weights[coding.columns.index("irrelevant")].std() < 0.06


def test_a_measure_that_a_sites_controls_lack_is_not_judged_at_that_site():
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame({"site": ["A"] * 20 + ["B"] * 8})
    values = rng.normal(size=(28, 30)) + 10 * covariates["site"].eq("B").to_numpy()[:, None]
    patient = values[-1].copy()
    values[20:, 0] = np.nan
    model, coding = fit(values, covariates)
    design = coding.design(covariates)
    assert np.isnan(model.z(patient, design[-1])).tolist() == [True] + [False] * 29
    assert np.abs(model.z(values[0], design[0])).max() < 4


def test_people_unlike_every_control_are_named_and_a_missing_value_is_no_reason():
    controls = pd.DataFrame({"sex": ["F"] * 18 + ["M"] * 2, "motion": np.linspace(0.2, 0.4, 20)})
    new = pd.DataFrame({"sex": ["F", "M", "X", None, "F"], "motion": [0.3, 0.3, 0.3, np.nan, 2]})
    assert Coding.of(controls).unsupported(new) == [
        "",
        "too few controls have the sex M",
        "too few controls have the sex X",
        "",
        "the motion is far from any that the controls have",
    ]


def test_three_relatives_do_not_make_a_site():
    covariates = pd.DataFrame({"site": ["A"] * 20 + ["B"] * 3})
    assert list(Coding.of(covariates, np.minimum(np.arange(23), 20)).levels["site"]) == ["A"]


def test_leverage_without_weights_is_the_diagonal_of_the_hat_matrix():
    design = np.random.default_rng(0).normal(size=(20, 4))
    np.testing.assert_allclose(leverage(design, np.ones(20)), np.diag(design @ np.linalg.pinv(design)), atol=1e-6)


def _awkward_controls(rng):
    usual = people(rng, 24)
    last = np.arange(24) == 23
    return {
        "a site of one": usual.assign(site=["A"] * 23 + ["B"]),
        "sites of two and three": usual.assign(site=["A"] * 19 + ["B"] * 2 + ["C"] * 3),
        "one man": usual.assign(sex=["F"] * 23 + ["M"]),
        "one old person": usual.assign(age=np.where(last, 85, rng.uniform(20, 26, 24))),
        "one who moved": usual.assign(motion=np.where(last, 4, rng.uniform(0.2, 0.4, 24))),
        "a number that one person has": usual.assign(dose=last.astype(float)),
        "two covariates that differ in one person": usual.assign(age_at_scan=usual["age"] + 3 * last),
        "one unknown site": usual.assign(site=["A"] * 12 + ["B"] * 11 + [None]),
        "twenty covariates": usual.join(pd.DataFrame(rng.normal(size=(24, 20))).add_prefix("c")),
        "a category for each": usual.assign(date=[f"day {number}" for number in range(24)]),
    }


def recovered(stored, own):
    """The largest share of any person's own values (people, measures) that stored arrays (arrays, measures) explain."""
    return max(LinearRegression().fit(stored.T, values).score(stored.T, values) for values in own)


@pytest.mark.parametrize("case", list(_awkward_controls(np.random.default_rng(0))))
def test_no_combination_of_a_models_arrays_gives_back_more_than_half_of_a_control(case):
    rng = np.random.default_rng(0)
    covariates = _awkward_controls(rng)[case]
    own = rng.normal(size=(24, 3000))
    coding = Coding.of(covariates)
    # With real effects nothing is shrunk away. The attacker is granted them, as if they knew the population.
    effects = rng.normal(0, 3, (len(coding.columns), 3000))
    means = np.nan_to_num(coding.design(covariates)) @ effects
    model = fit(own + means, covariates)[0]
    stored = np.vstack([model.weights, model.spread, model.spread_slope, effects])
    assert recovered(stored, own) < MOST_LEVERAGE + 0.05


def test_where_the_others_of_a_site_are_not_covered_the_last_one_is_left_out_too():
    covariates = pd.DataFrame({"site": ["A"] * 20 + ["B"] * 4})
    known = np.ones((24, 3), bool)
    known[21:, 0] = False
    known[:5, 1] = False
    personal = too_personal(known, Coding.of(covariates).design(covariates), np.ones(24))
    assert np.argwhere(personal).tolist() == [[20, 0]]
