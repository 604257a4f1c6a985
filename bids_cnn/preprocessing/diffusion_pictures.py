"""What a person's page shows of a diffusion scan."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.records import Record
from bids_cnn.preprocessing.finding_pictures import outline_findings
from bids_cnn.preprocessing.pictures import Head, Picture, draw_slices, native_cuts, standard_cuts
from bids_cnn.reporting.layers import AnyLayer, Layer, Outline, map_layer
from bids_cnn.reporting.pages import percent
from bids_cnn.reporting.slices import cuts_through
from bids_cnn.reporting.viewer import View
from bids_cnn.spatial.grids import Volume

_MAPS_VIEWED = ("md", "fa")
_VIEW_SHARES = ((0, 0.4), (1, 0.3), (1, 0.58), (2, 0.25), (2, 0.47), (2, 0.65))
_DISTORTION_SHARES = ((0, 0.46), (2, 0.25), (2, 0.4), (2, 0.55))


def diffusion_view(root: Path, record: Record, head: Head) -> View:
    """MD, FA and the b = 0 image of a finished diffusion scan in the output folder ``root``, on its own grid."""
    maps: list[AnyLayer] = []
    for kind in _MAPS_VIEWED:
        if record.has(record.name.map(kind)):
            maps.append(map_layer(read_volume(root / record.name.map(kind)), kind))
    outlines, places = outline_findings(root, record)
    layers = [*maps, head.reference, head.mask, *outlines]
    if places:
        return View(layers, head.bounds, places, switched_off=[head.mask.title])
    cuts = native_cuts(record, head.bounds, _VIEW_SHARES)
    return View(layers, head.bounds, switched_off=[head.mask.title], cuts=cuts)


def _distortion(record: Record, head: Head, distorted: Volume) -> Picture:
    cuts = native_cuts(record, head.bounds, _DISTORTION_SHARES)
    before = dataclasses.replace(head.reference, volume=distorted)
    images = [draw_slices(record, [layer, head.mask], cuts, head.bounds) for layer in (before, head.reference)]
    caption = "The b = 0 image before and then after the correction, both under the final brain mask."
    return Picture("Susceptibility distortion", caption, images)


def _apmap(root: Path, record: Record, apmap: Mapping[str, Any], original: Layer) -> Iterator[Picture]:
    altered = read_volume(root / apmap["file"])
    changed = altered.holding(altered.data != original.volume.data)
    if not changed.data.any():
        return
    layer = dataclasses.replace(original, volume=altered)
    cuts = cuts_through(changed)
    title = f"A simulated change of {percent(apmap['intensity'])} in the {apmap['region']}"
    caption = f"A copy of the map, altered on purpose; then with its {changed.data.sum():,} changed voxels outlined."
    outline = Outline(changed, title="Simulated change")
    yield Picture(title, caption, [draw_slices(record, [layer], cuts), draw_slices(record, [layer, outline], cuts)])


def diffusion_pictures(root: Path, record: Record, head: Head) -> Iterator[Picture]:
    """The still pictures of a finished diffusion scan in the output folder ``root``."""
    distorted = record.name.file("dwiref", desc="distorted")
    if record.has(distorted) and not record.quality.faults:
        yield _distortion(record, head, read_volume(root / distorted))

    path = record.name.map("fa", standard=True)
    if record.has(path):
        image = draw_slices(record, [map_layer(read_volume(root / path), "fa")], standard_cuts(record))
        yield Picture("Fractional anisotropy", "In MNI space. The white matter's tracts should be bright.", image)


def apmap_pictures(root: Path, record: Record) -> Iterator[Picture]:
    """The pictures of a finished scan's example APMaps, in the output folder ``root``."""
    if record.quality.faults:
        return
    originals = {}
    for apmap in record.apmaps:
        kind = apmap["map"]
        if kind not in originals:
            originals[kind] = map_layer(read_volume(root / record.name.map(kind, standard=True)), kind)
        yield from _apmap(root, record, apmap, originals[kind])
