import numpy as np

from bids_cnn.preprocessing.anat.tissues import segment, tissue_priors
from bids_cnn.spatial.grids import GRID_3MM, Volume
from bids_cnn.spatial.template import brain_mask


def test_a_known_bias_field_and_tissue_map_are_recovered_where_the_prior_is_wrong():
    grid = GRID_3MM.with_spacing(2.0)
    points, brain = grid.points(), brain_mask(grid)
    tissue = tissue_priors(points + 2 * np.sin(points[::-1] / 15)).argmax(axis=0)
    clean = np.float32([0.25, 0.7, 1.0])[tissue]
    bias = np.exp(0.003 * points[1] + 0.15 * np.cos(points[0] / 40))
    noise = np.random.default_rng(0).normal(0, 0.03, grid.shape)
    found = segment(Volume((700 * (clean + noise) * bias).astype(np.float32), grid.affine), brain, points[:, brain])

    white = brain & (tissue == 2)
    assert bias[white].std() > 0.1
    assert np.std(found.corrected[white] - noise[white]) < 0.02
    assert np.mean((found.grey > 0.5)[brain] == (tissue == 1)[brain]) > 0.98
    assert np.mean((tissue_priors(points[:, brain])[1] > 0.5) == (tissue == 1)[brain]) < 0.9
