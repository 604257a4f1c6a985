import nibabel as nib
import numpy as np
import pytest
from helpers import AXIS_ORDERS, as_text
from hypothesis import given
from hypothesis import strategies as st

from bids_cnn.demo.phantom import even_gradients, random_pose
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.dwi.gradients import Gradients, choose_volumes, parse_gradients

LAS = np.diag([-2.0, 2, 2, 1])
TRUE = even_gradients(12)
STORED = TRUE.directions * [-1, 1, 1]


def parse(bvalues=TRUE.bvalues, vectors=STORED, volumes=None):
    return parse_gradients(as_text(bvalues), as_text(vectors.T), LAS, volumes or len(bvalues), 100)


@given(
    st.sampled_from([" ", "\t", ",", ", ", "  ", ";"]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
    st.booleans(),
    st.booleans(),
)
def test_any_layout_of_the_tables_gives_the_same_gradients(separator, newline, by_columns, last_newline):
    def text(rows):
        return (
            newline.join(separator.join(map(str, row)) for row in (rows.T if by_columns else rows))
            + newline * last_newline
        )

    found = parse_gradients(text(TRUE.bvalues[None]), text(STORED.T), LAS, 13, 100)
    np.testing.assert_array_equal(found.bvalues, TRUE.bvalues)
    np.testing.assert_allclose(found.directions, TRUE.directions)


@given(st.sampled_from(AXIS_ORDERS), st.integers(0, 1000))
def test_world_directions_do_not_depend_on_how_the_image_is_stored(order, seed):
    affine = (
        random_pose(np.random.default_rng(seed), 15)
        @ np.diag([1, 2, 5, 1])
        @ nib.orientations.inv_ornt_aff(order, (4, 4, 4))
    )
    along_axes = TRUE.directions @ (affine[:3, :3] / nib.affines.voxel_sizes(affine))
    along_axes[:, 0] *= -1 if np.linalg.det(affine) > 0 else 1
    found = parse_gradients(as_text(TRUE.bvalues), as_text(along_axes.T), affine, 13, 100)
    np.testing.assert_allclose(found.directions, TRUE.directions, atol=1e-5)


@pytest.mark.parametrize(
    ("bvalue", "vector"), [(5, (1, 0, 0)), (50, (0.6, 0.8, 0)), (1.3, (0, 0, 0)), (0, (np.nan,) * 3)]
)
def test_a_small_b_value_is_zero(bvalue, vector):
    found = parse(np.array([bvalue, *TRUE.bvalues[1:]]), np.vstack([vector, STORED[1:]]))
    assert found.bvalues[0] == 0
    assert not found.directions[0].any()


def test_a_trace_volume_is_left_out_with_a_note():
    volumes, notes = choose_volumes(parse(np.append(TRUE.bvalues, 1000), np.vstack([STORED, (0, 0, 0)])))
    assert volumes.tolist() == list(range(13))
    assert "1 trace volume" in notes[0]


@pytest.mark.parametrize(
    ("shells", "used"), [((1000, 3000), [1000]), ((700, 1495, 2000), [700, 1500]), ((2000, 3000), [2000])]
)
def test_the_tensor_takes_the_low_shells_or_else_the_lowest(shells, used):
    every = Gradients(
        np.array([0, *np.repeat(shells, 12)]), np.vstack([(0, 0, 0), *[TRUE.directions[1:]] * len(shells)])
    )
    assert every[choose_volumes(every)[0]].shell_values() == used


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: parse(TRUE.bvalues[:6], STORED[:6]), "fewer than 6"),
        (lambda: parse(vectors=np.vstack([STORED[:4], -STORED[1:4], STORED[1:4], STORED[1:4]])), "fewer than 6"),
        (lambda: parse(TRUE.bvalues[1:], STORED[1:]), "no b = 0"),
        (lambda: parse(volumes=14), "14 volumes, the bval file 13"),
        (lambda: parse(vectors=STORED / 2), "length 0.50.*encode the weighting.*already true"),
        (lambda: parse(TRUE.bvalues / 1000), "not in ms/µm²"),
        (lambda: parse(TRUE.bvalues * 1e6), "not in s/mm²"),
        (lambda: parse_gradients("0 b1000", "", LAS, 2, 100), "not a table of numbers"),
        (lambda: parse_gradients("", "", LAS, 2, 100), "2 volumes"),
    ],
)
def test_tables_that_give_no_tensor_are_refused(make, message):
    with pytest.raises(DataError, match=message):
        choose_volumes(make())


def test_a_weak_low_shell_is_not_fitted_alone():
    every = Gradients.join([even_gradients(6, 300), even_gradients(12, 2000)])
    assert every[choose_volumes(every)[0]].shell_values() == [300, 2000]


def test_the_weighting_is_counted_from_a_lowest_b_value_that_is_well_above_zero():
    assert parse(np.array([100, *TRUE.bvalues[1:]])).bvalues.tolist() == [0] + [900] * 12
    assert parse(np.array([5, *TRUE.bvalues[1:]])).bvalues.tolist() == [0] + [1000] * 12


def test_a_faintly_weighted_volume_is_not_averaged_with_the_true_b0():
    found = parse(np.append(90, TRUE.bvalues), np.vstack([(1, 0, 0), STORED]))
    assert choose_volumes(found)[0].tolist() == list(range(1, 14))
