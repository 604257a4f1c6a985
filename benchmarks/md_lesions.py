"""The outline of unusual diffusivity, and ADC maps in place of series.

    python benchmarks/md_lesions.py FOLDER [simulated] [healthy] [agreement] [planted] [strokes] [types]

No patient's scan is among the data. The ADC maps are made here with DIPY, and the lesions are real strokes' outlines,
planted in healthy maps by other code than the training's.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from dipy.core.gradients import gradient_table
from dipy.reconst import dti
from scipy import ndimage
from timing import command, data_folder, run_parts

from bids_cnn.bids.files import read_json, write_json
from bids_cnn.bids.images import read_series, read_volume, sidecar_of, write_volume
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.records import read_records
from bids_cnn.bids.result_tables import read_results
from bids_cnn.bids.transform_files import read_displacements
from bids_cnn.networks.diffusion import DIRECTIONS
from bids_cnn.preprocessing.contrast import apparent_type
from bids_cnn.preprocessing.dwi.lesions import outline_lesions
from bids_cnn.spatial.interpolation import sample, sample_labels
from bids_cnn.spatial.transforms import Chain

HELD_OUT = Path(__file__).parents[1] / "training/held_out.txt"
SETS = ("dwi-scanners", "dwi-opposed")
CHANGES = (-0.25, -0.35, -0.45, 0.3, 0.5, 1.0)
SLICE_MM = 6
DESCRIPTION = {"Name": "ADC maps made with DIPY", "BIDSVersion": "1.10.0"}


def thick_slices(series):
    """A series with its slices averaged to about ``SLICE_MM``."""
    axis = np.argmax(np.abs(series.affine[2, :3]) / series.header.get_zooms()[:3])
    count = round(SLICE_MM / series.header.get_zooms()[axis])
    data = np.moveaxis(series.get_fdata(dtype=np.float32), axis, 0)
    data = data[: len(data) // count * count].reshape(-1, count, *data.shape[1:]).mean(axis=1)
    to_thin = np.eye(4)
    to_thin[axis, axis] = count
    to_thin[axis, 3] = (count - 1) / 2
    return nib.Nifti1Image(np.moveaxis(data, 0, axis), series.affine @ to_thin)


def scanner_adc(path, thresholded):
    """An ADC map as a scanner makes it, with no correction: in mm²/s with zeros outside, or in µm²/s with noise."""
    series = thick_slices(nib.load(path))
    bvalues = np.loadtxt(sidecar_of(path).with_suffix(".bval"))
    design = dti.design_matrix(gradient_table(bvalues, bvecs=np.loadtxt(sidecar_of(path).with_suffix(".bvec"))))
    signal = np.asarray(series.dataobj)
    b0 = signal[..., np.argmin(bvalues)]
    tensors, _ = dti.ols_fit_tensor(design, np.maximum(signal, 1e-3 * b0.mean()), return_lower_triangular=True)
    adc = tensors[..., [0, 2, 5]].mean(axis=-1).clip(0, 4.095e-3)
    if thresholded:
        return nib.Nifti1Image(np.float32(adc * (b0 > 0.1 * np.percentile(b0, 98))), series.affine)
    return nib.Nifti1Image(np.rint(adc * 1e6).astype(np.int16), series.affine)


def processed(raw, output):
    """The records in an output folder, each with that folder. It is made if it is not there."""
    if not (output / "index.html").exists():
        command(raw, output, "participant", "--nprocs", 1, "--study", "screen")
    return [(output, record) for record in read_records(output)]


def series_results(folder):
    return [result for name in SETS for result in processed(data_folder() / name, folder / name)]


def adc_results(folder):
    raw = folder / "adc-raw"
    if not (raw / "dataset_description.json").exists():
        for path in sorted(path for name in SETS for path in (data_folder() / name).rglob("*_dwi.nii.gz")):
            stem = ScanName.of(path, "dwi").stem
            if stem.endswith("dir-PA"):
                continue
            for kind in ("noise", "zeros"):
                target = raw / ScanName(f"{stem.removesuffix('_dir-AP')}_rec-{kind}", "dwi").file("ADC")
                target.parent.mkdir(parents=True, exist_ok=True)
                scanner_adc(path, kind == "zeros").to_filename(target)
        write_json(raw / "dataset_description.json", DESCRIPTION)
    return processed(raw, folder / "adc")


def stroke_shapes():
    """(shapes, x, y, z) in the template's space, as the share of each voxel."""
    shapes = read_series(data_folder() / "lesion-shapes.nii.gz")
    return shapes.holding(shapes.data / 100)


def on_scan(shape, output, name, grid):
    """A shape in the template's space, as the share of each voxel of a scan, through the thickness of its slices."""
    to_template = Chain((read_displacements(output / name.transform(to_template=False)),))
    step = grid.affine[:3, np.argmax(grid.spacing)].astype(np.float32)[:, None, None, None]
    return np.mean([sample(shape, to_template(grid.points() + part * step)) for part in (-1 / 3, 0, 1 / 3)], axis=0)


def changed(md, share, change):
    """A map in mm²/s with its tissue changed by a share, and its fluid left as it is."""
    tissue = np.minimum(md, 0.9e-3) * np.clip((2.6e-3 - md) / 1.6e-3, 0, 1)
    return (md + change * share * tissue).astype(np.float32)


def judge(outline, share, md):
    """Whether a planted lesion was found, and the outline's overlap with the part of it that is not fluid."""
    truth = (share > 0.5) & (md > 0) & (md < 1.5e-3)
    near = ndimage.binary_dilation(share > 0.1)
    overlap = (outline & truth).sum()
    return {
        "found": overlap > 0,
        "Dice": 2 * overlap / max(outline.sum() + truth.sum(), 1),
        "share outside": (outline & ~near).sum() / max(outline.sum(), 1),
    }


def plant_and_outline(md, share, change, matrix):
    labels = outline_lesions(md.holding(changed(md.data, share, change)), matrix)
    direction = DIRECTIONS.index("raised" if change > 0 else "lowered")
    volume_ml = share[md.data > 0].sum() * md.grid.spacing.prod() / 1000
    return {"change": change, "ml": volume_ml, **judge(labels == 1 + direction, share, md.data)}


def print_by_change_and_size(rows):
    table = pd.DataFrame(rows)
    table["size"] = pd.cut(table["ml"], [0, 2, 5, 10, np.inf])
    table["direction"] = np.where(table["change"] > 0, "raised", "lowered")
    for keys in (["change"], ["direction", "size"]):
        groups = table.groupby(keys, observed=True)
        print(groups[["found", "Dice", "share outside"]].mean().assign(n=groups.size()).round(2).to_string())


def simulated(_folder):
    """md-like maps of the people who were kept out of the training: simulated contrast on real anatomy"""
    names = [ScanName(person, "dwi") for person in HELD_OUT.read_text().split()]
    paths = [data_folder() / "md-like" / name.map("md", standard=True) for name in names]
    maps = [read_volume(path) for path in paths if path.exists()]
    print("Unchanged maps flagged:", sum(outline_lesions(md, np.eye(4)).any() for md in maps), "of", len(maps))
    rows = []
    for number, share in enumerate(stroke_shapes().data[::2]):
        rows.append(plant_and_outline(maps[number % len(maps)], share, CHANGES[number % len(CHANGES)], np.eye(4)))
    print_by_change_and_size(rows)


def healthy(folder):
    """Real healthy scans, as series and as ADC maps with thick slices"""
    for title, results in (("Series", series_results(folder)), ("ADC maps", adc_results(folder))):
        flagged = 0
        for output, record in results:
            findings = read_results(output / record.name.stats("unusual"))
            flagged += len(findings) > 0
            print(f"  {record.name}: {len(findings)} findings; {record.reason or 'usable'}")
            if len(findings):
                print(findings[["volume_ml", "direction", "side", "regions"]].to_string(header=False))
        print(f"{title} flagged: {flagged} of {len(results)}")


def agreement(folder):
    """An ADC map's results against those of its series"""
    series = {record.name.stem: output for output, record in series_results(folder)}
    rows = {}
    for output, record in adc_results(folder):
        name = ScanName(record.name.stem.partition("_rec-")[0], "dwi")
        mask = read_volume(output / record.name.mask)
        own = mask.data > 0
        theirs = sample_labels(read_volume(series[name.stem] / name.mask), mask.grid.points()) > 0
        adc = read_results(output / record.name.stats("regions")).set_index("region")["md_median"]
        md = read_results(series[name.stem] / name.stats("regions")).set_index("region")["md_median"]
        rows[record.name.stem] = {
            "mask Dice": 2 * (own & theirs).sum() / (own.sum() + theirs.sum()),
            "likeness": record.quality.measures["likeness"],
            "median regional ratio": (adc / md).median(),
            "putamen ratio": (adc / md)[["left-putamen", "right-putamen"]].mean(),
        }
    print(pd.DataFrame(rows).T.round(2).to_string())


def planted(folder):
    """Real strokes' outlines planted in the real scans' MD and ADC maps, after their registration"""
    hosts = [result for result in series_results(folder) + adc_results(folder) if not result[1].quality.faults]
    shapes = stroke_shapes()
    rng = np.random.default_rng(0)
    rows = []
    for number in range(2 * len(shapes.data)):
        output, record = hosts[rng.integers(len(hosts))]
        md = read_volume(output / record.name.map("md"))
        matrix = np.array(read_json(sidecar_of(output / record.name.transform(to_template=True)))["AffineMatrix"])
        share = on_scan(shapes.holding(shapes.data[number // 2]), output, record.name, md.grid)
        rows.append(plant_and_outline(md, share, CHANGES[number // 2 % 3 + 3 * (number % 2)], matrix))
    print_by_change_and_size(rows)


def strokes(folder):
    """The outlines nearest to 7 ml, planted in raw ADC maps, which then go through the whole participant level"""
    hosts = [result for result in adc_results(folder) if not result[1].quality.faults]
    shapes = stroke_shapes()
    template_ml = shapes.data.sum(axis=(1, 2, 3)) * shapes.grid.spacing.prod() / 1000
    nearest = np.argsort(np.abs(0.76 * template_ml - 7))  # The template is larger than a head.
    raw = folder / "strokes-raw"
    cases = {}
    for number, (output, record) in enumerate(hosts):
        adc = read_volume(folder / "adc-raw" / record.name.file("ADC"))
        unit = 1e-6 if adc.data.max() > 1 else 1
        share = on_scan(shapes.holding(shapes.data[nearest[number]]), output, record.name, adc.grid)
        change = CHANGES[number % 3]
        stroke = adc.holding(changed(adc.data * unit, share, change) / unit)
        write_volume(raw / record.name.file("ADC"), stroke, like=adc.grid)
        cases[record.name] = (change, share, adc.holding(adc.data * unit))
    write_json(raw / "dataset_description.json", DESCRIPTION)

    rows = {}
    for output, record in processed(raw, folder / "strokes"):
        change, share, adc = cases[record.name]
        rows[record.name.stem] = {
            "change": change,
            "planted ml": share.sum() * adc.grid.spacing.prod() / 1000,
            "outlined ml": record.quality.measures["unusual_tissue_ml"],
            **judge(read_volume(output / record.name.unusual).data > 0, share, adc.data),
        }
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string())


def derived_images(path):
    """The images besides ADC that a scanner or a converter makes of a series, by their type."""
    series = read_series(path)
    bvalues = np.loadtxt(sidecar_of(path).with_suffix(".bval"))
    b0 = series.data[np.argmin(bvalues)]
    trace = np.exp(np.log(np.maximum(series.data[bvalues > 500], 1e-3 * b0.mean())).mean(axis=0))
    head = b0 > 0.1 * np.percentile(b0, 98)
    images = {"T2w": b0, "trace": trace, "eADC": np.minimum(trace / np.maximum(b0, 1e-9), 1) * head}
    return {kind: series.holding(data) for kind, data in images.items()}


def types(folder):
    """What images with no name or sidecar are taken for (columns), by what they are (rows)"""
    pairs = []
    for name, step in (("ixi-t1w", 10), ("oasis-t1w", 4), ("depression-t1w", 9), ("aomic-t1w", 1)):
        for path in sorted((data_folder() / name).rglob("*_T1w.nii.gz"))[::-step]:
            pairs.append(("T1w", apparent_type(read_volume(path))))
    adc_results(folder)
    for path in sorted((folder / "adc-raw").rglob("*_ADC.nii.gz")):
        pairs.append(("ADC", apparent_type(read_volume(path))))
    one_of_each = {record.name.participant: (output, record) for output, record in series_results(folder)}
    for output, record in one_of_each.values():
        images = derived_images(data_folder() / output.name / next(iter(record.sources)))
        images["FA"] = read_volume(output / record.name.map("fa"))
        pairs += [(kind, apparent_type(image)) for kind, image in images.items()]
    print(pd.DataFrame(pairs, columns=["is", "taken for"]).value_counts().unstack(fill_value=0))


if __name__ == "__main__":
    run_parts(simulated, healthy, agreement, planted, strokes, types)
