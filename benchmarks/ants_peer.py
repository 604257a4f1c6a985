"""T1w to grey matter in MNI with ANTsPy. It is a script of its own because ANTsPy pins older NumPy and SciPy.

python ants_peer.py T1W FOLDER       FOLDER holds the template's images, and gets the results
python ants_peer.py apply MOVING FIXED TRANSFORM
"""

import sys

import ants

if sys.argv[1] == "apply":
    moving, fixed = map(ants.image_read, sys.argv[2:4])
    print(abs(ants.apply_transforms(fixed, moving, [sys.argv[4]]).numpy() - fixed.numpy()).max())
    sys.exit()

scan, folder = ants.image_read(sys.argv[1]), sys.argv[2]
t1, near, brain, atlas, grid, *priors = (
    ants.image_read(f"{folder}/{name}.nii.gz") for name in ("t1", "near", "brain", "atlas", "grid", "csf", "gm", "wm")
)
corrected = ants.n4_bias_field_correction(
    scan, shrink_factor=round(8 / scan.spacing[0]), convergence={"iters": [30] * 3, "tol": 1e-6}
)
# Start from the top 130 mm of the head, since the neck drags the centre of mass down, and fit within the skull.
start, upright = ants.create_ants_transform(), ants.reorient_image2(corrected, "RPI")
top = (upright.numpy() > upright.mean()).sum(axis=(0, 1)).nonzero()[0][-1]
upright[:, :, : top - int(130 / upright.spacing[2])] = 0
start.set_parameters(
    [
        0.9,
        0,
        0,
        0,
        0.9,
        0,
        0,
        0,
        0.9,
        *(a - 0.9 * b for a, b in zip(*map(ants.get_center_of_mass, (upright, t1)), strict=True)),
    ]
)
ants.write_transform(start, f"{folder}/start.mat")
schedule = {"aff_iterations": (200, 100, 20), "aff_shrink_factors": (4, 2, 1), "aff_smoothing_sigmas": (2, 1, 0)}
affine = ants.registration(
    t1, corrected, "Affine", [f"{folder}/start.mat"], mask=near, mask_all_stages=True, **schedule
)
syn = ants.registration(t1, corrected, "SyNOnly", affine["fwdtransforms"], mask=near, reg_iterations=(40, 20, 3))


def to_scan(image, interpolator="linear"):
    return ants.apply_transforms(corrected, image, syn["invtransforms"], interpolator, whichtoinvert=[True, False])


tissues = ants.atropos(
    corrected, to_scan(brain, "nearestNeighbor"), [to_scan(prior) for prior in priors], "[0.1,1x1x1]", "[3,0]"
)
grey = tissues["probabilityimages"][1]
ants.image_write(grey, f"{folder}/ants_native_gm.nii.gz")
ants.image_write(ants.apply_transforms(grid, grey, syn["fwdtransforms"]), f"{folder}/ants_gm.nii.gz")
ants.image_write(to_scan(atlas, "nearestNeighbor"), f"{folder}/ants_atlas.nii.gz")
