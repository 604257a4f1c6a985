"""Filling the slice viewer, ``templates/viewer.js``, with volumes that are small enough to go into a page."""

import base64
import io
import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bids_cnn.reporting.layers import MAP_OPACITY, TINT_OPACITY, AnyLayer, Layer, Outline, Tint, colour_table
from bids_cnn.reporting.legends import keys_of
from bids_cnn.reporting.pages import write_contents
from bids_cnn.reporting.slices import Bounds, Cut, mosaic
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Volume, bounding_box

Point = Sequence[float]
"""A position in the world, in mm."""

_FINEST_MM = 0.9
_JPEG_QUALITIES = {300_000: 95, 600_000: 84, 3_000_000: 70}
"""By the number of voxels. Large voxels are magnified more, and their faults with them."""


def _is_opaque(layer: AnyLayer) -> bool:
    return isinstance(layer, Layer) and layer.hide_below is None


def _cropped(volume: Volume) -> Volume:
    """An image without its empty margins, but for one voxel."""
    if not volume.data.any():
        return volume.cropped((slice(0, 1),) * 3)
    box = []
    for axis, size in zip(bounding_box(volume.data), volume.data.shape, strict=True):
        box.append(slice(max(axis.start - 1, 0), min(axis.stop + 1, size)))
    return volume.cropped(tuple(box))


def _coarsened(volume: Volume) -> Volume:
    """An image with voxels of 1 mm along the axes where they were much finer."""
    spacing = volume.grid.spacing
    if spacing.min() >= _FINEST_MM:
        return volume
    return regrid(volume, volume.grid.with_spacing(np.maximum(spacing, 1)), sigma=0.3)


def _thinned(labels: Volume) -> Volume:
    """A label image with only every second or third voxel along the axes where they are very fine."""
    steps = np.maximum(np.rint(1 / labels.grid.spacing), 1).astype(int)
    return Volume(labels.data[:: steps[0], :: steps[1], :: steps[2]], labels.affine @ np.diag([*steps, 1]))


def _as_jpeg(levels: np.ndarray) -> dict[str, Any]:
    """The coronal slices of an image in bytes (x, y, z), as the tiles of one picture."""
    width, count, height = levels.shape
    columns = math.ceil(math.sqrt(count))
    sheet = Image.new("L", (columns * width, math.ceil(count / columns) * height))
    for y in range(count):
        row, column = divmod(y, columns)
        sheet.paste(Image.fromarray(levels[:, y].T), (column * width, row * height))
    quality = np.interp(levels.size, list(_JPEG_QUALITIES), list(_JPEG_QUALITIES.values()))
    content = io.BytesIO()
    sheet.save(content, "JPEG", quality=round(quality), optimize=True)
    return {"jpeg": base64.b64encode(content.getvalue()).decode()}


def _deflated(levels: np.ndarray) -> dict[str, Any]:
    """An image in bytes (x, y, z), without loss."""
    return {"deflated": base64.b64encode(zlib.compress(levels.tobytes(), 4)).decode()}


def _grid_of(volume: Volume) -> dict[str, Any]:
    return {"shape": volume.data.shape, "affine": volume.affine.round(5).tolist()}


def _pack_layer(layer: Layer) -> dict[str, Any]:
    volume = _coarsened(_cropped(layer.volume))
    levels = layer.levels(volume.data)
    if layer.hide_below is None:
        return {"kind": "image", **_grid_of(volume), **_as_jpeg(levels)}
    shown = np.abs(np.linspace(layer.low, layer.high, 256)) > layer.hide_below
    table = np.column_stack([colour_table(layer.colours), round(255 * MAP_OPACITY) * shown])
    return {"kind": "map", "table": table.tolist(), **_grid_of(volume), **_deflated(levels)}


def _pack_outline(outline: Outline) -> dict[str, Any]:
    volume = _coarsened(_cropped(outline.volume))
    levels = (np.clip(volume.data, 0, 1) * np.float32(255)).astype(np.uint8)
    return {"kind": "outline", "colour": outline.colour, **_grid_of(volume), **_deflated(levels)}


def _pack_tint(tint: Tint) -> dict[str, Any]:
    volume = _thinned(_cropped(tint.volume))
    regions = {label: {"name": region.name, "colour": region.colour} for label, region in tint.regions.items()}
    packed = _deflated(volume.data.astype(np.uint8))
    return {"kind": "labels", "regions": regions, "opacity": TINT_OPACITY, **_grid_of(volume), **packed}


def _pack(layer: AnyLayer) -> dict[str, Any]:
    if isinstance(layer, Outline):
        return _pack_outline(layer)
    if isinstance(layer, Tint):
        return _pack_tint(layer)
    return _pack_layer(layer)


@dataclass(frozen=True)
class View:
    """What one viewer shows. The page holds the whole of each volume, so none may have a face."""

    layers: Sequence[AnyLayer]
    """From the bottom up, each with a title. The reader chooses one of the opaque ones, and switches the others."""
    bounds: Bounds
    """Of the still picture."""
    places: Mapping[str, Point] = field(default_factory=dict)
    """What the reader can jump to, by title. The viewer opens at the first."""
    switched_off: Collection[str] = ()
    """The titles of the layers that do not show at first, nor in the still picture."""
    cuts: Sequence[Cut] = ()
    """Of the still picture. By default, the three planes through the place where the viewer opens."""
    oriented: bool = True
    """As for ``mosaic``."""

    @property
    def opening(self) -> Point:
        """Where the viewer opens."""
        middle = np.mean(self.bounds, axis=1).tolist()
        return next(iter(self.places.values()), middle)

    def picture(self) -> str:
        """The still picture, which stands for the viewer on paper, as the source of an ``img``."""
        overlays = [layer for layer in self.layers if not _is_opaque(layer) and layer.title not in self.switched_off]
        cuts = self.cuts or tuple(enumerate(self.opening))
        return mosaic([self.layers[0], *overlays], cuts, self.bounds, oriented=self.oriented)

    def contents(self) -> dict[str, Any]:
        """What ``SliceViewer.show`` takes."""
        layers = []
        for layer in self.layers:
            keys = [
                {"kind": key.kind, "colours": key.colours, "before": key.before, "after": key.after}
                for key in keys_of(layer)
            ]
            layers.append({"title": layer.title, "shown": layer.title not in self.switched_off, "keys": keys})
            layers[-1].update(_pack(layer))
        places = [{"title": title, "point": list(map(float, point))} for title, point in self.places.items()]
        return {
            "layers": layers,
            "places": places,
            "opening": list(map(float, self.opening)),
            "oriented": self.oriented,
        }

    def embedded(self) -> dict[str, Any]:
        """What the template macro ``viewer`` takes, for a page that holds the volumes itself."""
        return {"picture": self.picture(), "contents": self.contents()}

    def linked(self, folder: Path, file: Path) -> dict[str, Any]:
        """Write the volumes beside a page, which loads them only when the reader asks.

        Args:
            folder: The page's.
            file: The script to write, relative to that.

        Returns:
            What the template macro ``viewer`` takes.
        """
        write_contents(folder / file, self.contents())
        return {"picture": self.picture(), "file": file.as_posix()}
