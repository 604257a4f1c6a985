"""What a person's page shows of a T1w scan."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.records import Record
from bids_cnn.preprocessing.anat.structures import CLASSES, VENTRICLES
from bids_cnn.preprocessing.finding_pictures import outline_findings
from bids_cnn.preprocessing.pictures import Head, Picture, draw_slices, native_cuts, standard_cuts
from bids_cnn.reporting.layers import ORANGE, SKY, Outline, Region, Tint, grey, map_layer
from bids_cnn.reporting.slices import Cut, extent_of
from bids_cnn.reporting.viewer import View
from bids_cnn.spatial.grids import Volume

HIPPOCAMPAL_CUTS: tuple[Cut, ...] = ((1, -30), (1, -24), (1, -18), (1, -12))
COLOURS = {
    "cerebral-cortex": "#cc79a7",
    "cerebral-white-matter": "#e8e8d0",
    **dict.fromkeys(VENTRICLES, "#56b4e9"),
    "thalamus": "#009e73",
    "caudate": "#f0e442",
    "putamen": "#d55e00",
    "pallidum": "#0050c8",
    "accumbens-area": "#7fe0d0",
    "amygdala": "#8040c0",
    "hippocampus": "#e69f00",
    "ventral-diencephalon": "#9a6324",
    "brainstem": "#6080a0",
    "cerebellar-cortex": "#90c040",
    "cerebellum-white-matter": "#dcf0b4",
    "unusual-tissue": "#ff2020",
}
_SHARES = ((1, 0.3), (1, 0.5), (1, 0.62), (2, 0.22), (2, 0.47), (2, 0.6))


def _tint(structures: Volume) -> Tint:
    regions = {}
    for name, colour in COLOURS.items():
        title = name.replace("-", " ").capitalize()
        if name in VENTRICLES:
            title = "Ventricles"
        left = 2 * CLASSES.index(name) - 1
        regions[left] = regions[left + 1] = Region(title, colour)
    return Tint(structures, regions, "Segmentation")


def anatomy_view(root: Path, record: Record, head: Head) -> View:
    """A finished T1w scan in the output folder ``root``, under the outline of its findings or else its segmentation."""
    cuts = native_cuts(record, head.bounds, _SHARES)
    if not record.has(record.name.structures):
        return View([head.reference, head.mask], head.bounds, switched_off=[head.mask.title], cuts=cuts)
    tint = _tint(read_volume(root / record.name.structures))
    outlines, places = outline_findings(root, record)
    if not places:
        return View([head.reference, tint], head.bounds, cuts=cuts)
    return View([head.reference, tint, *outlines], head.bounds, places, switched_off=[tint.title])


def _hippocampi(root: Path, record: Record) -> Picture:
    t1w = grey(read_volume(root / record.name.box("T1w")), 5)
    labels = read_volume(root / record.name.box("dseg"))
    hippocampi = Outline(labels.holding(np.isin(labels.data, (1, 2))), ORANGE, "Hippocampus")
    damage = Outline(labels.holding(np.isin(labels.data, (9, 10))), SKY, "Damage")
    image = draw_slices(record, [t1w, hippocampi, damage], HIPPOCAMPAL_CUTS, extent_of(labels.grid))
    return Picture("Hippocampi", "Coronal slices, back to front and not warped.", image)


def anatomy_pictures(root: Path, record: Record) -> Iterator[Picture]:
    """The still pictures of a finished T1w scan in the output folder ``root``."""
    matter = map_layer(read_volume(root / record.name.map("gm", standard=True)), "gm")
    yield Picture("Grey matter", "Its probability, in MNI space.", draw_slices(record, [matter], standard_cuts(record)))
    if record.has(record.name.box("dseg")) and not record.quality.faults:
        yield _hippocampi(root, record)
