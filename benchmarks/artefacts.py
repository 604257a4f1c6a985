"""Measure the checks for missing slices and for motion: false alarms in real scans, and simulated defects found.

    python benchmarks/artefacts.py OUTPUT_DIR

OUTPUT_DIR holds the reference poses of pose_search.py, which must have run. Every sixth head loses slices and
every twelfth nods, at a random position and along a random axis.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pose_search import list_heads, read_head
from scipy import fft
from scipy.spatial.transform import Rotation

from bids_cnn.preprocessing.anat.motion import assess_motion
from bids_cnn.preprocessing.continuity import assess_continuity
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import coarsened, regrid
from bids_cnn.spatial.grids import Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.template import distance_from_brain


def compute_brain_mask(head: Volume, matrix: np.ndarray) -> np.ndarray:
    """Carry the template's brain to the head's grid by the affine alone."""
    coarse = head.grid.with_spacing(4.0)
    distance = sample(distance_from_brain(), move(np.linalg.inv(matrix), coarse.points()), outside=99)
    return regrid(Volume(distance, coarse.affine), head.grid).data < 1.5


def delete_slices(head: Volume, brain: np.ndarray, count: int, rng: np.random.Generator) -> tuple[Volume, np.ndarray]:
    """Delete ``count`` consecutive slices in the middle half of the brain, along an axis of the thickest voxels."""
    axis = rng.choice(np.flatnonzero(head.grid.spacing > 0.8 * head.grid.spacing.max()))
    present = np.flatnonzero(np.moveaxis(brain, axis, 0).any(axis=(1, 2)))
    deleted = present[int(rng.uniform(0.25, 0.75) * len(present))] + np.arange(count)
    return head.holding(np.delete(head.data, deleted, axis)), np.delete(brain, deleted, axis)


def add_nods(head: Volume, count: int, rng: np.random.Generator) -> Volume:
    """Replace ``count`` blocks of 6 to 10% of the k-space lines by those of a head moved by 2 to 3° and 3 mm."""
    head = coarsened(head, head.grid.with_spacing(np.maximum(head.grid.spacing, 2)), 2)
    axis = rng.integers(3)
    lines = np.moveaxis(fft.fftshift(fft.fftn(head.data)), axis, 0)
    points = head.grid.points()
    centre = points.mean(axis=(1, 2, 3))
    for start in rng.uniform(0.15, 0.8, count):
        direction = rng.normal(size=3)
        motion = np.eye(4)
        motion[:3, :3] = Rotation.from_euler("x", rng.choice([-1, 1]) * rng.uniform(2, 3), degrees=True).as_matrix()
        motion[:3, 3] = centre - motion[:3, :3] @ centre + 3 * direction / np.linalg.norm(direction)
        moved = sample(head, move(motion, points), cubic=True)
        block = slice(int(start * len(lines)), int((start + rng.uniform(0.06, 0.1)) * len(lines)))
        lines[block] = np.moveaxis(fft.fftshift(fft.fftn(moved)), axis, 0)[block]
    return head.holding(np.abs(fft.ifftn(fft.ifftshift(np.moveaxis(lines, 0, axis)))))


def main(pose_directory: Path) -> None:
    rng = np.random.default_rng(0)
    rows = []
    for index, (dataset, path, contrast) in enumerate(list_heads([])):
        head = read_head(path)
        name = f"{dataset}_{path.name.split('.')[0]}"
        matrix = json.loads((pose_directory / f"{name}.json").read_text())
        brain = compute_brain_mask(head, np.array(matrix)) if matrix else head.data > head.data.mean()
        results: dict[str, QC] = {"slices: none missing": assess_continuity(head, brain)}
        if contrast == "t1":
            results["motion: none added"] = assess_motion(head)
        if index % 6 == 0 or contrast == "t2":
            for count in (1, 3):
                results[f"slices: {count} missing"] = assess_continuity(*delete_slices(head, brain, count, rng))
        if index % 12 == 0 and contrast == "t1":
            for count in (1, 3):
                results[f"motion: {count} nods"] = assess_motion(add_nods(head, count, rng))
        for case, quality in results.items():
            (value,) = quality.measures.values()
            rows.append((name, contrast, case, value, bool(quality.faults)))
    table = pd.DataFrame(rows, columns=["scan", "contrast", "case", "value", "marked"])
    table.to_csv(pose_directory / "artefacts.tsv", sep="\t", index=False)
    summary = table.groupby(["contrast", "case"]).agg({"marked": ["sum", "count"], "value": ["min", "median", "max"]})
    print(summary.round(2).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
