"""Small simulated datasets, and running the command."""

import contextlib
import html
import io
import json
import os
import re
import sys
import tarfile
import time
from functools import cache
from itertools import permutations, product
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd

from bids_cnn.bids.names import ScanName
from bids_cnn.cli.main import main
from bids_cnn.cohort.pooling import read_phenotype
from bids_cnn.demo.phantom import Phantom, even_gradients
from bids_cnn.engine.execution import Engine
from bids_cnn.preprocessing.anat.tissues import tissue_priors
from bids_cnn.preprocessing.brain_extraction import extract_brain
from bids_cnn.preprocessing.qc import assess
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import GRID_3MM, HIPPOCAMPI_BOX, Volume
from bids_cnn.spatial.interpolation import sample
from bids_cnn.spatial.registration import register
from bids_cnn.spatial.template import brain_mask
from bids_cnn.studies.apmaps.inputs import map_reader
from bids_cnn.studies.regions import load_region
from bids_cnn.studies.run import GroupRun

REPOSITORY = Path(__file__).parents[1]
AXIS_ORDERS = [
    np.column_stack([axes, flips]) for axes in permutations(range(3)) for flips in product((1, -1), repeat=3)
]
QUICKLY = ("--preset", "quick", "--experiments", "curves", "--regions", "putamen", "--intensities", 20, "--nprocs", 1)


def run(*words, status=0):
    """Run the command, check its exit status, and return what it said."""
    with contextlib.redirect_stderr(io.StringIO()) as said:
        ended = main([str(word) for word in words])
    assert ended == status, said.getvalue()
    return said.getvalue()


def table(path):
    return pd.read_csv(path, sep="\t", na_values=["n/a"], keep_default_na=False)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        text if isinstance(text, bytes) else (text if isinstance(text, str) else json.dumps(text)).encode()
    )
    return path


def save(path, image):
    if isinstance(image, Volume):
        image = nib.Nifti1Image(np.moveaxis(image.data, 0, -1) if image.data.ndim == 4 else image.data, image.affine)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def dataset(root, maker=None):
    made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": maker}]} if maker else {}
    write(root / "dataset_description.json", {"Name": "Simulated", "BIDSVersion": "1.10.0", **made})
    return root


def as_text(rows):
    return "".join(" ".join(f"{value:.6g}" for value in row) + "\n" for row in np.atleast_2d(rows))


@cache
def person(number):
    return Phantom.draw(np.random.default_rng(number))


@cache
def series(number=0):
    gradients = even_gradients(9)
    return person(number).dwi(np.random.default_rng(number), gradients), gradients


def save_dwi(root, stem, volumes=slice(None), image=None):
    scan, gradients = series()
    path = root / ScanName(stem, "dwi").file("dwi", "")
    write(path.with_suffix(".bval"), as_text(gradients.bvalues[volumes]))
    write(path.with_suffix(".bvec"), as_text((gradients.directions[volumes] * [-1, 1, 1]).T))
    return save(path.with_suffix(".nii.gz"), image or scan.holding(scan.data[volumes]))


def _tissues(number, grid):
    points = grid.points()
    return tissue_priors(points + sample(person(number).warp, points, outside=None))


@cache
def md_map(number):
    shares = _tissues(number, GRID_3MM)
    md = np.tensordot([2.5e-3, 0.8e-3, 0.7e-3], shares, 1) * sample(person(number).diffusivity, GRID_3MM.points())
    noise = np.random.default_rng(number).normal(1, 0.02, md.shape)
    return (md * noise * brain_mask(GRID_3MM)).astype(np.float32)


@cache
def grey_box(number):
    noise = np.random.default_rng(number).normal(0, 0.02, HIPPOCAMPI_BOX.shape)
    return np.clip(_tissues(number, HIPPOCAMPI_BOX)[1] + noise, 0, 1).astype(np.float32)


def save_md(root, stem, data, sidecar=None):
    path = root / ScanName(stem, "dwi").map("md", standard=True)
    if sidecar:
        write(path.with_suffix("").with_suffix(".json"), sidecar)
    return save(path, Volume(data, GRID_3MM.affine))


def save_box(root, stem, data):
    return save(
        root / ScanName(stem, "anat").map("gm", standard=True, desc="hippocampi"), Volume(data, HIPPOCAMPI_BOX.affine)
    )


def finished_maps(root, numbers=range(12), *, md=True, grey=False):
    """A derivative dataset that the group level can read straight away, with ratings if it has grey matter."""
    rows = []
    for number in numbers:
        name = f"sub-{number:03}"
        if md:
            save_md(root, name, md_map(number))
        if grey:
            save_box(root, name, grey_box(number))
        rows.append(
            {"participant_id": name, "age": 20 + number % 7, "sex": "FM"[number % 2]}
            | (person(number).ratings() if grey else {})
        )
    write(root / "participants.tsv", pd.DataFrame(rows).to_csv(sep="\t", index=False))
    return dataset(root, "Manual")


def edit_participants(root, **columns):
    table(root / "participants.tsv").assign(**columns).to_csv(
        root / "participants.tsv", sep="\t", index=False, na_rep="n/a"
    )


class LoadedModules:
    """A job that tells which modules its worker has."""

    seconds = memory_mb = 1

    def run(self):
        return list(sys.modules)


def snapshot(root, pattern="*"):
    """When each visible file was last written."""
    return {path: path.stat().st_mtime_ns for path in root.rglob(pattern) if path.is_file()}


def register_and_assess(scan, contrast):
    found = register(scan, contrast)
    brain = extract_brain(found, scan.grid)[0]
    return SimpleNamespace(transform=found, brain=brain, quality=assess(scan, contrast, found, brain))


def cohort_of(root, region="putamen", sessions=None, out=None, **options):
    """The cohort of MD maps that a study of one region would get."""
    settings = Settings(root, out or root.parent / "out", **options)
    group = GroupRun(settings, Engine(settings, root.parent, training=False), read_phenotype(settings))
    return group.cohort({"md": map_reader({region: load_region(region).mask()})}, sessions=sessions)


def strings_in(model):
    """All text that a saved model holds: its description, and its arrays of strings or of bytes."""
    arrays = [array for path in model.glob("*.npz") for array in np.load(path).values()]
    texts = [str(array.tolist()) for array in arrays if array.dtype.kind in "SU"]
    return " ".join([(model / "model.json").read_text(), *texts])


def assert_sound_results(folder):
    """The page stands alone and shows no NaN, every column is described, and no model names a person or a path."""
    page = (folder / "report.html").read_text()
    assert not re.search(r'src="http|>nan|\bnan%|>None<', page)
    for path in folder.glob("*.tsv"):
        assert set(json.loads(path.with_suffix(".json").read_text())) == set(table(path)), path.name
    for model in folder.glob("models/*"):
        assert not re.search(f"sub-|{re.escape(str(folder.parents[3]))}", strings_in(model))


class VisibleGpu:
    """A job that tells which GPU its worker was given. It is slow enough for every worker to get one."""

    seconds = memory_mb = 1

    def run(self):
        time.sleep(0.7)
        return os.environ["CUDA_VISIBLE_DEVICES"]


def read_report_text(directory):
    """Return the text of a result directory's report, without markup and with single spaces."""
    page = re.sub(r"<(script|style|svg)\b.*?</\1>", "", (directory / "report.html").read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page)).split())


def format_metric(directory, **filters):
    """Format the first matching row of a stored ``metrics.tsv`` as a report does."""
    metrics = table(directory / "metrics.tsv")
    row = metrics[(metrics[list(filters)] == pd.Series(filters)).all(axis=1)].iloc[0]
    return f"{row['value']:.2f} ({row['ci_low']:.2f} to {row['ci_high']:.2f})"


def unpacked(name, tmp_path_factory):
    """A new folder with what an earlier format stored."""
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(REPOSITORY / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
