"""Head motion and eddy currents: one affine for each volume, and the gradients turned to match.

A weighted volume does not look like the b = 0 image, and an affine between the two swells it to fill the rim
of fluid. So each volume is aligned with the mean of the rest of its shell, and only the shell's mean is aligned
with the b = 0 image, rigidly.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from bids_cnn.preprocessing.dwi.distortion import Undistortion
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.spatial.affine import AFFINE, RIGID, align, rotation_of, scatter
from bids_cnn.spatial.filters import shrink, smooth
from bids_cnn.spatial.grids import Volume, bounding_box, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.speed import with_one_thread

# Resolution in mm, number of points, and freedom.
_PASSES = ((10.0, 3000, RIGID), (6.0, 6000, AFFINE), (4.0, 16000, AFFINE))
_SMALLEST_SHELL = 4
_MARGIN_MM = 5
_BOX_MARGIN_VOXELS = 6


@dataclass(frozen=True)
class Corrected:
    """Some volumes in the reference's head. Indexing it with an array of volumes gives those."""

    signal: np.ndarray
    """(volumes, voxels of the mask)."""
    gradients: Gradients
    motion: np.ndarray
    """(volumes, 6): the shift of the brain's centre in mm, and the turn about x, y and z in degrees."""

    def __getitem__(self, volumes: np.ndarray) -> "Corrected":
        return Corrected(self.signal[volumes], self.gradients[volumes], self.motion[volumes])

    @classmethod
    def join(cls, parts: Sequence["Corrected"]) -> "Corrected":
        """The volumes of several ``parts``, one after the other. A single part is not copied."""
        if len(parts) == 1:
            return parts[0]
        signal = np.concatenate([part.signal for part in parts])
        gradients = Gradients.join([part.gradients for part in parts])
        motion = np.concatenate([part.motion for part in parts])
        return cls(signal, gradients, motion)


def _align_with_each_other(volumes: list[Volume], directions: np.ndarray, mask: Volume) -> np.ndarray:
    """(n, 4, 4) from the shell's mean pose, in the shape that it would have with no eddy currents."""
    count = len(volumes)
    matrices = np.tile(np.eye(4), (count, 1, 1))
    for resolution, size, motions in _PASSES:
        points = scatter(mask, size)
        images = [shrink(volume, resolution) for volume in volumes]
        values = np.stack([sample(image, move(matrices[i], points), outside=None) for i, image in enumerate(images)])
        for _ in range(2):
            for i, image in enumerate(images):
                others = (values.sum(axis=0) - values[i]) / (count - 1)
                matrices[i] = align(image, points, others[None], matrices[i], motions, iterations=5).matrix
                values[i] = sample(image, move(matrices[i], points), outside=None)
    return _without_shared_deformation(matrices, directions, points.mean(axis=1))


def _without_shared_deformation(matrices: np.ndarray, directions: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The affines (n, 4, 4) of a shell, less the scaling and shear that a volume without a gradient would have.

    Eddy currents follow the gradient, so they cancel in the mean only if the directions do. The intercept of a line
    through them is free of them for any scheme; the small penalty serves those that cannot tell the two apart.
    """
    rigid = np.stack([_rigid_part(matrix, centre) for matrix in matrices])
    deformations = np.linalg.solve(rigid, matrices)
    design = np.column_stack([np.ones(len(matrices)), directions])
    penalty = np.diag([0, 0.1, 0.1, 0.1])
    intercept_weights = np.linalg.solve(design.T @ design + penalty, design.T)[0]
    shared = np.tensordot(intercept_weights, deformations, 1)
    return matrices @ np.linalg.inv(shared)


def _rigid_part(matrix: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The rigid motion (4, 4) that turns as an affine does, and takes ``centre`` to the same place."""
    rigid = linalg.block_diag(rotation_of(matrix), 1)
    rigid[:3, 3] = (matrix - rigid)[:3] @ [*centre, 1]
    return rigid


def _edges(image: Volume, sigma: float) -> Volume:
    """The strength of edges, relative to the brightness around them and with the strongest compressed."""
    around = smooth(image, 15).data
    relative = smooth(image, sigma).data / (np.abs(around) + 0.03 * around.max() + np.float32(1e-20))
    slopes = np.gradient(relative, *image.grid.spacing)
    return image.holding(np.sqrt(np.linalg.norm(slopes, axis=0)))


def _align_with_b0(image: Volume, b0: Volume, mask: Volume) -> np.ndarray:
    """Rigid alignment of edges, which both contrasts share.

    Matching intensities would pull the brain 1 to 3 mm towards the fluid above it.
    """
    matrix = np.eye(4)
    for sigma, size in ((3.0, 8000), (1.0, 40000)):
        points = scatter(mask, size)
        b0_edges = sample(_edges(b0, sigma), points)
        matrix = align(_edges(image, sigma), points, b0_edges[None], matrix, RIGID).matrix
    return matrix


def _box_around(mask: np.ndarray) -> tuple[slice, ...]:
    """A mask's bounding box, with room for the head to move."""
    box = []
    for axis, size in zip(bounding_box(mask), mask.shape, strict=True):
        box.append(slice(max(axis.start - _BOX_MARGIN_VOXELS, 0), min(axis.stop + _BOX_MARGIN_VOXELS, size)))
    return tuple(box)


def _away_from_faces(mask: Volume) -> Volume:
    """Near the faces of the field of view, some volumes show what others have lost."""
    margins = np.ceil(_MARGIN_MM / mask.grid.spacing).astype(int)
    box = [slice(margin, size - margin) for margin, size in zip(margins, mask.data.shape, strict=True)]
    return mask.cropped(tuple(box))


@with_one_thread
def estimate_motion(series: Volume, gradients: Gradients, mask: np.ndarray) -> np.ndarray:
    """Estimate the head's motion and the eddy currents of each volume.

    Args:
        series: (volumes, x, y, z), with at least one b = 0 volume.
        gradients: Those volumes' gradients.
        mask: The brain (x, y, z) and a margin around it, since the brain's edge says most about its pose.

    Returns:
        Affines (volumes, 4, 4) in mm, from the world of the first b = 0 volume to that of each volume.
    """
    box = _box_around(mask)
    volumes = [series.holding(data).cropped(box) for data in series.data]
    inner = _away_from_faces(series.holding(mask))
    b0 = volumes[gradients.b0s()[0]]
    alone = list(gradients.b0s()[1:])
    matrices = np.tile(np.eye(4), (len(volumes), 1, 1))
    for shell in gradients.shells():
        if len(shell) < _SMALLEST_SHELL:
            alone.extend(shell)
            continue
        members = [volumes[index] for index in shell]
        within = _align_with_each_other(members, gradients.directions[shell], inner)
        matrices[shell] = within @ _align_with_b0(_mean_image(members, within), b0, inner)
    for index in alone:
        matrices[index] = _align_with_b0(volumes[index], b0, inner)
    return matrices


def _mean_image(volumes: list[Volume], matrices: np.ndarray) -> Volume:
    grid = volumes[0].grid
    points = grid.points()
    total = np.zeros(grid.shape, np.float32)
    for volume, matrix in zip(volumes, matrices, strict=True):
        total += sample(volume, move(matrix, points), outside=None)
    return Volume(total / len(volumes), grid.affine)


def align_series(b0: Volume, reference: Volume, head: Volume, start: Undistortion) -> Undistortion:
    """Find the head's rigid motion from the undistorted reference to another series.

    Args:
        b0: That series' b = 0 image (x, y, z), as acquired.
        reference: The first series' undistorted b = 0 image.
        head: The brain with a margin around it, on the reference's grid.
        start: The field, the series' encoding, and the pose to start from.

    Returns:
        ``start`` with the pose that was found.
    """
    points = scatter(head, 12000)
    undistortion = start
    for resolution in (10.0, 5.0, 0.0):
        moving = shrink(undistortion.apply(b0, reference.grid), resolution)
        fixed = sample(shrink(reference, resolution), points)
        found = align(moving, points, fixed[None], np.eye(4), RIGID)
        undistortion = dataclasses.replace(undistortion, pose=undistortion.pose @ found.matrix)
    return undistortion


def undo_motion(
    series: Volume, gradients: Gradients, matrices: np.ndarray, mask: Volume, undistortion: Undistortion | None = None
) -> Corrected:
    """Read each volume once, at the places to which the field, motion and eddy currents had moved a mask's voxels.

    Args:
        series: (volumes, x, y, z).
        gradients: Those volumes' gradients.
        matrices: Their affines (volumes, 4, 4), from ``estimate_motion``.
        mask: The voxels (x, y, z) to read, in the reference's head.
        undistortion: The way from there to the series' first b = 0 volume. By default they are the same.

    Returns:
        The voxels' signal, the gradients as the head felt them, and the motion.
    """
    undistortion = undistortion or Undistortion(np.eye(4))
    points, factor = undistortion.footprint(mask)
    signal = np.empty((len(matrices), len(factor)), np.float32)
    for index, matrix in enumerate(matrices):
        values = sample(series.holding(series.data[index]), move(matrix, points), outside=None, cubic=True)
        # Whatever stretches the image spreads its signal.
        signal[index] = values.mean(axis=0) * factor * np.float32(np.linalg.det(matrix))
    turns = Rotation.from_matrix([rotation_of(matrix) for matrix in matrices])
    from_reference = turns * Rotation.from_matrix(rotation_of(undistortion.pose))
    directions = from_reference.inv().apply(gradients.directions)
    centre = [*points.mean(axis=(1, 2)), 1]
    shifts = (matrices - np.eye(4))[:, :3] @ centre
    motion = np.hstack([shifts, turns.as_rotvec(degrees=True)])
    return Corrected(signal, Gradients(gradients.bvalues, directions), motion)
