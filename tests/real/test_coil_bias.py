"""One real acquisition, which the scanner reconstructed without and with coil normalization."""

import subprocess
import zipfile

import dcm2niix
from helpers import table

from bids_cnn import preprocess


def measure_volumes(dicom_directory, output_directory):
    subprocess.run([dcm2niix.bin, "-f", "scan", dicom_directory], check=True, capture_output=True)
    preprocess(dicom_directory / "scan.nii", output_directory)
    assert table(output_directory / "group/quality.tsv")["usable"].all()
    (regions_file,) = output_directory.glob("sub-*/anat/*_desc-regions_stats.tsv")
    return table(regions_file).set_index("region")["volume_ml"].dropna()


def test_preprocess_gives_same_volumes_without_and_with_coil_normalization(data, tmp_path):
    with zipfile.ZipFile(data / "dicom-visit.zip") as archive:
        archive.extractall(tmp_path)
    raw, normalized = (measure_volumes(tmp_path / f"{n}_anat-T1w_acq-tfl", tmp_path / f"out{n}") for n in (5, 6))
    assert len(normalized) > 120
    assert ((raw / normalized - 1).abs() < 0.05).all()
