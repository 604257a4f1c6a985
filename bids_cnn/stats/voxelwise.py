"""The permutation test of the maximum t, for groups that may differ in spread and people who may be related.

People are weighted by how noisy their maps are. The residuals' signs are flipped, by ter Braak's scheme, which
allows for unequal spread but not for skew. The variable is also shuffled, by Smith's scheme, which allows for skew but
not for unequal spread. A voxel gets the larger of the two p-values. Winkler et al. (2014) describe both schemes.
"""

import math

import numpy as np

from bids_cnn.stats.permutation import (
    noise_weights,
    residual_kernel,
    residual_maps,
    residualise,
    shuffles,
    sign_flips,
    unit_columns,
    weighted_basis,
)
from bids_cnn.stats.regression import nuisance_basis

_ROWS_AT_ONCE = 256


def _highest_flipped(model: np.ndarray, residuals: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The highest squared partial correlation in each flip. The ``model`` (rank, people) ends with the variable."""
    # With the variable's effect left in, a strong one in a small group would raise the threshold for every voxel.
    remaining = np.maximum(1 - (model**2).sum(axis=0), 1e-3)
    residuals = unit_columns(residualise(residuals, model.T) / np.sqrt(remaining)[:, None])
    highest = [np.ones(1)]  # The data as they are count against every voxel.
    batches = min(math.ceil(len(signs) * len(model) / _ROWS_AT_ONCE), len(signs) - 1)
    for batch in np.array_split(signs[1:].astype(np.float32), batches):
        # Flipping the model's columns is the same as flipping the residuals, and far less work.
        flipped = (model[:, None] * batch).reshape(-1, len(residuals))
        parts = (flipped @ residuals).reshape(len(model), len(batch), -1)
        unexplained = 1 - np.einsum("kfv,kfv->fv", parts[:-1], parts[:-1])
        highest.append((parts[-1] ** 2 / np.maximum(unexplained, 1e-7)).max(axis=1))
    return np.concatenate(highest)


def _highest_shuffled(model: np.ndarray, residuals: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """The same in each shuffle."""
    shuffled = unit_columns(residualise(model[-1][orders.T], model[:-1].T)).T
    batches = np.array_split(shuffled, math.ceil(len(orders) / _ROWS_AT_ONCE))
    return np.concatenate([np.abs(batch @ residuals).max(axis=1) ** 2 for batch in batches])


def _corrected_p(observed: np.ndarray, highest: np.ndarray) -> np.ndarray:
    # A tie counts against a voxel, whatever the rounding.
    below = np.searchsorted(np.sort(highest), observed * (1 - 1e-4))
    return (len(highest) - below) / len(highest)


def max_t_test(
    variable: np.ndarray, values: np.ndarray, confounds: np.ndarray, families: np.ndarray, permutations: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Test a variable in every voxel, given confounds.

    Args:
        variable: (people,), a number, or 0 and 1 for two groups.
        values: (people, voxels), with NaN where a voxel was not seen.
        confounds: (people, columns), with nothing missing and no intercept.
        families: (people,), a label that relatives share.
        permutations: The number of sign flips, and of shuffles.
        seed: For those.

    Returns:
        Each voxel's t by weighted least squares, and its two-sided p, corrected for the family-wise error.
    """
    people, voxels = values.shape
    nuisance = nuisance_basis(confounds)
    freedom = people - nuisance.shape[1] - 1
    centred = variable[:, None] - variable.mean()
    if freedom < 1 or np.linalg.norm(residualise(centred, nuisance)) <= 1e-6 * np.linalg.norm(centred):
        return np.zeros(voxels), np.ones(voxels)

    residuals = residual_maps(values, nuisance)
    weights = noise_weights(residual_kernel(residuals), nuisance)
    basis = weighted_basis(nuisance, weights)
    residuals *= weights[:, None].astype(np.float32)
    residuals = unit_columns(residualise(residuals, basis))
    tested = unit_columns(residualise(centred * weights[:, None], basis))
    model = np.hstack([basis, tested]).T.astype(np.float32)

    correlations = model[-1] @ residuals
    observed = correlations**2
    t = correlations * np.sqrt(freedom / np.maximum(1 - observed, 1e-7))
    rng = np.random.default_rng(seed)
    by_flips = _highest_flipped(model, residuals, sign_flips(families, permutations, rng))
    by_shuffles = _highest_shuffled(model, residuals, shuffles(families, permutations, rng))
    return t, np.maximum(_corrected_p(observed, by_flips), _corrected_p(observed, by_shuffles))
