"""The pictures by which every kind of scan is checked: its brain mask and its alignment."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_cnn.bids.images import read_volume
from bids_cnn.bids.records import Record
from bids_cnn.reporting.layers import GREEN, ORANGE, SKY, AnyLayer, Layer, Outline, grey
from bids_cnn.reporting.slices import BRAIN, STANDARD_CUTS, Bounds, Cut, bounds_of, mosaic
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.regions import atlas_labels
from bids_cnn.spatial.template import template

_MASK_SHARES = ((1, 0.3), (1, 0.6), (2, 0.15), (2, 0.35), (2, 0.55), (2, 0.75))
_REFERENCE_TITLES = {"anat": "T1w", "dwi": "b = 0"}
_AXIAL = 2


class Picture(NamedTuple):
    """A figure of a person's page."""

    title: str
    caption: str
    source: str | list[str]
    """Of one image, or of several that are shown side by side."""


class Head(NamedTuple):
    """What most pictures of a scan on its own grid begin with."""

    reference: Layer
    """Its image, without the face."""
    mask: Outline
    bounds: Bounds


def read_head(root: Path, record: Record) -> Head:
    """Read the reference image and the brain mask of a finished scan in the output folder ``root``."""
    reference = grey(read_volume(root / record.name.reference), title=_REFERENCE_TITLES[record.name.datatype])
    mask = read_volume(root / record.name.mask)
    return Head(reference, Outline(mask, GREEN, "Brain mask"), bounds_of(mask, 8))


def _structures(atlas: Volume, *names: str) -> Volume:
    """A mask of some of the atlas's structures, on both sides."""
    is_wanted = np.zeros(256, np.float32)
    for name in names:
        is_wanted[list(atlas_labels()[name])] = 1
    return atlas.holding(is_wanted[atlas.data])


def _faceless(record: Record, cuts: Sequence[Cut]) -> list[Cut]:
    """Keep only axial slices of a scan that failed QC. They show no profile, even if its mask is inexact."""
    if record.quality.faults:
        return [cut for cut in cuts if cut[0] == _AXIAL]
    return list(cuts)


def standard_cuts(record: Record) -> list[Cut]:
    """The slices to show of a scan in the template's space."""
    return _faceless(record, STANDARD_CUTS)


def native_cuts(record: Record, bounds: Bounds, shares: Sequence[tuple[int, float]]) -> list[Cut]:
    """The slices to show of a scan on its own grid, each given as an axis and a share of the way through ``bounds``."""
    cuts = [(axis, float(np.interp(share, (0, 1), bounds[axis]))) for axis, share in shares]
    return _faceless(record, cuts)


def draw_slices(record: Record, layers: Sequence[AnyLayer], cuts: Sequence[Cut], bounds: Bounds = BRAIN) -> str:
    """Draw a ``mosaic`` of the scan of ``record``, with its sides marked only if they are known."""
    return mosaic(layers, cuts, bounds, oriented=record.quality.has_known_sides)


def alignment_pictures(root: Path, record: Record, head: Head) -> Iterator[Picture]:
    """The pictures of the brain mask and the registration of a finished scan in the output folder ``root``."""
    image = draw_slices(
        record, [head.reference, head.mask], native_cuts(record, head.bounds, _MASK_SHARES), head.bounds
    )
    yield Picture("Brain mask", "The outline should follow the inside of the skull.", image)

    landmarks = _structures(template("atlas"), "lateral-ventricle", "putamen", "cerebellum")
    layers = (
        grey(read_volume(root / record.name.aligned)),
        Outline(template("brain"), SKY, "The template's brain"),
        Outline(landmarks, ORANGE, "Its ventricles, putamen and cerebellum"),
    )
    caption = "The scan in MNI space. The template's outlines should follow it."
    yield Picture("Alignment", caption, draw_slices(record, layers, standard_cuts(record)))
