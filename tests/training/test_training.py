"""The training of the shipped networks, on a coarse grid and with sources that are made from the template."""

import dataclasses
import json

import numpy as np
import pytest
import torch

from bids_cnn.networks import brain, diffusion
from bids_cnn.networks.inference import TrainedLayers
from bids_cnn.networks.layers import unfold
from bids_cnn.networks.priors import make_priors
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Grid
from bids_cnn.spatial.regions import atlas_mask
from bids_cnn.spatial.template import brain_mask, template
from training import loop
from training.config import CONFIG_DIRECTORY, read_config
from training.labels import TISSUES, get_tissue_levels
from training.layers import TorchLayers
from training.losses import compute_cross_entropy, compute_dice, compute_volume_error
from training.muon import orthogonalize
from training.prepare import estimate_label_offset
from training.simulation import deformation
from training.simulation.anatomy import draw_head
from training.simulation.fields import Fields
from training.simulation.sources import BYTES_PER_UNIT, load_source
from training.tasks import TASKS

GRID = Grid.regular((16, 24, 16), 10.0, (-75.0, -130.0, -68.0))
SOURCE_GRID = Grid.regular((40, 48, 42), 4.0, (-78.0, -112.0, -76.0))


@pytest.fixture(scope="module", autouse=True)
def single_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def classes():
    result = brain_mask(SOURCE_GRID).astype(np.uint8)
    for name, tissue_map in {"cerebral-cortex": "gm", "cerebral-white-matter": "wm"}.items():
        result[regrid(template(tissue_map), SOURCE_GRID).data > 128] = TISSUES.index(name)
    for name in ("lateral-ventricle", "thalamus", "putamen", "hippocampus", "brainstem"):
        result[atlas_mask(name, SOURCE_GRID)] = TISSUES.index(name)
    return result


@pytest.fixture(scope="module")
def sources(classes):
    codes = 3 * classes + (SOURCE_GRID.points()[0] > 0)
    matrix = np.linalg.inv(SOURCE_GRID.affine)
    return {
        "scan.codes": codes,
        "scan.template_to_voxels": matrix,
        "scan.image": (get_tissue_levels()[classes] * BYTES_PER_UNIT).astype(np.uint8),
        "scan.label_offset": np.zeros(3),
        "map.codes": codes,
        "map.template_to_voxels": matrix,
    }


def train(config, sources, checkpoint_file):
    return loop.train_network(TASKS[config.network](GRID), sources, config, checkpoint_file, checkpoint_interval=1)


def read_short_config(name):
    return dataclasses.replace(read_config(CONFIG_DIRECTORY / f"{name}.toml"), step_count=2, batch_size=2)


@pytest.mark.parametrize("name", sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.toml")))
def test_train_network_is_repeatable_and_records_its_config(name, sources, tmp_path):
    config = read_short_config(name)
    first = train(config, sources, tmp_path / "first.pt")
    second = train(config, sources, tmp_path / "second.pt")
    assert json.loads(first["config"].tobytes()) == dataclasses.asdict(config)
    assert all(np.array_equal(first[key], second[key]) for key in first)
    assert all(array.any() for key, array in first.items() if key.endswith(".bias"))


def test_train_network_resumes_from_its_checkpoint_only_with_the_same_config(sources, tmp_path, monkeypatch):
    config = read_short_config("diffusion")
    finished = train(config, sources, tmp_path / "checkpoint.pt")
    monkeypatch.setattr(loop, "compute_rate_factor", None)
    resumed = train(config, sources, tmp_path / "checkpoint.pt")
    assert all(np.array_equal(finished[key], resumed[key]) for key in finished)
    with pytest.raises(ValueError, match="another config"):
        train(dataclasses.replace(config, seed=1), sources, tmp_path / "checkpoint.pt")


def run_brain(image, layers, convert):
    priors = make_priors(GRID)
    blocks = brain.encode_image(*map(convert, (image, priors.brain_mask, priors.head_mask)))
    return brain.compute_logits(brain.compute_features(blocks, convert(priors.channels), layers), layers)


def run_diffusion(image, layers, convert):
    priors = make_priors(GRID)
    blocks = diffusion.encode_maps(*map(convert, (image, image**2, priors.brain_mask)), layers)
    return diffusion.compute_logits(blocks, convert(priors.channels), layers)


class BatchedLayers(TorchLayers):
    def convolve(self, name, features, channels, size=3):
        return super().convolve(name, features[None], channels, size)[0]


@pytest.mark.parametrize("run", [run_brain, run_diffusion])
def test_exported_network_equals_pytorch_and_is_mirror_equivariant(run):
    torch.manual_seed(0)
    image = np.random.default_rng(0).uniform(0.5, 1.5, GRID.shape)
    layers = BatchedLayers()
    with torch.no_grad():
        run(image, layers, lambda array: torch.tensor(array).float())
        for parameter in layers.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        expected = run(image, layers, lambda array: torch.tensor(array).float()).numpy()

    def predict(image):
        logits = run(image, TrainedLayers(layers.export_weights()), lambda array: array.astype(np.float32))
        return unfold(logits.reshape(*logits.shape[:3], -1))

    logits = predict(image)
    assert np.allclose(logits, unfold(expected.reshape(*expected.shape[:3], -1)), atol=0.01 * expected.std())
    mirrored = predict(image[::-1])[::-1]
    if run is run_brain:
        mirrored[..., brain.LEFT_LOGIT] *= -1
    assert np.allclose(mirrored, logits, atol=1e-3 * expected.std())
    assert not np.allclose(logits[::-1], logits, atol=0.1 * expected.std())


@pytest.mark.parametrize("seed", range(6))
def test_draw_head_gives_fractions_that_sum_to_one_and_lesions_inside_the_skull(sources, seed):
    torch.manual_seed(seed)
    probabilities = {"tumor": 0.34, "cavity": 0.33, "patch": 0.32, "white-matter": 1, "acute": 1}
    fields = (Fields(GRID), Fields(GRID.halved()))
    head = draw_head(load_source(sources, "map"), probabilities, *fields, np.random.default_rng(seed))
    assert head.fractions.min() >= -1e-6
    assert np.allclose(head.fractions.sum(0), 1, atol=1e-5)
    for label in head.lesion_labels.values():
        assert (label + head.get_fraction("background")).max() <= 1 + 1e-5


def test_integrate_growth_shrinks_only_the_structure_with_a_negative_rate(sources):
    fields = Fields(SOURCE_GRID)
    source = load_source(sources, "scan")
    volumes = []
    for rate in (0, -0.5):
        torch.manual_seed(0)
        rates = np.zeros((len(brain.ANATOMICAL_CLASSES), 3))
        rates[TISSUES.index("thalamus"), 0] = rate
        no_mass = torch.zeros(SOURCE_GRID.shape)
        offsets = deformation.integrate_growth(source, np.eye(4), rates, no_mass, fields, np.random.default_rng(0))
        head = deformation.resample_source(source, np.eye(4), fields.points + offsets)
        volumes.append([float((head.get_fraction("thalamus") * (side * head.side).relu()).sum()) for side in (1, -1)])
    left_ratio, right_ratio = np.divide(volumes[1], volumes[0])
    assert np.exp(-0.5) - 0.05 < left_ratio < 0.8
    assert right_ratio == pytest.approx(1, abs=0.07)


def test_estimate_label_offset_recovers_a_known_shift(classes):
    painted = get_tissue_levels()[classes]
    image = 0.7 * painted + 0.3 * np.roll(painted, -1, axis=2)
    assert estimate_label_offset(image, classes) == pytest.approx([0, 0, 0.3], abs=0.05)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalize_approximates_the_polar_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    result = orthogonalize(torch.tensor(matrix)[None])[0].numpy()
    assert np.allclose(left.T @ result @ right.T, np.eye(8), atol=0.33)


def test_losses_are_least_at_the_target_fractions():
    torch.manual_seed(0)
    targets = torch.randn(1, 2, 50, 4).softmax(-1)
    weights = torch.rand(1, 2, 50, 1)

    def compute_losses(probabilities):
        entropy = compute_cross_entropy(probabilities.log(), targets, weights)
        dice = compute_dice(probabilities, targets, weights, 1).mean()
        return torch.stack([entropy, 1 - dice, compute_volume_error(probabilities, targets, weights, 1).mean()])

    assert compute_losses(targets)[1:].tolist() == pytest.approx([0, 0], abs=1e-6)
    for exponent in (0.5, 2):
        assert (compute_losses((exponent * targets.log()).softmax(-1)) > compute_losses(targets)).all()
