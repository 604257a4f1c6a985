import numpy as np
import pytest

from bids_cnn.spatial.demons import match_shares
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Grid, Volume
from bids_cnn.spatial.transforms import Registration

GRID = Grid.regular((40, 40, 40), 3.0, (-58.5, -58.5, -58.5))
RADII = np.linalg.norm(GRID.points(), axis=0)


def ball_in_skull(radius):
    return Volume(np.stack([np.clip((size - RADII) / 3 + 0.5, 0, 1) for size in (radius, 52)]), GRID.affine)


@pytest.mark.parametrize("radius", [9, 24])
def test_a_ball_takes_its_new_volume_and_nothing_folds(radius):
    warp = match_shares(ball_in_skull(13), ball_in_skull(radius), Volume(np.ones(GRID.shape), GRID.affine))
    registration = Registration(np.eye(4), regrid(warp, GRID))  # A scan's warp is inverted at 3 mm too.
    change = registration.volume_change(GRID)
    assert change[RADII < 13].mean() == pytest.approx((radius / 13) ** 3, rel=0.25)
    assert change.min() > 0
    points = GRID.points()[:, RADII < 45]
    assert np.abs(registration.to_scan(registration.to_template(points)) - points).max() < 0.5


def test_what_is_not_trusted_does_not_pull():
    trusted = Volume((RADII > 35).astype(np.float32), GRID.affine)
    assert np.abs(match_shares(ball_in_skull(13), ball_in_skull(24), trusted).data).max() < 0.5
