"""Whether whole maps predict a target beyond the confounds.

The statistic is the agreement between the target and a ridge regression's prediction of it from the other families,
once the confounds are out of both: a kernel score test, like Goeman's global test. Its null distribution comes from
flipping the signs of whole families, so groups may differ in size and in spread.
"""

import numpy as np

from bids_cnn.stats.permutation import (
    noise_weights,
    residualise,
    sign_flips,
    unit_columns,
    weighted_basis,
    weighted_kernel,
)

_PENALTIES = (0.1, 1.0)
"""Relative to the mean squared length of a map. The better one counts, in each permutation too."""
_MOST_SWEEPS = 50


def _between_families(hat: np.ndarray, basis: np.ndarray, related: np.ndarray) -> np.ndarray:
    """The matrix nearest to ``hat`` (people, people) by which nobody predicts a relative or themselves.

    It stays at right angles to the confounds' ``basis``, so the two conditions are imposed in turn until both hold.
    """
    for _ in range(_MOST_SWEEPS):
        hat = np.where(related, 0, hat)
        hat = residualise(residualise(hat, basis).T, basis)
        if np.abs(hat[related]).max() < 0.01 * hat.std():
            break
    return hat


def _family_whitener(kernel: np.ndarray, basis: np.ndarray, related: np.ndarray) -> np.ndarray:
    """The matrix (people, people) that takes away the usual correlation between relatives' residual maps."""
    others = related & ~np.eye(len(kernel), dtype=bool)
    level = np.trace(kernel) / (len(kernel) - basis.shape[1])
    correlation = np.clip(np.mean((kernel / level + basis @ basis.T)[others]), 0, 0.9)
    sizes = related.sum(axis=1)
    kept = np.sqrt((1 - correlation) / (1 - correlation + sizes * correlation))
    return np.eye(len(kernel)) - related * (1 - kept) / sizes


def global_test(
    kernel: np.ndarray, targets: np.ndarray, nuisance: np.ndarray, families: np.ndarray, permutations: int, seed: int
) -> float:
    """Test whether maps predict a target beyond the confounds.

    Args:
        kernel: (people, people), the sum of each kind of map's ``residual_kernel``.
        targets: (people, outputs): a number, or 0 and 1 for each class. The confounds must not determine any.
        nuisance: (people, rank), the ``nuisance_basis`` that was taken out of the maps.
        families: (people,), a label that relatives share.
        permutations: The number of sign flips.
        seed: For those.

    Returns:
        The p-value.
    """
    if not kernel.any():
        return 1.0
    weights = noise_weights(kernel, nuisance)
    basis = weighted_basis(nuisance, weights)
    kernel = weighted_kernel(kernel, nuisance, weights)
    targets = targets * weights[:, None]
    related = families[:, None] == families
    if related.sum() > len(related):
        whitener = _family_whitener(kernel, basis, related)
        basis = np.linalg.qr(whitener @ basis)[0]
        kernel = residualise(residualise(whitener @ kernel @ whitener, basis).T, basis)
        targets = whitener @ targets
    values, vectors = np.linalg.eigh(kernel)
    values = np.maximum(values, 0)
    level = values.sum() / (len(kernel) - basis.shape[1])

    signs = sign_flips(families, permutations, np.random.default_rng(seed)).T
    left = residualise(targets, basis)
    flipped = [unit_columns(residualise(signs * column[:, None], basis)) for column in left.T]
    best = np.full(1 + permutations, -np.inf)
    for penalty in _PENALTIES:
        hat = (vectors * (values / (values + penalty * level))) @ vectors.T
        hat = _between_families(hat, basis, related)
        agreement = np.sum([(own * (hat @ own)).sum(axis=0) for own in flipped], axis=0)
        best = np.maximum(best, (agreement - agreement.mean()) / (agreement.std() + 1e-12))
    return float(np.mean(best >= best[0] - 1e-6))
