"""The hippocampus against manual labels, in rescans, and after simulated atrophy and resection.

    python benchmarks/hippocampus.py FOLDER

FOLDER keeps the processed data sets, for the other benchmarks too.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy
from lesions import hippocampus_in, processed, unseen_by_the_segmentation, write_patients
from timing import command, data_folder

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.records import read_records
from bids_cnn.bids.result_tables import read_results
from bids_cnn.spatial.regions import SIDES


def volumes(out: Path) -> pd.Series:
    table = read_results(out / "group/regions.tsv").fillna({"session_id": ""})
    return table.set_index(["participant_id", "session_id", "region"])["volume_ml"]


def against_manual_labels(out: Path) -> None:
    found, measured = [], volumes(out)
    for record in read_records(out):
        name = record.name
        truth = read_volume(data_folder() / f"oasis-labels/{name.stem}_dseg.nii.gz")
        labels = read_volume(out / name.file("dseg", desc="hippocampus")).data
        for number, side in enumerate(SIDES, start=1):
            ours, theirs = labels == number, hippocampus_in(truth.data, side)
            sizes = {
                "ours": measured[name.participant, name.session, f"{side}-hippocampus"],
                "manual": theirs.sum() * truth.grid.spacing.prod() / 1000,
            }
            found.append(
                {
                    "person": name.participant,
                    "side": side,
                    "dice": 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()),
                    **sizes,
                }
            )
    table = pd.DataFrame(found)
    print(
        f"Dice: median {table['dice'].median():.3f}, lowest {table['dice'].min():.3f}; "
        f"volume r {table['ours'].corr(table['manual']):.3f}"
    )
    twice = (
        table.groupby(["person", "side"])["ours"]
        .agg(lambda own: np.ptp(own) / own.mean() if len(own) > 1 else np.nan)
        .dropna()
    )
    print("Rescans differ by", [f"{share:.1%}" for share in twice])


def main(folder: Path) -> None:
    outs = {name: processed(name, folder) for name in ("oasis", "ixi", "depression")}
    against_manual_labels(outs["oasis"])
    for name, out in outs.items():
        shapes = pd.concat(read_results(path) for path in out.rglob("*_desc-hippocampus_stats.tsv"))
        left, right = (shapes.loc[shapes["side"] == side, "roundness"].to_numpy() for side in "LR")
        test = scipy.stats.ttest_rel(left, right, nan_policy="omit")
        print(
            f"{name}: {shapes['flag'].count()} of {len(shapes)} sides flagged; "
            f"roundness {np.nanmean(left):.3f} left, {np.nanmean(right):.3f} right, p = {test.pvalue:.2g}"
        )
    sides = write_patients(
        folder / "shrunk-raw", unseen_by_the_segmentation()[:12], ("drawn", "resected"), (0.25, 0.25)
    )
    command(folder / "shrunk-raw", folder / "shrunk", "participant")
    before, after = volumes(outs["ixi"]), volumes(folder / "shrunk")
    ratios = {
        name: after.get((name, "", f"{side}-hippocampus"), np.nan) / before[name[:10], "", f"{side}-hippocampus"]
        for name, side in sides.items()
    }
    print("Shrunk by 25%, measured:", [f"{1 - ratio:.1%}" for name, ratio in ratios.items() if "drawn" in name])
    print(
        "Resected sides without a measure:",
        sum(np.isnan(ratio) for name, ratio in ratios.items() if "resected" in name),
        "of 12",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
