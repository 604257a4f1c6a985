"""Where a network sees a change: the shipped one, or those that a screen of format 2 trained on its own controls."""

from collections.abc import Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np

from bids_cnn.models.anomaly import GRID, NOT_SEEN, anomaly_logits, brain, on_brain
from bids_cnn.models.interface import Learner, Samples, part
from bids_cnn.models.saved import SavedModel
from bids_cnn.networks.inference import TrainedLayers
from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Grid, Volume
from bids_cnn.studies.screen.comparison import Deviations
from bids_cnn.studies.screen.reference import Reference

CELLS = Grid(tuple(size // 2 for size in GRID.shape), GRID.affine @ nib.affines.from_matvec(2 * np.eye(3), [0.5] * 3))
"""The 6 mm grid of the images in the results, and of the output of format 2's networks."""


@dataclass(frozen=True)
class ShippedNetwork:
    layers: TrainedLayers

    def outline(self, reference: Reference, voxels: Deviations) -> np.ndarray:  # noqa: ARG002
        """The logits (2, x, y, z) of an increase and of a decrease, and ``NOT_SEEN`` where there is no z-score."""
        return anomaly_logits(voxels.observed, voxels.expected, voxels.spread, self.layers)


@dataclass(frozen=True)
class CohortNetworks:
    learners: Sequence[Learner]

    def outline(self, reference: Reference, voxels: Deviations) -> np.ndarray:
        """Their mean logits, as ``ShippedNetwork`` gives its own."""
        image = _input_of_format_2(reference, voxels.z)
        samples = Samples(np.zeros((1, 1)), lambda *_: image)
        logits = np.mean([learner.predict(samples) for learner in self.learners], axis=0)
        cells = Volume(np.moveaxis(logits.reshape(*CELLS.shape, 2), -1, 0), CELLS.affine)
        seen = brain().copy()
        seen[brain()] = np.isfinite(voxels.z)
        return np.where(seen, regrid(cells, GRID).data, np.float32(NOT_SEEN))


Outliner = ShippedNetwork | CohortNetworks


def has_shipped_network(saved: SavedModel) -> bool:
    """Whether a saved screen holds a copy of the shipped network, and not Keras networks of its own."""
    return not saved.legacy.has_cohort_networks


def open_outliner(saved: SavedModel) -> Outliner:
    """The networks of a saved screen. Its cut holds only for these, whatever a later version ships."""
    if has_shipped_network(saved):
        return ShippedNetwork(TrainedLayers(part("member0", saved.arrays(0))))
    return CohortNetworks([saved.learners(fold, "outline")[0] for fold in range(saved.folds)])


def _input_of_format_2(reference: Reference, z: np.ndarray) -> np.ndarray:
    """(x, y, z, 6): the z-scores squashed, those weighted by precision, their local mean, and the controls' model."""
    spread = reference.voxels.spread / np.nanmedian(reference.voxels.spread)
    squashed = np.tanh(on_brain(z) / 3)
    weighted = squashed * on_brain(np.minimum(1 / spread, 2))
    nearby = smooth(Volume(weighted, GRID.affine), 5).data
    controls = on_brain(np.stack([reference.voxels.weights[0], np.log(spread), spread > 0]))
    return np.stack([2 * squashed, 2 * weighted, 4 * nearby, *controls], axis=-1)
