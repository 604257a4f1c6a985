"""Measure how often the pose search fails on every real head, as it is and with simulated bias, neck and scalp.

    python benchmarks/pose_search.py OUTPUT_DIR [--conditions clean all] [--extra T1W_FILE ...]

A head's reference pose is the one found in its clean scan, once another criterion has confirmed it: the local
correlation with the template, or else the quality control of the whole registration. A search fails if it puts
the brain more than 5 mm from there, on average. OUTPUT_DIR keeps the reference poses, so that another version of the
package, named in PYTHONPATH, is measured against the same ones and on the same images.
"""

import argparse
import json
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import data_folder

from bids_cnn.bids.images import read_series
from bids_cnn.preprocessing.brain_extraction import extract_brain
from bids_cnn.preprocessing.dwi.adc import without_noise
from bids_cnn.preprocessing.qc import LEAST_CORRELATION, assess
from bids_cnn.spatial.filters import coarsened, regrid
from bids_cnn.spatial.grids import GRID_3MM, Grid, Volume, move
from bids_cnn.spatial.interpolation import in_view, sample
from bids_cnn.spatial.registration import find_affine, register, template_correlation
from bids_cnn.spatial.template import Contrast, brain_mask, distance_from_brain
from bids_cnn.spatial.transforms import Registration

MAX_ERROR_MM = 5.0
MIN_AFFINE_CORRELATION = 0.45
"""In whole heads, a pose that is 10% too large gives 0.11 to 0.39."""
CONDITIONS = ("clean", "bias", "neck", "scalp", "all")
PATTERNS: dict[Contrast, tuple[str, ...]] = {
    "t1": ("*/sub-*/**/anat/*_T1w.nii.gz",),
    "t2": ("*/sub-*/**/dwi/*_dwi.nii.gz", "*/sub-*/dwi/*_ADC.nii.gz", "b0-pairs/*.nii.gz"),
}
BRAIN_POINTS = GRID_3MM.points()[:, brain_mask(GRID_3MM)]
BRAIN_CENTRE = np.array([0, -21, 10], np.float32).reshape(3, 1, 1, 1)


def list_heads(extra_files: list[Path]) -> Iterator[tuple[str, Path, Contrast]]:
    """Yield the data set, file and contrast of each head."""
    for path in extra_files:
        yield "extra", path, "t1"
    for contrast, patterns in PATTERNS.items():
        for path in sorted(path for pattern in patterns for path in data_folder().glob(pattern)):
            yield path.relative_to(data_folder()).parts[0], path, contrast


def read_head(path: Path) -> Volume:
    """Read the image that the pipeline aligns: a T1w scan, the first b = 0 volume, or a denoised ADC map."""
    index = 0
    if path.name.endswith("_dwi.nii.gz"):
        index = int(np.loadtxt(str(path).replace(".nii.gz", ".bval")).argmin())
    series = read_series(path, np.array([index]))
    head = series.holding(series.data[0])
    if path.name.endswith("_ADC.nii.gz"):
        return without_noise(head)
    return head


def find_reference_pose(head: Volume, contrast: Contrast) -> list | None:
    """Return the clean scan's affine, or None if the local correlation with the template does not confirm it."""
    matrix = find_affine(head, contrast)
    no_warp = Volume(np.zeros((3, *GRID_3MM.shape), np.float32), GRID_3MM.affine)
    if np.nanmean(template_correlation(head, contrast, Registration(matrix, no_warp)).data) < MIN_AFFINE_CORRELATION:
        registration = register(head, contrast)
        quality = assess(head, contrast, registration, extract_brain(registration, head.grid)[0])
        if quality.measures["likeness"] < LEAST_CORRELATION[contrast]:
            return None
    return matrix.tolist()


def draw_texture(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw smooth noise of unit variance."""
    grid = Grid(shape, np.eye(4))
    coarse = grid.with_spacing(3.0)
    noise = regrid(Volume(rng.standard_normal(coarse.shape, np.float32), coarse.affine), grid).data
    return noise / noise.std()


def add_neck(data: np.ndarray, points: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Fill the space below the head with a neck and shoulders of muscle, under bright fat."""
    x, y, z = points
    y = y + 35 + rng.uniform(-0.1, 0.4) * (z + 70)
    shoulders = np.clip((rng.uniform(-170, -130) - z) / 30, 0, 1)
    radius = np.hypot(x / (rng.uniform(65, 85) + 130 * shoulders), y / (rng.uniform(65, 85) + 30 * shoulders))
    tissue = np.where(radius > 0.8, rng.uniform(1.5, 3), np.maximum(0.8 + 0.35 * draw_texture(data.shape, rng), 0))
    return np.where((radius < 1) & (z < -72), np.maximum(data, level * tissue), data)


def add_scalp(
    data: np.ndarray, points: np.ndarray, depth: np.ndarray, level: float, rng: np.random.Generator
) -> np.ndarray:
    """Wrap the skull in 8 to 16 mm of fat that is 2 to 4 times as bright as the brain."""
    inner = rng.uniform(7, 10)
    is_scalp = (depth > inner) & (depth < inner + rng.uniform(8, 16)) & (points[2] > -35 + 0.4 * points[1])
    return np.where(is_scalp, level * rng.uniform(2, 4) * (1 + 0.1 * draw_texture(data.shape, rng)), data)


def add_bias(head: Volume, matrix: np.ndarray, rng: np.random.Generator) -> Volume:
    """Apply an array coil's gain, whose 98th percentile in the brain is 3 to 6 times its 2nd."""
    coarse = head.grid.with_spacing(6.0)
    points = move(np.linalg.inv(matrix), coarse.points())
    directions = rng.normal(size=(12, 3))
    gain = np.zeros(coarse.shape)
    for direction in directions / np.linalg.norm(directions, axis=1, keepdims=True):
        element = BRAIN_CENTRE + (direction * (125, 145, 130)).reshape(3, 1, 1, 1)
        gain += rng.lognormal(0, 1) / (1 + ((points - element) ** 2).sum(axis=0) / 60**2) ** 3
    low, middle, high = np.percentile(gain[sample(distance_from_brain(), points, outside=1) == 0], [2, 50, 98])
    gain = np.minimum((gain / middle) ** (np.log(rng.uniform(3, 6)) / np.log(high / low)), 8)
    return head.holding(head.data * regrid(Volume(gain, coarse.affine), head.grid).data)


def degrade_head(head: Volume, matrix: np.ndarray, condition: str, rng: np.random.Generator) -> Volume:
    """Add the defects of a ``condition`` to a ``head`` whose pose is ``matrix``, at 2 mm or its own coarser spacing."""
    if condition == "clean":
        return head
    head = coarsened(head, head.grid.with_spacing(np.maximum(head.grid.spacing, 2)), 2)
    margins = np.zeros((3, 2), int)
    if condition in ("scalp", "all"):
        margins += np.ceil(16 / head.grid.spacing[:, None]).astype(int)
    if condition in ("neck", "all"):
        margins[2, 0] = 100 / head.grid.spacing[2]
    grid = head.grid.cropped(tuple(slice(-a, size + b) for size, (a, b) in zip(head.grid.shape, margins, strict=True)))
    # A slab gains no slices above it or below it, where they would show an empty skull.
    if in_view(head.grid, move(matrix, BRAIN_POINTS)).mean() < 0.9:
        grid, margins = head.grid, 0 * margins
    data = np.pad(head.data, margins)
    points = move(np.linalg.inv(matrix), grid.points())
    depth = sample(distance_from_brain(), points, outside=None)
    template_grid = distance_from_brain().grid
    corners = template_grid.points()[:, [0, -1], [0, -1], [0, -1]].T.reshape(2, 3, 1, 1, 1)
    depth += np.linalg.norm(points - np.clip(points, *corners), axis=0)
    level = float(np.median(data[(depth == 0) & (data > 0)]))
    if condition in ("neck", "all"):
        data = add_neck(data, points, level, rng)
    if condition in ("scalp", "all"):
        data = add_scalp(data, points, depth, level, rng)
    degraded = Volume(data.astype(np.float32), grid.affine)
    if condition in ("bias", "all"):
        return add_bias(degraded, matrix, rng)
    return degraded


def measure_error(matrix: np.ndarray, reference: np.ndarray, head: Volume) -> float:
    """Return the mean distance in mm between two poses, over the part of the brain that ``head`` shows."""
    expected = move(reference, BRAIN_POINTS)
    return float(np.linalg.norm(move(matrix, BRAIN_POINTS) - expected, axis=0)[in_view(head.grid, expected)].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--extra", nargs="+", type=Path, default=[], help="further T1w files")
    parser.add_argument("--datasets", nargs="+", help="the data sets to use; by default, all")
    parser.add_argument("--step", type=int, default=1, help="use only every STEP-th head")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for dataset, path, contrast in list(list_heads(arguments.extra))[:: arguments.step]:
        if arguments.datasets and dataset not in arguments.datasets:
            continue
        head = read_head(path)
        name = f"{dataset}_{path.name.split('.')[0]}"
        pose_file = arguments.output_directory / f"{name}.json"
        if not pose_file.exists():
            pose_file.write_text(json.dumps(find_reference_pose(head, contrast)))
        reference = json.loads(pose_file.read_text())
        for condition in arguments.conditions:
            error, seconds = np.inf, np.nan  # A head without a confirmed pose fails in every condition.
            if reference:
                rng = np.random.default_rng(zlib.crc32(f"{name} {condition}".encode()))
                image = degrade_head(head, np.array(reference), condition, rng)
                start = time.process_time()
                matrix = find_affine(image, contrast)
                seconds = time.process_time() - start
                error = measure_error(matrix, np.array(reference), head)
            if error > MAX_ERROR_MM:
                print(f"{name}, {condition}: {error:.0f} mm", flush=True)
            rows.append({"dataset": dataset, "condition": condition, "error_mm": error, "cpu_seconds": seconds})
    table = pd.DataFrame(rows).assign(failed=lambda table: table["error_mm"] > MAX_ERROR_MM)
    print(table.pivot_table("failed", "dataset", "condition", ["sum", "count"], margins=True).to_string())
    print(table.groupby("condition")[["error_mm", "cpu_seconds"]].median().round(2).to_string())


if __name__ == "__main__":
    main()
