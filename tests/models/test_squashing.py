import numpy as np
import pytest

from bids_cnn.models.scaling import Scaling


@pytest.mark.parametrize("channels", [1, 2])
def test_the_compiled_squashing_is_numpys_tanh(channels):
    rng = np.random.default_rng(0)
    image = rng.normal(0, 6, (12, 13, 14, 1)).astype(np.float32)
    centre, gain = rng.uniform(0, 2, (2, 10, 13, 14, channels)).astype(np.float32)
    scaling = Scaling(np.array([(1, 11), (0, 13), (0, 14)]), centre, gain, limit=1.5)
    np.testing.assert_allclose(scaling(image), 1.5 * np.tanh((image[1:11] - centre) * gain / 1.5), atol=5e-6)
