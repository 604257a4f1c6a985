"""Diffusion scans as public bug reports describe them, made from a real one. ``bug_reports.py`` runs and judges them.

Each case is a function that changes a copy of the scan, or its files, and is registered with the words that a
message about it must hold to name the true cause.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_cnn.preprocessing.dwi.distortion import Undistortion, estimate_field
from bids_cnn.spatial.grids import Volume

NEVER = "a sound scan has no cause to name"


@dataclass
class Series:
    """A series as it is stored. Its first volume is the only one at b = 0."""

    data: np.ndarray
    """(x, y, z, volumes)."""
    affine: np.ndarray
    bvals: np.ndarray
    bvecs: np.ndarray
    """(3, volumes)."""
    sidecar: dict = field(default_factory=dict)

    @classmethod
    def read(cls, stem: Path, direction: str) -> "Series":
        image = nib.load(f"{stem}.nii.gz")
        sidecar = {"PhaseEncodingDirection": direction, "TotalReadoutTime": 0.05}
        data = image.get_fdata(dtype=np.float32)
        return cls(data, image.affine, np.loadtxt(f"{stem}.bval"), np.loadtxt(f"{stem}.bvec"), sidecar)

    def take(self, volumes) -> "Series":
        volumes = list(volumes)
        return Series(self.data[..., volumes], self.affine, self.bvals[volumes], self.bvecs[:, volumes], self.sidecar)

    def copy(self) -> "Series":
        return replace(self.take(range(len(self.bvals))), affine=self.affine.copy(), sidecar=dict(self.sidecar))

    def then(self, other: "Series") -> "Series":
        data = np.concatenate([self.data, other.data], axis=3)
        bvals = np.concatenate([self.bvals, other.bvals])
        return Series(data, self.affine, bvals, np.hstack([self.bvecs, other.bvecs]), self.sidecar)

    def level(self, volume: int = 0) -> float:
        """The median signal of the head in one volume."""
        b0 = self.data[..., 0]
        return float(np.median(self.data[..., volume][b0 > 2 * b0.mean()]))

    def write(self, stem: Path, *, tables: bool = True) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        nib.Nifti1Image(self.data, self.affine).to_filename(f"{stem}.nii")
        Path(f"{stem}.json").write_text(json.dumps(self.sidecar))
        if tables:
            np.savetxt(f"{stem}.bval", self.bvals[None], "%g")
            np.savetxt(f"{stem}.bvec", self.bvecs, "%.6f")


@dataclass
class Person:
    """What a case works on."""

    folder: Path
    scan: Series
    reverse: Series
    """The same head with the opposite phase encoding."""
    stranger: Series
    """Another head on the same grid, with the same table."""
    rng: np.random.Generator
    written: bool = False

    def stem(self, entities: str = "") -> Path:
        return self.folder / "dwi" / f"{self.folder.name}{entities}_dwi"

    def save(self, series: Series | None = None, entities: str = "") -> Path:
        """Write a series, by default the scan. A case that writes none has its scan written for it."""
        self.written = True
        (series or self.scan).write(self.stem(entities))
        return self.stem(entities)

    def save_fieldmap(self, series: Series, **sidecar) -> None:
        link = {"IntendedFor": f"dwi/{self.stem().name}.nii"}
        series = replace(series, sidecar=self.reverse.sidecar | link | sidecar)
        series.write(self.folder / "fmap" / f"{self.folder.name}_dir-PA_epi", tables=False)

    def noisy(self, data: np.ndarray, sigma: float) -> np.ndarray:
        noise = self.rng.normal(0, sigma, (2, *data.shape)).astype(np.float32)
        return np.hypot(data + noise[0], noise[1])


@dataclass(frozen=True)
class Case:
    make: Callable[[Person], None]
    cause: str
    """A regular expression."""
    has_fieldmap: bool


CASES: dict[str, Case] = {}


def case(cause: str, *, fieldmap: bool = False):
    def register(make):
        CASES[make.__name__.replace("_", "")] = Case(make, cause, fieldmap)
        return make

    return register


def moved(series: Series, degrees: float, mm: float) -> np.ndarray:
    """The voxels after a nod about the head's centre, and a shift along the third axis."""
    sizes = nib.affines.voxel_sizes(series.affine)
    turn = Rotation.from_euler("x", degrees, degrees=True).as_matrix() * sizes / sizes[:, None]
    centre = np.array(ndimage.center_of_mass(series.data[..., 0]))
    offset = centre - turn @ centre + np.array([0, 0, mm]) / sizes
    volumes = [ndimage.affine_transform(volume, turn, offset) for volume in np.moveaxis(series.data, 3, 0)]
    return np.maximum(np.stack(volumes, axis=3), 0)


def at_b(series: Series, volumes, bvalue: float) -> np.ndarray:
    """Weighted volumes as they would be at another b-value, if the decay were one exponential."""
    b0 = np.maximum(series.data[..., :1], 1)
    attenuation = np.minimum(series.data[..., volumes] / b0, 1)
    return b0 * attenuation ** np.float32(bvalue / series.bvals[1])


@case(NEVER)
def clean(person):
    pass


# The gradient tables.


@case("ms/µm²")
def b_in_ms(person):
    person.scan.bvals /= 1000


@case("s/mm²")
def b_in_si(person):
    person.scan.bvals *= 1e6


@case("b-values")
def b_too_low(person):
    person.scan.bvals /= 1.5


@case("b-values")
def b_too_high(person):
    person.scan.bvals *= 2


@case("b-value|bval")
def two_shells_called_one(person):
    person.scan.data[..., 1::2] = at_b(person.scan, np.s_[1::2], person.scan.bvals[1] / 2)


@case("b-value|bval")
def one_shell_called_two(person):
    person.scan = person.scan.then(person.scan.take(range(1, len(person.scan.bvals))))
    person.scan.bvals[len(person.scan.bvals) // 2 + 1 :] *= 0.6


@case("b-value|bval")
def shells_swapped(person):
    low = person.scan.take(range(1, len(person.scan.bvals)))
    low.data = at_b(person.scan, np.s_[1:], 0.7 * low.bvals[0])
    person.scan.bvals *= 0.7
    person.scan = person.scan.then(low)


@case("bval")
def b0_stored_last(person):
    person.scan.data = np.roll(person.scan.data, -1, axis=3)


@case("b-value|bval")
def b0_called_weighted(person):
    person.scan.data[..., 5] = person.noisy(person.scan.data[..., 0], 0.02 * person.scan.level())


@case("b-value|bval")
def weighted_called_b0(person):
    person.scan.bvals[5] = 0


@case(NEVER)
def lowest_b_is_100(person):
    person.scan.data[..., 0] = at_b(person.scan, np.s_[1:], 100).mean(axis=3)
    person.scan.bvals[0] = 100


@case(NEVER)
def low_b_beside_b0(person):
    low = person.scan.take([1, 2, 3])
    low.data = at_b(person.scan, [1, 2, 3], 90)
    low.bvals[:] = 90
    person.scan = person.scan.then(low)


@case(NEVER)
def bvec_flipped(person):
    person.scan.bvecs[1] *= -1


@case(NEVER)
def bvec_rows_swapped(person):
    person.scan.bvecs = person.scan.bvecs[[1, 0, 2]]


@case("bvec")
def bvec_of_another_protocol(person):
    vectors = person.rng.normal(size=person.scan.bvecs.shape)
    person.scan.bvecs = vectors / np.linalg.norm(vectors, axis=0)


@case("directions")
def three_directions(person):
    person.scan = person.scan.take([0] + [1, 2, 3] * 4)


@case("bvec|directions")
def bvec_nearly_flat(person):
    vectors = person.scan.bvecs[:, 1:] * [[1], [1], [0.25]]
    person.scan.bvecs[:, 1:] = vectors / np.linalg.norm(vectors, axis=0)


# The signal.


@case("drift")
def drift(person):
    person.scan.data *= np.linspace(1, 0.85, len(person.scan.bvals), dtype=np.float32)


@case("drift")
def drift_with_b0s(person):
    count = len(person.scan.bvals)
    person.scan = person.scan.take([*range(count // 2), 0, *range(count // 2, count), 0])
    person.scan.data *= np.linspace(1, 0.85, count + 2, dtype=np.float32)


@case("gain|scal")
def each_volume_scaled_to_its_peak(person):
    person.scan.data *= 4095 / person.scan.data.max(axis=(0, 1, 2))


@case("gain|scal")
def gain_jumps(person):
    person.scan.data[..., len(person.scan.bvals) // 2 :] *= 1.2


@case("gain|scal")
def b0_scaled(person):
    person.scan.data[..., 0] *= 1.6


@case("offset|background")
def offset_added(person):
    person.scan.data += 0.4 * person.scan.level(1)


@case("negative|offset")
def offset_subtracted(person):
    person.scan.data -= 0.3 * person.scan.level(1)


@case("lost their signal|blank")
def last_volumes_blank(person):
    person.scan.data[..., -2:] = 0


@case("lost|slice")
def slices_lost_when_weighted(person):
    middle = person.scan.data.shape[2] // 2
    person.scan.data[:, :, middle - 2 : middle, 1:] *= 0.4


@case("covers|lost")
def lower_slices_blank_when_weighted(person):
    person.scan.data[:, :, : person.scan.data.shape[2] // 4, 1:] = 0


@case("covers")
def lower_slices_nan(person):
    person.scan.data[:, :, : person.scan.data.shape[2] // 4] = np.nan


@case("b = 0 volumes")
def adc_called_b0(person):
    adc = person.scan.take([0])
    weighted = person.scan.data[..., 1:].mean(axis=3, keepdims=True)
    adc.data = np.log(np.maximum(adc.data, 1) / np.maximum(weighted, 1)).clip(0) * person.scan.level()
    person.scan = person.scan.then(adc)


@case("volume")
def spike(person):
    stripes = np.cos(np.arange(person.scan.data.shape[0]) * 0.9)[:, None, None]
    middle = person.scan.data.shape[2] // 2
    person.scan.data[:, :, middle - 2 : middle + 2, 4] += 2 * person.scan.level(1) * np.abs(stripes)


@case("ghost")
def ghost(person):
    person.scan.data += 0.15 * np.roll(person.scan.data, person.scan.data.shape[1] // 2, axis=1)


@case(NEVER)
def skull_stripped(person):
    blurred = ndimage.gaussian_filter(person.scan.data[..., 1:].mean(axis=3), 1)
    brain = ndimage.binary_fill_holes(blurred > 0.45 * person.scan.level(1))
    person.scan.data *= ndimage.binary_dilation(brain)[..., None]


@case("nois|background")
def denoised_at_the_floor(person):
    person.scan.data = np.hypot(person.scan.data, np.float32(0.6 * person.scan.level(1)))


@case("levels|bits")
def eight_bits(person):
    person.scan.data = np.round(person.scan.data * 255 / person.scan.data.max()).astype(np.uint8)


@case("phase|negative")
def phase_image(person):
    phase = ndimage.gaussian_filter(person.rng.normal(size=person.scan.data.shape), (3, 3, 0, 0))
    person.scan.data = (np.angle(np.exp(30j * phase)) * 4096 / np.pi).astype(np.int16)


@case("complex")
def complex_values(person):
    person.scan.data = person.scan.data.astype(np.complex64)


# What one file or one acquisition holds.


@case("head|differ")
def two_heads_in_one_file(person):
    half = len(person.scan.bvals) // 2
    person.scan.data[..., half:] = person.stranger.data[..., half:]


@case("head|differ|match")
def b0_of_another_head(person):
    person.scan.data[..., 0] = person.stranger.data[..., 0]


@case("phase encoding")
def b0_of_the_other_polarity(person):
    person.scan.data[..., 0] = person.reverse.data[..., 0]


@case("phase encoding")
def both_polarities_in_one_file(person):
    person.scan = person.scan.then(person.reverse)


@case("phase encoding")
def reverse_b0s_at_the_end(person):
    person.scan = person.scan.then(person.reverse.take([0, 0]))


@case("phase encoding")
def opposed_runs_unlabelled(person):
    person.save(replace(person.scan, sidecar={}), "_run-1")
    person.save(replace(person.reverse, sidecar={}), "_run-2")


@case("head")
def second_run_of_another_head(person):
    person.save(person.scan, "_run-1")
    person.save(person.stranger, "_run-2")


@case(NEVER)
def second_run_after_a_nod(person):
    person.save(person.scan, "_run-1")
    person.save(replace(person.scan, data=0.8 * moved(person.scan, 4, 2)), "_run-2")


@case("echo|differ")
def two_echoes_in_one_file(person):
    b0 = person.scan.data[..., :1]
    decay = np.clip(0.45 + 0.15 * b0 / person.scan.level(), 0, 0.95)
    person.scan = person.scan.then(replace(person.scan, data=person.scan.data * decay))


@case("mov|match")
def head_moves_after_b0(person):
    person.scan.data[..., 1:] = moved(person.scan, 9, 5)[..., 1:]


@case("mov|differ")
def head_moves_halfway(person):
    half = len(person.scan.bvals) // 2
    person.scan.data[..., half:] = moved(person.scan, 9, 5)[..., half:]


@case(NEVER)
def eddy_shifts(person):
    shifts_mm = 2 * person.scan.bvecs.sum(axis=0)
    for volume, shift in enumerate(shifts_mm / nib.affines.voxel_sizes(person.scan.affine)[1]):
        person.scan.data[..., volume] = ndimage.shift(person.scan.data[..., volume], (0, shift, 0)).clip(0)


@case(NEVER)
def first_run_with_wrong_bvec(person):
    shuffled = np.r_[0, 1 + person.rng.permutation(len(person.scan.bvals) - 1)]
    person.save(replace(person.scan, bvecs=person.scan.bvecs[:, shuffled]), "_run-1")
    person.save(person.scan, "_run-2")


# The header, and the order of the voxels.


@case("order")
def slices_interleaved(person):
    count = person.scan.data.shape[2]
    person.scan.data = person.scan.data[:, :, [*range(0, count, 2), *range(1, count, 2)]]


@case("order|orientation")
def slices_reversed(person):
    person.scan.data = person.scan.data[:, :, ::-1]


@case("order|orientation|match")
def slices_reversed_when_weighted(person):
    person.scan.data[..., 1:] = person.scan.data[:, :, ::-1, 1:].copy()


@case("order|match")
def slices_and_volumes_confused(person):
    shape = person.scan.data.shape
    person.scan.data = person.scan.data.swapaxes(2, 3).reshape(shape)


@case("orientation")
def front_and_back_swapped(person):
    person.scan.data = person.scan.data[:, ::-1]


@case("orientation")
def axial_called_coronal(person):
    person.scan.affine = person.scan.affine[:, [0, 2, 1, 3]]


@case("voxel size")
def slice_gap_left_out(person):
    person.scan.affine[:3, 2] /= 1.3


@case("voxel size")
def voxels_called_1_mm(person):
    person.scan.affine[:3, :3] /= nib.affines.voxel_sizes(person.scan.affine)


@case("voxels of|unit")
def mm_called_metres(person):
    image = nib.Nifti1Image(person.scan.data, person.scan.affine)
    image.header.set_xyzt_units("meter")
    image.to_filename(f"{person.save()}.nii")


@case(NEVER)
def five_dimensions(person):
    person.scan.data = person.scan.data[:, :, :, None]


# The files.


@case("are one scan")
def nii_and_nii_gz(person):
    stem = person.save()
    Path(f"{stem}.nii.gz").write_bytes(gzip.compress(Path(f"{stem}.nii").read_bytes(), 1))


@case("compress")
def nii_called_nii_gz(person):
    stem = person.save()
    Path(f"{stem}.nii").rename(f"{stem}.nii.gz")


@case(NEVER)
def apple_double(person):
    for path in list(person.save().parent.iterdir()):
        path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07" + bytes(4092))


@case(NEVER)
def tables_inherited(person):
    stem = person.save(entities="_acq-a")
    for ending in (".bval", ".bvec", ".json"):
        Path(f"{stem}{ending}").rename(person.folder / f"{person.folder.name}_dwi{ending}")


# Fieldmaps. These are judged against the first.


@case(NEVER, fieldmap=True)
def fmap_sound(person):
    person.save_fieldmap(person.reverse.take([0]))


@case(NEVER, fieldmap=True)
def fmap_signs_swapped(person):
    person.save_fieldmap(person.reverse.take([0]), PhaseEncodingDirection="j-")
    person.scan.sidecar["PhaseEncodingDirection"] = "j"


@case(NEVER, fieldmap=True)
def fmap_axis_only(person):
    for series in (person.scan, person.reverse):
        series.sidecar = {"PhaseEncodingAxis": "j", "EstimatedTotalReadoutTime": 0.05}
    person.save_fieldmap(person.reverse.take([0]))


@case(NEVER, fieldmap=True)
def fmap_weighted_first(person):
    person.save_fieldmap(person.reverse.take([1, 2, 0]))


@case(NEVER, fieldmap=True)
def fmap_windows_path(person):
    person.save_fieldmap(person.reverse.take([0]), IntendedFor=[f"dwi\\{person.stem().name}.nii.gz"])


@case(NEVER, fieldmap=True)
def fmap_noisy(person):
    b0 = person.reverse.take([0])
    person.save_fieldmap(replace(b0, data=person.noisy(b0.data, 0.1 * b0.level())))


@case(NEVER, fieldmap=True)
def fmap_other_echo_time(person):
    b0 = person.reverse.take([0])
    person.scan.sidecar["EchoTime"] = 0.08
    person.save_fieldmap(replace(b0, data=b0.data**0.7), EchoTime=0.05)


@case("not opposite", fieldmap=True)
def fmap_same_polarity(person):
    b0 = person.scan.take([0])
    person.save_fieldmap(replace(b0, data=person.noisy(moved(b0, 1, 1), 0.03 * b0.level())))


@case("PhaseEncodingDirection", fieldmap=True)
def fmap_wrong_axis(person):
    person.save_fieldmap(person.reverse.take([0]), PhaseEncodingDirection="i")
    person.scan.sidecar["PhaseEncodingDirection"] = "i-"


@case("of this head", fieldmap=True)
def fmap_other_head(person):
    person.save_fieldmap(person.stranger.take([0]))


@case("b = 0 image", fieldmap=True)
def fmap_weighted(person):
    person.save_fieldmap(person.reverse.take([3]))


@case("turned|shows only", fieldmap=True)
def fmap_large_motion(person):
    b0 = person.reverse.take([0])
    person.save_fieldmap(replace(b0, data=moved(b0, 15, 5)))


@case("shows only", fieldmap=True)
def fmap_slab(person):
    b0 = person.reverse.take([0])
    person.save_fieldmap(replace(b0, data=b0.data[:, :, : b0.data.shape[2] // 2]))


@case("b = 0 image", fieldmap=True)
def fmap_noise(person):
    b0 = person.reverse.take([0])
    person.save_fieldmap(replace(b0, data=person.noisy(0 * b0.data, b0.level())))


@case("blank", fieldmap=True)
def fmap_blank(person):
    b0 = person.reverse.take([0])
    person.save_fieldmap(replace(b0, data=0 * b0.data))


@case("readout", fieldmap=True)
def fmap_readout_in_ms(person):
    person.save_fieldmap(person.reverse.take([0]), TotalReadoutTime=50)


@case("readout", fieldmap=True)
def fmap_readout_misstated(person):
    person.save_fieldmap(person.reverse.take([0]), TotalReadoutTime=0.025)


def undistorted(person, series: Series, sign: int) -> Series:
    """A series as another tool would have corrected it, with the field of the sound pair."""
    pair = [Volume(np.ascontiguousarray(one.data[..., 0]), one.affine) for one in (person.scan, person.reverse)]
    along = -series.affine[:3, 1] / np.linalg.norm(series.affine[:3, 1])
    undistortion = Undistortion(np.eye(4), estimate_field(*pair, np.array([along, -along])).field, sign * along)
    volumes = [Volume(volume, series.affine) for volume in np.moveaxis(series.data, 3, 0)]
    return replace(series, data=np.stack([undistortion.apply(one, one.grid).data for one in volumes], axis=3))


@case("corrected already", fieldmap=True)
def fmap_already_corrected(person):
    person.save_fieldmap(undistorted(person, person.reverse.take([0]), -1))


@case("corrected already", fieldmap=True)
def scan_already_corrected(person):
    person.scan = undistorted(person, person.scan, 1)
    person.save_fieldmap(person.reverse.take([0]))
