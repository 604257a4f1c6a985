"""Train the weights in ``bids_cnn/preprocessing/anat/data``. It takes about an hour of one core.

    bids-cnn IXI_DIR OUTPUT_DIR participant
    python -m scripts.networks.hippocampus OUTPUT_DIR LABELS_DIR [STEPS]

LABELS_DIR has DLMUSE's automatic labels of each scan, as ``sub-X_dseg.nii.gz``. Every fifth person is kept out of
the training, and the script prints the Dice overlap in those.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_cnn.bids.files import Arrays, read_json, write_arrays
from bids_cnn.bids.images import read_volume, sidecar_of
from bids_cnn.bids.names import ScanName
from bids_cnn.models.learners import load_keras, native_precision
from bids_cnn.preprocessing.anat.architectures import WEIGHTS, hippocampus_unet
from bids_cnn.preprocessing.anat.temporal_lobe import (
    HEMISPHERES,
    LEFT_BOX,
    STRUCTURES,
    segment_hemispheres,
    standardise,
)
from bids_cnn.spatial.filters import regrid, smooth
from bids_cnn.spatial.grids import Volume, bounding_box, move
from bids_cnn.spatial.interpolation import sample
from training.participants import HELD_OUT, list_training_participants

DLMUSE = ((47, 48), (31, 32), (122, 123), (170, 171))  # In the order of STRUCTURES.
BATCH, RATE = 2, 2e-3
POINTS, NODES = LEFT_BOX.points(), LEFT_BOX.with_spacing(10.0)
CENTRE = POINTS.mean(axis=(1, 2, 3))


def read_person(output: Path, labels: Path, person: str) -> list[Volume]:
    """For each hemisphere, in the left box's world: the T1w image, the brain, and the four structures."""
    name = ScanName(person, "anat")
    t1w, truth = read_volume(output / name.reference), read_volume(labels / f"{person}_dseg.nii.gz").data
    matrix = np.array(read_json(sidecar_of(output / name.transform(to_template=True)))["AffineMatrix"])
    brain = ndimage.binary_dilation(ndimage.binary_closing(truth > 0, iterations=2))
    data = np.stack([t1w.data, brain, *(np.isin(truth, pair) for pair in DLMUSE)], dtype=np.float32)
    around = ndimage.binary_dilation(data[2] > 0, iterations=20)
    box = Volume(data, np.linalg.solve(matrix, t1w.affine)).cropped(bounding_box(around))
    return [Volume(box.data.copy(), np.diag([side, 1, 1, 1]) @ box.affine) for side in (1, -1)]


def blur(data: np.ndarray, sigma: float) -> np.ndarray:
    return smooth(Volume(data, LEFT_BOX.affine), sigma).data


def smooth_noise(rng: np.random.Generator, *channels: int) -> np.ndarray:
    return regrid(Volume(rng.standard_normal((*channels, *NODES.shape), np.float32), NODES.affine), LEFT_BOX, 5).data


def posed(source: Volume, rng: np.random.Generator) -> np.ndarray:
    """Points that turn, stretch and bend the box, and often shrink its hippocampus by drawing the surroundings in."""
    linear = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix() * rng.normal(1, 0.05, 3)
    points = move(nib.affines.from_matvec(linear, CENTRE - linear @ CENTRE + rng.normal(0, 1.5, 3)), POINTS)
    points += rng.uniform(0, 2) * smooth_noise(rng, 3)
    if rng.random() < 0.5:
        sigma = rng.uniform(3, 6)
        slope = np.stack(np.gradient(blur(sample(source.holding(source.data[2]), points), sigma)))
        points -= slope * np.float32(rng.uniform(-0.7, 2.2) / np.abs(slope).max())
    return points


def example(source: Volume, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A varied box, and each voxel's shares of the structures."""
    points = posed(source, rng)
    image = sample(source.holding(source.data[0]), points, cubic=True).clip(0)
    brain, *shares = sample(source.holding(source.data[1:]), points)
    shares, chance, fluid = np.stack([*shares, np.zeros_like(brain)]), rng.random(), rng.uniform(0.1, 0.4)
    if chance < 0.2:  # Atrophy that leaves fluid behind.
        depth = blur(shares[0], 2) + 0.12 * smooth_noise(rng)
        lost = shares[0] * np.clip((np.quantile(depth[shares[0] > 0.5], rng.uniform(0, 0.45)) - depth) * 12 + 0.5, 0, 1)
        image, shares[0] = image + lost * (fluid - image), shares[0] - lost
    elif chance < 0.35:  # A cavity or a lesion, which takes all or a large part of the hippocampus.
        middle = rng.choice(POINTS[:, shares[0] > 0.5], axis=1) + rng.normal(0, 2, 3)
        reach = np.linalg.norm(
            (np.moveaxis(POINTS, 0, -1) - middle) / (rng.uniform(8, 24) * rng.uniform(0.8, 1.3, 3)), axis=-1
        )
        lesion = np.clip((1 - reach + 0.15 * smooth_noise(rng)) * 10, 0, 1)
        if rng.random() < 0.35:
            lesion = np.clip(blur(shares[0], rng.uniform(0.7, 2.5)) * rng.uniform(1.5, 5), 0, 1)
        fill = rng.choice([0, fluid, fluid, fluid, rng.uniform(1, 1.6)]) * (1 + rng.uniform(0, 0.2) * smooth_noise(rng))
        image, shares[4] = image + lesion * (fill - image), shares[0] * lesion
        shares[:4] *= 1 - lesion
    if rng.random() < 0.5:
        image = image * (brain > rng.uniform(0.3, 0.9))
    image = image + rng.uniform(-0.6, 1.0) * (image - blur(image, 1.3))
    levels = np.sort(np.array([0, 0.3, 0.7, 1, 2]) + rng.normal(0, [0, 0.07, 0.07, 0, 0.2]))
    image = np.interp(image, [0, 0.3, 0.7, 1, 2], levels) * np.exp(0.06 * smooth_noise(rng))
    image = image + rng.uniform(0, 0.1) * blur(rng.standard_normal(image.shape, np.float32), rng.uniform(0.4, 1))
    return standardise(image), np.stack([1 - shares.sum(axis=0), *shares], axis=-1).clip(0, 1).astype(np.float32)


def train(sources: list[Volume], steps: int) -> Arrays:
    load_keras()
    import keras

    keras.utils.set_random_seed(0)

    def convolve(name, x, channels, size=3, stride=1):
        start = keras.initializers.VarianceScaling(0.2 if name.startswith("coarse") else 1.5)
        options = {"activation": "relu" if size == 3 else None, "kernel_initializer": start, "name": name}
        dtype = "float32" if name in ("fine", "logits") or native_precision() == "float32" else "mixed_bfloat16"
        y = keras.layers.Conv3D(channels, size, stride, "same", dtype=dtype, **options)(x)
        return keras.ops.cast(y, "float32")

    def upsample(x):
        """Each voxel twice along each axis, as a convolution, whose gradient TensorFlow takes quickly."""
        copy = keras.initializers.Constant(np.broadcast_to(np.eye(x.shape[-1]), (2, 2, 2, x.shape[-1], x.shape[-1])))
        return keras.layers.Conv3DTranspose(
            x.shape[-1], 2, 2, use_bias=False, kernel_initializer=copy, trainable=False
        )(x)

    def loss(shares, logits):
        found, voxels = keras.ops.softmax(logits), (0, 1, 2, 3)
        dice = (2 * keras.ops.sum(found * shares, voxels) + 50) / (keras.ops.sum(found**2 + shares**2, voxels) + 50)
        entropy = keras.ops.mean(keras.ops.categorical_crossentropy(shares, logits, from_logits=True))
        return 4 * entropy + keras.ops.sum((1 - dice) * np.float32([0, 1, 0.3, 0.3, 0.3, 0.15]))

    images = keras.Input((*LEFT_BOX.shape, 1))
    model = keras.Model(
        images, hippocampus_unet(images, SimpleNamespace(convolve=convolve, repeat=upsample), len(STRUCTURES))
    )
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps - 300, warmup_target=RATE, warmup_steps=300)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.02, global_clipnorm=1), loss, jit_compile=False)
    rng = np.random.default_rng(0)
    for step in range(1, steps + 1):
        boxes, shares = zip(*(example(sources[n], rng) for n in rng.integers(len(sources), size=BATCH)), strict=True)
        value = model.train_on_batch(np.stack(boxes)[..., None], np.stack(shares))
        if step % 100 == 0:
            print(f"Step {step}: loss {value:.3f}", flush=True)
            model.reset_metrics()
    return {weight.path.replace("/", "."): weight.numpy().astype(np.float16) for weight in model.trainable_weights}


def main(output: Path, labels: Path, steps: int) -> None:
    held_out = {person: read_person(output, labels, person)[0] for person in HELD_OUT}
    sources = [side for person in list_training_participants(labels) for side in read_person(output, labels, person)]
    write_arrays(WEIGHTS / "hippocampus.npz", train(sources, steps))
    overlaps = []
    for source in held_out.values():
        for grid, found in zip(
            HEMISPHERES, segment_hemispheres(source.holding(source.data[0]), np.eye(4)), strict=True
        ):
            ours, theirs = found[1:5] > 0.5, sample(source, grid.points())[2:] > 0.5
            overlaps.append(
                2 * (ours & theirs).sum(axis=(1, 2, 3)) / (ours.sum(axis=(1, 2, 3)) + theirs.sum(axis=(1, 2, 3)))
            )
    print("Held out:", " ".join(held_out))
    print("Their median Dice:", dict(zip(STRUCTURES[1:], np.median(overlaps, axis=0).round(3).tolist(), strict=False)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 16000)
