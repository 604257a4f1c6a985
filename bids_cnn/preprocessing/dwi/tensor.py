"""The diffusion tensor by weighted least squares, and its scalar maps."""

import numpy as np

from bids_cnn.preprocessing.dwi.gradients import Gradients

FASTEST_DIFFUSION = 4e-3
"""In mm²/s. Free water at body temperature has 3e-3, and its flow adds a little; more is a fit to no signal."""
_CHUNK = 4096  # Voxels at a time, so that the normal equations stay in the processor's cache.
_ROWS, _COLUMNS = np.triu_indices(7)
_ROW_STARTS = np.flatnonzero(_ROWS == _COLUMNS)


def _solve(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve many symmetric 7×7 systems in place: ``upper`` (28, n) holds each one's upper triangle by rows.

    Eliminating across all voxels at once is several times faster than calling LAPACK for each.
    """
    rows = np.split(upper, _ROW_STARTS[1:])
    for i, row in enumerate(rows):
        factors = row[1:] / row[0]
        right[i + 1 :] -= factors * right[i]
        for below, factor in enumerate(factors, start=1):
            rows[i + below] -= factor * row[below:]
    for i in reversed(range(7)):
        right[i] = (right[i] - np.einsum("kn,kn->n", rows[i][1:], right[i + 1 :])) / rows[i][0]
    return right


def fit_tensor(signal: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Fit the diffusion tensor in each voxel.

    The weights are the squared signal that an unweighted fit predicts. A signal of 0 or less has no logarithm,
    and takes its voxel's smallest positive value.

    Args:
        signal: (volumes, voxels).
        gradients: Those volumes' gradients.

    Returns:
        (6, voxels): xx, yy, zz, xy, xz and yz in mm²/s, along the world's axes.
    """
    weighting = gradients.bvalues[:, None] / 1000 * gradients.products()
    design = np.column_stack([-weighting, np.ones(len(weighting))])
    unweighted_fit = np.linalg.pinv(design)[:6]
    pairs = (design[:, _ROWS] * design[:, _COLUMNS]).T
    tensors = np.empty((6, signal.shape[1]))
    for start in range(0, signal.shape[1], _CHUNK):
        part = signal[:, start : start + _CHUNK].astype(np.float64)
        if part.min() <= 0:
            smallest = np.where(part > 0, part, np.inf).min(axis=0)
            np.maximum(part, np.nan_to_num(smallest, posinf=1), out=part)
        logs = np.log(part, out=part)
        # Where b = 0 is the darkest, as it is without signal, it must still count, or the system would be singular.
        weights = np.exp(np.clip((-2 * weighting) @ (unweighted_fit @ logs), -25, 2))
        tensors[:, start : start + _CHUNK] = _solve(pairs @ weights, design.T @ (weights * logs))[:6]
    return tensors / 1000


def eigenvalues(tensors: np.ndarray) -> np.ndarray:
    """Find the eigenvalues by the trigonometric solution of the characteristic cubic.

    Args:
        tensors: (6, voxels), as ``fit_tensor`` gives them.

    Returns:
        (3, voxels), largest first, in the tensors' unit.
    """
    mean = tensors[:3].mean(axis=0)
    xx, yy, zz = tensors[:3] - mean
    xy, xz, yz = tensors[3:]
    spread = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    cosine = determinant / np.maximum(2 * spread * spread * spread, 1e-300)
    angle = np.arccos(np.clip(cosine, -1, 1)) / 3
    largest = mean + 2 * spread * np.cos(angle)
    smallest = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)
    return np.stack([largest, 3 * mean - largest - smallest, smallest])


def scalar_maps(values: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the scalar measures of tensors.

    Args:
        values: Their eigenvalues (3, ...) in mm²/s, largest first. Negative ones are noise, and count as 0.

    Returns:
        ``md``, ``ad`` and ``rd`` in mm²/s, and ``fa``, each of shape (...).
    """
    values = np.clip(values, 0, FASTEST_DIFFUSION)
    md = values.mean(axis=0)
    size = (values**2).sum(axis=0)
    # Diffusivities under 1e-9 mm²/s are rounding error, whose shape means nothing.
    fa = np.sqrt(1.5 * ((values - md) ** 2).sum(axis=0) / np.where(size > 1e-18, size, np.inf))
    return {"md": md, "fa": fa, "ad": values[0], "rd": values[1:].mean(axis=0)}


def tensor_maps(signal: np.ndarray, gradients: Gradients, mask: np.ndarray) -> dict[str, np.ndarray]:
    """Fit the tensor, and make images of its scalar measures.

    Args:
        signal: (volumes, voxels of ``mask``).
        gradients: Those volumes' gradients.
        mask: (x, y, z).

    Returns:
        The measures of ``scalar_maps`` as images (x, y, z), with 0 outside the mask.
    """
    tensors = fit_tensor(signal, gradients)
    maps = {}
    for name, values in scalar_maps(eigenvalues(tensors)).items():
        maps[name] = np.zeros(mask.shape, np.float32)
        maps[name][mask] = values
    return maps
