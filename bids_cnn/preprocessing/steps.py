"""The steps that every kind of scan shares: registration to the template with brain extraction, and its derivatives.

Each step is the function of a nipype node: it takes files and plain values, and writes in the current folder.
"""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from bids_cnn.bids.images import read_header, read_mask, read_volume, write_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import Record
from bids_cnn.bids.transform_files import read_registration, write_affine, write_displacements
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.anat.coil_bias import remove_strong_bias
from bids_cnn.preprocessing.anat.guide import guide_from
from bids_cnn.preprocessing.anat.loading import read_t1w
from bids_cnn.preprocessing.anat.segmentation import Segmentation
from bids_cnn.preprocessing.brain_extraction import extract_brain
from bids_cnn.preprocessing.continuity import assess_continuity
from bids_cnn.preprocessing.derivatives import Derivatives
from bids_cnn.preprocessing.header_qc import assess_headers
from bids_cnn.preprocessing.qc import assess
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.grids import GRID_1P5MM, GRID_3MM, SPACE
from bids_cnn.spatial.registration import is_stripped, register
from bids_cnn.spatial.template import Contrast

_REFERENCES = {
    "dwi": ("The image aligned with the template", GRID_3MM),
    "anat": ("The T1w image after bias correction", GRID_1P5MM),
}
"""What each kind of scan's reference image is, and the grid on which it is also written in the template's space."""
_FORWARD_STEP_MM = 1 / 128
_INVERSE_STEP_MM = 1 / 32
"""The inverse is itself an approximation, so more digits would only take space."""


class Registered(NamedTuple):
    transforms: list[Path]
    inverse_warp_file: Path
    mask_file: Path
    head_mask_file: Path
    registration_qc: dict[str, Any]


def register_to_template(
    in_file: Path,
    contrast: Contrast,
    mask_file: Path | None = None,
    segmentation_file: Path | None = None,
    source_files: list[Path] | None = None,
) -> Registered:
    """Register a 3D image to the template, and extract its brain.

    ``contrast`` is ``t1``, ``t2`` (a b = 0 image or an MD map) or ``gm``. The transforms are ITK's, in the order
    that antsApplyTransforms takes. A given ``mask_file`` stands in for our brain mask. With the ``segmentation_file``
    of ``SegmentStructures``, the warp follows large ventricles and ignores lesions. The headers of ``source_files``,
    the images from which ``in_file`` was computed, are checked in place of its own.
    """
    image = read_t1w(in_file) if contrast == "t1" else read_volume(in_file)
    stored = read_header(in_file)[0]
    guide = None
    if segmentation_file:
        guide = guide_from(Segmentation.load(segmentation_file))
        image = remove_strong_bias(image, guide.matrix)
    found = register(image, contrast, guide)
    brain, head = extract_brain(found, image.grid)
    is_skull_stripped = contrast == "t1" and is_stripped(image, found.matrix)
    qc = assess(image, contrast, found, brain, guide)
    qc |= assess_headers(found.matrix, source_files or [in_file], is_skull_stripped=is_skull_stripped)
    if contrast != "gm":
        qc |= assess_continuity(image, brain)
    if mask_file:
        given = read_mask(mask_file, image.grid).data
        if not (given & brain).any():
            raise DataError(f"{mask_file} holds no brain; compute it again")
        brain = given
    return Registered(
        [write_displacements(Path("warp.nii"), found.warp), write_affine(Path("affine.txt"), found.matrix)],
        write_displacements(Path("inverse_warp.nii"), found.inverse_warp),
        write_volume(Path("brain_mask.nii"), image.holding(brain), like=stored),
        write_volume(Path("head_mask.nii"), image.holding(head), like=stored),
        dataclasses.asdict(qc),
    )


class Written(NamedTuple):
    written: list[str]


def write_registration(
    output_dir: str,
    stem: str,
    datatype: str,
    reference_file: Path,
    mask_file: Path,
    head_mask_file: Path,
    transforms: list[Path],
    inverse_warp_file: Path,
    registration_qc: dict[str, Any] | None = None,
) -> Written:
    """Write a scan's brain mask, its transforms both ways, and its reference image without the face."""
    name = ScanName(stem, datatype)
    found = read_registration(transforms, inverse_warp_file)
    out = Derivatives(Path(output_dir), name, reference_file, found, registration_qc=registration_qc)
    # Until the last image is written, the old and new ones must not be taken for one result.
    Record(name, QC(faults=("was not finished; run the participant level again",))).write(out.root)

    reference = read_volume(reference_file)
    brain = read_mask(mask_file).data
    description, grid = _REFERENCES[datatype]
    out.native(name.mask, brain, {"Type": "Brain", "Description": "The template's brain, on this scan"})
    sidecar = {"Description": f"{description}, within 8 mm of the brain", "SkullStripped": False}
    out.native(name.reference, reference.data * read_mask(head_mask_file).data, sidecar)
    out.resampled(name.aligned, reference.holding(reference.data * brain), grid, {"Description": description})

    about = {"Description": f"ITK displacement field between the scan and {SPACE}, affine part included"}
    # The warp's own nodes, continued to cover both template grids, so that ITK interpolates as we do.
    wide = found.warp.grid.cropped(tuple(slice(-8, size + 8) for size in found.warp.grid.shape))
    forward = about | {"AffineMatrix": found.matrix.tolist()}
    out.field(name.transform(to_template=True), found.to_scan, wide, forward, _FORWARD_STEP_MM)
    coarse = reference.grid.with_spacing(3.0)
    out.field(name.transform(to_template=False), found.to_template, coarse, about, _INVERSE_STEP_MM)
    return Written(out.files)
