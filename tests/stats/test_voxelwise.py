import numpy as np
import pytest
import statsmodels.api as sm
from nilearn.mass_univariate import permuted_ols

from bids_cnn.stats import voxelwise
from bids_cnn.stats.voxelwise import max_t_test


@pytest.mark.parametrize("columns", [0, 3])
def test_with_equal_weights_t_and_corrected_p_are_nilearns(columns, monkeypatch):
    rng = np.random.default_rng(0)
    confounds = rng.normal(size=(40, columns))
    variable = rng.normal(size=40) + confounds.sum(axis=1)
    values = rng.normal(7, 1, (40, 200)) + np.outer(variable, np.linspace(-1, 1, 200)) + confounds.sum(axis=1)[:, None]
    monkeypatch.setattr(voxelwise, "noise_weights", lambda kernel, _: np.ones(len(kernel)))
    t, p = max_t_test(variable, values.astype(np.float32), confounds, np.arange(40), 3999, 0)
    theirs = permuted_ols(variable[:, None], values, confounds if columns else None, n_perm=3999, random_state=0)
    np.testing.assert_allclose(t, theirs["t"][0], atol=1e-3)
    expected = 10 ** -theirs["logp_max_t"][0]
    np.testing.assert_allclose(p[expected < 0.2], expected[expected < 0.2], atol=0.04)
    assert 20 < (p < 0.05).sum() < 180
    monkeypatch.setattr(voxelwise, "_highest_flipped", lambda *_: np.zeros(1))
    shuffled = max_t_test(variable, values.astype(np.float32), confounds, np.arange(40), 3999, 0)[1]
    np.testing.assert_allclose(shuffled, expected, atol=0.04)
    assert (p >= shuffled).all()


def test_one_null_cohort_in_twenty_has_any_finding_though_a_confound_drives_both():
    rng, found = np.random.default_rng(1), []
    for seed in range(400):
        age = rng.normal(size=(24, 1))
        values = 3 * age + rng.normal(size=(24, 50))
        found.append(max_t_test(age[:, 0] + rng.normal(size=24), values, age, np.arange(24), 99, seed)[1].min() <= 0.05)
    assert 0.02 < np.mean(found) < 0.08


def test_a_flat_voxel_and_a_variable_that_the_confounds_hold_are_no_finding():
    site = np.repeat([0.0, 1.0], 20)  # So many that no shuffle gives these two groups again.
    values = np.column_stack([site + np.random.default_rng(2).normal(0, 0.01, 40), np.full(40, 0.7)]).astype(np.float32)
    assert max_t_test(site, values, np.zeros((40, 0)), np.arange(40), 99, 0)[1].tolist() == [0.01, 1]
    assert max_t_test(site, values, np.column_stack([site, 1 - site]), np.arange(40), 99, 0)[1].tolist() == [1, 1]


def test_t_is_that_of_weighted_least_squares_with_each_persons_true_noise():
    rng = np.random.default_rng(3)
    noise = rng.uniform(1, 3, 40)
    age = rng.normal(size=(40, 1))
    patient = np.arange(40) % 2.0
    values = noise[:, None] * rng.normal(size=(40, 5000)) + age
    t = max_t_test(patient, values, age, np.arange(40), 1, 0)[0]
    design = sm.add_constant(np.column_stack([patient, age]))
    theirs = [sm.WLS(voxel, design, 1 / noise**2).fit().tvalues[1] for voxel in values.T[:20]]
    np.testing.assert_allclose(t[:20], theirs, atol=0.1)


def test_a_voxel_that_older_people_lack_is_no_finding():
    rng = np.random.default_rng(4)
    patient = np.arange(60) >= 30
    age = rng.normal(size=(60, 1)) + 2 * patient[:, None]
    values = 5 * age + rng.normal(size=(60, 300))
    values[np.argsort(age[:, 0])[-6:], :50] = np.nan
    t, p = max_t_test(patient.astype(float), values, age, np.arange(60), 99, 0)
    assert p.min() > 0.05
    assert abs(t[:50].mean()) < 0.4


def test_a_strong_effect_in_six_patients_is_found():
    patient = np.arange(54) < 6
    values = np.random.default_rng(5).normal(size=(54, 400))
    values[patient, :40] += 3.5
    p = max_t_test(patient.astype(float), values, np.zeros((54, 0)), np.arange(54), 199, 0)[1]
    assert (p[:40] <= 0.05).mean() > 0.9
    assert p[40:].min() > 0.05
