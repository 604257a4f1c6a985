"""Pack the source heads into the one file that training reads.

    python -m training.prepare DATA_DIRECTORY sources.npz

DATA_DIRECTORY holds ``ixi-t1w``, ``ixi-labels`` and ``label-maps``, as docs/benchmarks.md describes them.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

from bids_cnn.bids.files import Arrays
from bids_cnn.bids.images import read_volume
from bids_cnn.networks.brain import ANATOMICAL_CLASSES
from bids_cnn.spatial.filters import smooth
from bids_cnn.spatial.grids import Volume, bounding_box
from bids_cnn.spatial.registration import find_affine
from training.labels import (
    DLMUSE,
    FLUID_LEVEL,
    GREY_LEVEL,
    SYNTHSEG,
    WHITE_LEVEL,
    encode_labels,
    get_tissue_classes,
    get_tissue_levels,
)
from training.participants import list_training_participants
from training.simulation.sources import BYTES_PER_UNIT

MARGIN_MM = 20
BIAS_SIGMA_MM = 12


def select_classes(classes: np.ndarray, *names: str) -> np.ndarray:
    """Return the mask of the voxels of ``classes`` that have one of these class names."""
    return np.isin(classes, [ANATOMICAL_CLASSES.index(name) for name in names])


def normalize_intensities(scan: Volume, classes: np.ndarray) -> np.ndarray:
    """Remove a T1w scan's bias field, and map its fluid, cortex and white matter to the standard levels."""
    white = ndimage.binary_erosion(select_classes(classes, "cerebral-white-matter", "cerebellum-white-matter"))
    white |= ndimage.binary_erosion(select_classes(classes, "brainstem"))
    cortex = select_classes(classes, "cerebral-cortex")
    grey = cortex | select_classes(classes, "cerebellar-cortex")
    image = scan.data / np.median(scan.data[white])
    for _ in range(4):
        expected = white + 0.2 * grey * np.median(image[cortex])
        observed = image * (white + 0.2 * grey)
        sums = smooth(scan.holding(np.stack([observed, expected])), BIAS_SIGMA_MM).data + 1e-4
        image *= sums[1] / sums[0]
        image /= np.median(image[white])
    fluid_level = np.percentile(image[select_classes(classes, "lateral-ventricle")], 20)
    grey_level = np.median(image[ndimage.binary_erosion(cortex)])
    return np.interp(image, [0, fluid_level, grey_level, 1, 4], [0, FLUID_LEVEL, GREY_LEVEL, WHITE_LEVEL, 4])


def estimate_label_offset(image: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Estimate the offset (3,) in voxels at which the labels must be read to match the image.

    IXI's labels lie about 0.2 mm from their 2 mm scans. A network would learn that offset.
    """
    interior = ndimage.binary_erosion(classes > 0, iterations=2)
    painted = ndimage.gaussian_filter(get_tissue_levels()[classes], 1.0)
    design = np.stack([part[interior] for part in (painted, np.ones_like(painted), *np.gradient(painted))], axis=1)
    coefficients = np.linalg.lstsq(design, ndimage.gaussian_filter(image, 0.9)[interior])[0]
    return coefficients[2:] / coefficients[0]


def crop_source(scan: Volume, codes: np.ndarray) -> tuple[Arrays, np.ndarray, tuple[slice, ...]]:
    """Align a head with the template, and crop it to ``MARGIN_MM`` around the cranial cavity.

    Returns:
        The arrays ``codes`` and ``template_to_voxels``; the mask of the retained voxels; and their bounding box.
    """
    matrix = find_affine(scan, "t1")
    outside = get_tissue_classes()[codes // 3] == 0
    retained = ndimage.distance_transform_edt(outside, scan.grid.spacing) < MARGIN_MM
    box = bounding_box(retained)
    arrays = {
        "codes": np.where(retained, codes, codes.flat[0])[box],
        "template_to_voxels": np.linalg.solve(scan.grid.cropped(box).affine, matrix),
    }
    return arrays, retained, box


def pack_scan(scan_file: Path, labels_file: Path) -> Arrays:
    """Pack a T1w scan with its DLMUSE labels."""
    scan = read_volume(scan_file)
    codes = encode_labels(read_volume(labels_file).data.astype(int), DLMUSE)
    arrays, retained, box = crop_source(scan, codes)
    image = normalize_intensities(scan, codes // 3)
    arrays["image"] = np.rint(image * retained * BYTES_PER_UNIT).clip(0, 255).astype(np.uint8)[box]
    arrays["label_offset"] = estimate_label_offset(image, codes // 3)
    return arrays


def pack_label_map(labels_file: Path) -> Arrays:
    """Pack one of SynthSeg's label maps, which has no image."""
    labels = read_volume(labels_file)
    codes = encode_labels(labels.data.astype(int), SYNTHSEG)
    return crop_source(labels.holding(get_tissue_levels()[codes // 3]), codes)[0]


def pack_sources(data_directory: Path, output_file: Path) -> None:
    """Write the arrays ``SOURCE.FIELD`` of every source head."""
    sources = {}
    for participant in list_training_participants(data_directory / "ixi-labels"):
        sources[participant] = pack_scan(
            data_directory / f"ixi-t1w/{participant}/anat/{participant}_T1w.nii.gz",
            data_directory / f"ixi-labels/{participant}_dseg.nii.gz",
        )
    for labels_file in sorted(data_directory.glob("label-maps/*.nii.gz")):
        sources[labels_file.name.removesuffix(".nii.gz")] = pack_label_map(labels_file)
    arrays = {f"{name}.{field}": array for name, source in sources.items() for field, array in source.items()}
    np.savez_compressed(output_file, allow_pickle=False, **arrays)


if __name__ == "__main__":
    pack_sources(*map(Path, sys.argv[1:]))
