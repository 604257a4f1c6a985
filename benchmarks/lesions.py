"""Changes made in raw scans and in maps, by other code than the package's own training uses."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage, optimize
from timing import command, data_folder

from bids_cnn.bids.files import write_json
from bids_cnn.bids.images import read_volume, write_volume
from bids_cnn.bids.names import ScanName


def hippocampus_in(labels: np.ndarray, side: str) -> np.ndarray:
    return labels == {"left": 48, "right": 47}[side]


def drawn_in(scan: np.ndarray, mask: np.ndarray, spacing: np.ndarray, loss: float) -> np.ndarray:
    """The structure shrunk by that share, across its long axis, with its surroundings following it."""
    voxels = np.indices(scan.shape).astype(np.float32)
    near = ndimage.gaussian_filter(np.exp(-((ndimage.distance_transform_edt(~mask, spacing) / 7) ** 2)), 1 / spacing)
    centres = np.argwhere(mask) * spacing
    middle, axis = centres.mean(axis=0), np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False)[2][0]
    offsets = np.moveaxis(voxels, 0, -1) * spacing - middle
    across = np.moveaxis((offsets - (offsets @ axis)[..., None] * axis) / spacing, -1, 0) * near

    def warped(image, amount, order):
        return ndimage.map_coordinates(image, voxels + amount * across, order=order)

    amount = optimize.brentq(
        lambda amount: warped(mask.astype(np.float32), amount, 1).sum() / mask.sum() - 1 + loss, 0, 0.8, xtol=1e-3
    )
    return warped(scan, amount, 3).clip(0)


def widened(scan: np.ndarray, labels: np.ndarray, spacing: np.ndarray, millimetres: float) -> tuple[np.ndarray, ...]:
    """The scan and its labels with the walls of the lateral ventricles pushed outwards, and the brain squeezed."""
    voxels = np.indices(scan.shape).astype(np.float32)
    fluid = np.percentile(scan[np.isin(labels, (51, 52))], 15)
    depth = np.clip(ndimage.distance_transform_edt(labels > 0, spacing) / 15, 0, 1)
    ventricles = np.isin(labels, (49, 50, 51, 52))
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(~ventricles, spacing), 2 / spacing)
    outwards = np.stack(np.gradient(distance, *spacing))
    # The deep grey matter lies below the ventricles, and gives way less than the white matter above and behind them.
    yielding = 1 - 0.75 * ndimage.gaussian_filter(np.isin(labels, range(55, 63)).astype(np.float32), 6 / spacing) ** 0.3
    push = np.minimum(distance, millimetres * yielding) * np.clip(1 - (distance - millimetres) / 40, 0, 1) * depth
    sources = voxels - push * outwards / spacing[:, None, None, None]
    flooded = (distance < millimetres * yielding) & (depth == 1) & ~np.isin(labels, (4, 11, 35, 61, 62))
    moved = ndimage.map_coordinates(labels, sources, order=0)
    nearest = ndimage.distance_transform_edt(~ventricles, spacing, return_distances=False, return_indices=True)
    moved[flooded] = labels[tuple(nearest)][flooded]
    share = ndimage.gaussian_filter(np.isin(moved, (49, 50, 51, 52)).astype(np.float32), 0.4)
    noise = np.random.default_rng(0).normal(1, 0.08, scan.shape)
    image = (1 - share) * ndimage.map_coordinates(scan, sources, order=3).clip(0) + share * fluid * noise
    return image.astype(np.float32), moved


def rim_to_fluid(scan: np.ndarray, mask: np.ndarray, fluid: float, loss: float) -> np.ndarray:
    """That share of the structure, from its surface inwards and most of all on top, turned to fluid."""
    depth = ndimage.gaussian_filter(mask.astype(float), 1.0)
    depth -= 0.15 * (ndimage.gaussian_filter(np.roll(mask, -1, 2).astype(float), 1.0) < depth)
    return np.where(mask & (depth <= np.quantile(depth[mask], loss)), fluid, scan)


def write_patients(raw: Path, people: Sequence[str], kinds: Sequence[str], loss: tuple[float, float]) -> dict[str, str]:
    """Copies of IXI scans with one hippocampus changed in each way. Returns the side of each new id."""
    rng, sides, known = (
        np.random.default_rng(0),
        {},
        pd.read_csv(data_folder() / "ixi-t1w/participants.tsv", sep="\t", index_col=0),
    )
    for number, person in enumerate(people):
        scan = read_volume(data_folder() / "ixi-t1w" / ScanName(person, "anat").file("T1w"))
        labels, side = (
            read_volume(data_folder() / f"ixi-labels/{person}_dseg.nii.gz").data,
            ("left", "right")[number % 2],
        )
        mask, fluid = hippocampus_in(labels, side), np.percentile(scan.data[np.isin(labels, (51, 52))], 30)
        makers = {
            "drawn": partial(drawn_in, scan.data, mask, scan.grid.spacing, rng.uniform(*loss)),
            "fluid": partial(rim_to_fluid, scan.data, mask, fluid, rng.uniform(*loss)),
            "resected": partial(
                np.where,
                ndimage.binary_dilation(mask, iterations=2),
                rng.normal(fluid, 0.1 * fluid, mask.shape),
                scan.data,
            ),
        }
        for kind in kinds:
            write_volume(
                raw / ScanName(person + kind, "anat").file("T1w"), scan.holding(makers[kind]().astype(np.float32))
            )
            sides[person + kind] = side
    table = (
        known.loc[[name[:10] for name in sides]].assign(diagnosis=[name[10:] for name in sides]).set_axis(list(sides))
    )
    table.to_csv(raw / "participants.tsv", sep="\t", index_label="participant_id")
    write_json(raw / "dataset_description.json", {"Name": "IXI scans with simulated atrophy", "BIDSVersion": "1.10.0"})
    return sides


def unseen_by_the_segmentation() -> list[str]:
    """Every fifth person with sound labels, whom the U-Net was not trained on."""
    return (Path(__file__).parents[1] / "training/held_out.txt").read_text().split()


def processed(name: str, folder: Path) -> Path:
    """The output folder of one of the T1w data sets, which is made if it is not there."""
    if not (folder / name / "group/regions.tsv").exists():
        command(data_folder() / f"{name}-t1w", folder / name, "participant")
    return folder / name
