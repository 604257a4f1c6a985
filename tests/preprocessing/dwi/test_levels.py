"""Gains, drift and odd volumes, on the levels alone."""

import numpy as np
import pytest

from bids_cnn.demo.phantom import even_gradients
from bids_cnn.preprocessing.dwi.gains import find_gains
from bids_cnn.preprocessing.dwi.gradients import Gradients
from bids_cnn.preprocessing.dwi.levels import assess_levels, find_drift, find_odd_volumes

ONE_SHELL = even_gradients(20)
TWO_SHELLS = Gradients.join([even_gradients(10, 500), even_gradients(20)])


def sound_levels(gradients, seed=0):
    """A brain whose median decays 15% faster along z, as with a gradient that is out of calibration."""
    diffusivity = 0.8e-3 * (1 + 0.15 * gradients.directions[:, 2] ** 2)
    noise = np.random.default_rng(seed).normal(0, 0.007, len(diffusivity))
    return 6 - gradients.bvalues * diffusivity + noise


def times_of(gradients):
    return np.linspace(0, 1, len(gradients.bvalues))


@pytest.mark.parametrize("gradients", [ONE_SHELL, TWO_SHELLS])
def test_a_drift_is_found_and_sound_levels_are_left_alone(gradients):
    times = times_of(gradients)
    for seed in range(20):
        levels = sound_levels(gradients, seed)
        assert find_drift(levels, gradients, times) == 0
        assert not find_odd_volumes(levels, gradients).size
        assert not assess_levels(np.exp(levels)[:, None], gradients).faults
        assert find_drift(levels - 0.12 * times, gradients, times) == pytest.approx(-0.12, abs=0.02)


def test_a_jump_in_gain_is_no_drift_and_is_marked():
    times = times_of(ONE_SHELL)
    levels = sound_levels(ONE_SHELL) + 0.2 * (times > 0.5)
    assert find_drift(levels, ONE_SHELL, times) == 0
    assert not find_odd_volumes(levels, ONE_SHELL).size
    assert "same scaling" in assess_levels(np.exp(levels)[:, None], ONE_SHELL).reason


def test_a_b0_called_weighted_and_a_dark_volume_are_found():
    levels = sound_levels(ONE_SHELL)
    levels[4] = levels[0]
    levels[15] -= 0.12
    assert find_odd_volumes(levels, ONE_SHELL).tolist() == [4, 15]


def test_a_drift_that_was_not_corrected_is_marked():
    times = times_of(ONE_SHELL)
    levels = sound_levels(ONE_SHELL) - 0.11 * times
    assert "drifts by about" in assess_levels(np.exp(levels)[:, None], ONE_SHELL).reason


def test_a_brighter_b0_at_the_end_is_no_drift():
    gradients = Gradients.join([ONE_SHELL, ONE_SHELL[np.array([0])]])
    times = np.append(np.linspace(0, 0.3, 21), 1)
    levels = sound_levels(gradients)
    levels[-1] += 0.2
    assert find_drift(levels, gradients, times) == 0


def test_the_b0_of_a_shell_that_is_left_out_has_that_series_gain():
    gradients = Gradients.join([ONE_SHELL, even_gradients(20, 2500)])
    used = np.arange(22)
    levels = sound_levels(gradients[used])
    levels[-1] += np.log(1.25)
    assert find_gains(levels, [gradients], [used]) == pytest.approx([1] * 21 + [1.25], abs=0.03)
