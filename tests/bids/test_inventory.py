"""Whether a record of an ADC map still describes the input dataset."""

import pytest
from helpers import dataset, md_map, save, save_md, write

from bids_cnn.bids.inventory import take_inventory
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.raw_scans import find_scans
from bids_cnn.bids.records import Record, describe_source
from bids_cnn.bids.scan_types import SCANNER
from bids_cnn.bids.selection import Selection
from bids_cnn.errors import UsageError
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM, Volume


@pytest.fixture
def settings(tmp_path):
    return Settings(dataset(tmp_path / "raw"), dataset(tmp_path / "out", "bids-cnn"))


@pytest.fixture
def adc_file(settings):
    """Return the input of a finished record of ``sub-1``."""
    source = write(settings.bids_dir / "sub-1/dwi/sub-1_ADC.nii.gz", "voxels")
    map_file = save_md(settings.output_dir, "sub-1", md_map(0)).relative_to(settings.output_dir).as_posix()
    sources = {"sub-1/dwi/sub-1_ADC.nii.gz": describe_source(source)}
    Record(ScanName("sub-1", "dwi"), producer=SCANNER, files=(map_file,), sources=sources).write(settings.output_dir)
    assert len(take_inventory(settings, "md").maps) == 1
    return source


@pytest.mark.parametrize("new_name", ["sub-1_run-1_ADC", "sub-1_run-2_adc", "sub-1_rec-ADC_dwi", "sub-1_trace"])
def test_take_inventory_withdraws_renamed_adc_map(settings, adc_file, new_name):
    adc_file.rename(adc_file.with_name(f"{new_name}.nii.gz"))
    inventory = take_inventory(settings, "md")
    assert inventory.maps == []
    assert inventory.left_out["sub-1_dwi"] == "is not in the input dataset"


def test_take_inventory_keeps_archived_adc_map(settings, adc_file):
    adc_file.unlink()
    assert len(take_inventory(settings, "md", ["sub-1"]).maps) == 1


def test_take_inventory_lists_unprocessed_adc_map(settings):
    write(settings.bids_dir / "sub-2/dwi/sub-2_ADC.nii.gz", "voxels")
    assert "has not been processed" in take_inventory(settings, "md").left_out["sub-2_dwi"]


@pytest.mark.parametrize("suffix", ["ADC", "adc"])
def test_find_scans_rejects_index_that_lacks_adc_map(tmp_path, suffix):
    settings = Settings(dataset(tmp_path / "raw"), tmp_path / "out", bids_database_dir=tmp_path / "index")
    path = save(settings.bids_dir / f"sub-1/dwi/sub-1_{suffix}.nii", Volume(md_map(0), GRID_3MM.affine))
    assert len(find_scans(settings, Selection(settings), ["dwi"])) == 1
    path.rename(path.with_name(f"sub-1_run-2_{suffix}.nii"))
    with pytest.raises(UsageError, match="out of date"):
        find_scans(settings, Selection(settings), ["dwi"])
