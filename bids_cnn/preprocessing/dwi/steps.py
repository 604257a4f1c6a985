"""The steps from a diffusion series to tensor maps in the template's space."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_cnn.bids.images import read_header, read_mask, read_series, read_volume, write_series, write_volume
from bids_cnn.bids.names import ScanName, map_sidecar
from bids_cnn.bids.philips import read_display_values
from bids_cnn.bids.result_tables import read_results, write_table
from bids_cnn.bids.scan_types import SCANNER
from bids_cnn.bids.transform_files import read_registration
from bids_cnn.bids.units import check_tensor_maps, find_adc_unit, unit_factor
from bids_cnn.errors import DataError
from bids_cnn.kinds import DIFFUSIVITY, KINDS
from bids_cnn.networks.diffusion import DIRECTIONS
from bids_cnn.preprocessing.contrast import measure_brightness
from bids_cnn.preprocessing.derivatives import Derivatives, Recorded
from bids_cnn.preprocessing.dwi.adc import rough_brain, without_noise
from bids_cnn.preprocessing.dwi.adc_contrast import require_adc_contrast
from bids_cnn.preprocessing.dwi.correction import correct_acquisition
from bids_cnn.preprocessing.dwi.distortion import Undistortion, match_contrast
from bids_cnn.preprocessing.dwi.field_qc import find_proven_field
from bids_cnn.preprocessing.dwi.gradients import choose_volumes, first_b0, read_bvalues, read_gradients
from bids_cnn.preprocessing.dwi.lesions import outline_lesions
from bids_cnn.preprocessing.dwi.qc import assess_adc_decay, assess_diffusivity, assess_signal
from bids_cnn.preprocessing.dwi.series import Series, Target
from bids_cnn.preprocessing.dwi.tensor import tensor_maps
from bids_cnn.preprocessing.dwi.trace import compute_trace_adc
from bids_cnn.preprocessing.findings import write_lesions
from bids_cnn.spatial.coverage import LEAST_BRAIN_COVERAGE, QC, brain_coverage
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import GRID_3MM, Grid, Volume
from bids_cnn.spatial.registration import find_affine
from bids_cnn.spatial.template import brain_mask

NOT_CORRECTED = "Susceptibility distortion was not corrected"
"""How the note begins that says why a fieldmap was not used."""

_MOTION_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
_LEAST_MD = 0.05e-3  # In mm²/s. No tissue is so slow, so it is a fit to no signal.
_FREE_WATER = 3e-3
_MOST_UNMEASURED_WEIGHT = 0.02
_MOST_NEGATIVE = 0.2  # Of the sum of all sizes. Interpolation and real-valued noise leave far less.
_UNWEIGHTED_SHARE = 0.8  # Of the brightest volume's mean. At b = 300 a brain is already darker.


class Reference(NamedTuple):
    reference_file: Path


def extract_b0(in_file: Path, bval_file: Path | None = None, b0_threshold: float = 100) -> Reference:
    """Take out the first b = 0 volume of a series, which is the pose to which all others are brought.

    Args:
        in_file: A diffusion series or a fieldmap.
        bval_file: Its b-values. Without them, the first volume that is about as bright as any is taken.
        b0_threshold: The highest b-value that counts as 0, in s/mm².

    Returns:
        ``reference_file``, a 3D image on the series' grid.
    """
    if bval_file is None:
        series = read_series(in_file)
        levels = series.data.mean(axis=(1, 2, 3))
        b0 = series.data[np.argmax(levels >= _UNWEIGHTED_SHARE * levels.max())]
    else:
        index = first_b0(bval_file, b0_threshold)
        if index is None:
            raise DataError(f"{in_file} has no b = 0 volume; if the lowest b-value stands for it, raise --b0-threshold")
        series = read_series(in_file, np.array([index]))
        b0 = series.data[0]
        if -b0[b0 < 0].sum() > _MOST_NEGATIVE * np.abs(b0).sum():
            raise DataError(f"{in_file} is largely negative, as a phase image is; if it is one, name it part-phase")
    return Reference(write_volume(Path("b0.nii"), series.holding(b0), like=read_header(in_file)[0]))


class Undistorted(NamedTuple):
    reference_file: Path
    field_qc: dict[str, Any]
    distorted_file: Path | None = None
    field_file: Path | None = None


def estimate_distortion(
    in_file: Path, reverse_file: Path, encodings: list[list[float]], same_contrast: bool = True
) -> Undistorted:
    """Estimate the susceptibility field from two b = 0 images with opposite phase encodings, and correct the first.

    Args:
        in_file: The scan's b = 0 image.
        reverse_file: A 3D image with the opposite phase encoding.
        encodings: Each one's phase-encoding direction as a vector in the RAS world. The first has unit length, and
            the second is as much longer as its image is more distorted.
        same_contrast: Whether they have the same echo time. If not, their histograms are matched first.

    Returns:
        ``reference_file``, the corrected image; ``distorted_file``, which is ``in_file``; ``field_file``, the
        displacement in mm along the first direction; and the measures in ``field_qc``. If the field does not prove
        itself, ``reference_file`` is ``in_file``, the other two files are unset, and ``field_qc`` has the fault.
    """
    image = read_volume(in_file)
    reverse = read_volume(reverse_file)
    if not same_contrast:
        reverse = match_contrast(reverse, image)
    field, qc = find_proven_field(image, reverse, np.array(encodings))
    if field is None:
        return Undistorted(in_file, dataclasses.asdict(qc))
    corrected = Undistortion(np.eye(4), field, np.array(encodings[0])).apply(image, image.grid)
    reference_file = write_volume(Path("undistorted.nii"), corrected, like=read_header(in_file)[0])
    return Undistorted(reference_file, dataclasses.asdict(qc), in_file, write_volume(Path("field.nii"), field))


class MotionCorrected(NamedTuple):
    in_file: Path
    bval_file: Path
    bvec_file: Path
    motion_file: Path
    motion_qc: dict[str, Any]
    motion_notes: list[str]


def correct_motion(
    in_files: list[Path],
    bval_files: list[Path],
    bvec_files: list[Path],
    reference_file: Path,
    mask_file: Path,
    head_mask_file: Path,
    field_file: Path | None = None,
    encodings: list[list[float]] | None = None,
    b0_threshold: float = 100,
) -> MotionCorrected:
    """Merge series, and correct them for lost slices, gain, drift, motion, eddy currents and the susceptibility field.

    Args:
        in_files: The series of one acquisition.
        bval_files: Each one's b-values in s/mm².
        bvec_files: Each one's vectors.
        reference_file: The first b = 0 volume of the first series, undistorted if there is a field.
        mask_file: The brain, on the reference's grid.
        head_mask_file: The brain with a margin around it.
        field_file: The displacement in mm, from ``estimate_distortion``.
        encodings: Each series' phase-encoding direction, as ``estimate_distortion`` takes them.
        b0_threshold: The highest b-value that may stand for 0.

    Returns:
        One series on the reference's grid, within its brain mask, with its tables; each volume's shifts in mm and
        turns in degrees; the measures and faults; and notes on what was done.
    """
    acquisition = []
    for index, image in enumerate(in_files):
        gradients = read_gradients(Path(image), Path(bval_files[index]), Path(bvec_files[index]), b0_threshold)
        encoding = None
        if encodings:
            encoding = np.array(encodings[index])
        acquisition.append(Series(Path(image), gradients, encoding))
    reference = read_volume(reference_file)
    brain = read_mask(mask_file, reference.grid)
    field = None
    if field_file:
        field = read_volume(field_file)
    target = Target(reference, brain, read_mask(head_mask_file, reference.grid), field)
    corrected, qc, notes = correct_acquisition(acquisition, target)

    np.savetxt("dwi.bval", corrected.gradients.bvalues[None])
    np.savetxt("dwi.bvec", corrected.gradients.fsl_vectors(brain.affine))
    motion_file = write_table(Path("motion.tsv"), pd.DataFrame(corrected.motion, columns=_MOTION_COLUMNS))
    out_file = write_series(Path("dwi.nii"), corrected.signal, brain)
    return MotionCorrected(out_file, Path("dwi.bval"), Path("dwi.bvec"), motion_file, dataclasses.asdict(qc), notes)


def _write_maps(maps: dict[str, np.ndarray], affine: np.ndarray, stored: Grid) -> dict[str, Any]:
    """Write maps (x, y, z) in the axis order of their scan. Returns the files, by the names of their outputs."""
    files = {}
    for name, data in maps.items():
        files[f"{name}_file"] = write_volume(Path(f"{name}.nii"), Volume(data, affine), like=stored)
    return files


class TensorMaps(NamedTuple):
    md_file: Path
    fa_file: Path
    ad_file: Path
    rd_file: Path
    shells: list[int]
    directions: int
    fit_qc: dict[str, Any]
    fit_notes: list[str]


def fit_tensor_maps(
    in_file: Path, bval_file: Path, bvec_file: Path, mask_file: Path, b0_threshold: float = 100
) -> TensorMaps:
    """Fit the diffusion tensor within a mask.

    Args:
        in_file: A corrected series.
        bval_file: Its b-values in s/mm².
        bvec_file: Its vectors.
        mask_file: The brain, on its grid.
        b0_threshold: The highest b-value that may stand for 0.

    Returns:
        FA, and MD, AD and RD in mm²/s, on the series' grid; the b-values and the number of the weighted volumes that
        were used; the measures and faults; and notes on the volumes left out.
    """
    gradients = read_gradients(in_file, bval_file, bvec_file, b0_threshold)
    volumes, notes = choose_volumes(gradients)
    gradients = gradients[volumes]
    brain = read_mask(mask_file)
    signal = read_series(in_file, volumes, brain.data).data
    maps = tensor_maps(signal, gradients, brain.data)
    qc = assess_signal(signal, gradients, brain)
    return TensorMaps(
        **_write_maps(maps, brain.affine, read_header(in_file)[0]),
        shells=gradients.shell_values(),
        directions=int((gradients.bvalues > 0).sum()),
        fit_qc=dataclasses.asdict(qc),
        fit_notes=list(notes),
    )


class Imported(NamedTuple):
    reference_file: Path
    md_file: Path
    fa_file: Path | None = None
    ad_file: Path | None = None
    rd_file: Path | None = None


def import_tensor_maps(map_files: dict[str, str], about: dict[str, Any]) -> Imported:
    """Bring another tool's maps to our units.

    Args:
        map_files: Its files on one grid, by role: ``md``, and any of ``fa``, ``ad``, ``rd``, ``l2`` and ``l3``.
        about: What ``describe_scan`` gave, which has the stated units and the producer.

    Returns:
        FA, and MD, AD and RD in mm²/s. The reference is MD, which is bright in fluid as a b = 0 image is.
    """
    md_file = Path(map_files["md"])
    md = read_volume(md_file)
    factor = np.float32(unit_factor(md.data, about["units"], about["producer"], md_file))
    given = {role: read_volume(Path(path), md.grid).data for role, path in map_files.items()}
    if "l2" in given and "l3" in given:
        given["rd"] = (given["l2"] + given["l3"]) / 2
    maps = {name: data for name, data in given.items() if name in KINDS}
    for name in maps:
        if KINDS[name].unit == DIFFUSIVITY:
            maps[name] = maps[name] * factor
    check_tensor_maps(maps, md_file)
    maps["reference"] = np.clip(maps["md"], 0, _FREE_WATER)
    return Imported(**_write_maps(maps, md.affine, read_header(md_file)[0]))


class ImportedADC(NamedTuple):
    reference_file: Path
    md_file: Path
    fit_notes: list[str]
    fit_qc: dict[str, Any] | None = None


def import_adc(
    in_file: Path,
    bval_file: Path | None = None,
    philips_scaling: dict[str, float] | None = None,
    b0_threshold: float = 100,
) -> ImportedADC:
    """Convert a scanner's ADC map to mm²/s, or compute it from a trace series, and check that it has ADC contrast.

    Args:
        in_file: The map, in mm²/s times any power of ten or in Philips's scaling; or a trace series.
        bval_file: The b-values of a trace series, in s/mm².
        philips_scaling: The map's slopes and intercept, from ``get_philips_scaling``.
        b0_threshold: The highest b-value that may stand for 0.

    Returns:
        ``md_file``; ``reference_file``, which has only the brain; notes on the unit; and for a trace series the check
        of its b-values in ``fit_qc``.
    """
    if bval_file:
        gradients = read_bvalues(in_file, bval_file, b0_threshold)
        adc, shells = compute_trace_adc(read_series(in_file), gradients)
    else:
        display = read_display_values(in_file, philips_scaling or {})
        adc = display.image
    head = without_noise(adc)
    matrix = find_affine(head, "t2")
    brightness = measure_brightness(head, matrix)
    require_adc_contrast(head, matrix, brightness)
    brain = rough_brain(adc.grid, matrix)

    fit_qc = None
    if bval_file:
        md = adc.data
        fit_qc = dataclasses.asdict(assess_adc_decay(md[brain & (head.data > 0)], shells[-1]))
        listing = ", ".join(map(str, shells))
        note = f"MD is the ADC that was computed from the trace series at b = 0 and {listing} s/mm²."
    else:
        factor = find_adc_unit(brightness.white, display.candidate_factors)
        md = adc.data * np.float32(factor)
        note = (
            f"MD is the scanner's ADC map, whose {display.description} were taken to be in units of {factor:g} mm²/s."
        )
    maps = {"md": md, "reference": np.clip(md, 0, _FREE_WATER) * brain}
    return ImportedADC(**_write_maps(maps, adc.affine, read_header(in_file)[0]), fit_notes=[note], fit_qc=fit_qc)


class Outlined(NamedTuple):
    lesions_file: Path


def outline_diffusivity(md_file: Path, mask_file: Path, transforms: list[Path], inverse_warp_file: Path) -> Outlined:
    """Outline lowered and raised diffusivity with the shipped network.

    Args:
        md_file: MD in mm²/s.
        mask_file: From ``register_to_template``, as are ``transforms`` and ``inverse_warp_file``.

    Returns:
        ``lesions_file``, on the map's grid: 1 where it is lowered, and 2 where it is raised.
    """
    md = read_volume(md_file)
    brain = read_mask(mask_file, md.grid)
    measured = md.holding(md.data * brain.data * ~_unmeasured(md.data, brain).data)
    labels = outline_lesions(measured, read_registration(transforms, inverse_warp_file).matrix)
    return Outlined(write_volume(Path("lesions.nii"), md.holding(labels), like=read_header(md_file)[0]))


def _write_findings(out: Derivatives, lesions_file: Path) -> QC:
    labels = read_volume(lesions_file)
    masks: dict[str | None, Volume] = {}
    for number, direction in enumerate(DIRECTIONS, start=1):
        masks[direction] = labels.holding(labels.data == number)
    return QC({"unusual_tissue_ml": write_lesions(out, masks)})


def _remove_apmaps(root: Path, name: ScanName) -> None:
    """Remove the example APMaps of the maps that are being replaced."""
    pattern = str(name.map("md", standard=True, desc="*"))
    pattern = pattern.replace("param-md", "param-*").replace(".nii.gz", ".*")
    for outdated in root.glob(pattern):
        outdated.unlink(missing_ok=True)


def _write_field(out: Derivatives, name: ScanName, distorted: np.ndarray, field: Volume, brain: Volume) -> None:
    out.native(name.file("dwiref", desc="distorted"), distorted, {"Description": "The b = 0 image as acquired"})
    sidecar = {"Description": "Displacement along the phase-encoding direction", "Units": "mm"}
    out.native(name.file("displacement"), regrid(field, brain.grid).data * brain.data, sidecar)


def _unmeasured(md: np.ndarray, brain: Volume) -> Volume:
    """The parts of the brain that have no MD, and their rim, into which resampling has mixed zeros.

    A lone zero is only noise.
    """
    blank = brain.data & (md < _LEAST_MD)
    deep = ndimage.binary_erosion(brain.data, iterations=3, border_value=1)
    # Another tool's mask may be a little tighter than ours all round, so only what reaches deep counts.
    cores = ndimage.binary_opening(blank) & deep
    neighbours = np.ones((3, 3, 3), bool)
    parts = ndimage.binary_dilation(cores, neighbours, iterations=4, mask=blank)
    return brain.holding(ndimage.binary_dilation(parts, neighbours))


def _assess_measured(earlier: QC, measured: np.ndarray) -> QC:
    """The brain's coverage again, if the maps lack more of it than the b = 0 image did."""
    coverage = brain_coverage(measured, brain_mask(GRID_3MM))
    before = earlier.measures.get("coverage_brain", 1)
    if before >= LEAST_BRAIN_COVERAGE and coverage.measures["coverage_brain"] < before:
        return coverage
    return QC()


def write_tensor_maps(
    output_dir: str,
    stem: str,
    about: dict[str, Any],
    md_file: Path,
    mask_file: Path,
    head_mask_file: Path,
    transforms: list[Path],
    inverse_warp_file: Path,
    written: list[str],
    registration_qc: dict[str, Any],
    fa_file: Path | None = None,
    ad_file: Path | None = None,
    rd_file: Path | None = None,
    distorted_file: Path | None = None,
    field_file: Path | None = None,
    motion_file: Path | None = None,
    lesions_file: Path | None = None,
    field_qc: dict[str, Any] | None = None,
    motion_qc: dict[str, Any] | None = None,
    fit_qc: dict[str, Any] | None = None,
    motion_notes: Sequence[str] = (),
    fit_notes: Sequence[str] = (),
    shells: Sequence[int] = (),
    directions: int = 0,
) -> Recorded:
    """Write the tensor maps, on the scan's grid and in the template's space, their regional values, and the record.

    Args:
        output_dir: The derivative dataset to write to.
        stem: The scan's entities, such as ``sub-01_ses-a``.
        about: What ``describe_scan`` gave.
        md_file: MD in mm²/s on the scan's grid. ``fa_file``, ``ad_file`` and ``rd_file`` have the other maps.
        mask_file: From ``register_to_template``, as are ``head_mask_file``, ``transforms``, ``inverse_warp_file``
            and ``registration_qc``.
        written: The files that ``write_registration`` wrote.
        field_qc: From ``estimate_distortion``, as are ``distorted_file`` and ``field_file``.
        motion_file: From ``correct_motion``, as are ``motion_qc`` and ``motion_notes``.
        fit_qc: From ``fit_tensor_maps``, as are ``fit_notes``, ``shells`` and ``directions``.
        lesions_file: From ``outline_diffusivity``.

    Returns:
        The record's file, and the measures of quality in it.
    """
    name = ScanName(stem, "dwi")
    registration = read_registration(transforms, inverse_warp_file)
    out = Derivatives(Path(output_dir), name, mask_file, registration, written, registration_qc)
    brain = read_mask(mask_file)
    _remove_apmaps(out.root, name)

    files = {"md": md_file, "fa": fa_file, "ad": ad_file, "rd": rd_file}
    maps = {kind: np.maximum(read_volume(path).data, 0) * brain.data for kind, path in files.items() if path}
    unmeasured = _unmeasured(maps["md"], brain)
    measured = registration.to_scan.resample(unmeasured, GRID_3MM).data < _MOST_UNMEASURED_WEIGHT
    for kind, data in maps.items():
        data[unmeasured.data] = 0
        sidecar = map_sidecar(kind)
        if shells:
            sidecar["Shells"] = shells
        out.native(name.map(kind), data, sidecar | {"SkullStripped": True})
        standard = registration.to_scan.resample(brain.holding(data), GRID_3MM)
        out.standard(name.map(kind, standard=True), standard.holding(standard.data * measured), sidecar)
    out.regions(brain, {kind: data[brain.data] for kind, data in maps.items()})
    if distorted_file and field_file:
        distorted = read_volume(distorted_file).data * read_mask(head_mask_file).data
        _write_field(out, name, distorted, read_volume(field_file), brain)

    qc = QC()
    for earlier in (registration_qc, motion_qc, fit_qc):
        if earlier:
            qc = qc | QC.from_dict(earlier)
    qc = qc | assess_diffusivity(maps["md"][brain.data & ~unmeasured.data]) | _assess_measured(qc, measured)
    if lesions_file:
        qc = qc | _write_findings(out, lesions_file)
    notes = []
    if field_qc:
        # A fieldmap that fails costs the scan its correction, and is no fault of the scan.
        field = QC.from_dict(field_qc)
        qc = qc | QC(field.measures | {"fieldmap_used": float(not field.faults)})
        if field.faults:
            notes.append(f"{NOT_CORRECTED}: {field.reason}.")
        else:
            notes.append("Susceptibility distortion was corrected.")
            about = about | {"variant": "distortion-corrected"}
    if motion_file:
        out.table(name.motion, read_results(motion_file))
    elif shells:
        notes.append(f"Motion and eddy-current correction was skipped: {about['producer']} has done that.")
    elif about["producer"] != SCANNER:
        notes.append(f"Motion correction and the tensor fit were skipped: {about['producer']} has done that.")
    scheme = {}
    if shells:
        scheme["Shells"] = ", ".join(f"{round(value, -2):g}" for value in shells)
        scheme["Directions"] = str(directions)
    return out.record(qc, about, [*notes, *motion_notes, *fit_notes], scheme)
