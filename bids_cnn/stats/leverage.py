"""How much of one person a regression's coefficients hold.

Weighted least squares keeps only the sums ``design.T @ (weights * values)``. The best linear combination of those sums
explains a certain share of the variance of one person's residuals. That share is their leverage, as it is meant here.
With a site of one it is 1, and the coefficients give that person's values back.
"""

import numpy as np

MOST_LEVERAGE = 0.5
_USUAL_LEVERAGE = 0.4
"""Someone above this is weighted down."""
_LEAST_WEIGHT = 0.01
_ROUNDS = 25
_JITTER = 1e-9
"""Makes a design with redundant columns invertible."""


def grams(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted products of a design's columns, for several sets of weights at once.

    Args:
        design: (people, columns).
        weights: (..., people).

    Returns:
        An array (..., columns, columns).
    """
    columns = design.shape[1]
    return (weights @ _outer_products(design)).reshape(*weights.shape[:-1], columns, columns)


def _outer_products(design: np.ndarray) -> np.ndarray:
    return (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)


def leverage(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of each person's own variance that the coefficients of a weighted regression can give back.

    Args:
        design: (people, columns), with nothing missing.
        weights: (..., people), with 0 for someone who is left out.

    Returns:
        An array like ``weights``, from 0 to 1.

    >>> leverage(np.array([[1, 0], [1, 0], [1, 1.0]]), np.ones(3)).round(2).tolist()
    [0.5, 0.5, 1.0]
    """
    inverses = np.linalg.inv(grams(design, weights**2) + _JITTER * np.eye(design.shape[1]))
    return weights**2 * (inverses.reshape(*weights.shape[:-1], -1) @ _outer_products(design).T)


def balancing_weights(design: np.ndarray) -> np.ndarray:
    """Weights that take leverage from the few people whose covariates are unusual, as Mallows's estimator does.

    Args:
        design: (people, columns), with nothing missing.

    Returns:
        An array (people,), which is 1 for most.
    """
    weights = np.ones(len(design))
    for _ in range(_ROUNDS):
        shares = leverage(design, weights).clip(1e-6, 1 - 1e-6)
        aim = max(_USUAL_LEVERAGE, 1.1 * shares.mean())
        if aim >= 1 or shares.max() < aim + 0.02:
            break
        # The odds of a leverage grow with the square of the weight.
        odds = shares / (1 - shares)
        weights = np.clip(weights * np.sqrt(aim / (1 - aim) / odds), _LEAST_WEIGHT, 1)
    return weights
