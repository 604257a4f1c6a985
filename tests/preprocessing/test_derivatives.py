"""What is stored of a scan whose alignment failed."""

import dataclasses

import numpy as np
import pytest

from bids_cnn.bids.images import write_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import read_record
from bids_cnn.bids.transform_files import write_affine, write_displacements
from bids_cnn.preprocessing.derivatives import Derivatives
from bids_cnn.preprocessing.qc import NOT_A_BRAIN, assess
from bids_cnn.preprocessing.report import write_participant_report
from bids_cnn.preprocessing.steps import write_registration
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask, template
from bids_cnn.spatial.transforms import Registration

NAME = ScanName("sub-a", "anat")
ZERO_WARP = Volume(np.zeros((3, *GRID_3MM.shape), np.float32), GRID_3MM.affine)
METADATA = {"producer": "", "acquisition": {}, "notes": [], "variant": "", "sources": {}}


def write_shifted_scan(directory, shift_mm):
    """Run ``write_registration`` with an affine that is wrong by ``shift_mm``, and return its writer and QC."""
    head = regrid(template("t1"), GRID_3MM, 1.0)
    matrix = np.eye(4)
    matrix[1, 3] = shift_mm
    registration = Registration(matrix, ZERO_WARP)
    qc = assess(head, "t1", registration, brain_mask(GRID_3MM))
    reference = write_volume(directory / "reference.nii", head)
    mask = write_volume(directory / "mask.nii", head.holding(brain_mask(GRID_3MM)))
    warp = write_displacements(directory / "warp.nii", ZERO_WARP)
    transforms = [warp, write_affine(directory / "affine.txt", matrix)]
    output = directory / "out"
    written = write_registration(
        str(output), NAME.stem, "anat", reference, mask, mask, transforms, warp, dataclasses.asdict(qc)
    ).written
    return Derivatives(output, NAME, reference, registration, written, dataclasses.asdict(qc)), qc


@pytest.mark.parametrize("failure_step", ["registration", "segmentation"])
def test_failed_alignment_leaves_no_image_or_picture(tmp_path, failure_step):
    writer, qc = write_shifted_scan(tmp_path, 40 if failure_step == "registration" else 0)
    assert len(list(writer.root.rglob("*_T1w.nii.gz"))) == (0 if failure_step == "registration" else 2)
    if failure_step == "segmentation":
        qc |= QC(faults=(f"500 ml {NOT_A_BRAIN}",))
    record = read_record(writer.record(qc, METADATA, [], {}).record_file)
    assert not list(writer.root.rglob("*_T1w.nii.gz"))
    assert all((writer.root / file).exists() for file in record.files)
    page = write_participant_report(writer.root, "sub-a").read_text()
    assert "the face may remain" in page
    assert 'src="data:image' not in page
