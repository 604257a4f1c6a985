"""ADC maps and trace series, from the dataset to the map in mm²/s."""

import nibabel as nib
import numpy as np
import pytest
from helpers import as_text, dataset, person, save, series, write

from bids_cnn.bids.images import read_series, read_volume, sidecar_of
from bids_cnn.bids.scan_types import SCANNER
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.dwi import steps
from bids_cnn.preprocessing.dwi.adc import without_noise
from bids_cnn.preprocessing.dwi.adc_contrast import TissueRatios, find_t2_contrast, measure_tissue_ratios
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.trace import compute_trace_adc
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.registration import find_affine
from bids_cnn.workflows.scans import diffusion_workflow
from bids_cnn.workflows.triage import select_scans, triage


@pytest.fixture(scope="module")
def b0():
    scan = series()[0]
    return scan.holding(scan.data[0])


@pytest.fixture(scope="module")
def adc(b0):
    values = (np.log(b0.data) - np.log(series()[0].data[1:]).mean(axis=0)) / 1000
    return b0.holding(values.clip(0, 4e-3) * (b0.data > 50))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Return an empty dataset. The phantom's known pose replaces the search, which other tests cover."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "find_affine", lambda *_: np.linalg.inv(person(0).pose))
    return dataset(tmp_path / "raw")


def plan_scans(root):
    settings = Settings(root, root.parent / "out")
    return [job.scan for job in triage(select_scans(settings), settings)]


def run_import(root):
    """Run the ``import_adc`` node of the dataset's only scan, as its workflow wires it, and return its outputs."""
    (scan,) = plan_scans(root)
    assert (scan.fault, scan.producer) == ("", SCANNER)
    return diffusion_workflow(scan, root.parent / "out").get_node("import_adc").interface.run().outputs


def save_trace(root, b0, adc, bvalues, vectors=None):
    signal = b0.data * np.exp(-np.multiply.outer(bvalues, adc.data)).astype(np.float32)
    path = save(root / "sub-1/dwi/sub-1_dwi.nii", b0.holding(signal))
    write(path.with_suffix(".bval"), as_text(bvalues))
    if vectors is not None:
        write(path.with_suffix(".bvec"), as_text(np.transpose(vectors)))
    return path


def test_import_adc_undoes_philips_floating_point_scaling(root, adc):
    image = nib.Nifti1Image(np.round(adc.data / 1.2e-6).astype(np.int16), adc.affine)
    image.header.set_slope_inter(1 / 1190, 0)
    path = save(root / "sub-1/dwi/sub-1_ADC.nii", image)
    write(sidecar_of(path), {"PhilipsRescaleSlope": 0.0012, "PhilipsScaleSlope": 1190})
    np.testing.assert_allclose(read_volume(root.parent / run_import(root).md_file).data, adc.data, atol=1e-6)
    sidecar_of(path).unlink()
    with pytest.raises(DataError, match="scaling cannot be determined"):
        run_import(root)


def test_import_adc_rejects_b0_image_at_plausible_level(root, b0):
    save(root / "sub-1/dwi/sub-1_ADC.nii", b0.holding(b0.data * 800 / np.median(b0.data[b0.data > 200])))
    with pytest.raises(DataError, match=r"lacks the contrast of an ADC map.*b = 0 image"):
        run_import(root)


@pytest.mark.parametrize("name", ["sub-1_ADC", "sub-1_rec-ADC_dwi"])
def test_triage_rejects_adc_name_with_b0_description(root, b0, name):
    path = save(root / f"sub-1/dwi/{name}.nii", b0)
    write(sidecar_of(path), {"SeriesDescription": "sB0", "ImageType": ["ORIGINAL", "PRIMARY", "ADC"]})
    (scan,) = plan_scans(root)
    assert "b = 0 image" in scan.fault


def test_find_t2_contrast_separates_real_b0_image_from_its_adc_map(data):
    """The fluid of this b = 0 image is as bright as an ADC map's."""
    path = data / "dwi-scanners/sub-slab/dwi/sub-slab_dwi.nii.gz"
    scan = read_series(path)
    log_signal = np.log(np.maximum(scan.data, 1))
    adc = log_signal[0] - log_signal[np.loadtxt(sidecar_of(path).with_suffix(".bval")) > 100].mean(axis=0)
    b0 = without_noise(scan.holding(scan.data[0]))
    matrix = find_affine(b0, "t2")
    assert "pallidum" in find_t2_contrast(measure_tissue_ratios(b0, matrix))
    assert find_t2_contrast(measure_tissue_ratios(scan.holding(adc), matrix)) == ""


def test_find_t2_contrast_accepts_large_infarct(adc):
    offsets = np.moveaxis(person(0).to_template(adc.grid.points()), 0, -1) - (28, -15, 25)
    infarct = np.linalg.norm(offsets / (26, 65, 36), axis=-1) < 1
    image = adc.holding(np.where(infarct, 0.55 * adc.data, adc.data))
    assert find_t2_contrast(measure_tissue_ratios(image, np.linalg.inv(person(0).pose))) == ""


def test_find_t2_contrast_accepts_infarcts_of_both_pallida():
    assert find_t2_contrast(TissueRatios(fluid_peak=4, grey=1.05, pallidum=0.5, putamen=0.9)) == ""


@pytest.mark.parametrize(
    ("bvalues", "vectors"),
    [
        ([0, 1000], np.zeros((2, 3))),
        ([1000, 500, 0], None),
        ([0, 1000, 1000, 1000], np.vstack([np.zeros(3), np.eye(3)])),
    ],
    ids=["zero vectors", "two shells and no bvec", "orthogonal directions"],
)
def test_import_adc_computes_adc_of_trace_series(root, b0, adc, bvalues, vectors):
    save_trace(root, b0, adc, bvalues, vectors)
    outputs = run_import(root)
    np.testing.assert_allclose(read_volume(root.parent / outputs.md_file).data, adc.data, atol=1e-8)
    assert not outputs.fit_qc["faults"]


def test_import_adc_marks_trace_series_with_wrong_bvalue(root, b0, adc):
    write(save_trace(root, b0, adc, [0, 1000]).with_suffix(".bval"), "0 500")
    assert "check the b-values" in run_import(root).fit_qc["faults"][0]


@pytest.mark.parametrize(
    ("vectors", "cause"),
    [(np.zeros((9, 3)), "zero vectors in the bvec file"), ([[0, 0, 0], [1, 0, 0]], "fewer than 6 distinct")],
    ids=["lost bvec", "one direction"],
)
def test_triage_rejects_series_that_is_no_trace(root, b0, adc, vectors, cause):
    save_trace(root, b0, adc, [0] + [1000] * (len(vectors) - 1), vectors)
    (scan,) = plan_scans(root)
    assert cause in scan.fault


def test_triage_prefers_scanner_adc_map_to_trace_series(root, b0, adc):
    save_trace(root, b0, adc, [0, 1000])
    path = save(root / "sub-1/dwi/sub-1_ADC.nii", adc)
    assert [scan.files for scan in plan_scans(root)] == [{"image": path}]


def test_compute_trace_adc_gives_mean_diffusivity_without_perfusion_and_kurtosis():
    tensor = np.array([[1.5, 0.3, 0], [0.3, 0.5, 0.1], [0, 0.1, 0.4]]) / 1000
    attenuations = [1, 0.5, *np.exp(-1000 * tensor.diagonal()), 0.3]
    gradients = Gradients(np.array([0, 150, 1000, 1000, 1000, 3000.0]), np.zeros((6, 3)))
    signal = np.multiply.outer(attenuations, np.full((2, 2, 2), 500)).astype(np.float32)
    adc, shells = compute_trace_adc(Volume(signal, np.eye(4)), gradients)
    assert shells == [1000]
    np.testing.assert_allclose(adc.data, np.trace(tensor) / 3, rtol=1e-5)
