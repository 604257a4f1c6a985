"""Diffusion inputs like those of public bug reports. Each must be right, or be marked or refused with its true cause.

    python benchmarks/bug_reports.py NEW_DIR galan|xa30 [CASE ...]

The cases are in ``odd_diffusion.py``. A usable result is right if its median voxel, and the median of each of five
regions in the map and in the table, is within 5% of the clean scan's MD, and under 5% of its voxels are off by half. A
distortion-corrected one is held against the sound correction, and must also lie nearer to that than the
uncorrected scan does. If it is right but its table has no value for one of the regions, it counts as partly missing.
"""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from distortion import PAIRS, SIGNS
from odd_diffusion import CASES, NEVER, Person, Series
from scipy import ndimage
from timing import data_folder

from bids_cnn.bids.files import write_json
from bids_cnn.bids.images import read_volume
from bids_cnn.bids.records import Record, read_records
from bids_cnn.bids.result_tables import read_results
from bids_cnn.spatial.grids import GRID_3MM
from bids_cnn.spatial.regions import atlas_mask
from bids_cnn.spatial.template import brain_mask

REGIONS = ("putamen", "thalamus", "cerebellum", "pons", "frontal-white-matter")
TOLERANCE = 0.05


def read_pair(head: str) -> list[Series]:
    return [Series.read(data_folder() / stem, sign) for stem, sign in zip(PAIRS[head], SIGNS, strict=True)]


def as_stranger(other: Series, scan: Series) -> Series:
    """Another head, centred on the scan's grid, at its brightness and under its table."""
    offset = np.subtract(*(ndimage.center_of_mass(one.data[..., 0]) for one in (other, scan)))
    data = np.empty_like(scan.data)
    for volume in range(len(scan.bvals)):
        source = 0 if volume == 0 else 1 + (volume - 1) % (len(other.bvals) - 1)
        shifted = ndimage.affine_transform(other.data[..., source], np.eye(3), offset.round(), data.shape[:3], order=0)
        data[..., volume] = shifted * scan.level(volume) / other.level(source)
    return replace(scan, data=data)


def lay_out(raw: Path, head: str, names: list[str]) -> None:
    write_json(raw / "dataset_description.json", {"Name": "Odd diffusion scans", "BIDSVersion": "1.10.0"})
    scan, reverse = read_pair(head)
    other_head = next(name for name in PAIRS if name != head)
    stranger = as_stranger(read_pair(other_head)[0], scan)
    for name in names:
        if (raw / f"sub-{name}").exists():
            continue
        person = Person(raw / f"sub-{name}", scan.copy(), reverse.copy(), stranger.copy(), np.random.default_rng(0))
        CASES[name].make(person)
        if not person.written:
            person.save()


def md_of(out: Path, record: Record) -> np.ndarray:
    return read_volume(out / record.name.map("md", standard=True)).data


def md_errors(md: np.ndarray, clean: np.ndarray) -> tuple[float, float]:
    """The relative error of the median voxel, and that of the worst region's median, where both maps have a value."""
    both = (md > 0) & (clean > 0)
    voxel = np.median(np.abs(md[both] / clean[both] - 1))
    masks = [atlas_mask(region, GRID_3MM) & both for region in REGIONS]
    regional = max(abs(np.median(md[mask]) / np.median(clean[mask]) - 1) for mask in masks if mask.any())
    return voxel, regional


def table_of(out: Path, record: Record) -> pd.Series:
    """The MD that the scan's own table gives for each side of the regions."""
    medians = read_results(out / record.name.stats("regions")).set_index("region")["md_median"]
    return medians[[f"{side}-{region}" for region in REGIONS for side in ("left", "right")]]


def judge(out: Path, name: str) -> dict[str, object]:
    (record,) = read_records(out, f"sub-{name}")
    cause = CASES[name].cause
    (clean_record,) = read_records(out, "sub-clean")
    # A region that the clean scan misses too is no fault of the case.
    if record.quality.faults or (record.reason and not clean_record.reason):
        if cause == NEVER:
            verdict = "SOUND BUT MARKED"
        elif not re.search(cause, record.reason.replace(f"sub-{name}", "")):
            verdict = "WRONG CAUSE"
        else:
            verdict = "marked" if record.files else "refused"
        return {"case": name, "verdict": verdict, "said": record.reason}

    md = md_of(out, record)
    clean = md_of(out, clean_record)
    notes = " ".join(record.notes)
    limit = TOLERANCE
    if record.variant:
        (clean_record,) = read_records(out, "sub-fmapsound")
        corrected = md_of(out, clean_record)
        limit = min(TOLERANCE, 0.9 * md_errors(clean, corrected)[0])
        clean = corrected
    voxel, regional = md_errors(md, clean)
    expected = table_of(out, clean_record).dropna()
    ratios = table_of(out, record) / expected
    regional = max(regional, (ratios - 1).abs().max())
    missing = set(expected.index) - set(ratios.dropna().index)
    both = (md > 0) & (clean > 0) & brain_mask(GRID_3MM)
    far_off = np.mean(np.abs(np.log(md[both] / clean[both])) > np.log(1.5))
    if voxel > limit or regional > TOLERANCE or far_off > TOLERANCE:
        verdict = "SILENTLY WRONG"
    elif record.variant or not CASES[name].has_fieldmap:
        verdict = "right"
    elif cause == NEVER:
        verdict = "SOUND BUT UNCORRECTED"
    else:
        verdict = "uncorrected" if re.search(cause, notes) else "WRONG CAUSE"
    if missing:
        notes = f"No value for {', '.join(sorted(missing))}. {notes}"
        if verdict == "right":
            verdict = "partly missing"
    return {"case": name, "verdict": verdict, "voxel": voxel, "region": regional, "said": notes}


def main(folder: Path, head: str, names: list[str]) -> None:
    names = list(dict.fromkeys(["clean", *(names or CASES)]))
    if any(CASES[name].has_fieldmap for name in names) and "fmapsound" not in names:
        names.append("fmapsound")
    lay_out(folder / "raw", head, names)
    words = [folder / "raw", folder / "out", "participant", "--nprocs", "1", "--participant-label", *names]
    subprocess.run([sys.executable, "-m", "bids_cnn", *words], stderr=subprocess.DEVNULL)
    table = pd.DataFrame([judge(folder / "out", name) for name in names])
    for row in table.itertuples():
        print(f"{row.case:32}{row.verdict:22}{row.voxel:6.3f}{row.region:7.3f}  {row.said.replace(str(folder), '')}")
    print(table["verdict"].value_counts().to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3:])
