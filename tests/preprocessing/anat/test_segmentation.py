"""The whole-brain network, on the template: it never saw that, and CerebrA's labels of it are drawn by others."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.networks.layers import fold, unfold
from bids_cnn.preprocessing.anat.guide import guide_from, tissue_limits
from bids_cnn.preprocessing.anat.lesions import convincing_lesions
from bids_cnn.preprocessing.anat.segmentation import (
    Segmentation,
    segment_brain,
    shares_from,
)
from bids_cnn.preprocessing.anat.structures import CLASSES, LESION, WHOLE
from bids_cnn.preprocessing.anat.tissues import segment
from bids_cnn.preprocessing.anat.volumes import label_images, measure_regions
from bids_cnn.preprocessing.brain_extraction import extract_brain
from bids_cnn.preprocessing.findings import describe_lesions
from bids_cnn.preprocessing.qc import assess
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Volume, move
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.regions import atlas_labels, atlas_mask
from bids_cnn.spatial.registration import register
from bids_cnn.spatial.template import brain_mask, template
from bids_cnn.spatial.transforms import Registration

GRID = BRAIN_GRID.with_spacing(2.0)
VOXEL_ML = 0.008
UNMOVED = Registration(np.eye(4), Volume(np.zeros((3, *GRID_3MM.shape), np.float32), GRID_3MM.affine))
ALL_SEEN = np.ones(GRID_3MM.shape, bool)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@given(st.tuples(*[st.integers(1, 3)] * 4))
def test_folding_keeps_each_block_together_and_can_be_undone(sizes):
    x, y, z, channels = sizes
    image = np.arange(8 * x * y * z * channels).reshape(2 * x, 2 * y, 2 * z, channels)
    assert fold(image)[-1, 0, -1].tolist() == image[-2:, :2, -2:].ravel().tolist()
    assert (unfold(fold(image)) == image).all()


@pytest.mark.parametrize("convincing", [True, False])
def test_the_shares_are_scipys_softmax(convincing):
    logits = np.random.default_rng(0).normal(0, 2, (4, 5, 6, 8, len(CLASSES) + 1)).astype(np.float32)
    logits[..., LESION] = logits.max(axis=-1) + 1
    logits[:2, ..., LESION] += 10 * convincing
    logits[2:, ..., LESION] += 2
    shares = shares_from(logits, np.ones((8, 10, 12), bool))
    voxels = unfold(logits.reshape(4, 5, 6, -1))
    if not convincing:
        voxels[..., LESION] = -np.inf
    expected = np.moveaxis(special.softmax(voxels[..., :-1], axis=-1), -1, 0)
    assert np.abs(shares / WHOLE - expected).max() < 0.025


def test_only_a_patch_of_which_the_network_is_sure_is_a_lesion():
    share = np.zeros((40, 20, 20), np.uint8)
    share[2:10, 2:10, 2:10] = WHOLE
    share[10:12, 2:10, 2:10] = 0.6 * WHOLE
    share[16:26, 2:12, 2:12] = 0.8 * WHOLE
    share[32:34, 2:4, 2:4] = WHOLE
    kept = convincing_lesions(share, np.zeros_like(share))
    assert kept[2:12, 2:10, 2:10].all()
    assert not kept[14:].any()


@pytest.mark.parametrize(
    ("ventricle_length", "gap", "fluid", "is_lesion"),
    [(40, 0, True, False), (15, 0, True, True), (40, 4, True, True), (40, 0, False, True)],
    ids=["a horn", "beside ordinary ventricles", "apart from them", "a solid mass"],
)
def test_the_end_of_a_large_ventricle_is_no_lesion(ventricle_length, gap, fluid, is_lesion):
    lesion = np.zeros((60, 32, 32), np.uint8)
    lesion[2:12, 8:18, 8:18] = WHOLE
    ventricles = lesion * fluid
    ventricles[12 + gap : 12 + gap + ventricle_length, :30, :30] = WHOLE
    assert convincing_lesions(lesion, ventricles).any() == is_lesion


@pytest.fixture(scope="module")
def head():
    return regrid(template("t1"), GRID, 0.6)


@pytest.fixture(scope="module")
def healthy(head):
    return segment_brain(head, np.eye(4))


@pytest.fixture(scope="module")
def grey():
    return Volume(regrid(template("gm"), GRID).data / 255, GRID.affine)


def test_the_labels_between_voxels_are_those_of_the_interpolated_shares(healthy):
    points = np.random.default_rng(0).uniform(-60, 60, (3, 3000)).astype(np.float32)
    voxels = move(np.linalg.inv(healthy.affine), points)
    shares = [ndimage.map_coordinates(share, voxels, np.float32, order=1) for share in healthy.shares]
    assert np.mean(healthy.classes_at(points) == np.argmax(shares, axis=0)) > 0.995


@pytest.mark.parametrize("region", ["left-thalamus", "right-caudate", "left-putamen", "right-lateral-ventricle"])
def test_the_structures_lie_where_the_atlas_has_them(healthy, region):
    labels = label_images(healthy, UNMOVED, Volume(brain_mask(GRID), GRID.affine)).atlas
    side, _, structure = region.partition("-")
    ours = labels == atlas_labels()[structure][side == "right"]
    assert dice(ours, atlas_mask(region, GRID)) > 0.75


def test_parts_add_up_to_their_structure_and_none_has_more_grey_matter_than_volume(healthy, grey):
    regions = measure_regions(healthy, UNMOVED, grey, ALL_SEEN, {})
    volumes = regions["volume_ml"]
    assert healthy.lesion_ml == 0
    assert regions["caution"].dropna().index.tolist() == ["left-optic-chiasm", "right-optic-chiasm"]
    assert (regions["gm_volume_ml"] <= volumes)[volumes.notna()].all()
    assert volumes["left-anterior-putamen"] + volumes["left-posterior-putamen"] == pytest.approx(
        volumes["left-putamen"]
    )
    lobes = [f"right-{lobe}-white-matter" for lobe in ("frontal", "parietal", "temporal", "occipital")]
    assert volumes[lobes].sum() == pytest.approx(volumes["right-cerebral-white-matter"])


def test_volumes_are_those_of_the_persons_own_head(healthy, grey):
    smaller = Segmentation(healthy.shares, healthy.left, np.diag([0.9, 0.9, 0.9, 1]))
    shrunk = Registration(smaller.matrix, UNMOVED.warp)
    before = measure_regions(healthy, UNMOVED, grey, ALL_SEEN, {})["volume_ml"]
    after = measure_regions(smaller, shrunk, grey, ALL_SEEN, {})["volume_ml"]
    assert after["left-thalamus"] / before["left-thalamus"] == pytest.approx(0.9**3)
    assert smaller.intracranial_ml / healthy.intracranial_ml == pytest.approx(0.9**3)


def test_what_was_not_seen_or_is_too_coarse_gets_no_volume_and_a_reason(healthy, grey):
    cropped = measure_regions(healthy, UNMOVED, grey, GRID_3MM.points()[2] > -50, {})
    assert cropped.loc["left-cerebellum", "caution"] == "lies partly outside the scan"
    assert cropped["volume_ml"].isna().tolist() == cropped["caution"].notna().tolist()
    assert cropped.loc["left-pons", "volume_ml"] > 5
    thick = regrid(grey, GRID.with_spacing(np.array([2.0, 2.0, 5.0])))
    assert measure_regions(healthy, UNMOVED, thick, ALL_SEEN, {})["volume_ml"].isna().all()


def process(scan):
    segmentation = segment_brain(scan, np.eye(4))
    guide = guide_from(segmentation)
    registration = register(scan, "t1", guide)
    brain = scan.holding(extract_brain(registration, scan.grid)[0])
    points = brain.mask_points()
    tissues = segment(scan, brain.data, registration.to_template(points), tissue_limits(segmentation, points))
    return SimpleNamespace(
        segmentation=segmentation,
        registration=registration,
        tissues=tissues,
        regions=measure_regions(segmentation, registration, scan.holding(tissues.grey), ALL_SEEN, {}),
        quality=assess(scan, "t1", registration, brain.data, guide),
    )


@pytest.fixture(scope="module")
def widened(head):
    """The mask of widened ventricles, and what is found in a scan that has them."""
    ventricles = atlas_mask("lateral-ventricle", GRID)
    white = regrid(template("wm"), GRID).data > 170
    above = GRID.points()[2] > 12
    flooded = ndimage.binary_dilation(ventricles, iterations=6, mask=white & above | ventricles)
    flooded = ndimage.binary_closing(flooded) | ventricles
    fluid = np.percentile(head.data[ventricles], 20)
    return flooded, process(head.holding(np.where(flooded, fluid, head.data).astype(np.float32)))


def test_the_caudate_does_not_grow_beside_a_large_ventricle(widened, healthy, grey):
    before = measure_regions(healthy, UNMOVED, grey, ALL_SEEN, {})["volume_ml"]
    assert widened[1].regions.loc["left-caudate", "volume_ml"] < 1.1 * before["left-caudate"]


def test_large_ventricles_are_measured_and_followed_by_the_warp_and_are_no_grey_matter(widened):
    flooded, found = widened
    ventricles = atlas_mask("lateral-ventricle", GRID)
    truth = flooded.sum() * VOXEL_ML
    assert truth > 3 * ventricles.sum() * VOXEL_ML
    volumes = found.regions["volume_ml"]
    assert volumes["left-lateral-ventricle"] + volumes["right-lateral-ventricle"] == pytest.approx(truth, rel=0.1)
    warped = found.registration.volume_change(GRID)[ventricles].sum() * VOXEL_ML
    assert warped > 0.7 * truth
    assert found.tissues.grey[ndimage.binary_erosion(flooded)].mean() < 0.01
    assert not found.quality.reason


def test_a_lesion_keeps_its_contrast_is_no_grey_matter_and_takes_its_regions_volumes(head):
    x, y, z = GRID.points()
    tumour = (x + 34) ** 2 + (y - 2) ** 2 / 1.5 + (z - 18) ** 2 < 23**2
    tumour &= ~atlas_mask("lateral-ventricle", GRID)
    dark = 0.6 * np.percentile(head.data[tumour], 90)
    scan = head.holding(np.where(tumour, dark, head.data).astype(np.float32))
    found = process(scan)

    def contrast(image):
        return 1 - image[tumour].mean() / image[::-1][tumour].mean()

    assert contrast(found.tissues.corrected) > 0.8 * contrast(scan.data)
    assert found.tissues.grey[tumour].mean() < 0.15
    assert dice(sample(found.segmentation.share_of("unusual-tissue"), GRID.points()) > 0.5, tumour) > 0.8
    assert found.regions.loc["left-putamen", "caution"] == "holds unusual tissue"
    assert found.regions.loc["right-putamen", "volume_ml"] > 4
    assert np.abs(np.log(found.registration.volume_change(GRID)[tumour])).mean() < 0.15
    assert not found.quality.reason
    share = found.segmentation.share_of("unusual-tissue")
    largest = describe_lesions(share.holding(share.data > 0.5), found.registration).iloc[0]
    assert largest["side"] == "L"
    assert largest["volume_ml"] == pytest.approx(tumour.sum() * VOXEL_ML, rel=0.25)


def test_a_wrong_voxel_size_is_a_fault(head):
    squashed = np.diag([1, 1, 0.67, 1])
    scan = Volume(head.data, squashed @ head.affine)
    quality = assess(scan, "t1", Registration(squashed, UNMOVED.warp), brain_mask(GRID))
    assert "voxel size" in quality.reason
    assert not assess(head, "t1", UNMOVED, brain_mask(GRID)).reason
