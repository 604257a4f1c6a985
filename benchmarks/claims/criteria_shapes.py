"""The rating report's tests of each shape measure between left and right."""

import numpy as np

from bids_cnn.studies.criteria.shapes import compare_measures
from claims.criteria_prevalence import draw_liability
from claims.criteria_tally import Tally

EFFECT = 0.4
"""In SDs between people."""
# The number of people, whether they are siblings, and the share of sides without measures.
DESIGNS = {
    "20 people": (20, False, 0.0),
    "40 siblings, 10% of sides flagged": (40, True, 0.1),
    "300 people": (300, False, 0.0),
}


def draw_measures(count, siblings, rng):
    """(sides, people, measures): a normal one, a skewed one, and one with the outliers of a failed segmentation."""
    normal, skewed, spoilt = (draw_liability(count, rng, siblings).T for _ in range(3))
    spoilt += 6 * (rng.random(spoilt.shape) < 0.03)
    return np.stack([normal, 1.7 * np.exp(skewed / 2), spoilt], axis=-1)


def measure(runs, seed):
    rng = np.random.default_rng(seed)
    for name, (count, siblings, flagged) in DESIGNS.items():
        tally = Tally(name)
        families = np.arange(count) // (1 + siblings)
        for _ in range(runs):
            measures = draw_measures(count, siblings, rng)
            measures[rng.random((2, count)) < flagged] = np.nan
            same = compare_measures(measures[0], measures[1], families)
            shifted = compare_measures(measures[0] + EFFECT, measures[1], families)
            for cell in range(measures.shape[-1]):
                low, high = shifted["ci_low"][cell], shifted["ci_high"][cell]
                tally.interval("shape, left less right", cell, low, high, EFFECT)
                tally.test("p of a shape between sides", cell, same["p_value"][cell])
                tally.power("p of a shape between sides", shifted["p_value"][cell] < 0.05)
            tally.test("q of any shape between sides", None, same["q_value"].min())
            tally.power("q of any shape between sides", shifted["q_value"].min() < 0.05)
        yield from tally.rates()
