import numpy as np

from bids_cnn.preprocessing.anat.coil_bias import remove_strong_bias
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.template import brain_mask, template

GRID = template("t1").grid.with_spacing(2.0)
MATRIX = np.array([[0, -0.9, 0, 30], [0.9, 0, 0, -50], [0, 0, 0.85, 20], [0, 0, 0, 1]])
HEAD = Volume(regrid(template("t1"), GRID).data, MATRIX @ GRID.affine)
X, Y, Z = GRID.points()


def test_remove_strong_bias_removes_an_array_coils_gain_and_keeps_a_lesion_dark():
    lesioned = HEAD.data * np.where((X - 30) ** 2 + (Y + 10) ** 2 + (Z - 25) ** 2 < 25**2, 0.5, 1)
    gain = np.exp((X**2 + (Y - 10) ** 2 + Z**2) / 90**2)
    corrected = remove_strong_bias(HEAD.holding(lesioned * gain), MATRIX)
    brain = brain_mask(GRID)
    assert np.log(corrected.data[brain] / lesioned[brain]).std() < 0.3 * np.log(gain[brain]).std()


def test_remove_strong_bias_keeps_a_moderate_bias():
    image = HEAD.holding(HEAD.data * np.exp(Y / 600))
    assert remove_strong_bias(image, MATRIX) is image
