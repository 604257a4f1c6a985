"""Scoring people with a normative model and a network, at the training study's site or recentred on a new one."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import special

from bids_cnn.bids.files import Arrays
from bids_cnn.models.anomaly import GRID, on_brain
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Volume
from bids_cnn.studies.screen.claims import Claim
from bids_cnn.studies.screen.comparison import Comparison, Site, compare
from bids_cnn.studies.screen.inputs import claim_members
from bids_cnn.studies.screen.outlines import CELLS, Outliner
from bids_cnn.studies.screen.people import People
from bids_cnn.studies.screen.reference import Reference
from bids_cnn.studies.screen.voters import not_assessed, vote

SECONDS_TO_SCORE = 0.05
"""For one person and kind of map."""
Z_STEPS = 10
PROBABILITY_STEPS = 100
"""A picture is kept in bytes, with so many steps to a unit."""
NO_VALUE = -128
"""In a picture, where there was nothing to compare."""
_PICTURE_SMOOTHING_MM = 2.5


def _pictures(z: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """(2, x, y, z) on ``CELLS``: the local mean of the z-scores (voxels,), and the network's signed probability."""
    images = on_brain(np.stack([z.clip(-12, 12), np.isfinite(z), np.isnan(z)]))
    total, seen, unseen = regrid(Volume(images, GRID.affine), CELLS, _PICTURE_SMOOTHING_MM).data
    mean = total * (seen + unseen) / np.maximum(seen, 1e-6)
    raised, lowered = special.expit(logits)
    probability = regrid(Volume(raised - lowered, GRID.affine), CELLS).data
    pictures = np.rint([Z_STEPS * mean, PROBABILITY_STEPS * probability])
    pictures[:, unseen > np.maximum(seen, 0.1)] = NO_VALUE
    return pictures.astype(np.int8)


def score_person(
    comparisons: Sequence[Comparison],
    references: Sequence[Reference],
    outliner: Outliner,
    claims: Sequence[Claim],
) -> Arrays:
    """Let the voters look at one person's maps.

    Args:
        comparisons: One for each kind of map.
        references: The models that they were made with.
        outliner: The network.
        claims: The regions of a hypothesis, if there is one.

    Returns:
        For each voter the fields of ``Finding`` and of its ``Size``. For each kind of map, its ``pictures``, the
        ``coverage`` of the brain, and the names of the regions that were ``not_assessed``, with commas between.
    """
    columns = defaultdict(list)
    for found, reference in zip(comparisons, references, strict=True):
        z = found.voxels.z
        logits = outliner.outline(reference, found.voxels)
        for finding in vote(reference, found, logits, claims):
            size = finding.size
            fields = {
                "statistic": finding.statistic,
                "region": finding.region,
                "sign": finding.sign,
                "peak": finding.peak,
                "centre": finding.centre,
                "observed": size.observed,
                "expected": size.expected,
                "unit": size.unit,
                "volume_ml": size.volume_ml,
            }
            for name, value in fields.items():
                columns[name].append(value)
        columns["pictures"].append(_pictures(z, logits))
        columns["coverage"].append(np.isfinite(z).mean())
        columns["not_assessed"].append(", ".join(not_assessed(reference, found, claims)))
    return {name: np.array(values) for name, values in columns.items()}


def score_people(
    people: People,
    references: Sequence[Reference],
    outliner: Outliner,
    claims: Sequence[Claim],
    sites: Sequence[Site] = (),
    families: Sequence[int] = (),
) -> Arrays:
    """Compare participants' maps with the normative models, and score them.

    Args:
        people: Their maps of each kind.
        references: One for each kind.
        outliner: The network.
        claims: The regions of a hypothesis, if there is one.
        sites: For each kind, the local controls to recentre on; none at the training study's site.
        families: With ``sites``, each participant's family, whose controls do not recentre them.

    Returns:
        What ``score_person`` returns, stacked along a new first axis.
    """
    claimed = claim_members(claim.mask for claim in claims)
    scored = []
    for index in range(len(people[0])):
        comparisons = []
        for kind_index, (reference, maps) in enumerate(zip(references, people, strict=True)):
            corrections = sites[kind_index].corrections(families[index]) if sites else None
            comparisons.append(compare(reference, maps, index, claimed, corrections))
        scored.append(score_person(comparisons, references, outliner, claims))
    return {name: np.array([person[name] for person in scored]) for name in scored[0]}
