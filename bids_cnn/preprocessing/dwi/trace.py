"""ADC from a clinical trace series: b = 0 volumes, and direction-averaged or orthogonal weighted volumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_cnn.bids.scan_types import stated_type
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.dwi.gradients import HIGHEST_TENSOR_B, Gradients, read_bvalues, read_gradients
from bids_cnn.preprocessing.dwi.tensor import FASTEST_DIFFUSION
from bids_cnn.spatial.grids import Volume

_MIN_BVALUE = 400
"""In s/mm². Below it, perfusion contributes to the decay."""
_MAX_TRACE_VOLUMES = 5
"""In one shell. More volumes without a direction are a tensor series whose bvec file was lost."""
_ISOTROPY_TOLERANCE = 0.03


def select_trace_shells(gradients: Gradients) -> list[np.ndarray]:
    """Return the volume indices of each shell to use: those up to ``HIGHEST_TENSOR_B``, or else the lowest above it."""
    shells = [shell for shell in gradients.shells() if gradients.bvalues[shell].min() >= _MIN_BVALUE]
    return [shell for shell in shells if gradients.bvalues[shell].mean() <= HIGHEST_TENSOR_B + 50] or shells[:1]


def _is_isotropic(directions: np.ndarray) -> bool:
    """Return whether the mean log signal along ``directions`` (n, 3) is independent of a tensor's orientation."""
    vectors = directions[directions.any(axis=1)]
    if not len(vectors):
        return len(directions) <= _MAX_TRACE_VOLUMES
    return bool(np.abs(vectors.T @ vectors / len(vectors) - np.eye(3) / 3).max() < _ISOTROPY_TOLERANCE)


def is_trace_series(files: Mapping[str, Path], metadata: Mapping[str, Any], b0_threshold: float) -> bool:
    """Return whether ``compute_trace_adc`` gives a series' MD.

    Args:
        files: The series' ``image``, and its ``bval`` and ``bvec`` files if it has them.
        metadata: Its sidecar.
        b0_threshold: The highest b-value that may stand for 0.
    """
    if "bval" not in files:
        return False
    try:
        gradients = read_bvalues(files["image"], files["bval"], b0_threshold)
        shells = select_trace_shells(gradients)
        # Some converters give a trace volume an arbitrary vector.
        is_declared = stated_type(files["image"], metadata) == "trace" and all(len(shell) == 1 for shell in shells)
        if "bvec" in files and not is_declared:
            gradients = read_gradients(files["image"], files["bval"], files["bvec"], b0_threshold)
    except DataError:  # The error is reported when the file is read as a tensor series.
        return False
    return bool(gradients.b0s().size and shells) and all(_is_isotropic(gradients.directions[shell]) for shell in shells)


def compute_trace_adc(series: Volume, gradients: Gradients) -> tuple[Volume, list[int]]:
    """Fit a line to the log signal over the b-value. With one shell, the result is ``log(S0 / S) / b``.

    Args:
        series: (volumes, x, y, z), for which ``is_trace_series`` holds.
        gradients: Those volumes' gradients.

    Returns:
        The ADC (x, y, z) in mm²/s, which is 0 where there is no signal; and the b-values of the shells used.
    """
    groups = [gradients.b0s(), *select_trace_shells(gradients)]
    bvalues = np.array([gradients.bvalues[group].mean() for group in groups])
    weights = (bvalues.mean() - bvalues) / ((bvalues - bvalues.mean()) ** 2).sum()
    # Fluid can round to 0 in a weighted volume, where its ADC is high and not missing.
    floor = series.data[series.data > 0].min(initial=np.finfo(np.float32).max)
    adc = np.zeros(series.grid.shape, np.float32)
    for weight, group in zip(weights, groups, strict=True):
        adc += np.float32(weight) * np.log(np.maximum(series.data[group], floor)).mean(axis=0)
    return series.holding(np.clip(adc, 0, FASTEST_DIFFUSION)), [round(bvalue) for bvalue in bvalues[1:]]
