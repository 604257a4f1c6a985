"""One person's page: each scan's answer on a sheet, and then the figures and pictures by which to check its quality."""

import dataclasses
from pathlib import Path
from typing import Any

from bids_cnn.bids.deidentify import PSEUDONYM_PREFIXES
from bids_cnn.bids.names import participant_report
from bids_cnn.bids.output import is_simulated
from bids_cnn.bids.records import ACQUISITION, Record, read_records
from bids_cnn.patient.sheet import describe_sheet
from bids_cnn.preprocessing.anat.pictures import anatomy_pictures, anatomy_view
from bids_cnn.preprocessing.diffusion_pictures import apmap_pictures, diffusion_pictures, diffusion_view
from bids_cnn.preprocessing.pictures import Picture, alignment_pictures, read_head
from bids_cnn.preprocessing.qc import has_failed_alignment
from bids_cnn.reporting.pages import write_page

_MEASURES = {
    "likeness": "Correlation with the template",
    "local_likeness": "The same in the worst eighth",
    "head_tilt_degrees": "Tilt of the head from the header's axis (°)",
    "head_yaw_degrees": "Rotation of the head about that axis (°)",
    "orientation_conflict": "Header contradicts the pose (1 is yes)",
    "template_space": "Scaled to a template (1 is yes)",
    "unscanned_fraction": "Fraction of the brain that is cut off",
    "slice_discontinuity": "Discontinuity between slices",
    "motion_notch_depth": "Motion: k-space notch depth",
    "mended_slices": "Lost slices replaced",
    "mean_motion_mm": "Mean motion between volumes (mm)",
    "max_motion_mm": "Largest motion between volumes (mm)",
    "signal_to_noise": "Signal to noise, weighted volumes",
    "saturated": "Share of the brain at the highest value",
    "b0_correlation": "Correlation of the b = 0 volumes",
    "tensor_fit": "Share of the signal's pattern that a tensor explains",
    "volume_offset": "Largest offset of a volume from its shell",
    "impossible_voxels": "Share of voxels darker at b = 0",
    "median_md": "Median MD (mm²/s)",
    "grey_matter_ml": "Grey matter (ml)",
    "contrast_to_noise": "Grey-white contrast to noise",
    "head_size_ml": "Intracranial volume (ml)",
    "unusual_tissue_ml": "Unusual tissue (ml)",
    "fieldmap_agreement": "Agreement of the corrected pair",
    "displacement_mm": "Mean displacement by the field (mm)",
    "fieldmap_used": "Fieldmap used (1 is yes)",
    "background": "Background over the brain's weighted signal",
    "b0_match": "Match of the b = 0 and the weighted volumes",
    "noise_gain": "Noise of MD over that of even directions",
    "volume_scatter": "Scatter of the volumes about their shell",
    "tissue_decay": "Tissue's decay over an adult brain's",
}


def _describe_measure(name: str, value: float) -> tuple[str, str]:
    """The title of a measure of quality, and its value as the page writes it."""
    if name.startswith("coverage_"):
        return name.replace("coverage_", "Coverage: "), f"{value:.0%}"
    title = _MEASURES.get(name, name.replace("_", " ").capitalize())
    if name == "median_md":
        return title, f"{value:.3g}"
    if abs(value) >= 100:
        return title, f"{value:.0f}"
    return title, f"{round(value, 3):.3g}"


def _draw_scan(root: Path, record: Record) -> dict[str, Any]:
    """A finished scan's ``view``, its still ``pictures``, and those of its ``examples`` of APMaps."""
    head = read_head(root, record)
    pictures = list(alignment_pictures(root, record, head))
    if record.name.datatype == "dwi":
        view = diffusion_view(root, record, head)
        pictures += diffusion_pictures(root, record, head)
    else:
        view = anatomy_view(root, record, head)
        pictures += anatomy_pictures(root, record)
    view = dataclasses.replace(view, oriented=record.quality.has_known_sides)
    if record.quality.faults:  # The viewer would embed the whole volume.
        return {"pictures": [Picture("The scan", "On its own grid.", view.picture()), *pictures]}
    return {"view": view.embedded(), "pictures": pictures, "examples": list(apmap_pictures(root, record))}


def _describe_scan(root: Path, record: Record) -> dict[str, Any]:
    scan: dict[str, Any] = {
        "record": record,
        "measures": [_describe_measure(name, value) for name, value in record.quality.measures.items()],
        "acquired": [
            (ACQUISITION[field], value)
            for field, value in record.acquisition.items()
            if field not in PSEUDONYM_PREFIXES
        ],
        "view": None,
        "pictures": [],
        "examples": [],
        "sheet": describe_sheet(root, record),
    }
    is_complete = record.files and all((root / file).exists() for file in record.files)
    if is_complete and not has_failed_alignment(record.quality):
        scan.update(_draw_scan(root, record))
    return scan


def write_participant_report(root: Path, participant: str) -> Path:
    """Write the page of a participant, such as ``sub-01``, from their files in the output folder ``root``."""
    scans = [_describe_scan(root, record) for record in read_records(root, participant)]
    page = root / participant_report(participant)
    write_page(
        page,
        "preprocessing/report.html",
        title=participant,
        person=participant,
        scans=scans,
        simulated=is_simulated(root),
    )
    return page
