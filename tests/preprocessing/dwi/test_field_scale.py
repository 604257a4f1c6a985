"""A real pair of b = 0 images, of which one was corrected before."""

import numpy as np
import pytest

from bids_cnn.bids.images import read_series
from bids_cnn.preprocessing.dwi.distortion import Undistortion
from bids_cnn.preprocessing.dwi.field_qc import find_proven_field


@pytest.fixture(scope="module")
def raw_pair(data):
    """Return the AP and the PA image, their encodings, and their field, which must pass every check."""
    images = []
    for label in ("ap", "pa"):
        scan = read_series(data / f"dwi-scanners/sub-galan/ses-{label}/dwi/sub-galan_ses-{label}_dwi.nii.gz")
        images.append(scan.holding(scan.data[0]))
    encodings = np.outer([-1, 1], images[0].affine[:3, 1] / images[0].grid.spacing[1])
    field, qc = find_proven_field(*images, encodings)
    assert qc.reason == ""
    return images, encodings, field


@pytest.mark.parametrize(("index", "cause"), [(0, "the scan is corrected"), (1, "the fieldmap is corrected")])
def test_find_proven_field_rejects_pair_with_one_corrected_image(raw_pair, index, cause):
    raw_images, encodings, true_field = raw_pair
    images = list(raw_images)
    images[index] = Undistortion(np.eye(4), true_field, encodings[index]).apply(images[index], images[index].grid)
    field, qc = find_proven_field(*images, encodings)
    assert field is None
    assert cause in qc.reason
