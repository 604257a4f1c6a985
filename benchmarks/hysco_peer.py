"""PyHySCO with the defaults of its own command. It is a script of its own, since PyHySCO is under the GPL.

python hysco_peer.py FIRST SECOND FOLDER    writes FOLDER/field.npy, in voxels along j, and prints its seconds
"""

import sys
import time

import nibabel as nib
import numpy as np
import torch
from EPI_MRI.EPIMRIDistortionCorrection import DataObject, EPIMRIDistortionCorrection
from EPI_MRI.LinearOperators import myAvg1D, myDiff1D, myLaplacian3D
from EPI_MRI.Preconditioners import JacobiCG
from optimization.GaussNewton import GaussNewton

first, second, folder = sys.argv[1:]
data = DataObject(first, second, 2, dtype=torch.float32)
start = time.perf_counter()
operators = {"averaging_operator": myAvg1D, "derivative_operator": myDiff1D, "regularizer": myLaplacian3D}
problem = EPIMRIDistortionCorrection(data, alpha=300, beta=1e-4, rho=0.0, PC=JacobiCG, **operators)
optimiser = GaussNewton(problem, max_iter=50, verbose=False, path=f"{folder}/hysco")
optimiser.run_correction(problem.initialize(blur_result=True))
seconds = time.perf_counter() - start
optimiser.apply_correction()
faces = nib.load(f"{folder}/hysco-EstFieldMap.nii.gz").get_fdata()
np.save(f"{folder}/field.npy", (faces[:, 1:] + faces[:, :-1]) / 2 / nib.load(first).header.get_zooms()[1])
print(seconds)
