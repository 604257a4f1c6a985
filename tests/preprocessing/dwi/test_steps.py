"""The steps that read files, on inputs that are not what their names say."""

import numpy as np
import pytest
from helpers import dataset, run, save, save_dwi, series, table, write
from scipy import ndimage

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.dwi.steps import extract_b0, import_tensor_maps
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_fieldmap_without_a_table_gives_its_b0_wherever_that_lies(tmp_path):
    scan = series()[0]
    found = extract_b0(save(tmp_path / "epi.nii", scan.holding(scan.data[[1, 2, 0]])))
    np.testing.assert_array_equal(read_volume(found.reference_file).data, scan.data[0])


def test_a_phase_image_is_refused(tmp_path):
    phase = np.random.default_rng(0).uniform(-np.pi, np.pi, (2, 8, 8, 8))
    with pytest.raises(DataError, match="name it part-phase"):
        extract_b0(save(tmp_path / "dwi.nii", Volume(phase, np.eye(4))), write(tmp_path / "dwi.bval", "0 1000"))


@pytest.mark.parametrize(("kind", "value"), [("fa", 3000.0), ("ad", 1.1), ("ad", 0.6e-3), ("rd", 1.1e-3)])
def test_another_tools_maps_must_be_of_one_tensor(tmp_path, kind, value):
    files = {}
    for name, level in ({"md": 0.8e-3, "fa": 0.3, "ad": 1.1e-3, "rd": 0.65e-3} | {kind: value}).items():
        files[name] = str(save(tmp_path / f"their_{name}.nii", Volume(np.full((4, 4, 4), level), np.eye(4))))
    with pytest.raises(DataError, match=f"the {kind.upper()} map beside"):
        import_tensor_maps(files, {"units": None, "producer": "FSL dtifit"})


@pytest.mark.parametrize(("slices", "least_missing"), [(slice(22, 34), 2000), (slice(26, 29), 500)])
def test_a_part_of_the_brain_without_signal_is_missing_and_lowers_no_neighbour(tmp_path, slices, least_missing):
    """Motion correction carries a little signal into a thin hole, such as a poor brain mask leaves."""
    scan = series()[0]
    holed = scan.data.copy()
    holed[:, 30:44, 30:44, slices] = 0
    save_dwi(dataset(tmp_path / "raw"), "sub-1", image=scan.holding(holed))
    run(tmp_path / "raw", tmp_path / "out", "participant", "--nprocs", 1)
    name = ScanName("sub-1", "dwi")
    regions = table(tmp_path / "out" / name.stats("regions")).set_index("region")
    assert np.isnan(regions.loc["right-putamen", "md_median"])
    md = read_volume(tmp_path / "out" / name.map("md", standard=True)).data
    deep = md[ndimage.binary_erosion(brain_mask(GRID_3MM), iterations=3)]
    assert (deep == 0).sum() > least_missing
    assert ((deep > 0) & (deep < 0.5e-3)).sum() < 10
