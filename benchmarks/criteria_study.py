"""The criteria study through the command line, on grades that were computed from automatic labels.

    python benchmarks/criteria_study.py FOLDER [everyone] [thirty] [sixty] [elsewhere] [shuffled] [paper] [memory]

FOLDER keeps the processed data sets and the results.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from lesions import processed
from timing import command, data_folder, run_parts

from bids_cnn.bids.images import read_volume, write_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.result_tables import read_results, write_table
from bids_cnn.reporting.folders import rows

GRADES = read_results(data_folder() / "ixi-computed-grades.tsv").dropna()


def study(folder: Path, label: str, grades: pd.DataFrame, *options: object) -> Path:
    ratings, out = write_table(folder / f"ratings/{label}.tsv", grades), folder / f"criteria-{label}"
    seconds, memory = command(
        processed("ixi", folder), out, "group", "--ratings", ratings, *options, stderr=subprocess.DEVNULL
    )
    metrics = read_results(out / "group/criteria/metrics.tsv").query(
        "target.str.startswith('SC_add') and metric == 'icc'"
    )
    found = metrics.groupby("model")["value"].agg(lambda own: own.round(2).tolist()).to_dict()
    print(f"{label}: {seconds:.0f} s, {max(memory):.2f} GB; ICC of SC_add, left and right: {found}", flush=True)
    return out / "group/criteria"


def everyone(folder: Path) -> None:
    """Everyone rated, in three cross-validations."""
    for seed in range(3):
        study(folder, f"all-{seed}", GRADES, "--random-seed", seed)


def thirty(folder: Path) -> None:
    """Three random choices of 30 rated people."""
    for seed in range(3):
        study(folder, f"30-{seed}", GRADES.sample(30, random_state=seed), "--model", "compact")


def sixty(folder: Path) -> None:
    """20 random choices of 60 rated people: the prevalence, and the calls of those who are not rated."""
    truth, held, found = GRADES.set_index("participant_id"), [], []
    for seed in range(20):
        results = study(folder, f"60-{seed}", GRADES.sample(60, random_state=seed), "--model", "compact")
        for row in rows(read_results(results / "prevalence.tsv").query("group == 'all' and side in ('L', 'R')")):
            true = (truth[f"C0_{row['side']}"] >= (1 if row["class"] == "total" else 0.5)).mean()
            held.append(row | {"held": row["ci_low"] <= true <= row["ci_high"], "true": true})
        for row in rows(
            read_results(results / "people.tsv").query("source == 'model' and participant_id in @truth.index")
        ):
            found.append(
                row | {"true": truth.loc[row["participant_id"], f"C0_{row['side']}"] == 1, "called": row["call"] == 1}
            )
    print(
        pd.DataFrame(held)
        .groupby(["class", "side"])
        .agg({"held": "sum", **dict.fromkeys(("true", "prevalence", "ci_low", "ci_high"), "mean")})
    )
    print("Share called total:", pd.DataFrame(found).groupby(["side", "true"])["called"].mean(), sep="\n")


def elsewhere(folder: Path) -> None:
    """The model of everyone on the OASIS rescans, and on an OASIS scan beside its mirror image."""
    models, name = folder / "criteria-all-0/group/criteria/models/compact", ScanName("sub-0061_ses-1", "anat")
    scan = read_volume(data_folder() / "oasis-t1w" / name.file("T1w"))
    write_volume(folder / "mirrored-raw" / name.file("T1w"), scan.holding(scan.data[::-1]))
    command(folder / "mirrored-raw", folder / "mirrored", "participant", "--skip-bids-validation")
    found = {}
    for data in (processed("oasis", folder), folder / "mirrored"):
        command(data, out := folder / f"rated-{data.name}", "group", "--apply", models)
        found[data.name] = read_results(out / "group/applied/predictions.tsv").set_index("participant_id")[
            ["SC_add_L", "SC_add_R"]
        ]
    twice = found["oasis"][found["oasis"].index.duplicated(keep=False)]
    print(
        "Rescans:",
        twice,
        "As it is, and mirrored:",
        found["oasis"].loc[[name.participant]],
        found["mirrored"],
        sep="\n",
    )


def shuffled(folder: Path) -> None:
    """Ratings shuffled between people."""
    people = np.random.default_rng(0).permutation(GRADES["participant_id"])
    study(folder, "shuffled", GRADES.assign(participant_id=people), "--preset", "quick")


def paper(folder: Path) -> None:
    """The published split and network."""
    study(folder, "paper", GRADES, "--preset", "paper", "--model", "paper", "linear", "compact")


def memory(folder: Path) -> None:
    """2,008 people, linked to the rated ones. Memory does not grow with the epochs, so there are two."""
    maps, chosen = processed("ixi", folder), GRADES.iloc[np.arange(2008) % len(GRADES)]
    for number, person in enumerate(chosen["participant_id"]):
        for path in (maps / person).rglob("*.*"):
            copy = folder / "many" / str(path.relative_to(maps)).replace(person, f"sub-{number}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".json":
                copy.write_text(path.read_text().replace(person, f"sub-{number}"))
            else:
                copy.symlink_to(path)
    shutil.copy(maps / "dataset_description.json", folder / "many")
    write_table(folder / "many/participants.tsv", chosen.assign(participant_id=range(2008)))
    seconds, used = command(folder / "many", folder / "criteria-many", "group", "--study", "criteria", "--epochs", 2)
    print(f"{seconds:.0f} s, {max(used):.2f} GB", flush=True)


if __name__ == "__main__":
    run_parts(everyone, thirty, sixty, elsewhere, shuffled, paper, memory)
