"""A quick part of benchmarks/validity.py. With so few runs, a rate fails only if it is clearly past its promise."""

import pytest
from claims import criteria_agreement, criteria_prevalence
from claims.rates import LEAST_COVERAGE, MOST_FALSE_ALARMS
from scipy import stats


@pytest.mark.parametrize(
    ("part", "name"),
    [
        (criteria_prevalence, "100 patients misjudged, 8 of them rated"),
        (criteria_agreement, "20 people, fair model"),
    ],
)
def test_intervals_hold_the_truth_and_tests_seldom_err(part, name):
    (design,) = (design for design in part.DESIGNS if design.name == name)
    for rate in part.measure_design(design, runs=120, seed=0):
        allowed = 1 - LEAST_COVERAGE if rate.kind == "interval" else MOST_FALSE_ALARMS
        assert rate.withheld < 0.1, rate
        assert rate.wrong <= stats.binom.ppf(0.95, rate.trials, allowed), rate
