"""Outlines of unusual tissue in real patients, against experts' masks: real_lesions.py DIRECTORY [PART ...]

Every scan goes through the command line. DIRECTORY keeps the results, and they are reused if they are there.
"""

import pandas as pd
from segmentation import dice
from timing import command, data_folder, run_parts

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.names import VERDICTS_TABLE
from bids_cnn.bids.records import read_records
from bids_cnn.patient.verdict import read_verdict
from bids_cnn.spatial.interpolation import sample_labels

DEVELOPMENT_PARTICIPANTS = {
    *(f"sub-{label}" for label in ("20132", "CBICAAOP", "CBICAAQQ", "CBICAASV", "TCIA02135", "TCIA10639")),
    *("sub-ms19", "sub-thickA", "sub-case1"),
}
"""The simulator and the thresholds may be designed with these in view. The others are only scored."""


def score_outlines(directory, dataset, labels_directory):
    """Print a row for each scan that has a mask, and the mean Dice of the development and the held-out patients."""
    output_directory = directory / dataset
    if not (output_directory / VERDICTS_TABLE).exists():
        command(data_folder() / dataset, output_directory, "participant")
    rows = []
    for record in read_records(output_directory):
        participant = record.name.participant
        mask_file = data_folder() / labels_directory / f"{participant}_mask.nii.gz"
        if not mask_file.exists():
            continue
        expected = read_volume(mask_file)
        verdict = read_verdict(output_directory, record.name)
        row = {
            "scan": str(record.name),
            "split": "development" if participant in DEVELOPMENT_PARTICIPANTS else "held out",
            "verdict": verdict.verdict,
            "expected_ml": (expected.data > 0).sum() * expected.grid.spacing.prod() / 1000,
            "outlined_ml": verdict.unusual_tissue_ml,
            "dice": 0.0,
        }
        if record.has(record.name.unusual):
            outline = sample_labels(read_volume(output_directory / record.name.unusual), expected.grid.points())
            row["dice"] = dice(outline > 0, expected.data > 0)
        rows.append(row)
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    print(table.groupby("split")["dice"].agg(["mean", "count"]).round(2), f"\nAll: {table['dice'].mean():.2f}")


def score_gliomas(directory):
    """Gliomas"""
    score_outlines(directory, "glioma", "glioma-labels")


def score_white_matter_lesions(directory):
    """Multiple sclerosis and other white matter lesions"""
    score_outlines(directory, "lesion", "lesion-labels")


def score_strokes(directory):
    """Acute strokes"""
    score_outlines(directory, "stroke-adc", "stroke-labels")


if __name__ == "__main__":
    run_parts(score_gliomas, score_white_matter_lesions, score_strokes)
