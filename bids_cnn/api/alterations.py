"""Altering one map, as the APMap study does."""

from collections.abc import Mapping

import nibabel as nib
import numpy as np

from bids_cnn.api.images import MapLike, as_volume
from bids_cnn.studies.apmaps import alterations
from bids_cnn.studies.regions import load_region


def alter(original: MapLike, changes: Mapping[str, float]) -> np.ndarray | nib.Nifti1Image:
    """Copy a map with each of some regions changed, as in Mattia 2024.

    Args:
        original: A map in the template's space.
        changes: The change in percent for each region, which is an atlas name or a mask file.

    Returns:
        An array for an array. An image or a file gives an image on the same voxels, in RAS order.
    """
    volume = as_volume(original)
    made = [alterations.Change(load_region(str(name), volume.grid), percent) for name, percent in changes.items()]
    altered = alterations.alter(volume.data, *made)
    if isinstance(original, np.ndarray):
        return altered
    return nib.Nifti1Image(altered, volume.affine)
