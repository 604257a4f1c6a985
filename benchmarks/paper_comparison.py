"""Mattia's network and recipe, on one fold of the MD-like maps.

    python benchmarks/paper_comparison.py OUTPUT_DIR

A fit of the paper's network takes a quarter of an hour of one core. A rerun goes on from those that are stored.
"""

import sys
from pathlib import Path

import pandas as pd
from timing import command, data_folder

from bids_cnn.bids.result_tables import read_results

INTENSITIES = {
    "cerebellum": (5, 9, 15),
    "d-putamen": (3, 5, 9),
    "putamen": (15, 27, 45),
    "e-cerebellum": (15, 27, 45, 75),
}


def main(output: Path) -> None:
    fold = (data_folder() / "md-like", output, "group", "--preset", "paper", "--first-folds", 1)
    runs = {region: ("--regions", region, "--intensities", *sizes) for region, sizes in INTENSITIES.items()}
    for label, options in runs.items():
        command(*fold, "--experiments", "curves", "--label", label, *options)
    fits, thresholds = (
        pd.concat(read_results(output / f"group/apmaps-{label}/{name}.tsv") for label in runs)
        for name in ("fits", "thresholds")
    )
    print(
        fits.pivot(index=["trained_on", "model"], columns="intensity", values="accuracy").round(2).to_string(na_rep="")
    )
    print(thresholds.round(1).to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
