"""Real scans with a simulated defect: what is reported of their sides, their volumes and their unexamined parts."""

import json
import logging
import re
import urllib.parse
from base64 import b64decode

import nibabel as nib
import numpy as np
import pytest
from helpers import cohort_of, dataset, run, save, table, write

from bids_cnn import preprocess
from bids_cnn.bids.names import ScanName

SIDE_WORDS = re.compile(r"\b(left|right)\b", re.IGNORECASE)


def scale_to_template(image, labels):
    """Return ``image`` with the affine that gives its brain the extent and position of MNI152's."""
    points = nib.affines.apply_affine(image.affine, np.argwhere(labels > 1))
    scales = np.array([144, 180, 154]) / np.ptp(points, axis=0)
    shift = np.array([-72, -107, -72]) - scales * points.min(axis=0)
    return nib.Nifti1Image(image.get_fdata(dtype="f4"), nib.affines.from_matvec(np.diag(scales), shift) @ image.affine)


@pytest.fixture(scope="module")
def raw(data, tmp_path_factory):
    root = dataset(tmp_path_factory.mktemp("raw"))
    adc = nib.load(data / "stroke-adc/sub-case2/dwi/sub-case2_ADC.nii.gz")  # The stroke is on the right.
    values = adc.get_fdata(dtype="f4")
    save(root / "sub-reversed/dwi/sub-reversed_ADC.nii.gz", nib.Nifti1Image(values[:, :, ::-1], adc.affine))
    save(root / "sub-cropped/dwi/sub-cropped_ADC.nii.gz", nib.Nifti1Image(values[:, :, :53], adc.affine))

    t1w = nib.as_closest_canonical(nib.load(data / "ixi-t1w/sub-IXI383/anat/sub-IXI383_T1w.nii.gz"))
    labels = np.asarray(nib.as_closest_canonical(nib.load(data / "ixi-labels/sub-IXI383_dseg.nii.gz")).dataobj)
    save(root / "sub-scaled/anat/sub-scaled_T1w.nii.gz", scale_to_template(t1w, labels))
    save(root / "sub-scaled/anat/sub-scaled_FLAIR.nii.gz", t1w)
    top_index = np.argwhere(labels > 1)[:, 2].max()
    save(root / "sub-vertex/anat/sub-vertex_T1w.nii.gz", t1w.slicer[:, :, : top_index - 7])  # 16 mm of brain.
    turned = nib.Nifti1Image(t1w.get_fdata(dtype="f4")[:, ::-1], t1w.affine)
    save(root / "sub-flipped/anat/sub-flipped_T1w.nii.gz", turned)
    rows = [f"{path.name}\t74\tF" for path in sorted(root.glob("sub-*"))]
    write(root / "participants.tsv", "\n".join(["participant_id\tage\tsex", *rows]))
    return root


@pytest.fixture(scope="module")
def output(raw, tmp_path_factory):
    directory = tmp_path_factory.mktemp("output")
    run(raw, directory, "participant", "--nprocs", 1)
    return directory


@pytest.fixture(scope="module")
def verdicts(output):
    return table(output / "group/verdicts.tsv").set_index("participant_id")


def read_regions(output, stem):
    return table(output / ScanName(stem, "anat").stats("regions")).set_index("region")


def test_verdict_names_side_only_if_header_and_pose_agree(verdicts):
    columns = ["verdict", "side", "lesion_count"]
    assert verdicts.loc["sub-cropped", columns].tolist() == ["unusual", "right", 1]
    assert verdicts.loc["sub-reversed", columns].tolist() == ["unusual", "unknown", 1]
    assert "No volume was tested" in verdicts.loc["sub-flipped", "answer"]


@pytest.mark.parametrize("participant", ["sub-reversed", "sub-flipped"])
def test_outputs_name_no_side_if_header_contradicts_pose(output, browser, participant):
    for path in (output / participant).glob("*/*.tsv"):
        rows = table(path)
        if path.name.endswith(("regions_stats.tsv", "hippocampus_stats.tsv")):
            assert rows.select_dtypes("number").drop(columns="head_size_ml", errors="ignore").isna().all(axis=None)
        else:
            assert not SIDE_WORDS.search(path.read_text()), path.name

    page = browser.new_page()
    page.add_init_script(
        "window.drawn = []; CanvasRenderingContext2D.prototype.fillText = (text) => window.drawn.push(text);"
    )
    page.goto((output / f"{participant}.html").as_uri())
    page.wait_for_function("window.drawn.length")
    assert set(page.evaluate("window.drawn")) == {"sides unknown"}
    assert not SIDE_WORDS.search(page.locator("body").inner_text())
    sources = page.locator("img").evaluate_all("images => images.map((image) => image.src)")
    assert sources
    for header, _, content in (source.partition(",") for source in sources):
        svg = b64decode(content).decode() if "base64" in header else urllib.parse.unquote(content)
        assert "sides unknown" in svg
        assert not re.search(">[LR]<", svg)


def test_studies_leave_out_scans_with_unknown_sides(raw, output):
    assert set(table(output / "group/regions.tsv")["participant_id"]) == {"sub-cropped", "sub-scaled", "sub-vertex"}
    cohort = cohort_of(raw, out=output)
    assert cohort.people == ["sub-cropped"]
    assert "unknown sides" in cohort.left_out["sub-reversed"]


def test_template_space_scan_has_no_native_volume(output, verdicts):
    name = ScanName("sub-scaled", "anat")
    assert read_regions(output, "sub-scaled")[["volume_ml", "gm_volume_ml", "head_size_ml"]].isna().all(axis=None)
    assert table(output / name.stats("hippocampus"))["volume_ml"].isna().all()
    quality = table(output / "group/quality.tsv").set_index("participant_id").loc["sub-scaled"]
    assert quality["usable"]
    assert quality.reindex(["head_size_ml", "grey_matter_ml"]).isna().all()
    assert not (output / name.stats("centiles")).exists()
    assert not (output / name.map("modulated", standard=True)).exists()
    assert json.loads((output / name.verdict).read_text())["head_size_ml"] is None
    assert "template" in verdicts.loc["sub-scaled", "not_examined"]


def test_cut_vertex_removes_volumes_of_parts_and_parents(output, data):
    regions = read_regions(output, "sub-vertex")
    for side in ("left", "right"):
        cut = [f"{side}-{name}" for name in ("superior-frontal", "cerebral-cortex", "cerebral-white-matter")]
        assert regions.loc[cut, "volume_ml"].isna().all()
        whole = [f"{side}-{name}" for name in ("hippocampus", "cerebellum", "middle-temporal", "lateral-ventricle")]
        assert regions.loc[whole, "volume_ml"].notna().all()
    assert regions["head_size_estimated"].all()
    labelled_ml = np.count_nonzero(nib.load(data / "ixi-labels/sub-IXI383_dseg.nii.gz").dataobj) * 0.008
    assert regions["head_size_ml"].iloc[0] == pytest.approx(labelled_ml, rel=0.05)


def test_not_examined_reaches_table_page_and_index(output, verdicts):
    text = verdicts.loc["sub-cropped", "not_examined"]
    assert 7 <= int(re.search(r"lacks (\d+)%", text)[1]) <= 13
    assert "superior frontal" in text
    assert "FLAIR" in verdicts.loc["sub-scaled", "not_examined"]
    for page in ("index.html", "sub-cropped.html"):
        assert text in (output / page).read_text()
    assert {"side", "lesion_count", "not_examined"} <= json.loads((output / "group/verdicts.json").read_text()).keys()


def test_preprocess_names_unread_scan_of_same_session(raw, tmp_path, caplog):
    adc = nib.load(raw / "sub-cropped/dwi/sub-cropped_ADC.nii.gz")
    root = dataset(tmp_path / "raw")
    path = root / "sub-a/ses-1/dwi/sub-a_ses-1_ADC.nii.gz"
    save(path, adc)
    save(root / "sub-a/ses-2/anat/sub-a_ses-2_FLAIR.nii.gz", adc)
    assert "not examined" not in preprocess(path, tmp_path / "out").not_examined
    save(root / "sub-a/ses-1/anat/sub-a_ses-1_T2w.nii.gz", adc)
    with caplog.at_level(logging.INFO, "bids_cnn"):
        result = preprocess(path, tmp_path / "out")
    assert "T2w scan was not examined" in result.not_examined
    assert result.not_examined in caplog.text


def test_every_label_image_has_table_of_its_labels(output):
    paths = list((output / "sub-vertex").rglob("*_dseg.nii.gz"))
    assert len(paths) == 4
    for path in paths:
        indices = table(path.with_suffix("").with_suffix(".tsv"))["index"]
        assert set(np.unique(nib.load(path).dataobj)) - {0} <= set(indices)
