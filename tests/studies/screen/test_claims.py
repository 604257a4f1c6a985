"""The test of a group, and a quick part of benchmarks/validity.py."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from claims import screen
from claims.rates import LEAST_COVERAGE, MOST_FALSE_ALARMS
from scipy import stats

from bids_cnn.studies.screen.groups import group_table
from bids_cnn.studies.screen.plan import too_old


@pytest.mark.parametrize(
    "name",
    ["60 controls, patients move more", "4 sites of 6 controls", "new site, 10 controls, older, move more"],
)
def test_healthy_people_are_seldom_flagged_and_ill_ones_mostly(name):
    (scenario,) = (scenario for scenario in screen.SCENARIOS if scenario.design.name == name)
    flags, *others = screen.measure_scenario(scenario, batch=30, seed=0)
    assert flags.holds
    assert flags.power > 0.45
    assert flags.withheld < 0.1
    # With so few runs, the rest fail only if they are clearly past their promise.
    for rate in others:
        allowed = 1 - LEAST_COVERAGE if rate.kind == "interval" else MOST_FALSE_ALARMS
        assert rate.wrong <= stats.binom.ppf(0.95, rate.trials, allowed), rate


def test_only_in_late_life_is_a_little_older_than_the_controls_too_old():
    assert too_old(np.array([66, 66.5, np.nan]), np.array([40, 64.2, np.nan])).tolist() == [False, True, False]
    assert too_old(np.array([60, 61]), np.array([40, 57])).tolist() == [False, True]
    assert not too_old(np.array([80]), np.array([np.nan])).any()


@pytest.fixture
def people():
    """Controls, older patients whose scores are only their age's, and patients of the controls' age who are ill."""
    rng = np.random.default_rng(0)
    group = np.repeat(["control", "older", "ill"], 60)
    age = rng.normal(50, 10, 180) + 15 * (group == "older")
    score = age / 10 + (group == "ill") + rng.normal(size=180)
    table = pd.DataFrame({"group": group, "age": age, "score": score})
    table["control"] = pd.array(group == "control", dtype="boolean")
    table["flagged"] = pd.array(score > 8, dtype="boolean")
    return table


def test_a_group_is_tested_given_the_covariates_as_statsmodels_does_it(people):
    groups = group_table(people, people[["age"]], np.arange(180)).set_index("group")
    assert groups.loc["ill", "q_value"] < 0.001
    assert groups.loc["older", "p_value"] > 0.05
    pair = people[people["group"] != "ill"].copy()
    pair["normal"] = stats.norm.ppf(stats.rankdata(pair["score"]) / 121)
    terms = "group + age + I(age**2) + I(age**3)"
    theirs = smf.ols(f"normal ~ {terms}", pair).fit(cov_type="HC2").tvalues["group[T.older]"]
    assert groups.loc["older", "p_value"] == pytest.approx(stats.norm.sf(theirs), abs=0.005)
    difference = smf.ols(f"score ~ {terms}", pair).fit().params["group[T.older]"]
    assert groups.loc["older", "difference"] == pytest.approx(difference)


def test_people_without_a_verdict_are_left_out_and_a_group_at_its_own_site_is_not_tested(people):
    people.loc[60:69, "flagged"] = None
    people.loc[60:69, "score"] = 100
    people["site"] = np.where(people["group"] == "ill", "B", "A")
    groups = group_table(people, people[["age", "site"]], np.arange(180)).set_index("group")
    assert groups.loc["older", "patients"] == 50
    assert groups.loc["older", "difference"] < 0.5
    assert groups.loc["ill", "caution"] == "the covariates alone tell this group from the controls"
    assert np.isnan(groups.loc["ill", "p_value"])
