"""Still pictures of slices, as SVG: the voxels are pixels, and the outlines, letters and legend stay sharp in print.

A plotting library would take longer over them than the registration does.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import contourpy
import numpy as np
from PIL import Image

from bids_cnn.reporting.layers import AnyLayer, Outline
from bids_cnn.reporting.legends import ROW_HEIGHT, lay_out
from bids_cnn.reporting.pages import data_uri, render, svg_uri
from bids_cnn.spatial.grids import Grid, Volume, move
from bids_cnn.spatial.interpolation import sample

Cut = tuple[int, float]
"""The world axis that a slice is normal to, and its position in mm."""
Bounds = tuple[tuple[float, float], ...]
"""The lowest and highest position along each world axis, in mm."""

BRAIN: Bounds = ((-82, 82), (-116, 82), (-80, 92))
STANDARD_CUTS: tuple[Cut, ...] = ((0, -24), (1, -58), (1, 2), (2, -34), (2, 2), (2, 28))

# In pixels.
_LONGEST_SIDE = 250
_GAP = 6
_LABEL_HEIGHT = 20
_PATH_STEPS = 4
"""To a pixel, in an outline's whole numbers."""


def extent_of(grid: Grid) -> Bounds:
    """The bounds of an RAS grid."""
    first = grid.affine[:3, 3]
    last = first + grid.affine[:3, :3] @ (np.array(grid.shape) - 1)
    return tuple(zip(first.tolist(), last.tolist(), strict=True))


def bounds_of(mask: Volume, margin: float) -> Bounds:
    """The bounds of an image's voxels that are not 0, with a margin in mm."""
    points = move(mask.affine, 2 * np.argwhere(mask.data[::2, ::2, ::2]).T)
    return tuple((float(axis.min()) - margin, float(axis.max()) + margin) for axis in points)


def cuts_through(mask: Volume) -> tuple[Cut, ...]:
    """The fullest slice of a region along each axis of an RAS grid."""
    fullest = [int(mask.data.sum(axis=tuple({0, 1, 2} - {axis})).argmax()) for axis in range(3)]
    return tuple(enumerate((mask.affine @ [*fullest, 1])[:3].tolist()))


@dataclass(frozen=True)
class _Tile:
    cut: Cut
    left: int
    pixels: np.ndarray
    """(rows, columns, 3)."""
    paths: list[tuple[str, str]]
    """The colour and the SVG path of each outline."""


def _pixel_centres(cut: Cut, bounds: Bounds, pixel_mm: float) -> np.ndarray:
    """(3, rows, columns) in mm, from the top left."""
    axis, position = cut
    across, up = (other for other in range(3) if other != axis)
    rows = np.arange(bounds[up][1], bounds[up][0], -pixel_mm)
    columns = np.arange(*bounds[across], pixel_mm)
    points = np.full((3, len(rows), len(columns)), position, np.float32)
    points[up] = rows[:, None]
    points[across] = columns
    return points


def _path_around(values: np.ndarray) -> str:
    """The SVG path of the lines along which a slice (rows, columns) crosses a half."""
    path = ""
    lines = contourpy.contour_generator(z=values).lines(0.5)
    for line in map(np.asarray, lines):
        thinned = np.vstack([line[:-1:2], line[-1]])
        corners = np.rint(_PATH_STEPS * (thinned + 0.5)).astype(int)
        steps = " ".join(map(str, np.diff(corners, axis=0).ravel().tolist()))
        path += f"M{corners[0, 0]} {corners[0, 1]}l{steps}"
    return path


def _tiles(layers: Sequence[AnyLayer], cuts: Sequence[Cut], bounds: Bounds) -> list[_Tile]:
    pixel_mm = max(high - low for low, high in bounds) / _LONGEST_SIDE
    tiles = []
    left = _GAP
    for cut in cuts:
        points = _pixel_centres(cut, bounds, pixel_mm)
        pixels = np.zeros((*points.shape[1:], 3), np.uint8)
        paths = []
        for layer in layers:
            if isinstance(layer, Outline):
                paths.append((layer.colour, _path_around(sample(layer.volume, points))))
            else:
                layer.paint(pixels, points)
        tiles.append(_Tile(cut, left, pixels, paths))
        left += pixels.shape[1] + _GAP
    return tiles


def _jpeg_uri(pixels: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=82, subsampling=0, optimize=True)
    return data_uri(content.getvalue(), "image/jpeg")


def mosaic(
    layers: Sequence[AnyLayer], cuts: Sequence[Cut] = STANDARD_CUTS, bounds: Bounds = BRAIN, *, oriented: bool = True
) -> str:
    """Draw slices side by side, over their legend. The person's left is on the left.

    Args:
        layers: From the bottom up.
        cuts: The slices.
        bounds: What to show along each axis, in mm.
        oriented: Whether the world's axes are known to be the participant's. If not, no side or position is marked.

    Returns:
        The source of an ``img``.
    """
    tiles = _tiles(layers, cuts, bounds)
    width = tiles[-1].left + tiles[-1].pixels.shape[1] + _GAP
    tile_height = max(len(tile.pixels) for tile in tiles)
    legend = lay_out(layers, width)
    legend_top = tile_height + _LABEL_HEIGHT
    legend_rows = len({row for _, _, row in legend})
    svg = render(
        "slices.svg",
        tiles=[(tile, _jpeg_uri(tile.pixels)) for tile in tiles],
        legend=legend,
        oriented=oriented,
        width=width,
        height=legend_top + legend_rows * ROW_HEIGHT + _GAP,
        tile_height=tile_height,
        legend_top=legend_top,
        row_height=ROW_HEIGHT,
        path_steps=_PATH_STEPS,
    )
    return svg_uri(svg)
