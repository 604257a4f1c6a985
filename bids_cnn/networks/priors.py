"""The template's masks and maps that the networks take as input beside a scan."""

from functools import cache
from typing import NamedTuple

import numpy as np

from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Grid
from bids_cnn.spatial.template import distance_from_brain, template

_HEAD_MARGIN_MM = 16.0


class Priors(NamedTuple):
    brain_mask: np.ndarray
    """(x, y, z), the template's brain."""
    head_mask: np.ndarray
    """(x, y, z), the same with the skull and scalp, but without the face and neck."""
    channels: np.ndarray
    """(x / 2, y / 2, z / 2, 16), from ``make_prior_channels``."""


def make_prior_channels(grid: Grid) -> np.ndarray:
    """Stack the template's intensity, tissue maps, distance from the brain and coordinates on ``grid``.

    Returns:
        (x, y, z, 16). The second half repeats the first in reverse with x negated, as ``EquivariantLayers`` needs.
    """
    x, y, z = grid.points() / 60
    maps = [regrid(template(name), grid, 1.5).data / 255 for name in ("t1", "gm", "wm")]
    maps.append(np.minimum(regrid(distance_from_brain(), grid).data / _HEAD_MARGIN_MM, 1))
    even = [*((image + image[::-1]) / 2 for image in maps), np.abs(x), y, z]
    return np.stack([x, *even, *even[::-1], -x], axis=-1)


@cache
def make_priors(grid: Grid) -> Priors:
    """Compute the priors of a network that reads scans on ``grid``, which must be symmetric about x = 0."""
    distance = regrid(distance_from_brain(), grid).data
    distance = (distance + distance[::-1]) / 2
    return Priors(distance < 1, distance < _HEAD_MARGIN_MM, make_prior_channels(grid.halved()))
