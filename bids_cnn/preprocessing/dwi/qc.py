"""Quality control (QC) of a diffusion series: its values, motion and noise, and whether a tensor explains it."""

from collections.abc import Sequence

import numpy as np

from bids_cnn.preprocessing.dwi.gradients import LEAST_DIRECTIONS, Gradients
from bids_cnn.preprocessing.dwi.levels import assess_levels
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import smooth
from bids_cnn.spatial.grids import Volume

MOST_MOTION_MM = 3.0
LEAST_SIGNAL_TO_NOISE = 4.5
LEAST_TENSOR_FIT = 0.6
MOST_IMPOSSIBLE = 0.02
MOST_NOISE_GAIN = 2.0
BACKGROUND_RANGE = (-0.05, 0.23)
"""Bounds on the darkest quarter of the air, over the brain's weighted signal. Noise alone reaches about 0.22 where the
signal to noise is at its limit."""
PLAUSIBLE_MD = (0.4e-3, 1.6e-3)
"""Bounds on a living brain's median MD, in mm²/s."""
MOST_DECAY_RATIO = 1.25
"""How far tissue may decay faster or slower than expected. Healthy heads on six scanners lie within 3%."""

_HEAD_RADIUS_MM = 50
_TISSUE_DIFFUSIVITY = 0.835e-3  # In mm²/s, towards b = 0.
_TISSUE_KURTOSIS = 0.9
_JUDGED_B = (500, 3500)


def _verdict(measures: dict[str, float], failed: bool, fault: str) -> QC:
    if failed:
        return QC(measures, (fault,))
    return QC(measures)


def assess_motion(motion: Sequence[np.ndarray]) -> QC:
    """Judge the motion by how far the cortex moves from one volume to the next.

    Args:
        motion: For each series, (volumes, 6): shifts in mm, and then turns in degrees.

    Returns:
        ``mean_motion_mm`` and ``max_motion_mm``.
    """
    steps = np.concatenate([np.diff(series, axis=0) for series in motion])
    shifts = np.linalg.norm(steps[:, :3], axis=1)
    turns = np.radians(np.linalg.norm(steps[:, 3:], axis=1))
    travel = shifts + _HEAD_RADIUS_MM * turns
    measures = {"mean_motion_mm": float(travel.mean()), "max_motion_mm": float(travel.max())}
    return _verdict(measures, travel.mean() > MOST_MOTION_MM, f"moves {travel.mean():.1f} mm between volumes")


def assess_background(series: np.ndarray, gradients: Gradients, brain: np.ndarray, head: np.ndarray) -> QC:
    """Judge the air around the head, which shows an offset, and a noise floor that denoising has hidden.

    Args:
        series: (volumes, x, y, z), as acquired.
        gradients: Those volumes' gradients.
        brain: A mask (x, y, z).
        head: A wider one, outside which there is mostly air.

    Returns:
        ``background``: the lower quartile outside the head over the median of the brain, in the highest shell.
    """
    if not gradients.shells() or head.mean() > 0.7:
        return QC()
    volumes = series[gradients.shells()[-1][:3]]
    air = np.quantile(volumes[:, ~head][:, ::7], 0.25)
    tissue = np.median(volumes[:, brain][:, ::7])
    ratio = float(air / max(abs(tissue), 1e-20))
    if ratio < BACKGROUND_RANGE[0] and np.median(volumes[:, ~head][:, ::7]) < BACKGROUND_RANGE[0] * abs(tissue):
        fault = "has a negative background, so an offset was taken from its values; convert it again"
        return QC({"background": ratio}, (fault,))
    fault = f"has a background of {ratio:.0%} of the brain's weighted signal, from noise or an offset, which lowers MD"
    return _verdict({"background": ratio}, ratio > BACKGROUND_RANGE[1], fault)


def assess_directions(gradients: Gradients) -> QC:
    """Judge how well some ``gradients`` determine MD.

    Returns:
        ``noise_gain``: the noise of MD over what as many evenly spread directions would give.
    """
    design = gradients.products()[gradients.bvalues > 0]
    weights = np.linalg.pinv(design)[:3].mean(axis=0)
    gain = float(np.linalg.norm(weights) * np.sqrt(len(design)))
    fault = f"has directions so unevenly spread that MD is {gain:.1f} times as noisy; check its bvec file"
    return _verdict({"noise_gain": gain}, gain > MOST_NOISE_GAIN, fault)


def assess_noise(signal: np.ndarray, gradients: Gradients) -> QC:
    """Judge the highest shell by its scatter about a smooth function of direction.

    Near the noise floor a magnitude image stops falling with b, and MD comes out too low.

    Args:
        signal: (volumes, voxels) of a brain.
        gradients: Those volumes' gradients.

    Returns:
        ``signal_to_noise``, unless there are too few volumes to measure it.
    """
    shell = np.flatnonzero(gradients.bvalues)
    if len(shell) < LEAST_DIRECTIONS:
        return QC(faults=(f"has only {len(shell)} diffusion-weighted volumes, too few to check the tensor's fit",))
    full_shells = [volumes for volumes in gradients.shells() if len(volumes) >= LEAST_DIRECTIONS]
    if full_shells:
        shell = full_shells[-1]
    values = signal[shell, ::7]
    # Some schemes have few directions at each of many b-values.
    if np.ptp(gradients.bvalues[shell]) > 0.2 * gradients.bvalues[shell].max():
        levels = np.median(values, axis=1, keepdims=True)
        values = values * levels.min() / np.maximum(levels, 1e-20)
    design = gradients[shell].products()
    residuals = values - design @ np.linalg.pinv(design) @ values
    noise = np.sqrt((residuals**2).sum(axis=0) / (len(shell) - 6))
    ratio = float(np.median(values.mean(axis=0)) / max(np.median(noise), 1e-20))
    fault = f"is too noisy for a true MD (signal to noise {ratio:.1f} in the weighted volumes)"
    return _verdict({"signal_to_noise": ratio}, ratio < LEAST_SIGNAL_TO_NOISE, fault)


def assess_diffusivity(md: np.ndarray) -> QC:
    """Judge the ``md`` (voxels,) of a brain in mm²/s by ``median_md``, which wrong units put out of range."""
    median = 0.0
    if md.size:
        median = float(np.median(md))
    fault = f"has a median MD of {median:.2g} mm²/s, unlike a living brain's; check the b-values and units"
    return _verdict({"median_md": median}, not PLAUSIBLE_MD[0] < median < PLAUSIBLE_MD[1], fault)


def expected_diffusivity(bvalue: float) -> float:
    """The lower quartile of an adult brain's apparent diffusivity in mm²/s, at a ``bvalue`` in s/mm²."""
    return _TISSUE_DIFFUSIVITY * (1 - bvalue * _TISSUE_DIFFUSIVITY * _TISSUE_KURTOSIS / 6)


def assess_decay(signal: np.ndarray, gradients: Gradients) -> QC:
    """Judge each shell's b-value by how fast the brain's tissue decays there.

    The lower quartile of the diffusivity is that of sound tissue, whatever atrophy and lesions add above it.

    Args:
        signal: (volumes, voxels) of a brain.
        gradients: Those volumes' gradients.

    Returns:
        ``tissue_decay``: that quartile over the expected one, in the shell where they differ most.
    """
    values = signal[:, ::5]
    values = values[:, (values > 0).all(axis=0)]
    judged = (gradients.bvalues >= _JUDGED_B[0]) & (gradients.bvalues <= _JUDGED_B[1])
    shells = [shell for shell in gradients.shells() if len(shell) >= 6 and judged[shell].all()]
    if not shells and judged.sum() >= 6:
        shells = [np.flatnonzero(judged)]
    if not shells or values.shape[1] < 200:
        return QC()
    log_b0 = np.log(values[gradients.b0s()].mean(axis=0))
    ratios = {}
    for shell in shells:
        bvalue = float(gradients.bvalues[shell].mean())
        diffusivity = (log_b0 - np.log(values[shell]).mean(axis=0)) / bvalue
        ratios[bvalue] = float(np.quantile(diffusivity, 0.25) / expected_diffusivity(bvalue))
    bvalue = max(ratios, key=lambda key: abs(np.log(max(ratios[key], 1e-9))))
    return _assess_decay_ratio(ratios[bvalue], bvalue)


def assess_adc_decay(adc: np.ndarray, bvalue: float) -> QC:
    """Check the ``bvalue`` of a trace series, as ``assess_decay`` does, by a brain's ``adc`` (voxels,) in mm²/s."""
    expected = expected_diffusivity(min(bvalue, _JUDGED_B[1]))
    return _assess_decay_ratio(float(np.quantile(adc, 0.25) / expected), bvalue)


def _assess_decay_ratio(ratio: float, bvalue: float) -> QC:
    fault = (
        f"has tissue that decays {ratio:.2f} times as fast as an adult brain's at b = {bvalue:.0f}; check the "
        "b-values in its bval file, and that the b = 0 volumes have the same scaling as the others"
    )
    return _verdict({"tissue_decay": ratio}, not 1 / MOST_DECAY_RATIO < ratio < MOST_DECAY_RATIO, fault)


def _inner_pairs(signal: np.ndarray, brain: Volume) -> np.ndarray:
    """Up to 30,000 voxels well inside the brain, each with signal, as has the next voxel but one."""
    depth = smooth(brain, 6).data[brain.data]
    sound = (depth > 0.9) & (signal > 0).all(axis=0)
    inner = np.flatnonzero(sound[:-2] & sound[2:])
    return inner[:: len(inner) // 30000 + 1]


def _tensor_share(here: np.ndarray, there: np.ndarray, gradients: Gradients) -> float:
    """The share, beyond chance, of what two log signals (volumes, voxels) have in common that a tensor explains."""
    here = here - here.mean(axis=0)
    there = there - there.mean(axis=0)
    here -= here.mean(axis=1, keepdims=True)
    design = gradients.products()
    fitted = design @ np.linalg.pinv(design) @ here
    share = (fitted * there).sum() / max((here * there).sum(), 1e-20)
    chance = 5 / (len(here) - 1)
    # Where noise leaves the two nothing in common, the share has no meaning and no bound.
    return float(max((share - chance) / (1 - chance), -1))


def assess_fit(signal: np.ndarray, gradients: Gradients, brain: Volume) -> QC:
    """Judge a signal by what a tensor leaves unexplained.

    Neighbouring voxels share their fibres and not their noise. So if the gradient table is right, nearly all that
    they share from one direction to the next has the form of a tensor, however noisy the scan.

    Args:
        signal: (volumes, voxels of ``brain``).
        gradients: Those volumes' gradients.
        brain: A mask (x, y, z).

    Returns:
        That share in the worst shell as ``tensor_fit``, and ``impossible_voxels``, the share darker at b = 0.
    """
    inner = _inner_pairs(signal, brain)
    if len(inner) < 200:
        return QC()
    fit = 1.0
    for shell in gradients.shells():
        if len(shell) >= LEAST_DIRECTIONS:
            here = np.log(signal[np.ix_(shell, inner)])
            there = np.log(signal[np.ix_(shell, inner + 2)])
            fit = min(fit, _tensor_share(here, there, gradients[shell]))
    b0 = signal[np.ix_(gradients.bvalues == 0, inner)].mean(axis=0)
    weighted = signal[np.ix_(gradients.bvalues > 0, inner)].mean(axis=0)
    impossible = float((weighted > b0).mean())
    faults = []
    if fit < LEAST_TENSOR_FIT:
        faults.append(
            f"does not follow its gradient directions (tensor fit {fit:.2f}); check the order in its bvec file, "
            "and that all volumes show the same head with the same phase encoding"
        )
    if impossible > MOST_IMPOSSIBLE:
        faults.append(
            f"is darker at b = 0 than when weighted in {impossible:.0%} of the brain; "
            "check its bval file, and that all volumes have the same scaling"
        )
    return QC({"tensor_fit": fit, "impossible_voxels": impossible}, tuple(faults))


def assess_signal(signal: np.ndarray, gradients: Gradients, brain: Volume) -> QC:
    """Run every check of a corrected ``signal`` (volumes, voxels of ``brain``) and its ``gradients``."""
    qc = assess_directions(gradients) | assess_levels(signal, gradients) | assess_noise(signal, gradients)
    return qc | assess_fit(signal, gradients, brain) | assess_decay(signal, gradients)
