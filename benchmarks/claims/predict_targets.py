"""The targets of the predict study's simulations, and their real effects."""

import numpy as np

from bids_cnn.studies.predict.target import Labelled, Target
from claims.designs import disease

FEATURES = 400
TARGETS = {
    "2 classes": Target("diagnosis", ("control", "patient"), has_controls=True),
    "3 classes": Target("diagnosis", ("control", "a", "b"), has_controls=True),
    "number": Target("severity", ()),
}


def draw_target(kind, table, rng):
    """Give the people of ``draw_people`` a target.

    The third class is every other family of patients. The number is 1 higher in patients, and so is confounded with
    all that they are.

    Returns:
        One of ``TARGETS``, and the people with their values.
    """
    values = table["patient"].to_numpy(float)
    families = table["family"].to_numpy()
    if kind == "3 classes":
        values = values * (1 + families % 2)
    if kind == "number":
        values = values + rng.normal(0, 0.5, len(values))
    sites = np.unique(table["site"].to_numpy(str), return_inverse=True)[1]
    return TARGETS[kind], Labelled(values, families, sites)


def effect_of(design, table, target, people):
    """(people, features): an effect of 1 SD in 30 and 30 people, and of the same t in any other numbers."""
    scale = np.sqrt((1 / design.controls + 1 / design.patients) * 15)
    if target.classes:
        return scale * disease(table, FEATURES)
    return scale * people.values[:, None] * disease(table.assign(ill=True), FEATURES) / np.sqrt(2)
