"""A quick, seeded part of ``benchmarks/validity.py``. The limits allow for chance in so few runs."""

import importlib

import numpy as np
import pytest
from helpers import REPOSITORY


@pytest.fixture
def claims(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module("claims.predict")


def share(claims, test, design, size=0.0, runs=80):
    rng = np.random.default_rng(0)
    return np.mean([test(*draw, rng) for draw in claims.draws(design, "2 classes", runs, rng, size)])


@pytest.mark.parametrize("name", ["2 sites, unbalanced", "patients' ages missing", "repeated visits"])
def test_confounds_get_no_yes(claims, name):
    assert share(claims, claims.says_yes, claims.DESIGNS[name]) < 0.12


def test_a_real_effect_in_older_patients_gets_a_yes(claims):
    assert share(claims, claims.says_yes, claims.DESIGNS["older patients"], claims.VERDICT_EFFECT) >= 0.8


def test_patients_who_only_vary_more_differ_in_no_voxel(claims):
    assert share(claims, claims.finds_a_voxel, claims.DESIGNS["12 patients vary more, 48 controls"]) < 0.12


def test_intervals_on_new_people_cover(claims):
    rng = np.random.default_rng(0)
    rates = list(claims.predict_intervals.measure_applied(claims.DESIGNS["10 and 10"], "2 classes", 2.5, 100, rng))
    assert len(rates) == 6
    assert max(max(rate.error, rate.withheld) for rate in rates) < 0.12


@pytest.mark.parametrize(
    ("change", "lacking"),
    [
        (lambda people: people.assign(site=people["patient"].map({False: "A", True: "B"})), "The site all but"),
        (lambda people: people.assign(age=people["age"].where(people["patient"])), "lack age for 30 of 60"),
        (lambda people: people.assign(age=people["age"].where(people.index % 3 > 0)), None),
    ],
    ids=["a site for each group", "no control's age", "some ages missing"],
)
def test_a_verdict_is_withheld_only_where_the_design_cannot_tell(claims, change, lacking):
    study = claims.draw_study(claims.DESIGNS["30 and 30"], "2 classes", np.random.default_rng(0))
    said = claims.evidence.what_is_lacking(study.people, study.target, change(study.table)[claims.COVARIATES])
    assert bool(said) == bool(lacking)
    assert (lacking or "") in said
