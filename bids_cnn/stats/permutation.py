"""What the permutation tests share: people weighted by how noisy their maps are, sign flips and shuffles."""

import numpy as np

from bids_cnn.stats.regression import family_blocks

_REWEIGHTINGS = 4
_MOST_VARIANCE_RATIO = 10.0
"""In one reweighting."""


def residualise(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What is left of ``values`` (people, columns) beside an orthonormal ``basis`` (people, rank)."""
    basis = basis.astype(values.dtype)
    return values - basis @ (basis.T @ values)


def unit_columns(values: np.ndarray) -> np.ndarray:
    """Scale each column of an array to length 1, unless it is all 0."""
    lengths = np.linalg.norm(values, axis=0)
    return values / np.where(lengths > 0, lengths, 1)


def residual_maps(values: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Take the confounds out of some maps.

    Args:
        values: (people, voxels), with NaN where a voxel was not seen.
        nuisance: (people, rank), from ``nuisance_basis``.

    Returns:
        The residuals, in single precision. They are 0 where a voxel was not seen, so that it is evidence of nothing.
    """
    unseen = np.isnan(values)
    residuals = np.where(unseen, 0, values).astype(np.float32)
    size = np.abs(residuals).max(axis=0)
    residuals -= (residuals.sum(axis=0, dtype=float) / np.maximum((~unseen).sum(axis=0), 1)).astype(np.float32)
    residuals[unseen] = 0
    residuals = residualise(residuals, nuisance)
    patchy = np.flatnonzero(unseen.any(axis=0))
    if patchy.size:
        # Repeated, this tends to the fit of those who have the voxel.
        own = residuals[:, patchy]
        seen = ~unseen[:, patchy]
        for _ in range(20):
            own = residualise(own * seen, nuisance)
        residuals[:, patchy] = own
    residuals[:, np.abs(residuals).max(axis=0) <= 1e-5 * size] = 0  # Only rounding is left.
    return residuals


def residual_kernel(residuals: np.ndarray) -> np.ndarray:
    """The products (people, people) of residual maps (people, voxels).

    Each voxel is divided by its spread, with a floor so that flat voxels are not blown up.
    """
    spreads = np.linalg.norm(residuals, axis=0)
    if not spreads.any():
        return np.zeros((len(residuals), len(residuals)))
    scaled = residuals / (spreads + 0.3 * np.median(spreads[spreads > 0]))
    return (scaled @ scaled.T).astype(float)


def weighted_basis(nuisance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An orthonormal basis (people, rank) of the confounds, once each person's row is multiplied by their weight."""
    return np.linalg.qr(nuisance * weights[:, None])[0]


def weighted_kernel(kernel: np.ndarray, nuisance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The ``residual_kernel`` that weighted least squares would have left."""
    basis = weighted_basis(nuisance, weights)
    return residualise(residualise(weights[:, None] * kernel * weights, basis).T, basis)


def noise_weights(kernel: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Weight people so that all are equally noisy. Thousands of voxels show well how noisy each one is.

    Args:
        kernel: (people, people), from ``residual_kernel``.
        nuisance: (people, rank), from ``nuisance_basis``.

    Returns:
        For each person, a number to multiply their row by: the inverse of their maps' SD, on any scale.
    """
    weights = np.ones(len(kernel))
    if not kernel.any():
        return weights
    for _ in range(_REWEIGHTINGS):
        remaining = 1 - (weighted_basis(nuisance, weights) ** 2).sum(axis=1)
        free = remaining > 1e-6  # The only person of a site has no residual.
        variances = weighted_kernel(kernel, nuisance, weights).diagonal()[free] / remaining[free]
        ratios = np.clip(variances / variances.mean(), 1 / _MOST_VARIANCE_RATIO, None)
        weights[free] /= np.sqrt(ratios)
    return weights


def sign_flips(families: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(1 + count, people): all ones, and then a random sign for each family."""
    names, family = np.unique(families, return_inverse=True)
    signs = rng.choice([-1.0, 1.0], (1 + count, len(names)))
    signs[0] = 1
    return signs[:, family]


def shuffles(families: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(1 + count, people): everyone in their place, and then families of one size swapped and their members mixed."""
    orders = np.tile(np.arange(len(families)), (1 + count, 1))
    for members in family_blocks(families):
        swapped = rng.permuted(np.tile(np.arange(len(members)), (count, 1)), axis=1)
        orders[1:, members] = rng.permuted(members[swapped], axis=2)
    return orders
