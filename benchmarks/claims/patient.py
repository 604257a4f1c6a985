"""One patient's verdict and centiles, against references that are fitted to simulated people as the shipped one is.

The volumes have heavy tails, curve with age, and are correlated. Tissue is outlined in 2% of the healthy people, at
random. ``one_patient.py`` measures that share, and the whole verdict, in real scans.
"""

import dataclasses
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_cnn.patient.centiles import Norms, centile_table, compare, judged_measures
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.local import LocalControls
from bids_cnn.patient.measures import JUDGED, structure_of
from bids_cnn.patient.reference import Allowance, Reference
from bids_cnn.patient.verdict import LESION_FALSE_ALARMS, rank_measures
from bids_cnn.patient.volumes import Volumes
from claims.rates import Rate

STRUCTURES = list(dict.fromkeys(map(structure_of, JUDGED.index)))
_IS_FLUID = np.array(["ventricle" in name for name in STRUCTURES])
_REFERENCE_PEOPLE = 94
_PEOPLE_FOR_EACH_REFERENCE = 25
_PEOPLE_FOR_EACH_SCANNER = 5


@dataclass(frozen=True)
class Design:
    title: str
    ages: tuple[float, float] = (20, 80)
    scanner: float = 1
    """How far the scanners differ, as a multiple of the published limits."""
    age_given: bool = True
    sex_given: bool = True
    controls: int = 0


DESIGNS = (
    Design("the reference's own scanner", scanner=0),
    Design("unknown scanners"),
    Design("unknown scanners, aged 75 to 85", (75, 85)),
    Design("aged 75 to 85, with no age given", (75, 85), age_given=False),
    Design("with no sex given", sex_given=False),
    Design("scanners twice as far apart, 8 controls", scanner=2, controls=8),
    Design("aged 15 to 18, at the nearest covered age", (15, 18)),
    Design("1 to 10 years past the curves, at the nearest covered age", (86, 95)),
)


def draw_scanner(rng, multiple):
    """What a scanner adds (2, structures) to the logarithm of each size, and of each asymmetry."""
    return multiple * np.array([[0.05], [0.02]]) * rng.standard_normal((2, len(STRUCTURES)))


def draw_people(rng, count, ages=(20, 80), scanner=(0, 0)):
    """Healthy people: a table of their measures, and one of their age, sex and head size."""
    male = rng.random(count) < 0.5
    head = np.log(1450) + 0.12 * (male - 0.5) + rng.normal(0, 0.07, count)
    age = rng.uniform(*ages, count)
    people = pd.DataFrame({"age": age, "sex": np.where(male, "M", "F"), "head_size_ml": np.exp(head)})

    shape = (count, len(STRUCTURES))
    atrophy = ((age[:, None] - 20) / 60) ** 2 + 0.2 * rng.standard_normal((count, 1))
    sizes = 0.8 * head[:, None] - 5 + 0.01 * male[:, None] + np.where(_IS_FLUID, 1.2, -0.15) * atrophy
    sizes += np.where(_IS_FLUID, 0.26, 0.052) * rng.standard_t(10, shape) + scanner[0]
    asymmetries = 0.02 + np.where(_IS_FLUID, 0.15, 0.035) * rng.standard_t(8, shape) + scanner[1]
    measures = {}
    for structure, size, asymmetry in zip(STRUCTURES, sizes.T, asymmetries.T, strict=True):
        measures[f"left-{structure}"] = size + asymmetry / 2
        measures[f"right-{structure}"] = size - asymmetry / 2
        measures[structure] = np.logaddexp(size + asymmetry / 2, size - asymmetry / 2)
        measures[f"{structure}-asymmetry"] = asymmetry
    return pd.DataFrame(measures), people


def draw_reference(rng):
    """A reference whose rescans showed nothing, so that it has only the published allowance for a scanner."""
    reference = Reference.fit(*draw_people(rng, _REFERENCE_PEOPLE))
    nothing = Allowance(*np.zeros((2, len(reference.measures))))
    return dataclasses.replace(reference, allowances=dict.fromkeys(("scanner", "stripped", "fine"), nothing))


def draw_controls(rng, reference, count, scanner):
    measures, people = draw_people(rng, count, scanner=scanner)
    controls = {}
    for row, person in people.iterrows():
        volumes = Volumes(measures.loc[row], pd.Series(), person["head_size_ml"], False, 1)
        controls[f"sub-{row}"] = (volumes, Demographics(person["age"], person["sex"]))
    return LocalControls(reference, controls)


def shrunk(measures, share):
    """The same person, with a left hippocampus that has lost that share."""
    changed = measures.copy()
    changed[["left-hippocampus", "hippocampus-asymmetry"]] += np.log(1 - share)
    return changed


def _is_flagged(measures, age, norms):
    judged = judged_measures(measures, norms.reference.find_reference_age(age), norms)
    return rank_measures(judged, norms.reference.scores)["flagged"].any()


def _tally_scanner(rng, reference, design):
    scanner = draw_scanner(rng, design.scanner)
    allowance = reference.unknown_scanner(1, stripped=False)
    if design.controls:
        local = draw_controls(rng, reference, design.controls, scanner)
        allowance = local.refinement_for("sub-new").in_place_of(allowance)
    measures, people = draw_people(rng, _PEOPLE_FOR_EACH_SCANNER, design.ages, scanner)
    if not design.age_given:
        people["age"] = np.nan
    if not design.sex_given:
        people["sex"] = None

    tally = Counter(people=len(people), patients=1)
    for row, person in people.iterrows():
        norms = Norms(reference, allowance, person["sex"], person["head_size_ml"])
        outlined = rng.random() < LESION_FALSE_ALARMS
        tally["flagged"] += bool(outlined or _is_flagged(measures.loc[row], person["age"], norms))
        table = centile_table(compare(measures.loc[row], person["age"], norms))
        centiles = table[["centile", "asymmetry_centile"]].stack().dropna()
        tally["centiles"] += len(centiles)
        tally["outside"] += int((~centiles.between(2.5, 97.5)).sum())
    tally["found"] += bool(_is_flagged(shrunk(measures.loc[row], 0.25), person["age"], norms))
    return tally


def measure(runs, seed, designs=DESIGNS):
    rng = np.random.default_rng(seed)
    references = [draw_reference(rng) for _ in range(max(runs // _PEOPLE_FOR_EACH_REFERENCE, 1))]
    for design in designs:
        tally = Counter()
        for reference in references:
            for _ in range(_PEOPLE_FOR_EACH_REFERENCE // _PEOPLE_FOR_EACH_SCANNER):
                tally += _tally_scanner(rng, reference, design)
        power = tally["found"] / tally["patients"]
        yield Rate("one patient's verdict", design.title, "test", tally["flagged"], tally["people"], power)
        yield Rate("centiles 2.5 to 97.5", design.title, "interval", tally["outside"], tally["centiles"])
