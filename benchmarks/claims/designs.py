"""The designs that labs really have, as a simulator of people and of their features.

    people = draw_people(DESIGNS["older patients"], rng)
    without = draw_features(DESIGNS["older patients"], people, rng, count=100)
    with_effect = without + 0.8 * disease(people, count=100)

A feature stands for a voxel or a region. Between healthy people who are alike in every covariate its SD is 1.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

COVARIATES = ["age", "sex", "site", "head_size", "motion"]
AGE_SD = 10.0
"""Years, within a group."""
SHARED_FACTORS = 5
SHARED_VARIANCE = 0.3
"""The share of a feature's variance that comes from a few factors, which all features have in common."""


@dataclass(frozen=True)
class Design:
    """Who is in a study. A gap is the patients' mean less the controls'."""

    name: str
    controls: int = 30
    patients: int = 30
    spread: float = 1.0
    """The patients' SD over the controls'."""
    spread_share: float = 1.0
    """The share of the features, from the last backwards, in which it is so."""
    age_gap: float = 0.0
    """Years."""
    male_gap: float = 0.0
    """In the share of men."""
    head_gap: float = 0.0
    """In SDs, beyond what sex gives."""
    motion_gap: float = 0.0
    """In SDs of the logarithm of motion."""
    curved: bool = False
    """Whether ageing speeds up."""
    missing: tuple[float, float] = (0.0, 0.0)
    """The shares of controls and of patients whose age is not in the table."""
    control_sites: tuple[float, ...] = (1.0,)
    """The share of the controls at each site."""
    patient_sites: tuple[float, ...] = (1.0,)
    ill_controls: int = 0
    """Controls who have the disease, unknown to the table."""
    relation: str = ""
    """``siblings`` are pairs in one group, ``pairs`` match a patient with a control, ``visits`` are two scans each."""


_QUARTERS = (0.25, 0.25, 0.25, 0.25)
DESIGNS = {
    design.name: design
    for design in (
        Design("10 and 10", controls=10, patients=10),
        Design("30 and 30"),
        Design("150 and 150", controls=150, patients=150),
        Design("12 patients, 48 controls", controls=48, patients=12),
        Design("patients vary more", spread=2.0),
        Design("12 patients vary more, 48 controls", controls=48, patients=12, spread=2.0),
        Design("12 patients vary more in places", controls=48, patients=12, spread=2.0, spread_share=0.2),
        Design("7 patients vary more, 14 controls", controls=14, patients=7, spread=2.0),
        Design("48 patients vary more, 12 controls", controls=12, patients=48, spread=2.0),
        Design("older patients", age_gap=10),
        Design("older patients, curved ageing", controls=60, patients=60, age_gap=10, curved=True),
        Design("older patients, ages missing", controls=40, patients=40, age_gap=10, missing=(0.3, 0.3)),
        Design("patients' ages missing", controls=40, patients=40, age_gap=10, missing=(0.0, 0.4)),
        Design("more men among patients", male_gap=0.4),
        Design("patients' heads are smaller", head_gap=-1.0),
        Design("patients move more", motion_gap=1.0),
        Design("2 sites, balanced", control_sites=(0.5, 0.5), patient_sites=(0.5, 0.5)),
        Design("2 sites, unbalanced", controls=40, patients=40, control_sites=(0.8, 0.2), patient_sites=(0.2, 0.8)),
        Design("4 sites, balanced", controls=60, patients=60, control_sites=_QUARTERS, patient_sites=_QUARTERS),
        Design(
            "4 sites, unbalanced",
            controls=60,
            patients=60,
            control_sites=(0.5, 0.3, 0.15, 0.05),
            patient_sites=(0.05, 0.15, 0.3, 0.5),
        ),
        Design("3 ill controls", ill_controls=3),
        Design("siblings", relation="siblings"),
        Design("matched pairs", relation="pairs"),
        Design("repeated visits", relation="visits"),
        Design(
            "everything at once",
            controls=90,
            patients=40,
            spread=1.5,
            age_gap=8,
            male_gap=0.2,
            motion_gap=0.7,
            curved=True,
            missing=(0.1, 0.1),
            control_sites=(0.5, 0.3, 0.2),
            patient_sites=(0.2, 0.3, 0.5),
            relation="siblings",
        ),
    )
}
CONFOUNDED = Design("each group at its own site", control_sites=(1.0, 0.0), patient_sites=(0.0, 1.0))
"""A design that can support no claim about the groups."""

_FAMILY_VARIANCE = {"": 0.0, "siblings": 0.5, "pairs": 0.3, "visits": 0.85}


def _families(design):
    count = design.controls + design.patients
    if design.relation in ("siblings", "visits"):
        return np.arange(count) // 2
    if design.relation == "pairs":
        return np.concatenate([np.arange(design.controls), np.arange(design.patients)])
    return np.arange(count)


def _sites(shares, count):
    places = (np.arange(count) + 0.5) / count
    return np.searchsorted(np.cumsum(shares), places)


def draw_people(design, rng):
    """Draw a study's table, with the controls first.

    Args:
        design: A ``Design``.
        rng: A NumPy generator.

    Returns:
        A row for each scan. The table that a user would have is ``patient`` (bool), ``family`` (int) and
        ``COVARIATES``: ``age`` in years or NaN, ``sex`` and ``site`` as text, ``head_size`` in ml and ``motion`` in mm.
        ``true_age`` and ``ill`` are the truth behind it.
    """
    patient = np.repeat([False, True], [design.controls, design.patients])
    count = len(patient)
    family = _families(design)
    person = np.arange(count)
    if design.relation == "visits":
        person = family
    matched = person
    if design.relation == "pairs":
        matched = family

    age = 50 + AGE_SD * rng.normal(size=count)[matched] + design.age_gap * patient
    if design.relation:
        age += rng.uniform(-1, 1, count)
    age = age.clip(18, 95)
    male = rng.random(count)[matched] < 0.5 + design.male_gap * (patient - 0.5)
    head = rng.normal(size=count)[person] + design.head_gap * patient
    motion = rng.normal(size=count) + design.motion_gap * patient
    site = np.concatenate(
        [_sites(design.control_sites, design.controls), _sites(design.patient_sites, design.patients)]
    )
    unknown = rng.random(count)[person] < np.array(design.missing)[patient.astype(int)]
    ill = patient.copy()
    ill[rng.choice(design.controls, design.ill_controls, replace=False)] = True
    return pd.DataFrame(
        {
            "patient": patient,
            "family": family,
            "age": np.where(unknown, np.nan, age),
            "sex": pd.Series(np.where(male, "M", "F"), dtype=object),
            "site": pd.Series(np.array(list("ABCD"))[site], dtype=object),
            "head_size": 1400 + 150 * male + 110 * head,
            "motion": 0.3 * np.exp(0.4 * motion),
            "true_age": age,
            "ill": ill,
        }
    )


def _noise(loadings, rows, rng):
    shared = rng.normal(size=(rows, SHARED_FACTORS)) @ loadings
    own = rng.normal(size=(rows, loadings.shape[1]))
    return np.sqrt(SHARED_VARIANCE) * shared + np.sqrt(1 - SHARED_VARIANCE) * own


def draw_features(design, people, rng, count=100, world=None):
    """Draw features on which the disease has no effect, but every covariate has.

    In a typical feature, ten years shift the mean by 0.5 SD, sex by 0.3, an SD of head size by 0.4, an SD of motion by
    0.3, and a site by 0.7. A site also scales the SD, by about 15%.

    Args:
        design: A ``Design``.
        people: A table from ``draw_people``.
        rng: A NumPy generator.
        count: The number of features.
        world: A seed for how the covariates act. Give the same one to draw new people from the same population.

    Returns:
        An array (people, count).
    """
    laws = rng
    if world is not None:
        laws = np.random.default_rng(world)
    loadings = laws.normal(size=(SHARED_FACTORS, count))
    loadings /= np.linalg.norm(loadings, axis=0)
    ageing = laws.normal(-0.4, 0.3, count)
    slopes = laws.normal(size=(3, count)) * [[0.3], [0.4], [0.3]]
    site_shifts = laws.normal(0, 0.7, (4, count))
    site_scales = np.exp(laws.normal(0, 0.15, (4, 1)))

    family = people["family"].to_numpy()
    noise = _noise(loadings, len(people), rng)
    if design.relation:
        inherited = _FAMILY_VARIANCE[design.relation]
        noise = np.sqrt(1 - inherited) * noise + np.sqrt(inherited) * _noise(loadings, family.max() + 1, rng)[family]
    noise[people["patient"].to_numpy(), round((1 - design.spread_share) * count) :] *= design.spread
    site = np.searchsorted(list("ABCD"), people["site"].to_numpy(str))
    if len(design.control_sites) > 1:
        noise = noise * site_scales[site] + site_shifts[site]

    decades = (people["true_age"].to_numpy() - 50) / 10
    if design.curved:
        decades = 2 * np.expm1(decades / 2)
    male = people["sex"].to_numpy() == "M"
    head = (people["head_size"].to_numpy() - 1475) / 130
    motion = (people["motion"].to_numpy() - 0.3) / 0.13
    return noise + np.outer(decades, ageing) + np.column_stack([male, head, motion]) @ slopes


def disease(people, count=100, share=0.2):
    """A real effect of 1 SD, to be scaled and added to the features.

    Args:
        people: A table from ``draw_people``.
        count: The number of features.
        share: The share of them, from the first on, that the disease raises.

    Returns:
        An array (people, count), which is 1 in those features of everyone who is ill, and otherwise 0.
    """
    affected = np.arange(count) < share * count
    return np.outer(people["ill"], affected).astype(float)
