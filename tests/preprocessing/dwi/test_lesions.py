import numpy as np
import pytest
from helpers import md_map

from bids_cnn.networks.diffusion import DIRECTIONS
from bids_cnn.preprocessing.dwi.lesions import outline_lesions
from bids_cnn.spatial.grids import GRID_3MM, Volume

POINTS = GRID_3MM.points()


def ball(centre, radius):
    return np.linalg.norm(POINTS - np.reshape(centre, (3, 1, 1, 1)), axis=0) < radius


def outline(md):
    return outline_lesions(Volume(md, GRID_3MM.affine), np.eye(4))


def test_a_healthy_map_has_no_findings_at_any_level_and_with_any_part_missing():
    assert not outline(md_map(0)).any()
    assert not outline(0.7 * md_map(1) * (POINTS[2] > -20) * ~ball((30, -10, 30), 12)).any()
    assert not outline(np.zeros(GRID_3MM.shape, np.float32)).any()


def test_lowered_and_raised_tissue_are_outlined_apart():
    lesions = {"lowered": ball((-30, -15, 32), 12), "raised": ball((30, 25, 15), 14)}
    labels = outline(md_map(2) * (1 - 0.35 * lesions["lowered"] + 0.6 * lesions["raised"]))
    for number, direction in enumerate(DIRECTIONS, start=1):
        found = labels == number
        assert found[lesions[direction]].mean() > 0.75
        assert found.sum() == pytest.approx(lesions[direction].sum(), rel=0.3)
