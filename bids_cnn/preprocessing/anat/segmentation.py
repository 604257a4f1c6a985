"""Segmenting the whole brain of a T1w scan with the shipped network."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bids_cnn.bids.files import read_arrays, write_arrays
from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.networks.inference import shipped_layers
from bids_cnn.networks.layers import fold, unfold
from bids_cnn.preprocessing.anat.architectures import WEIGHTS, brain_input, brain_logits, brain_unet, standardise_head
from bids_cnn.preprocessing.anat.lesions import convincing_lesions, suppress_erased_lesions
from bids_cnn.preprocessing.anat.priors import Priors, network_priors
from bids_cnn.preprocessing.anat.structures import CLASSES, LESION, VENTRICLES, WHOLE, class_numbers
from bids_cnn.spatial.filters import shrink
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.speed import compiled
from bids_cnn.threads import map_parts, slices_of

_SHARPEST_MM = 1.0
"""Finer scans are averaged to this."""
_NEGLIGIBLE_LOGIT = 6.0
"""A class whose logit is this far below the best has less than one byte's share."""
_POINTS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Segmentation:
    """The share of each class in each voxel of ``BRAIN_GRID``."""

    shares: np.ndarray
    """(classes, x, y, z), in bytes up to ``WHOLE``."""
    left: np.ndarray
    """(x, y, z): whether the voxel belongs to the left half of the brain, wherever the midline has been pushed."""
    matrix: np.ndarray
    """(4, 4), from the grid's world to the scan's."""

    @classmethod
    def load(cls, path: Path) -> "Segmentation":
        return cls(**read_arrays(path))

    def save(self, path: Path) -> Path:
        write_arrays(path, {"shares": self.shares, "left": self.left, "matrix": self.matrix})
        return path

    @property
    def affine(self) -> np.ndarray:
        """From the grid's voxels to the scan's world."""
        return self.matrix @ BRAIN_GRID.affine

    @property
    def voxel_ml(self) -> float:
        """The volume of a voxel in the person's head."""
        return abs(float(np.linalg.det(self.affine))) / 1000

    @property
    def intracranial_ml(self) -> float:
        return float((WHOLE - self.shares[0]).sum()) / WHOLE * self.voxel_ml

    @cached_property
    def lesion_ml(self) -> float:
        return float(self.shares[LESION].sum()) / WHOLE * self.voxel_ml

    def share_of(self, *names: str) -> Volume:
        """The share (x, y, z) of some classes together, from 0 to 1, placed in the scan's world."""
        total = self.shares[class_numbers(*names)].sum(axis=0, dtype=np.float32)
        return Volume(total / WHOLE, self.affine)

    def classes_at(self, points: np.ndarray) -> np.ndarray:
        """The likeliest class (n,) at points (3, n) of the scan's world."""
        classes = np.zeros(points.shape[1], np.uint8)
        likeliest = self._likeliest

        def classify(part: slice) -> None:
            voxels = move(np.linalg.inv(self.affine), points[:, part])
            _likeliest_between(self.shares, likeliest, voxels, classes[part])

        map_parts(classify, slices_of(len(classes), _POINTS_AT_ONCE))
        return classes

    @cached_property
    def _likeliest(self) -> np.ndarray:
        classes = np.zeros(BRAIN_GRID.shape, np.uint8)
        best = self.shares[0].copy()
        for number, share in enumerate(self.shares):
            classes[share > best] = number
            np.maximum(best, share, out=best)
        return classes


@compiled
def _likeliest_between(shares: np.ndarray, likeliest: np.ndarray, voxels: np.ndarray, out: np.ndarray) -> None:
    """Of the classes that lead in the eight voxels around each point, the one with the highest interpolated share."""
    nx, ny, nz = likeliest.shape
    for n in range(voxels.shape[1]):
        x, y, z = voxels[0, n], voxels[1, n], voxels[2, n]
        if not (0 <= x < nx - 1 and 0 <= y < ny - 1 and 0 <= z < nz - 1):
            continue
        i, j, k = int(x), int(y), int(z)
        best = -1.0
        tried = 0
        for corner in range(8):
            candidate = likeliest[i + corner // 4, j + corner // 2 % 2, k + corner % 2]
            if tried >> candidate & 1:
                continue
            tried |= 1 << candidate
            share = 0.0
            for a in range(i, i + 2):
                for b in range(j, j + 2):
                    for c in range(k, k + 2):
                        share += (1 - abs(x - a)) * (1 - abs(y - b)) * (1 - abs(z - c)) * shares[candidate, a, b, c]
            if share > best:
                best = share
                out[n] = candidate


@compiled
def _softmax_of_plane(logits: np.ndarray, classes: int, where: np.ndarray, shares: np.ndarray, i: int) -> None:
    """Fill plane ``i`` of ``shares`` in the mask ``where``, from blocks of logits, over the first so many classes."""
    weights = np.empty(classes, np.float32)
    for j in range(where.shape[1]):
        for k in range(where.shape[2]):
            if not where[i, j, k]:
                continue
            own = logits[i // 2, j // 2, k // 2, 4 * (i % 2) + 2 * (j % 2) + k % 2]
            best = own[0]
            for c in range(classes):
                best = max(best, own[c])
            total = np.float32(0)
            for c in range(classes):
                weights[c] = 0
                if own[c] > best - _NEGLIGIBLE_LOGIT:
                    weights[c] = np.exp(own[c] - best)
                    total += weights[c]
            for c in range(classes):
                if weights[c]:
                    shares[c, i, j, k] = np.uint8(WHOLE * weights[c] / total + 0.5)


def shares_from(logits: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The ``shares`` of a ``Segmentation``. Where a lesion does not convince, its share goes to the other classes.

    Args:
        logits: (x / 2, y / 2, z / 2, 8, classes + 1), from ``brain_logits``.
        near: The mask (x, y, z) beyond which all is background.
    """
    shares = np.zeros((len(CLASSES), *near.shape), np.uint8)
    shares[0, ~near] = WHOLE
    planes = range(len(near))
    map_parts(partial(_softmax_of_plane, logits, len(CLASSES), near, shares), planes)

    lesion = shares[LESION].copy()
    if not lesion.any():
        return shares
    as_outlined = shares[:, lesion > 0]
    shares[LESION] = 0
    map_parts(partial(_softmax_of_plane, logits, LESION, lesion > 0, shares), planes)
    ventricles = shares[class_numbers(*VENTRICLES)].sum(axis=0, dtype=np.uint16)
    kept = convincing_lesions(lesion, ventricles) & (lesion > 0)
    shares[:, kept] = as_outlined[:, kept[lesion > 0]]
    return shares


def _run_network(image: np.ndarray, priors: Priors) -> np.ndarray:
    """The blocks of logits for a standardised image, which are 0 far from the brain."""
    layers = shipped_layers(WEIGHTS / "brain.npz")
    features = brain_unet(brain_input(image, priors.channels, layers), layers)
    near = fold(priors.near[..., None]).any(axis=-1)
    logits = np.zeros((*near.shape, 8, len(CLASSES) + 1), np.float32)

    def classify_plane(x: int) -> None:
        logits[x, near[x]] = brain_logits([part[x, near[x]] for part in features], layers)

    map_parts(classify_plane, range(len(near)))
    return logits


def segment_brain(t1w: Volume, matrix: np.ndarray) -> Segmentation:
    """Segment a T1w scan as it is, with or without its skull, and before any bias correction.

    Args:
        t1w: The scan.
        matrix: (4, 4), the affine from the template to the scan. No warp is used, so shapes and sizes are the person's.
    """
    priors = network_priors()
    aligned = sample(shrink(t1w, _SHARPEST_MM), move(matrix, BRAIN_GRID.points()), cubic=True)
    image = standardise_head(aligned, priors.brain, priors.near).astype(np.float32)
    logits = _run_network(image, priors)
    suppress_erased_lesions(logits, aligned, priors.brain)
    left = unfold(logits[..., -1] > 0)[..., 0]
    return Segmentation(shares_from(logits, priors.near), left, matrix)
