"""The last step of a T1w scan, which writes its maps, labels and tables, and then its record."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_cnn.bids.images import read_mask, read_series, read_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.transform_files import read_registration
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.anat.hippocampus import (
    MISSHAPEN,
    TOO_COARSE,
    labels_on,
    measure_hippocampi,
    without_false_damage,
)
from bids_cnn.preprocessing.anat.parcels import structure_table
from bids_cnn.preprocessing.anat.segmentation import Segmentation
from bids_cnn.preprocessing.anat.structures import LESION
from bids_cnn.preprocessing.anat.temporal_lobe import HEMISPHERES, LEFT_BOX, STRUCTURES
from bids_cnn.preprocessing.anat.volumes import (
    COARSEST_FOR_VOLUMES_MM,
    TRUNCATED,
    find_truncated_regions,
    label_images,
    measure_intracranial_volume,
    measure_regions,
)
from bids_cnn.preprocessing.derivatives import Derivatives, Recorded
from bids_cnn.preprocessing.findings import write_lesions
from bids_cnn.preprocessing.qc import NOT_A_BRAIN, seen_voxels
from bids_cnn.spatial.coverage import QC, region_coverage
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_1P5MM, GRID_3MM, HIPPOCAMPI_1MM, HIPPOCAMPI_BOX, Grid, Volume, move
from bids_cnn.spatial.interpolation import in_view, sample
from bids_cnn.spatial.regions import SIDES, atlas_table
from bids_cnn.spatial.registration import is_stripped
from bids_cnn.spatial.template import Contrast, brain_mask
from bids_cnn.spatial.transforms import Chain
from bids_cnn.spatial.truncation import find_truncation

COARSEST_FOR_HIPPOCAMPI_MM = 2.6
_UNKNOWN_SIDE = "lies on an unknown side"
_WHOLE_HEAD = 0.99
"""The share of the brain that a scan must show for its intracranial volume to be more than an estimate."""
_MOST_LESION_SHARE = 0.25
"""Of the intracranial volume. The largest strokes and tumours take less."""


def _read_grey_matter(path: Path, brain: Volume) -> Volume:
    grey = read_volume(path, brain.grid).data
    if grey.max() > 1.1:
        raise DataError(f"{path} rises to {grey.max():.3g}, so it is not a probability; scale it to 0-1")
    np.clip(grey, 0, 1, out=grey)
    grey *= brain.data
    return brain.holding(grey)


def _write_maps(out: Derivatives, grey: Volume) -> None:
    """Write grey matter on the scan and in the template's space, and the change of volume."""
    name = out.name
    registration = out.registration
    sidecar = {"Description": "Grey-matter probability", "Modulated": False, "SkullStripped": True}
    out.native(name.map("gm"), grey.data, sidecar)
    warped = out.resampled(name.map("gm", standard=True), grey, GRID_1P5MM, sidecar)
    out.standard(name.map("gm", standard=True, desc="hippocampi"), regrid(warped, HIPPOCAMPI_BOX), sidecar)

    # The warp takes out some of the shape that a rater sees; this map keeps it.
    unwarped = Chain((registration.matrix,)).resample(grey, GRID_1P5MM)
    sidecar["Description"] = "Grey-matter probability after affine alignment alone"
    out.standard(name.map("gm", standard=True, desc="affine"), unwarped, sidecar)

    if out.has_native_size:  # Its sum is a volume in ml. The next map is only ever read relative to its own mean.
        modulated = warped.data * np.maximum(registration.volume_change(GRID_1P5MM), 0)
        sidecar = {"Description": "Grey matter times the change of volume", "Modulated": True}
        out.standard(name.map("modulated", standard=True), warped.holding(modulated), sidecar)

    change = np.maximum(registration.volume_change(GRID_3MM), 0.01) * brain_mask(GRID_3MM)
    sidecar = {"Description": "The scan's volume for each unit of the template's"}
    out.standard(name.map("volume", standard=True), Volume(change, GRID_3MM.affine), sidecar)


def _objection_to_hippocampus(scan: Grid, points: np.ndarray) -> str:
    """Why a scan cannot show the hippocampus whose box lies at ``points``; empty if it can."""
    slice_mm = scan.spacing.max()
    if slice_mm > COARSEST_FOR_HIPPOCAMPI_MM:
        return f"{TOO_COARSE} {slice_mm:.1f} mm"
    if not in_view(scan, points)[8:-8, 6:-6, 8:-8].all():
        return TRUNCATED
    return ""


def _list_sided_labels(structures: Collection[str]) -> list[dict[str, object]]:
    """Return the ``index`` and ``name`` of each side of ``structures``, numbered as by ``labels_on``."""
    names = [f"{side}-{structure}" for structure in structures for side in SIDES]
    return [{"index": index, "name": name} for index, name in enumerate(names, start=1)]


def _write_hippocampal_box(out: Derivatives, faceless: Volume, probabilities: np.ndarray) -> None:
    box = HIPPOCAMPI_1MM
    shown = sample(faceless, move(out.registration.matrix, box.points()), cubic=True)
    sidecar = {"Description": "After affine alignment alone", "SkullStripped": False}
    out.standard(out.name.box("T1w"), Volume(np.maximum(shown, 0), box.affine), sidecar)

    labels = Volume(labels_on(probabilities, box.points()), box.affine)
    out.standard(out.name.box("dseg"), labels, {"Description": "The hippocampi and their neighbours"})
    out.label_table(out.name.box("dseg"), _list_sided_labels(STRUCTURES[1:]))


def _write_hippocampi(
    out: Derivatives, faceless: Volume, brain: Volume, probabilities: np.ndarray, truncated: Collection[str]
) -> dict[str, str]:
    """Write the hippocampi's images and shape measures. Returns why a side, ``left`` or ``right``, has no measures."""
    matrix = out.registration.matrix
    _write_hippocampal_box(out, faceless, probabilities)

    objections = []
    for side, box in zip(SIDES, HEMISPHERES, strict=True):
        objection = _objection_to_hippocampus(faceless.grid, move(matrix, box.points()))
        if not objection and f"{side}-hippocampus" in truncated:
            objection = TRUNCATED
        objections.append(objection if out.has_known_sides else _UNKNOWN_SIDE)
    table = measure_hippocampi(probabilities, matrix, objections)
    if not out.has_native_size:  # The shape measures are in the template's millimetres anyway.
        table["volume_ml"] = np.nan
    out.table(out.name.stats("hippocampus"), table)

    labels = np.zeros(brain.data.shape, np.uint8)
    labels[brain.data] = labels_on(probabilities, move(np.linalg.inv(matrix), brain.mask_points()))
    labels *= np.isin(labels, 1 + np.flatnonzero(table["flag"].isna()))
    path = out.name.file("dseg", desc="hippocampus")
    out.labels(path, labels, _list_sided_labels(["hippocampus"]), "The hippocampi that have shape measures")
    return {side: flag for side, flag in zip(SIDES, table["flag"], strict=True) if pd.notna(flag)}


def _write_structures(out: Derivatives, segmentation: Segmentation, head: Volume) -> None:
    images = label_images(segmentation, out.registration, head)
    out.labels(out.name.structures, images.structures, structure_table(), "The segmentation of the whole brain")
    out.labels(out.name.atlas, images.atlas, atlas_table(), "The segmentation, divided by the CerebrA atlas")
    write_lesions(out, {None: head.holding((images.structures + 1) // 2 == LESION)})


def _assess_segmentation(segmentation: Segmentation) -> QC:
    measures = {"unusual_tissue_ml": segmentation.lesion_ml}
    if segmentation.lesion_ml > _MOST_LESION_SHARE * segmentation.intracranial_ml:
        return QC(measures, (f"{segmentation.lesion_ml:.0f} ml {NOT_A_BRAIN} in a T1w scan",))
    return QC(measures)


def _assess_view(scan: Grid, seen: np.ndarray) -> QC:
    box = in_view(HIPPOCAMPI_BOX, GRID_3MM.points()) & brain_mask(GRID_3MM)
    qc = region_coverage(seen, {"hippocampi": box})
    slice_mm = scan.spacing.max()
    if slice_mm > COARSEST_FOR_VOLUMES_MM:
        qc |= QC(uncovered=(f"has slices of {slice_mm:.1f} mm, too thick for volumes and for grey matter",))
    return qc


def write_grey_matter(
    output_dir: str,
    stem: str,
    about: dict[str, Any],
    reference_file: Path,
    contrast: Contrast,
    gm_file: Path,
    mask_file: Path,
    head_mask_file: Path,
    transforms: list[Path],
    inverse_warp_file: Path,
    written: list[str],
    registration_qc: dict[str, Any],
    tissue_qc: dict[str, Any] | None = None,
    probabilities_file: Path | None = None,
    segmentation_file: Path | None = None,
) -> Recorded:
    """Write the maps of grey matter and of volume, the segmentations, the regional values, and the scan's record."""
    registration = read_registration(transforms, inverse_warp_file)
    out = Derivatives(Path(output_dir), ScanName(stem, "anat"), reference_file, registration, written, registration_qc)
    image = read_volume(reference_file)
    brain = image.holding(read_mask(mask_file).data)
    head = image.holding(read_mask(head_mask_file).data)
    grey = _read_grey_matter(gm_file, brain)
    _write_maps(out, grey)

    seen = seen_voxels(image, contrast, registration)
    stripped = contrast == "t1" and is_stripped(image, registration.matrix)
    truncation = find_truncation(image, registration.matrix, stripped=stripped, zero_is_blank=contrast != "gm")
    image.data[~head.data] = 0  # Nothing that is written may show the face.
    qc = QC.from_dict(registration_qc) | _assess_view(image.grid, seen)
    notes = []
    if tissue_qc:
        qc |= QC.from_dict(tissue_qc)
    else:
        notes.append(f"Bias correction was skipped: the grey matter comes from {about['producer']}.")

    segmentation = None
    truncated = []
    if segmentation_file:
        segmentation = Segmentation.load(segmentation_file)
        truncated = find_truncated_regions(segmentation, registration, image.grid, truncation)
    is_whole = not truncated and not truncation.fraction
    if is_whole and out.has_native_size:
        qc |= QC({"grey_matter_ml": float(grey.data.sum() * image.grid.spacing.prod() / 1000)})
    flags = {}
    if probabilities_file:
        probabilities = read_series(probabilities_file).data.reshape(2, -1, *LEFT_BOX.shape)
        if segmentation:
            probabilities = without_false_damage(probabilities, segmentation)
        flags = _write_hippocampi(out, image, brain, probabilities, truncated)
    if out.has_known_sides:
        notes += [f"The {side} hippocampus has no shape measures: it {flag}." for side, flag in flags.items()]

    if segmentation:
        objections = dict.fromkeys(truncated, TRUNCATED)
        objections |= {f"{side}-hippocampus": flag for side, flag in flags.items() if flag != MISSHAPEN}
        if stripped:  # It ends at the brain's surface, which the warped atlas overshoots here and there.
            seen = ndimage.binary_dilation(seen)
        regions = measure_regions(segmentation, registration, grey, seen, objections)
        skull_seen = is_whole and not stripped and seen[brain_mask(GRID_3MM)].mean() > _WHOLE_HEAD
        head_size_ml = measure_intracranial_volume(segmentation, truncation)
        out.region_table(regions, head_size_ml, estimated=not skull_seen)
        _write_structures(out, segmentation, head)
        if out.has_native_size:
            qc |= QC({"head_size_ml": head_size_ml})
        qc |= _assess_segmentation(segmentation)
    else:
        out.regions(brain, {"gm_volume": grey.data[brain.data]})
    return out.record(qc, about, notes, {})
