"""Read a T1w file as one magnitude image, whose intensity is 0 where there is no signal."""

from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_header, read_series
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.anat.background import without_noisy_background
from bids_cnn.spatial.grids import Volume

MAX_ECHO_COUNT = 12
MIN_ECHO_CORRELATION = 0.8
"""Between the first volume and each other, over the head. Inversion times and diffusion weightings differ more."""
_MIN_FILL_FRACTION = 0.02
"""Of the voxels. A value that is this common is a constant background."""


def combine_echoes(echoes: Volume) -> Volume:
    """Return the root mean square (x, y, z) of a multi-echo scan (echoes, x, y, z).

    Raises:
        DataError: If the volumes do not show one head in one pose and contrast.
    """
    if len(echoes.data) == 1:
        return echoes.holding(echoes.data[0])
    combined = np.sqrt(np.einsum("exyz,exyz->xyz", echoes.data, echoes.data) / np.float32(len(echoes.data)))
    sparse = combined[::2, ::2, ::2]
    values = echoes.data[:, ::2, ::2, ::2][:, sparse >= sparse.mean()]
    correlation = 0.0
    if np.ptp(values, axis=1).all():
        correlation = np.corrcoef(values)[0].min()
    if correlation < MIN_ECHO_CORRELATION:
        raise DataError(
            f"its {len(values)} volumes are not the echoes of one T1w scan (their correlation is {correlation:.2f}, "
            f"under {MIN_ECHO_CORRELATION}); split it, and give the T1w volume"
        )
    return echoes.holding(combined)


def restore_zero_level(image: Volume) -> Volume:
    """Undo the offset of an ``image`` (x, y, z) that was z-scored or centred. Any other is returned as it is.

    The offset is not stored, so the darkest tissue stands for it. A constant background becomes 0.
    """
    sparse = image.data[::2, ::2, ::2]
    if sparse.min() >= 0:
        return image
    levels, counts = np.unique(sparse, return_counts=True)
    fill_value = levels[counts.argmax()] if counts.max() > _MIN_FILL_FRACTION * sparse.size else np.nan
    signal = sparse[sparse != fill_value]
    if not signal.size:
        return image
    low, high = np.percentile(signal, [0.01, 99.5])
    # Noise and the ringing of an interpolation are also negative, but only slightly.
    is_centred_in_mask = np.mean(signal < -0.03 * (high - low)) > 0.1
    is_centred_as_whole = abs(sparse.mean()) < 0.02 * sparse.std() and fill_value < low
    if is_centred_as_whole:
        low = fill_value
    elif not is_centred_in_mask:
        return image
    restored = np.maximum(image.data - np.float32(low), np.float32(1e-3 * (high - low)))
    restored[image.data == fill_value] = 0
    return image.holding(restored)


def read_t1w(path: Path) -> Volume:
    """Read a T1w scan (x, y, z), which may be multi-echo, an MP2RAGE uniform image, or z-scored."""
    volume_count = read_header(path)[1]
    if volume_count > MAX_ECHO_COUNT:
        raise DataError(f"{path} has {volume_count} volumes where one is expected; split it")
    return restore_zero_level(without_noisy_background(combine_echoes(read_series(path))))
