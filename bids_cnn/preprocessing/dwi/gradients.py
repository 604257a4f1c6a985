"""Diffusion gradients: FSL's tables in, world directions out, and the choice of volumes for a tensor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_cnn.bids.files import read_text
from bids_cnn.bids.images import read_header
from bids_cnn.errors import DataError

HIGHEST_TENSOR_B = 1500
"""Above this, in s/mm², decay is no longer close to a single exponential."""
LEAST_DIRECTIONS = 8
"""Six directions fit any signal exactly, so that neither noise nor a wrong table would show."""
_SHELL_GAP = 80
_LOWEST_TENSOR_B = 500
_SAME_LOW_B = 25  # It changes the signal of tissue by 2%.


class TooFewDirectionsError(DataError):
    """No fault where the person has a full acquisition too."""


@dataclass(frozen=True)
class Gradients:
    """The diffusion weighting of some volumes. Indexing it with an array of volumes gives theirs."""

    bvalues: np.ndarray
    """(n,), in s/mm², over that of the unweighted volumes, which is exactly 0."""
    directions: np.ndarray
    """(n, 3) unit vectors in the RAS world; zero where the table has no direction."""

    def __getitem__(self, volumes: np.ndarray) -> "Gradients":
        return Gradients(self.bvalues[volumes], self.directions[volumes])

    @classmethod
    def join(cls, parts: Sequence["Gradients"]) -> "Gradients":
        """The gradients of several ``parts``, one after the other."""
        bvalues = np.concatenate([part.bvalues for part in parts])
        directions = np.concatenate([part.directions for part in parts])
        return cls(bvalues, directions)

    def b0s(self) -> np.ndarray:
        """The indices of the unweighted volumes."""
        return np.flatnonzero(self.bvalues == 0)

    def blocks(self) -> list[np.ndarray]:
        """The indices of all volumes, split wherever a b = 0 volume follows a weighted one."""
        weighted = self.bvalues > 0
        starts = np.flatnonzero(weighted[:-1] & ~weighted[1:]) + 1
        return np.split(np.arange(len(weighted)), starts)

    def shells(self) -> list[np.ndarray]:
        """The indices of the weighted volumes, grouped by b-value, lowest first."""
        order = np.argsort(self.bvalues, kind="stable")
        order = order[self.bvalues[order] > 0]
        starts = np.flatnonzero(np.diff(self.bvalues[order]) > _SHELL_GAP) + 1
        return [np.sort(group) for group in np.split(order, starts) if group.size]

    def shell_values(self) -> list[int]:
        """Each shell's b-value in s/mm², to the nearest 10."""
        return [int(round(np.median(self.bvalues[shell]), -1)) for shell in self.shells()]

    def fsl_vectors(self, affine: np.ndarray) -> np.ndarray:
        """(3, n): the rows of the bvec file of an image stored with ``affine`` (4, 4)."""
        return np.linalg.solve(_fsl_axes(affine), self.directions.T)

    def products(self) -> np.ndarray:
        """(n, 6): what multiplies the tensor's xx, yy, zz, xy, xz and yz along each direction."""
        x, y, z = self.directions.T
        return np.stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z], axis=1)


def _fsl_axes(affine: np.ndarray) -> np.ndarray:
    """(3, 3): the world directions of a bvec file's three rows, as columns."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    if np.linalg.det(axes) > 0:
        axes[:, 0] *= -1
    return axes


def _numbers(text: str, kind: str) -> np.ndarray:
    rows = [re.findall(r"[^\s,;]+", line) for line in text.splitlines()]
    try:
        return np.array([row for row in rows if row], float, ndmin=2)
    except ValueError:
        raise DataError(
            f"the {kind} file is not a table of numbers with rows of equal length; export it again"
        ) from None


def _unweighted(bvalues: np.ndarray, b0_threshold: float) -> np.ndarray:
    """Which volumes stand for b = 0: those up to the threshold that are about as low as any."""
    lowest = bvalues.min(initial=np.inf)
    return bvalues <= min(b0_threshold, lowest + _SAME_LOW_B)


def _unit_vectors(vectors: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The rows (n, 3) of a bvec table as unit vectors in the world, or zero."""
    lengths = np.linalg.norm(vectors, axis=1)
    directed = lengths > 1e-3
    odd = np.flatnonzero(directed & (np.abs(lengths - 1) > 0.05))
    if odd.size:
        raise DataError(
            f"the bvec of volume {odd[0] + 1} has length {lengths[odd[0]]:.2f}, not 1. Either the lengths encode the "
            "weighting: then multiply each b-value by the squared length, and normalise the vectors. Or the b-values "
            "are already true: then only normalise the vectors. The scanner's protocol tells which"
        )
    world = vectors @ _fsl_axes(affine).T
    world[~directed] = 0
    world[directed] /= np.linalg.norm(world[directed], axis=1, keepdims=True)
    return world


def parse_gradients(bval: str, bvec: str, affine: np.ndarray, volumes: int, b0_threshold: float) -> Gradients:
    """Read the texts of a bval and a bvec file.

    The vectors follow FSL and BIDS: they run along the voxel axes, with the first reversed if the affine's
    determinant is positive.

    Args:
        bval: The b-values in s/mm².
        bvec: The vectors, in three rows or three columns.
        affine: That of the image (4, 4), as it is stored.
        volumes: How many the image has.
        b0_threshold: The highest b-value that may stand for 0. If the lowest is well above 0, such as 50, the others
            are counted from it. A volume between the lowest and the threshold gets no direction, and so is not used.

    Returns:
        The gradients of all volumes.
    """
    bvalues = _numbers(bval, "bval").ravel()
    vectors = _numbers(bvec, "bvec")
    if len(vectors) == 3:
        vectors = vectors.T
    if bvalues.shape != (volumes,) or vectors.shape != (volumes, 3):
        raise DataError(
            f"the image has {volumes} volumes, the bval file {bvalues.size} values and the bvec file "
            f"{vectors.size / 3:g} vectors; convert the series again so that they agree"
        )
    vectors[bvalues <= b0_threshold] = 0  # Some converters write NaN for a b = 0 direction.
    if not (np.isfinite(vectors).all() and (bvalues >= 0).all() and bvalues.max() < 1e5):
        raise DataError("the gradient table has a value that is missing, negative or not in s/mm²; export it again")
    unweighted = _unweighted(bvalues, b0_threshold)
    if unweighted.any() and bvalues[unweighted].mean() > _SAME_LOW_B:
        bvalues -= bvalues[unweighted].mean()
    bvalues[unweighted] = 0
    return Gradients(bvalues, _unit_vectors(vectors, affine))


def _spans_a_tensor(gradients: Gradients) -> bool:
    return len(gradients.bvalues) >= 6 and np.linalg.matrix_rank(gradients.products(), tol=0.05) == 6


def _is_enough(gradients: Gradients) -> bool:
    """Whether some weighted volumes give a sound tensor without those of higher shells."""
    if len(gradients.bvalues) < LEAST_DIRECTIONS:
        return False
    return gradients.bvalues.max() >= _LOWEST_TENSOR_B and _spans_a_tensor(gradients)


def choose_volumes(gradients: Gradients) -> tuple[np.ndarray, tuple[str, ...]]:
    """Choose the volumes that a tensor should be fitted to.

    Args:
        gradients: Those of a whole acquisition.

    Returns:
        The volumes' indices in rising order, and a note on each kind left out.

    Raises:
        TooFewDirectionsError: If the directions give no tensor.
        DataError: If there is no b = 0 volume.
    """
    unweighted = gradients.b0s()
    directed = np.flatnonzero(gradients.directions.any(axis=1))
    weighted = gradients[directed]
    if not directed.size and gradients.bvalues.max(initial=0) >= _LOWEST_TENSOR_B:
        raise TooFewDirectionsError(
            "its weighted volumes have zero vectors in the bvec file, as trace images do, so there is no tensor; ADC "
            "is computed only from a file with a b = 0 volume and fewer than 6 trace volumes for each b-value"
        )
    if not directed.size:
        raise TooFewDirectionsError(
            "it has no direction with b above --b0-threshold, so no tensor; check its bval file, which must be in "
            "s/mm² and not in ms/µm²"
        )
    if not _spans_a_tensor(weighted):
        raise TooFewDirectionsError(
            "there are fewer than 6 distinct gradient directions, which a tensor needs; use another run"
        )
    if not unweighted.size:
        raise DataError("there is no b = 0 volume; if the lowest b-value stands for it, raise --b0-threshold")
    chosen = np.zeros(0, int)
    for shell, value in zip(weighted.shells(), weighted.shell_values(), strict=True):
        # Scanners report a nominal 1500 as anything up to about 1550.
        if value > HIGHEST_TENSOR_B + 50 and _is_enough(gradients[chosen]):
            break
        chosen = np.union1d(chosen, directed[shell])
    notes = []
    traces = len(gradients.bvalues) - len(unweighted) - len(directed)
    if traces:
        notes.append(f"Left out {traces} trace volume(s), which have no direction or too low a b-value.")
    higher = len(directed) - len(chosen)
    if higher:
        notes.append(f"Left out {higher} volume(s) of higher shells, where the tensor model does not hold.")
    return np.union1d(unweighted, chosen), tuple(notes)


def read_gradients(in_file: Path, bval_file: Path, bvec_file: Path, b0_threshold: float) -> Gradients:
    """Read the gradients of a series.

    Args:
        in_file: The series, of which only the header is read.
        bval_file: Its b-values in s/mm².
        bvec_file: Its vectors, as FSL and BIDS have them.
        b0_threshold: As for ``parse_gradients``.

    Returns:
        The gradients of all volumes.
    """
    grid, count = read_header(in_file)
    bval = read_text(bval_file)
    bvec = read_text(bvec_file)
    try:
        return parse_gradients(bval, bvec, grid.affine, count, b0_threshold)
    except DataError as error:
        raise DataError(f"{in_file}: {error}") from None


def read_bvalues(in_file: Path, bval_file: Path, b0_threshold: float) -> Gradients:
    """Read the gradients of a series as ``read_gradients`` does, but without a bvec file: every direction is zero."""
    grid, volume_count = read_header(in_file)
    zero_vectors = "\n".join(["0 " * volume_count] * 3)
    return parse_gradients(read_text(bval_file), zero_vectors, grid.affine, volume_count, b0_threshold)


def first_b0(bval_file: Path, b0_threshold: float) -> int | None:
    """Find a series' first b = 0 volume.

    Args:
        bval_file: Its b-values in s/mm².
        b0_threshold: As for ``parse_gradients``.

    Returns:
        The volume's index, or None if there is none.
    """
    bvalues = _numbers(read_text(bval_file), "bval").ravel()
    found = np.flatnonzero(_unweighted(bvalues, b0_threshold))
    if not found.size:
        return None
    return int(found[0])
