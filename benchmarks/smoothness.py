"""Measure the false-alarm rate and the power of the checks on finished maps.

    python benchmarks/smoothness.py [OUTPUT_DIR ...]

It uses the MD-like maps, and the maps in each OUTPUT_DIR of the participant level, pooled by kind as one site's.
"""

import sys
from pathlib import Path

import numpy as np
from timing import data_folder

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.maps import infer_kind
from bids_cnn.cohort.map_checks import MAX_FWHM_RATIO_WITHIN_SITE, inspect_map
from bids_cnn.spatial.filters import smooth
from bids_cnn.spatial.smoothness import find_smoother_maps

KERNELS_MM = (0, 3, 4, 6)
COHORT_COUNT = 1000
SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))


def measure_maps(kind: str, paths: list[Path]) -> tuple[np.ndarray, int]:
    """Return each map's FWHM after each kernel (maps, kernels), and how many unsmoothed maps fail the anatomy check."""
    fwhm_mm = []
    failure_count = 0
    for path in paths:
        volume = read_volume(path)
        volumes = [smooth(volume, kernel * SIGMA_PER_FWHM) if kernel else volume for kernel in KERNELS_MM]
        measured = [inspect_map(kind, one) for one in volumes]
        fwhm_mm.append([fwhm for fwhm, _ in measured])
        failure_count += bool(measured[0][1])
    return np.array(fwhm_mm), failure_count


def estimate_alarm_rate(fwhm_mm: np.ndarray, kernel_index: int, smoothed_fraction: float) -> float:
    """Return the fraction of random cohorts, of 2 maps or more, that are refused when some are smoothed."""
    rng = np.random.default_rng(0)
    alarm_count = 0
    for _ in range(COHORT_COUNT):
        cohort = rng.permutation(fwhm_mm)[: rng.integers(2, len(fwhm_mm) + 1)]
        is_smoothed = np.arange(len(cohort)) < max(1, int(smoothed_fraction * len(cohort)))
        values = np.where(is_smoothed, cohort[:, kernel_index], cohort[:, 0])
        alarm_count += find_smoother_maps(values, MAX_FWHM_RATIO_WITHIN_SITE).any()
    return alarm_count / COHORT_COUNT


def main() -> None:
    groups = {("md-like", "md"): sorted(data_folder().glob("md-like/sub-*/dwi/*.nii.gz"))}
    for directory in sys.argv[1:]:
        for path in sorted(Path(directory).glob("sub-*/**/*_space-*.nii.gz")):
            kind = infer_kind(path)
            if kind and ("_desc-" not in path.name or kind == "modulated"):
                groups.setdefault(("preprocessed", kind), []).append(path)
    for (source, kind), paths in groups.items():
        fwhm_mm, failure_count = measure_maps(kind, paths)
        span = f"{np.nanmin(fwhm_mm[:, 0]):.1f} to {np.nanmax(fwhm_mm[:, 0]):.1f} mm"
        print(f"{source} {kind}: {len(paths)} maps, FWHM {span}, {failure_count} without anatomy")
        print(f"  false alarms: {estimate_alarm_rate(fwhm_mm, 0, 0):.1%}")
        for index, kernel in enumerate(KERNELS_MM[1:], start=1):
            one, half = (estimate_alarm_rate(fwhm_mm, index, fraction) for fraction in (0, 0.5))
            print(f"  {kernel} mm: {one:.1%} with one map smoothed, {half:.1%} with half")


if __name__ == "__main__":
    main()
