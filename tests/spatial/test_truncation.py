"""Cuts in the template's own head, whose true extent is counted on its 1 mm brain mask."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Grid
from bids_cnn.spatial.template import brain_mask, template
from bids_cnn.spatial.truncation import find_truncation

GRID = Grid.regular((92, 112, 92), 2.0, (-91.0, -129.0, -85.0))


@pytest.fixture(scope="module")
def head():
    image = regrid(template("t1"), GRID, 0.6)
    return image.holding(image.data + 1)


@pytest.fixture(scope="module")
def brain_points():
    return template("brain").mask_points()


@settings(max_examples=10)
@given(st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda normal: np.linalg.norm(normal) > 0.3), st.floats(0.03, 0.12))
def test_find_truncation_measures_any_erased_cap(head, brain_points, normal, fraction):
    threshold = np.quantile(np.dot(normal, brain_points), 1 - fraction)
    erased = head.holding(head.data * (np.tensordot(normal, GRID.points(), 1) < threshold))
    assert find_truncation(erased, np.eye(4), stripped=False).fraction == pytest.approx(fraction, rel=0.25)


@pytest.mark.parametrize("zero_is_blank", [True, False])
def test_find_truncation_names_structures_outside_field_of_view(head, zero_is_blank):
    cropped = head.cropped((slice(0, 92), slice(0, 112), slice(20, 92)))
    truncation = find_truncation(cropped, np.eye(4), stripped=False, zero_is_blank=zero_is_blank)
    assert truncation.list_structures()[0] == "cerebellum"


def test_find_truncation_ignores_tight_stripping_and_isolated_zeros(head):
    noise = np.random.default_rng(0).random(GRID.shape) > 0.1
    stripped = head.holding(head.data * ndimage.binary_erosion(brain_mask(GRID), iterations=2) * noise)
    truncation = find_truncation(stripped, np.eye(4), stripped=True)
    assert (truncation.fraction, truncation.list_structures()) == (0, ())


def test_find_truncation_ignores_zeros_of_tissue_map(head):
    erased = head.holding(head.data * (GRID.points()[2] < 40))
    assert find_truncation(erased, np.eye(4), stripped=False, zero_is_blank=False).fraction == 0
