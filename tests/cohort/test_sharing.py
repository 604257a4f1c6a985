"""The copy of the maps that a job array's tasks share."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from bids_cnn.bids.inventory import Inventory
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import Provenance
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.sharing import SharedCohorts

ARRAYS = np.random.default_rng(0).random((2, 50), np.float32)
MAPS = [Map(ScanName(f"sub-{index}", "dwi"), "md", Provenance("x"), Path(), None) for index in range(2)]
DAMAGES = {
    "zeroed": lambda content: content[:100] + bytes(8) + content[108:],
    "truncated": lambda content: content[:-40],
    "rows swapped": lambda content: content[len(content) // 2 :] + content[: len(content) // 2],
    "deleted": None,
}


def run_task(tmp_path):
    """Return the arrays that a task gets, and whether it had to read the maps."""
    calls = []

    def gather(directory):
        calls.append(directory)
        cohort = Cohort()
        for one, array in zip(MAPS, ARRAYS, strict=True):
            cohort.add(one, {"maps": array}, np.zeros(4, np.uint8), directory)
        return cohort

    scratch = Path(tempfile.mkdtemp(dir=tmp_path))
    stack = SharedCohorts(tmp_path / "shared", "secret").load(0, gather, Inventory(MAPS), scratch).stacks["maps"]
    return [stack[0].tolist(), stack[1].tolist()], bool(calls)


def test_shared_cohort_is_gathered_once_and_stored_encrypted(tmp_path):
    assert [run_task(tmp_path) for _ in range(2)] == [(ARRAYS.tolist(), True), (ARRAYS.tolist(), False)]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("shared/*/*"))
    assert len(stored) > ARRAYS.nbytes
    assert ARRAYS[0, :4].tobytes() not in stored


@pytest.mark.parametrize("name", ["maps", "cohort.npz"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_shared_cohort_is_rebuilt(tmp_path, name, damage):
    run_task(tmp_path)
    [path] = tmp_path.glob(f"shared/*/{name}")
    if DAMAGES[damage]:
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    else:
        path.unlink()
    assert [run_task(tmp_path) for _ in range(2)] == [(ARRAYS.tolist(), True), (ARRAYS.tolist(), False)]
