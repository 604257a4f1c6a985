"""Derive the regions of parkinsonism from the template and CerebrA: python scripts/derive_regions.py

The cuts are planes through landmarks, read off the template's midline slice. No anatomist has drawn these regions.
"""

import re

import numpy as np
import pandas as pd
from derive_template import TARGET, save
from scipy import ndimage

from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.regions import atlas_labels
from bids_cnn.spatial.template import template

LOBES = {
    "frontal": "frontal|pars-|precentral|paracentral|anterior-cingulate",
    "parietal": "parietal|postcentral|precuneus|supramarginal|posterior-cingulate|isthmus",
    "temporal": "temporal|entorhinal|fusiform|parahippocampal",
    "occipital": "occipital|^cuneus|lingual|pericalcarine",
}
ANTERIOR_COMMISSURE_Y = 2


def derive() -> dict[str, np.ndarray]:
    atlas = template("atlas")
    x, y, z = atlas.grid.points()

    def named(pattern: str) -> np.ndarray:
        return np.isin(atlas.data, [n for name, own in atlas_labels().items() if re.search(pattern, name) for n in own])

    stem = named("^brainstem")
    # From the notch above the pons to the lower edge of the tectum, and a parallel plane through the notch below it.
    above_pons, below_pons = z > -20 + 0.2 * (y + 18), z < -47 + 0.2 * (y + 30)
    regions = {
        "pons": stem & ~above_pons & ~below_pons,
        # CerebrA counts the substantia nigra, the red nucleus and the peduncles as ventral diencephalon.
        "midbrain": (stem & above_pons) | (named("ventral-diencephalon") & (y < -13) & (z < -5) & (np.abs(x) < 19)),
        "medulla": stem & below_pons,
        "middle-cerebellar-peduncle": named("cerebellum-white") & (y > -48) & (z > -43) & (z < -27) & (np.abs(x) > 10),
        "anterior-putamen": named("putamen") & (y > ANTERIOR_COMMISSURE_Y),
        "posterior-putamen": named("putamen") & (y <= ANTERIOR_COMMISSURE_Y),
    }
    cortex = np.stack([ndimage.distance_transform_edt(~named(pattern)) for pattern in LOBES.values()])
    behind = ndimage.distance_transform_edt(~named("cerebellum|brainstem|ventral-diencephalon"))
    white = (regrid(template("wm"), atlas.grid).data > 128) & (atlas.data == 0) & (behind > 3)
    return regions | {f"{lobe}-white-matter": white & (cortex.argmin(axis=0) == n) for n, lobe in enumerate(LOBES)}


if __name__ == "__main__":
    found, grid = derive(), template("atlas").grid
    labels, x = np.zeros(grid.shape, np.uint8), grid.points()[0]
    for number, mask in enumerate(found.values()):
        labels[mask & (x < 0)], labels[mask & (x >= 0)] = 2 * number + 1, 2 * number + 2
    save("derived", Volume(labels, grid.affine))
    table = pd.DataFrame(
        {"name": list(found), "left": range(1, 2 * len(found), 2), "right": range(2, 2 * len(found) + 1, 2)}
    )
    table.to_csv(TARGET / "derived.tsv", sep="\t", index=False)
    print({name: f"{mask.sum() / 1000:.1f} ml" for name, mask in found.items()})
