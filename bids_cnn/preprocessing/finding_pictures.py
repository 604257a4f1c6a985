"""Where a scan's findings lie, for the viewer on the person's page."""

from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_mask, read_volume
from bids_cnn.bids.records import Record
from bids_cnn.bids.result_tables import read_results
from bids_cnn.patient.findings import in_words
from bids_cnn.patient.measures import parts_of, structure_of
from bids_cnn.patient.verdict import read_verdict
from bids_cnn.preprocessing.anat.parcels import structure_table
from bids_cnn.reporting.layers import ORANGE, SKY, Outline
from bids_cnn.reporting.viewer import Point
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.regions import atlas_table

_MOST_PLACES = 8
_SIDE_WORDS = {"L": "left", "R": "right", "both": "both sides", "unknown": "side unknown"}
_OUTLINED_AS = {"midbrain": "brainstem", "pons": "brainstem"}
"""No label image holds these parts."""


def _lesion_places(root: Path, record: Record) -> dict[str, Point]:
    table = record.name.stats("unusual")
    if not record.has(table):
        return {}
    places: dict[str, Point] = {}
    for number, row in enumerate(read_results(root / table).to_dict("records")[:_MOST_PLACES], start=1):
        title = f"{number}: {row['volume_ml']:.1f} ml, {_SIDE_WORDS[row['side']]}"
        places[title] = [row["peak_x"], row["peak_y"], row["peak_z"]]
    return places


def _region_mask(root: Path, record: Record, region: str) -> Volume:
    """A region on the scan's grid, from the labels of the structures, or else from those of the atlas."""
    parts = parts_of(region)
    if structure_of(region) == "cerebellum":
        parts = [region.replace("cerebellum", part) for part in ("cerebellar-cortex", "cerebellum-white-matter")]
    file = record.name.structures
    labels = [row["index"] for row in structure_table() if row["name"] in parts]
    if not labels:
        file = record.name.atlas
        labels = [row["index"] for row in atlas_table() if row["name"] in parts]
    image = read_volume(root / file)
    return image.holding(np.isin(image.data, np.array(labels)))


def _middle_of(mask: Volume) -> Point:
    """The point of a mask that is nearest to its centre, which a curved structure does not hold."""
    points = mask.mask_points()
    distances = np.linalg.norm(points - points.mean(axis=1, keepdims=True), axis=0)
    return points[:, distances.argmin()].tolist()


def outline_findings(root: Path, record: Record) -> tuple[list[Outline], dict[str, Point]]:
    """Outline a finished scan's unusual tissue, or else the regions whose volumes are unusual.

    Args:
        root: The output folder.
        record: The scan's.

    Returns:
        The outlines, and by title a point in each finding, in the scan's world in mm. Both are empty if there is none.
    """
    verdict = read_verdict(root, record.name)
    if verdict is None or not verdict.findings:
        return [], {}
    places = _lesion_places(root, record)
    if places:
        return [Outline(read_mask(root / record.name.unusual), ORANGE, "Unusual tissue")], places

    outlines = []
    regions = [_OUTLINED_AS.get(finding.region, finding.region) for finding in verdict.findings if finding.region]
    for region, colour in zip(dict.fromkeys(regions), (ORANGE, SKY), strict=False):
        mask = _region_mask(root, record, region)
        if mask.data.any():
            title = in_words(region).capitalize()
            outlines.append(Outline(mask, colour, title))
            places[title] = _middle_of(mask)
    return outlines, places
