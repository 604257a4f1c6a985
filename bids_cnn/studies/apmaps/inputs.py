"""What the study takes from each map, and who covers which region."""

from collections.abc import Mapping

import numpy as np

from bids_cnn.bids.maps import Map, on_grid
from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.kinds import KINDS
from bids_cnn.spatial.coverage import LEAST_REGION_COVERAGE, QC, brain_coverage, region_coverage
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask
from bids_cnn.spatial.transforms import Registration

_LEAST_BRAIN_COVERAGE = 0.7
"""Of another tool's map, whose mask is tighter than the template's, which includes the fluid around the brain."""
_LEAST_COVERAGE_BY_REQUEST = 0.5


def map_reader(regions: Mapping[str, np.ndarray], *, needs_all: bool = True) -> Reader:
    """Make the reader of the study's maps. A usable map covers the brain, and the regions.

    Args:
        regions: Masks on the 3 mm grid, by name.
        needs_all: If False, a map need cover only one of the regions.

    Returns:
        A reader that gives ``maps`` (x, y, z) on the 3 mm grid, and ``coverage`` (2, regions): the share of each
        region that is seen in the map, and in its mirror image.
    """
    brain = brain_mask(GRID_3MM)

    def read(one: Map, volume: Volume, bridge: Registration | None) -> tuple[dict[str, np.ndarray], QC]:
        data, seen = on_grid(volume, GRID_3MM, bridge)
        if KINDS[one.kind].zero_is_missing:
            seen = data > 0

        of_brain = QC()
        if not one.record:
            of_brain = brain_coverage(seen, brain, least=_LEAST_BRAIN_COVERAGE)
        of_regions = region_coverage(seen, regions)
        if not needs_all and len(of_regions.uncovered) < len(regions):
            of_regions = QC(of_regions.measures)

        arrays = {"maps": data}
        if regions:
            of_mirror_image = region_coverage(seen[::-1], regions)
            arrays["coverage"] = np.array([list(qc.measures.values()) for qc in (of_regions, of_mirror_image)])
        return arrays, of_brain | of_regions

    return read


def coverage_of(cohort: Cohort, *, needs_all: bool = False) -> np.ndarray:
    """Find who counts for which region. Someone who was kept by request counts where half of the region is seen.

    Args:
        cohort: Read by ``map_reader``.
        needs_all: As given to ``map_reader``.

    Returns:
        (people, 2, regions): whether the map covers the region, and whether its mirror image does.
    """
    shares = np.array([cohort.stacks["coverage"][row] for row in range(len(cohort))])
    covered = shares >= np.float32(LEAST_REGION_COVERAGE)
    if needs_all:
        by_request = ~covered[:, 0].all(axis=1)
    else:
        by_request = ~covered[:, 0].any(axis=1)
    covered[by_request] = shares[by_request] >= _LEAST_COVERAGE_BY_REQUEST
    return covered
