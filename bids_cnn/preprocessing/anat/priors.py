"""What the whole-brain network is told of the template."""

from functools import cache
from typing import NamedTuple

import numpy as np

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.template import distance_from_brain, template

_NEAR_MM = 16.0


class Priors(NamedTuple):
    brain: np.ndarray
    """The template's brain, as a mask on ``BRAIN_GRID``."""
    near: np.ndarray
    """The same with the skull and scalp around it, but without the face and neck."""
    channels: np.ndarray
    """(x, y, z, 7) at 3 mm: the template's intensity, grey and white matter, distance from the brain, and x, y, z."""


@cache
def network_priors() -> Priors:
    """The same for every scan."""
    distance = regrid(distance_from_brain(), BRAIN_GRID).data
    blocks = BRAIN_GRID.halved()
    channels = [regrid(template(name), blocks, 1.5).data / 255 for name in ("t1", "gm", "wm")]
    channels.append(np.minimum(regrid(distance_from_brain(), blocks).data / _NEAR_MM, 1))
    channels.extend(blocks.points() / 80)
    return Priors(distance < 1, distance < _NEAR_MM, np.stack(channels, axis=-1))
