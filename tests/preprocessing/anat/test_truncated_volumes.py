"""Which regions a cut reaches, in the template's head and in a real scan that skull stripping has cut."""

import numpy as np
import pytest

from bids_cnn.bids.images import read_volume
from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.preprocessing.anat.segmentation import segment_brain
from bids_cnn.preprocessing.anat.volumes import find_truncated_regions
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.registration import find_affine, is_stripped
from bids_cnn.spatial.template import template
from bids_cnn.spatial.transforms import Registration
from bids_cnn.spatial.truncation import find_truncation

ZERO_WARP = Volume(np.zeros((3, *GRID_3MM.shape), np.float32), GRID_3MM.affine)


def list_truncated_regions(scan, segmentation):
    matrix = segmentation.matrix
    truncation = find_truncation(scan, matrix, stripped=is_stripped(scan, matrix))
    registration = Registration(matrix, ZERO_WARP, ZERO_WARP)
    return set(find_truncated_regions(segmentation, registration, scan.grid, truncation))


@pytest.fixture(scope="module")
def head():
    return regrid(template("t1"), BRAIN_GRID.with_spacing(2.0), 0.6)


@pytest.fixture(scope="module")
def segmentation(head):
    """Of the uncut head, as from a network that continues the brain into a cut."""
    return segment_brain(head, np.eye(4))


def test_find_truncated_regions_includes_parents_of_defaced_cortex(head, segmentation):
    _, y, z = head.grid.points()
    truncated = list_truncated_regions(head.holding(head.data * (0.8 * y - 0.6 * z < 42)), segmentation)
    assert {"left-medial-orbitofrontal", "left-cerebral-cortex", "right-cerebral-cortex"} <= truncated
    assert not {"left-hippocampus", "left-cerebellum", "right-precuneus"} & truncated


def test_find_truncated_regions_finds_shallow_contact_with_field_of_view(head, segmentation):
    cropped = head.cropped((slice(0, 76), *(slice(0, size) for size in head.grid.shape[1:])))  # Up to x = 67 mm.
    assert find_truncation(cropped, np.eye(4), stripped=False).fraction == 0
    truncated = list_truncated_regions(cropped, segmentation)
    assert {"right-middle-temporal", "right-cerebral-cortex"} <= truncated
    assert not any(region.startswith("left-") for region in truncated)


def test_find_truncated_regions_finds_cerebellum_cut_by_stripping(data):
    scan = read_volume(data / "glioma/sub-CBICAAQQ/anat/sub-CBICAAQQ_T1w.nii.gz")
    truncated = list_truncated_regions(scan, segment_brain(scan, find_affine(scan, "t1")))
    assert {"left-cerebellum", "right-cerebellum", "left-cerebellar-cortex"} <= truncated
    assert not {"left-pons", "left-hippocampus", "left-cerebral-cortex"} & truncated
