"""PCNtoolkit's Bayesian linear regression of some voxels on age and sex. It pins its own dependencies.

python pcn_peer.py FILE.npz    adds the z-scores of the file's new people to FILE-z.npy, and prints its seconds
"""

import sys
import time

import numpy as np
import xarray as xr
from pcntoolkit import BLR

given, scores = np.load(sys.argv[1]), []
covariates, new_covariates = (xr.DataArray(given[name]) for name in ("covariates", "new_covariates"))
site, new_site = (
    xr.DataArray(
        np.zeros((len(own), 1), int), dims=("observations", "batch_effect_dims"), coords={"batch_effect_dims": ["site"]}
    )
    for own in (covariates, new_covariates)
)
start = time.perf_counter()
for values, new in zip(given["values"].T, given["new_values"].T, strict=True):
    mean, deviation, model = values.mean(), values.std(), BLR()
    model.fit(covariates, site, {"site": {"one": 0}}, xr.DataArray((values - mean) / deviation))
    scores.append(model.forward(new_covariates, new_site, xr.DataArray((new - mean) / deviation)))
print(time.perf_counter() - start)
np.save(sys.argv[1].replace(".npz", "-z.npy"), np.transpose(scores))
