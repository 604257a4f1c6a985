"""Detect head motion during a T1w scan from the notches that it leaves in the power spectrum.

A magnitude image averages each k-space line with its conjugate, which is acquired at another time. If the head has
moved in between, the two no longer agree, and the line loses about half of its power. The spectrum of a still head
falls smoothly, and filters or partial Fourier only steepen that fall. So a band that is weaker than the frequencies on
both sides of it shows motion. This needs no air around the head, and depends on no segmentation.
"""

import numpy as np
from scipy import fft, ndimage

from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import coarsened
from bids_cnn.spatial.grids import Volume

MAX_NOTCH_DEPTH = 0.28
"""In natural log units of power. Sound scans reach 0.18, and a nod of 3 mm typically gives 0.4."""
_RESOLUTION_MM = 2.0
# Frequencies are in cycles per mm.
_IN_PLANE_BAND = (1 / 25, 1 / 6)
"""Fine enough for a small motion to decorrelate a line, and coarse enough to lie above the noise."""
_MIN_OFF_AXIS_FREQUENCY = 0.008
"""The edges of the field of view put their power on the axes."""
_NOTCH_BAND = (0.012, 0.225)
_MAX_NOTCH_WIDTH = 0.075
_EDGE_WIDTH = 0.012
_TREND_WIDTH = 0.14
_MAX_TREND_SLOPE = 8.0
_MIN_LINE_COUNT = 24


def compute_line_powers(image: Volume) -> list[tuple[np.ndarray, float]]:
    """Return for each axis the mean log power of its k-space lines, from the centre out, and their spacing in 1/mm."""
    if image.grid.spacing.min() < 0.9 * _RESOLUTION_MM:
        grid = image.grid.with_spacing(np.maximum(image.grid.spacing, _RESOLUTION_MM))
        image = coarsened(image, grid, _RESOLUTION_MM)
    log_power = 2 * np.log(np.abs(fft.fftn(image.data / np.abs(image.data).max())) + 1e-9)
    frequencies = [np.abs(fft.fftfreq(size, mm)) for size, mm in zip(log_power.shape, image.grid.spacing, strict=True)]
    profiles = []
    for axis in range(3):
        rows, columns = np.meshgrid(*frequencies[:axis], *frequencies[axis + 1 :], indexing="ij")
        radius = np.hypot(rows, columns)
        in_band = (radius > _IN_PLANE_BAND[0]) & (radius < _IN_PLANE_BAND[1])
        in_band &= np.minimum(rows, columns) > _MIN_OFF_AXIS_FREQUENCY
        lines = np.moveaxis(log_power, axis, 0)[: len(frequencies[axis]) // 2]
        if in_band.any():
            profiles.append((lines[:, in_band].mean(axis=1), float(frequencies[axis][1])))
    return profiles


def measure_notch_depth(log_power: np.ndarray, line_spacing: float) -> float:
    """Return the largest sharp fall in power that a sharp rise follows, as the smaller of the two.

    Args:
        log_power: (lines,), from ``compute_line_powers``. One with too few lines gives 0.
        line_spacing: In cycles per mm.
    """
    profile = log_power[round(_NOTCH_BAND[0] / line_spacing) : round(_NOTCH_BAND[1] / line_spacing)]
    if len(profile) < _MIN_LINE_COUNT:
        return 0.0
    slopes = np.diff(profile)
    trend = ndimage.median_filter(slopes, round(_TREND_WIDTH / line_spacing) | 1, mode="reflect")
    # A filter's roll-off ends in a plateau, which would seem to rise if the trend were as steep as the roll-off.
    trend = np.maximum(trend, -_MAX_TREND_SLOPE * line_spacing)
    detrended = ndimage.uniform_filter1d(np.cumsum([0, *(slopes - trend)]), 2)
    edge_lines = max(round(_EDGE_WIDTH / line_spacing), 1)
    changes = detrended[edge_lines:] - detrended[:-edge_lines]
    notch_lines = round(_MAX_NOTCH_WIDTH / line_spacing)
    falls = [-changes[max(index - notch_lines, 0) : index].min() for index in range(1, len(changes))]
    return float(np.minimum(falls, changes[1:]).max(initial=0))


def assess_motion(t1w: Volume) -> QC:
    """Check a T1w scan (x, y, z), on the grid in which it was acquired, for motion."""
    depth = max((measure_notch_depth(*profile) for profile in compute_line_powers(t1w)), default=0.0)
    measures = {"motion_notch_depth": depth}
    if depth <= MAX_NOTCH_DEPTH:
        return QC(measures)
    failure = (
        f"has ringing from head motion, which biases its volumes (k-space notch depth {depth:.2f}, over "
        f"{MAX_NOTCH_DEPTH}); repeat the scan"
    )
    return QC(measures, (failure,))
