"""The licence notice of a saved model."""

import numpy as np
import pytest

from bids_cnn.bids.files import read_arrays
from bids_cnn.bids.producers import Provenance
from bids_cnn.models.anomaly import WEIGHTS
from bids_cnn.models.interface import nested
from bids_cnn.models.saved import SavedModel, open_models, save_model


@pytest.mark.parametrize("has_shipped_weights", [True, False])
def test_save_model_writes_notice_exactly_for_shipped_weights(tmp_path, has_shipped_weights):
    weights = {name: array if has_shipped_weights else array + 1 for name, array in read_arrays(WEIGHTS).items()}
    model = SavedModel(tmp_path, "predict", "ensemble", {"md": Provenance("Manual")}, 1, {})
    save_model(model, [[nested("outline.network", weights)]], [np.zeros((1, 4), np.uint8)], {}, {"md": None})
    assert open_models([tmp_path]) == [model]
    assert (tmp_path / "NOTICE").exists() == has_shipped_weights
    if has_shipped_weights:
        notice = (tmp_path / "NOTICE").read_text()
        assert all(term in notice for term in ("anomaly.npz", "IXI", "by-sa/3.0", "PART C. MISCELLANEOUS"))
