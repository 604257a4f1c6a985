"""The steps that compute from a T1w scan: its segmentation, its tissues and its hippocampi."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from bids_cnn.bids.images import read_header, read_mask, read_volume, write_image, write_volume
from bids_cnn.bids.transform_files import read_registration
from bids_cnn.preprocessing.anat.coil_bias import remove_strong_bias
from bids_cnn.preprocessing.anat.guide import tissue_limits
from bids_cnn.preprocessing.anat.loading import read_t1w
from bids_cnn.preprocessing.anat.motion import assess_motion
from bids_cnn.preprocessing.anat.segmentation import Segmentation, segment_brain
from bids_cnn.preprocessing.anat.temporal_lobe import LEFT_BOX, segment_hemispheres
from bids_cnn.preprocessing.anat.tissues import segment
from bids_cnn.preprocessing.qc import assess_saturation
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.registration import find_affine

LEAST_CONTRAST_TO_NOISE = 2.0
MOST_SATURATED_T1W = 0.1


class Structures(NamedTuple):
    segmentation_file: Path


def segment_structures(in_file: Path) -> Structures:
    """Align a raw T1w image affinely, and segment its whole brain.

    The result is for ``Register``, ``SegmentTissues`` and ``WriteGreyMatter``, which writes it as images and tables.
    """
    image = read_t1w(in_file)
    matrix = find_affine(image, "t1")
    segmentation = segment_brain(remove_strong_bias(image, matrix), matrix)
    return Structures(segmentation.save(Path("segmentation.npz")))


class Segmented(NamedTuple):
    corrected_file: Path
    gm_file: Path
    tissue_qc: dict[str, Any]


def _assess_contrast(contrast_to_noise: float) -> QC:
    measures = {"contrast_to_noise": contrast_to_noise}
    if contrast_to_noise >= LEAST_CONTRAST_TO_NOISE:
        return QC(measures)
    return QC(measures, (f"grey and white matter cannot be told apart (contrast to noise {contrast_to_noise:.1f})",))


def segment_tissues(
    in_file: Path,
    mask_file: Path,
    transforms: list[Path],
    inverse_warp_file: Path,
    segmentation_file: Path | None = None,
) -> Segmented:
    """Bias correction and tissue segmentation of a T1w image, given its brain mask and registration.

    With a ``segmentation_file``, lesions do not bend the bias field, and neither they nor fluid count as grey matter.
    """
    image = read_t1w(in_file)
    stored = read_header(in_file)[0]
    brain = image.holding(read_mask(mask_file, image.grid).data)
    points = brain.mask_points()
    limits = None
    if segmentation_file:
        limits = tissue_limits(Segmentation.load(segmentation_file), points)

    registration = read_registration(transforms, inverse_warp_file)
    raw_qc = assess_saturation(image.data[brain.data], MOST_SATURATED_T1W) | assess_motion(image)
    image = remove_strong_bias(image, registration.matrix)
    tissues = segment(image, brain.data, registration.to_template(points), limits)
    qc = _assess_contrast(tissues.contrast_to_noise) | raw_qc
    del image  # A fine scan takes half a gigabyte.
    return Segmented(
        write_volume(Path("corrected.nii"), brain.holding(tissues.corrected), like=stored),
        write_volume(Path("gm.nii"), brain.holding(tissues.grey), like=stored),
        dataclasses.asdict(qc),
    )


class Hippocampi(NamedTuple):
    probabilities_file: Path


def segment_hippocampi(reference_file: Path, transforms: list[Path], inverse_warp_file: Path) -> Hippocampi:
    """Segment both hippocampi and their neighbours in a bias-corrected T1w image, given its registration.

    The result has a volume for each side and structure, on the left hemisphere's box in the template's space.
    """
    matrix = read_registration(transforms, inverse_warp_file).matrix
    probabilities = segment_hemispheres(read_volume(reference_file), matrix)
    volumes = probabilities.reshape(-1, *LEFT_BOX.shape)
    image = nib.Nifti1Image(np.moveaxis(volumes, 0, -1), LEFT_BOX.affine)
    return Hippocampi(write_image(Path("hippocampi.nii"), image, None, "mni"))
