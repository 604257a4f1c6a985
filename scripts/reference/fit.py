"""Fit the reference of the centiles: python -m scripts.reference.fit FOLDER

Run it whenever the whole-brain network, or the way that volumes are measured, has changed. BIDS_CNN_DATA names the data
sets. FOLDER/ixi and FOLDER/aomic are their participant level's results, which are made if they are not there. The
simulated rescans go to FOLDER/rescans.
"""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from bids_cnn.bids.files import write_json
from bids_cnn.bids.images import read_volume, write_volume
from bids_cnn.bids.names import REGIONS_TABLE, ScanName
from bids_cnn.bids.records import read_record
from bids_cnn.patient.reference import SHIPPED, Allowance, Reference
from bids_cnn.patient.volumes import has_volumes, read_volumes
from scripts.reference.rescans import at_2mm, on_another_scanner, stripped
from training.participants import list_training_participants

DATA = Path(os.environ["BIDS_CNN_DATA"]).resolve()
RESCANNED = 16
FINE = ScanName("sub-0001", "anat")
"""The one scan at 1 mm that is in no test set."""
COARSENED = {ScanName("sub-0001_acq-sampled", "anat"): 0, ScanName("sub-0001_acq-averaged", "anat"): 0.6}
"""Its copies at 2 mm, each with its smoothing in mm."""


def process(raw, out):
    if not (out / REGIONS_TABLE).exists():
        subprocess.run([sys.executable, "-m", "bids_cnn", raw, out, "participant"], check=True)


def write_rescans(raw, ixi, people):
    """Every second person's scan is stripped, and the others are as another scanner might give them."""
    for number, person in enumerate(people):
        rng = np.random.default_rng(number)
        name = ScanName(person, "anat")
        structures = read_volume(ixi / name.structures).data
        change = (on_another_scanner, stripped)[number % 2]
        scan = read_volume(DATA / "ixi-t1w" / name.file("T1w"))
        write_volume(raw / name.file("T1w"), change(scan, structures, rng))
    fine = read_volume(DATA / "aomic-t1w" / FINE.file("T1w"))
    for name, sigma_mm in COARSENED.items():
        write_volume(raw / name.file("T1w"), at_2mm(fine, sigma_mm))
    write_json(raw / "dataset_description.json", {"Name": "Simulated rescans", "BIDSVersion": "1.10.0"})


def read_measures(out, names):
    """A row for each sound scan without a lesion, with its measures and its ``head_size_ml``."""
    rows = {}
    for name in names:
        record = read_record(out / name.record)
        if has_volumes(record) and not record.quality.measures["unusual_tissue_ml"]:
            volumes = read_volumes(out, record)
            rows[name.stem] = {**volumes.measures, "head_size_ml": volumes.head_size_ml}
    return pd.DataFrame.from_dict(rows, orient="index")


def residuals(reference, scans):
    """Each scan's measures (scans, measures), less what its head size explains."""
    design = reference.design(scans.assign(age=np.nan, sex=None))
    return scans[reference.measures] - reference.model.expected(design)[0]


def scanner_allowance(changes):
    """Nothing says which way an unknown scanner errs, so all of the simulated changes count as spread."""
    deviation = np.sqrt((changes**2).mean()).fillna(0).to_numpy()
    return Allowance(np.zeros(len(deviation)), deviation)


def stripping_allowance(changes):
    """A mean that so few rescans give is uncertain, and that counts towards the deviation."""
    deviation = changes.std() * np.sqrt(1 + 1 / changes.count())
    return Allowance(changes.mean().fillna(0).to_numpy(), deviation.fillna(0).to_numpy())


def fine_allowance(fine, coarsened):
    """One head is little to go by, so the shift is taken to be uncertain by half of itself."""
    shift = (fine.mean() - coarsened.mean()).fillna(0).to_numpy()
    return Allowance(shift, np.abs(shift) / 2)


def main(folder):
    process(DATA / "ixi-t1w", folder / "ixi")
    process(DATA / "aomic-t1w", folder / "aomic")
    training = list_training_participants(DATA / "ixi-t1w")
    rescanned = training[::5][:RESCANNED]
    if not (folder / "rescans" / REGIONS_TABLE).exists():
        write_rescans(folder / "rescans-raw", folder / "ixi", rescanned)
    process(folder / "rescans-raw", folder / "rescans")

    scans = read_measures(folder / "ixi", [ScanName(person, "anat") for person in training])
    people = pd.read_csv(DATA / "ixi-t1w/participants.tsv", sep="\t", index_col=0)
    people = people.join(scans["head_size_ml"], how="inner").dropna(subset=["age"])
    measures = scans.loc[people.index].drop(columns="head_size_ml").dropna(axis="columns", how="all")
    reference = Reference.fit(measures, people)

    rescans = read_measures(folder / "rescans", [ScanName(person, "anat") for person in rescanned])
    changes = residuals(reference, rescans) - residuals(reference, scans)
    fine = residuals(reference, read_measures(folder / "aomic", [FINE]))
    coarsened = residuals(reference, read_measures(folder / "rescans", COARSENED))
    allowances = {
        "scanner": scanner_allowance(changes.reindex(rescanned[::2])),
        "stripped": stripping_allowance(changes.reindex(rescanned[1::2])),
        "fine": fine_allowance(fine, coarsened),
    }
    dataclasses.replace(reference, allowances=allowances).save(SHIPPED)

    women = (people["sex"] == "F").sum()
    print(f"{len(people)} people, {women} of them women, aged {reference.ages[0]:.0f} to {reference.ages[1]:.0f}")
    print(f"{len(rescans)} of {RESCANNED} rescans were sound and had no lesion")
    print("The highest scores:", reference.scores[-6:].round(2))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
