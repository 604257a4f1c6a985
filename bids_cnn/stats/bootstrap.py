"""The bootstrap, as weights over people, so that all its samples are computed at once."""

import numpy as np

_LEAST_DEFINED = 0.9


def resamples(families: np.ndarray, seed: int, count: int = 1000) -> np.ndarray:
    """Draw bootstrap samples of whole families.

    Args:
        families: (people,), a label that relatives share.
        seed: Of the random draws.
        count: The number of samples.

    Returns:
        An array (count, people): how often each person is in each sample.
    """
    labels, family = np.unique(families, return_inverse=True)
    chances = np.full(len(labels), 1 / len(labels))
    drawn = np.random.default_rng(seed).multinomial(len(labels), chances, count)
    return drawn[:, family].astype(float)


def with_resamples(families: np.ndarray, seed: int) -> np.ndarray:
    """The weights of the cohort itself, and then of its bootstrap samples.

    Args:
        families: (people,), a label that relatives share.
        seed: Of the random draws.

    Returns:
        An array (1001, people), whose first row is all ones.
    """
    return np.vstack([np.ones(len(families)), resamples(families, seed)])


def summarise(values: np.ndarray) -> dict[str, float]:
    """A measure with its standard error and 95% percentile interval.

    A sample in which the measure is undefined is left out; if many are, so is the error. So it is too where all
    samples agree, which says only that there were too few people to show an error.

    Args:
        values: (1 + samples,), the measure with the weights of ``with_resamples``.

    Returns:
        Its ``value``, ``se``, ``ci_low`` and ``ci_high``.
    """
    samples = values[1:]
    defined = samples[np.isfinite(samples)]
    if len(defined) < _LEAST_DEFINED * len(samples) or np.ptp(defined) < 1e-9:
        return {"value": values[0], "se": np.nan, "ci_low": np.nan, "ci_high": np.nan}
    low, high = np.quantile(defined, [0.025, 0.975])
    return {"value": values[0], "se": defined.std(ddof=1), "ci_low": low, "ci_high": high}
