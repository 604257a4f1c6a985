"""A real healthy scan in which defacing has erased part of the brain."""

import numpy as np

from bids_cnn.bids.images import read_volume
from bids_cnn.preprocessing.anat.segmentation import segment_brain
from bids_cnn.spatial.grids import move
from bids_cnn.spatial.registration import find_affine


def test_segment_brain_finds_no_lesion_in_erased_voxels(data):
    scan = read_volume(data / "ixi-t1w/sub-IXI012/anat/sub-IXI012_T1w.nii.gz")
    matrix = find_affine(scan, "t1")
    x, y, z = move(np.linalg.inv(matrix), scan.grid.points())
    erased = scan.holding(scan.data * (x + y + z < 68))
    assert segment_brain(erased, matrix).lesion_ml == 0
