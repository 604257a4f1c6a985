"""Identifying fields that are planted in the input appear nowhere under OUTPUT_DIR."""

import gzip
import re
import subprocess
import sys
import time
import urllib.parse

import nibabel as nib
import numpy as np
import pytest
from helpers import edit_participants, finished_maps, md_map, run, save, save_md, series, table, write

from bids_cnn.bids.deidentify import load_key, pseudonymize

IDENTIFIERS = {
    "PatientName": "Quennell^Ida",
    "PatientID": "MRN-Q4471X",
    "PatientBirthDate": "1927-03-14",
    "AccessionNumber": "ACC-Q9912X",
    "AcquisitionDateTime": "2024-07-09T10:11:12",
    "InstitutionName": "Saint Wolfram Infirmary",
    "InstitutionAddress": "7 Larkspur Wharf",
    "DeviceSerialNumber": "SNQ35177X",
    "StationName": "MRC-KESTREL",
}
AGE_YEARS = 97.3125
PLANTED = re.compile(
    rb"Quennell|Q4471X|1927-03-14|Q9912X|2024-07-09|Wolfram|Larkspur|Q35177X|KESTREL|Ravensmoor"
    rb'|(?<![\d.])97\.31(25)?(?![\d,])|(?<![\d.])9[78](\.3\d*)? years|"ages?": [\[\s\d,]*9[78]\b',
    re.IGNORECASE,
)


def read_plain_bytes(path):
    """Return a file's content without its compression or encoding."""
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes())
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return " ".join(str(array.tolist()) for array in arrays.values() if array.dtype.kind in "SU").encode()
    return urllib.parse.unquote_to_bytes(re.sub(rb"[A-Za-z0-9+/]{200,}", b"", path.read_bytes()))


def find_identifiers(root):
    """Return each file under ``root``, hidden ones too, that has a planted value or the key."""
    findings = {}
    for path in root.rglob("*"):
        content = path.name.encode() + (read_plain_bytes(path) if path.is_file() else b"")
        if match := PLANTED.search(content) or re.search(re.escape(load_key()), content):
            findings[path.relative_to(root).as_posix()] = match[0]
    return findings


@pytest.fixture
def adc_file(tmp_path):
    scan = series()[0]
    adc = np.log(scan.data[0] / np.exp(np.log(scan.data[1:]).mean(axis=0))).clip(0) / 1000
    image = nib.Nifti1Image(adc.astype(np.float32), scan.affine)
    image.header["descrip"] = IDENTIFIERS["PatientName"]
    write(tmp_path / "in/Quennell_ADC.json", IDENTIFIERS | {"PatientAge": AGE_YEARS, "PatientSex": "F"})
    return save(tmp_path / "in/Quennell_ADC.nii.gz", image)


def test_single_file_run_leaves_no_identifier_after_sigkill_or_completion(adc_file, tmp_path, monkeypatch):
    output, scratch = tmp_path / "out", tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    arguments = [adc_file, output, "participant", "--nprocs", "1"]
    with subprocess.Popen([sys.executable, "-m", "bids_cnn", *arguments], stderr=subprocess.DEVNULL) as process:
        while not (output / "logs/participant.toml").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert find_identifiers(output) == {}
    assert not list(output.rglob("*.nii*"))
    assert find_identifiers(scratch)

    run(*arguments)
    assert find_identifiers(output) == {}
    assert find_identifiers(scratch) == {}
    assert table(output / "group/verdicts.tsv")["age"].tolist() == [89]


def test_group_run_leaves_no_identifier_and_model_recognises_its_site(tmp_path):
    maps, output = finished_maps(tmp_path / "maps", range(22)), tmp_path / "out"
    other_site = IDENTIFIERS | {"InstitutionName": "Ravensmoor Clinic"}
    for index in range(22):
        save_md(maps, f"sub-{index:03}", md_map(index), IDENTIFIERS if index % 2 else other_site)
    edit_participants(maps, age=[*range(60, 81), AGE_YEARS], sex="F")
    run(maps, output, "group", "--study", "screen", "--preset", "quick", "--nprocs", 1)
    [model] = output.glob("group/screen/models/*")
    assert pseudonymize("InstitutionName", IDENTIFIERS["InstitutionName"]) in (model / "model.json").read_text()
    assert "CC BY-SA 3.0" in (model / "NOTICE").read_text()

    clinic = finished_maps(tmp_path / "clinic", [22, 23])
    save_md(clinic, "sub-022", md_map(22), IDENTIFIERS)
    save_md(clinic, "sub-023", md_map(23), IDENTIFIERS | {"InstitutionName": "Elsewhere"})
    edit_participants(clinic, age=70, sex="F")
    run(clinic, output, "group", "--apply", model, "--nprocs", 1)
    cautions = table(output / "group/applied/predictions.tsv")["caution"].fillna("")
    assert ["site" in caution for caution in cautions] == [False, True]
    assert find_identifiers(output) == {}
