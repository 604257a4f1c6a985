import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_cnn.demo.phantom import even_gradients
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.tensor import eigenvalues, fit_tensor, scalar_maps

GRADIENTS = even_gradients(20)
UPPER = (slice(None), [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])


def tensors(rng, count):
    turns = Rotation.random(count, rng).as_matrix()
    return turns * rng.uniform(0.3e-3, 2e-3, (count, 1, 3)) @ turns.mT


def signal(matrices):
    return 900 * np.exp(
        -GRADIENTS.bvalues[:, None] * np.einsum("gi,nij,gj->gn", GRADIENTS.directions, matrices, GRADIENTS.directions)
    )


def test_a_noiseless_tensor_is_recovered():
    true = tensors(np.random.default_rng(0), 50)
    np.testing.assert_allclose(fit_tensor(signal(true), GRADIENTS).T, true[UPPER], atol=1e-12)


def test_the_fit_and_its_maps_equal_dipys_weighted_fit():
    rng = np.random.default_rng(0)
    noisy = np.abs(signal(tensors(rng, 5000)) + rng.normal(0, 20, (21, 5000)))
    theirs = TensorModel(gradient_table(GRADIENTS.bvalues, bvecs=GRADIENTS.directions), fit_method="WLS").fit(noisy.T)
    ours = fit_tensor(noisy, GRADIENTS)
    np.testing.assert_allclose(ours.T, theirs.quadratic_form[UPPER], atol=1e-12)
    for name, values in scalar_maps(eigenvalues(ours)).items():
        np.testing.assert_allclose(values, getattr(theirs, name), rtol=1e-7)


@given(st.lists(st.sampled_from([0, 1e-3, -1e-3, 0.7e-3, 3e-3]), min_size=6, max_size=6))
def test_eigenvalues_equal_lapacks_also_where_they_coincide(six):
    matrix = np.array(six)[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]]
    np.testing.assert_allclose(
        eigenvalues(np.array(six, float)[:, None])[::-1, 0], np.linalg.eigvalsh(matrix), atol=1e-9
    )


def test_zero_and_negative_signal_give_finite_maps():
    spoilt = signal(tensors(np.random.default_rng(0), 4))
    spoilt[:, 0], spoilt[0, 1], spoilt[5, 2], spoilt[1:, 3] = 0, 0, -30, -1
    maps = scalar_maps(eigenvalues(fit_tensor(spoilt, GRADIENTS)))
    assert all(np.isfinite(values).all() and (values >= 0).all() for values in maps.values())
    assert maps["fa"][0] == 0
    assert maps["fa"].max() <= 1


def test_voxels_without_signal_get_no_diffusivity_beyond_the_physical():
    rng = np.random.default_rng(0)
    jittered = Gradients(GRADIENTS.bvalues * rng.uniform(0.99, 1.01, 21), GRADIENTS.directions)
    noise = np.maximum(rng.normal(0, 5, (21, 20000)), 0) ** 4
    assert scalar_maps(eigenvalues(fit_tensor(noise, jittered)))["md"].max() <= 4e-3
