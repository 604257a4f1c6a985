"""Find the template's pose in a scan, with no brain mask and no trust in the header's origin or orientation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from bids_cnn.spatial.affine import AFFINE, RIGID
from bids_cnn.spatial.filters import coarsened, filter_band, regrid, shrink, smooth
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.multistart import Alignments, align_starts
from bids_cnn.spatial.orientation import is_plausible_pose
from bids_cnn.spatial.template import BRAIN_CENTER, Contrast, brain_mask, distance_from_brain, template

SearchContrast = Contrast | Literal["flair"]
"""A FLAIR scan has no template, and is regressed on the T1w template and its tissue probability."""

_FINEST_RESOLUTION_MM = 4.0
_GAIN_SIGMA_MM = 24.0
_GAIN_ITERATIONS = 7
_MIN_GAIN = 0.04
"""Of the brightest region's. It keeps the noise in the air from being raised to the level of tissue."""
_MAX_INTENSITY = 1.6
"""Of the local tissue level. Fat, vessels and the brightest fluid are clipped there."""

_CENTRE_BELOW_VERTEX_MM = 72.0
_SKULL_MM = 9.0
_TYPICAL_SIZE = 0.9  # The template is larger than most heads.
_SIMILARITY = np.vstack([RIGID, np.eye(3, 4).ravel()])
_CONVINCING_SCORE = 0.22
_INVERTED_CONTRAST_WEIGHT = 0.4
"""A pose that is too large lays the template's dark skull on a bright scalp, and fits it with a negative slope."""
_IMPLAUSIBLE_POSE_WEIGHT = 0.85
"""A pose in which nobody lies in a scanner must fit clearly better than any in which they do."""


@dataclass(frozen=True)
class _Stage:
    """One round of the search. Lengths are in mm."""

    resolution: float
    detail: float
    """Whatever is smoother than this is taken out, since in outline a head fits the template in many poses."""
    margin: float
    """How far beyond the brain to look."""
    point_count: int
    degrees_of_freedom: Literal[6, 7, 12]
    iterations: int
    survivor_count: int
    fits_scalp: bool = True
    """Whether a regressor absorbs the brightness of the scalp, which the filters spread into the brain."""


_StageRunner = Callable[[_Stage, np.ndarray], tuple[np.ndarray, float]]
_MOTIONS = {6: RIGID, 7: _SIMILARITY, 12: AFFINE}
_COARSE = _Stage(13, detail=13, margin=2, point_count=1024, degrees_of_freedom=6, iterations=9, survivor_count=50)
_SIMILAR = _Stage(9, detail=11, margin=2, point_count=2048, degrees_of_freedom=7, iterations=8, survivor_count=6)
_AFFINE = _Stage(7, detail=9, margin=4, point_count=4096, degrees_of_freedom=12, iterations=10, survivor_count=3)
_RANKING = _Stage(
    4, detail=6, margin=4, point_count=6144, degrees_of_freedom=12, iterations=12, survivor_count=1, fits_scalp=False
)
_FINAL = replace(_RANKING, point_count=25000, iterations=20)
_SMALLER = 0.88
"""The brain's edge can settle on a bright scalp, so each pose is also tried at this relative size."""


def flatten_intensities(image: Volume) -> Volume:
    """Divide an ``image`` (x, y, z) by the local level of its tissue, which removes any coil's bias, and clip fat."""
    image = shrink(image.holding(np.maximum(image.data, 0)), _FINEST_RESOLUTION_MM)
    coarse = regrid(image, image.grid.with_spacing(np.maximum(image.grid.spacing, 5)), 1.0)
    level = np.full_like(coarse.data, np.percentile(coarse.data, 99.9) or coarse.data.max() or 1)
    ratios = weights = np.minimum(coarse.data / level, 1)
    for _ in range(_GAIN_ITERATIONS):
        sums, totals = smooth(coarse.holding(np.stack([weights * ratios, weights])), _GAIN_SIGMA_MM).data
        level *= (sums + np.float32(1e-4)) / (totals + np.float32(1e-4))
        level = np.maximum(level, _MIN_GAIN * level[totals >= 0.3 * totals.max()].max())
        # Air and bone have no weight, and fat counts as no more than bright tissue.
        ratios = np.minimum(coarse.data / level, 1.3)
        weights = np.clip(2.5 * ratios - 0.75, 0, 1)
    gain = regrid(coarse.holding(level), image.grid).data
    return image.holding(np.minimum(image.data / gain, _MAX_INTENSITY))


@cache
def _load_templates(contrast: SearchContrast) -> Volume:
    """Return the flattened templates (k, x, y, z), with and without the skull so that either kind of scan fits."""
    if contrast == "flair":
        t1w = _load_templates("t1")
        tissue = sum(regrid(template(name), t1w.grid, 1.0).data / 255 for name in ("gm", "wm"))
        return t1w.holding(np.stack([*t1w.data, tissue]))
    head = template(contrast)
    both = head.holding(np.stack([head.data, head.data * brain_mask(head.grid)]))
    both = coarsened(both, template("t1").grid.with_spacing(2.0), 2.0)
    flattened = [flatten_intensities(both.holding(channel)) for channel in both.data]
    return flattened[0].holding(np.stack([image.data for image in flattened]))


@cache
def _sample_references(contrast: SearchContrast, stage: _Stage) -> tuple[np.ndarray, np.ndarray]:
    """Return points (3, n) in and around the brain, and the filtered templates' values (k, n) there."""
    distance = distance_from_brain()
    near = np.flatnonzero(distance.data <= stage.margin)
    chosen = np.sort(np.random.default_rng(0).permutation(near)[: stage.point_count])
    points = move(distance.affine, np.array(np.unravel_index(chosen, distance.data.shape)))
    references = sample(filter_band(_load_templates(contrast), stage.resolution, stage.detail), points)
    if stage.fits_scalp:
        scalp = distance.holding((distance.data > _SKULL_MM).astype(np.float32))
        references = np.vstack([references, sample(filter_band(scalp, stage.resolution, stage.detail), points)])
    return points, references


def _list_rotations() -> Rotation:
    """Return the head's usual rotations, and those that a header with flipped or permuted axes would add."""
    nods = product((-50, -25, 0, 25, 50), (0,), (0, -40, 40, -90, 90))
    leans = product((-20, 20), (-30, 30), (0,))
    usual = Rotation.from_euler("xyz", [*nods, *leans], degrees=True)
    nod = Rotation.from_euler("x", [[-15], [15]], degrees=True)
    return Rotation.concatenate([usual, *(axes * nod for axes in Rotation.create_group("O"))])


def _list_starts(flattened: Volume, rotations: Rotation, jitter_mm: float = 0.0) -> np.ndarray:
    """Return poses (starts, 4, 4). A neck drags the centre of mass down, so the vertex gives a second centre."""
    coarse = regrid(flattened, flattened.grid.with_spacing(8.0), 3.0)
    head = coarse.holding(coarse.data > 0.5 * np.percentile(coarse.data, 99.9)).mask_points()
    rng = np.random.default_rng(0)
    starts = []
    for rotation in rotations.as_matrix():
        superior = rotation[:, 2]
        heights = superior @ head
        centre_height = np.percentile(heights, 99.7) - _CENTRE_BELOW_VERTEX_MM
        upper = head[:, heights > centre_height - 20].mean(axis=1)
        below_vertex = upper + superior * (centre_height - superior @ upper)
        middle = head.mean(axis=1)
        for centre in (middle, middle + 25 * superior, below_vertex, below_vertex - 16 * superior):
            start = np.eye(4)
            start[:3, :3] = _TYPICAL_SIZE * rotation
            start[:3, 3] = centre - start[:3, :3] @ BRAIN_CENTER + rng.normal(0, jitter_mm, 3)
            starts.append(start)
    return np.array(starts)


def _scale_about_centre(scale: float) -> np.ndarray:
    matrix = np.diag([scale, scale, scale, 1.0])
    matrix[:3, 3] = (1 - scale) * BRAIN_CENTER
    return matrix


def _score_poses(alignments: Alignments) -> np.ndarray:
    """Score each pose. It gains nothing by leaving the hard parts out of view, or by squashing the head."""
    stretches = np.linalg.svd(alignments.matrices[:, :3, :3], compute_uv=False)
    distortion = np.maximum(np.maximum(0.65 - stretches[:, -1], stretches[:, 0] - 1.25), 0)
    is_inverted = alignments.covariances[:, :2].max(axis=1) < 0  # With the whole template and the stripped one.
    weights = np.where(is_inverted, _INVERTED_CONTRAST_WEIGHT, 1) * alignments.overlap**0.25
    return alignments.explained * weights - distortion


def _select_distinct(matrices: np.ndarray, points: np.ndarray, stage: _Stage) -> list[int]:
    """Return the indices of the first ``stage.survivor_count`` matrices that differ by its resolution."""
    probes = points[:, :: points.shape[1] // 16]
    positions = (matrices[:, :3, :3] @ probes + matrices[:, :3, 3:]).reshape(len(matrices), -1)
    selected = [0]
    for index, position in enumerate(positions):
        if len(selected) == stage.survivor_count:
            break
        if np.abs(positions[selected] - position).max(axis=1).min() > stage.resolution:
            selected.append(index)
    return selected


def _run_stage(
    filter_scan: Callable[[float, float], Volume], contrast: SearchContrast, stage: _Stage, poses: np.ndarray
) -> tuple[np.ndarray, float]:
    """Refine ``poses`` (n, 4, 4). Return the survivors, best first, and the best score."""
    points, references = _sample_references(contrast, stage)
    image = filter_scan(stage.resolution, stage.detail)
    motions = _MOTIONS[stage.degrees_of_freedom]
    alignments = align_starts(image, points, references, poses, motions, stage.iterations, stage.resolution)
    scores = _score_poses(alignments)
    if stage.resolution == _FINEST_RESOLUTION_MM:
        scores *= [1 if is_plausible_pose(matrix) else _IMPLAUSIBLE_POSE_WEIGHT for matrix in alignments.matrices]
    ranked = alignments.matrices[np.argsort(-scores, kind="stable")]
    return ranked[_select_distinct(ranked, points, stage)], float(scores.max())


def _refine_starts(run_stage: _StageRunner, starts: np.ndarray) -> tuple[np.ndarray, float]:
    """Refine fewer and fewer of the ``starts`` on finer images. Return the best pose (1, 4, 4) and its score."""
    poses = run_stage(_SIMILAR, run_stage(_COARSE, starts)[0])[0]
    poses = np.concatenate([poses, poses @ _scale_about_centre(_SMALLER)])
    # The scalp's regressor frees a pose from a bright scalp, but loosens the hold of the brain's edge where none is.
    candidates = [run_stage(replace(_AFFINE, fits_scalp=fits_scalp), poses)[0] for fits_scalp in (True, False)]
    return run_stage(_RANKING, np.concatenate(candidates))


def search_pose(scan: Volume, contrast: SearchContrast) -> np.ndarray:
    """Return the affine (4, 4) from the template to a ``scan`` (x, y, z) that is not blank."""
    flattened = flatten_intensities(scan)
    run_stage = partial(_run_stage, cache(partial(filter_band, flattened)), contrast)
    pose, score = _refine_starts(run_stage, _list_starts(flattened, _list_rotations()))
    if score < _CONVINCING_SCORE:
        rng = np.random.default_rng(0)
        nearly_upright = Rotation.from_rotvec(rng.normal(0, 20, (150, 3)), degrees=True)
        rotations = Rotation.concatenate([nearly_upright, Rotation.random(150, rng)])
        second_pose, second_score = _refine_starts(run_stage, _list_starts(flattened, rotations, jitter_mm=12))
        if second_score > score:
            pose = second_pose
    return run_stage(_FINAL, pose)[0][0]
