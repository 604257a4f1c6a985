"""Writing one scan's images to the output folder, and then the record that vouches for them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import pseudonymize_fields
from bids_cnn.bids.files import write_text
from bids_cnn.bids.images import read_header, sidecar_of, upright_affine, write_volume
from bids_cnn.bids.layout import Scan, suffix_of
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.bids.records import Record, describe_source
from bids_cnn.bids.result_tables import write_table
from bids_cnn.bids.transform_files import write_displacements
from bids_cnn.preprocessing.dwi.encoding import phase_encoding
from bids_cnn.preprocessing.qc import has_failed_alignment
from bids_cnn.spatial.coverage import LEAST_REGION_COVERAGE, QC
from bids_cnn.spatial.grids import GRID_3MM, Grid, Volume
from bids_cnn.spatial.interpolation import in_view
from bids_cnn.spatial.regions import atlas_table, labels_at, summarise_regions
from bids_cnn.spatial.template import brain_mask
from bids_cnn.spatial.transforms import Chain, Registration

_ACQUISITION = (
    "InstitutionName",
    "Manufacturer",
    "ManufacturersModelName",
    "MagneticFieldStrength",
    "DeviceSerialNumber",
    "StationName",
)
_TEMPLATE_INTRACRANIAL_ML = 2033.0
"""Times the scaling of the affine, this gives the labelled intracranial volume of the networks' training people."""
_STEPS_IN_A_TYPICAL_VALUE = 256
_MOST_STEPS = 16_000
"""Twice as many still fit in 16 bits, after a step is lowered to a power of two."""
UNKNOWN_SIDES = "the scan's sides are unknown"
TEMPLATE_SIZE = "the scan was scaled to a template's size"
"""Two reasons why no region of a scan has a value."""
_IMAGES_WITHHELD = "No image of this scan is stored or shown: its brain was not found, so the face may remain in it."


def _rounded(data: np.ndarray, step: float) -> np.ndarray:
    """Multiples of a power of two end in zero bits, which compress."""
    return (np.rint(data / np.float32(step)) * np.float32(step)).astype(np.float32)


def describe_scan(scan: Scan) -> dict[str, Any]:
    """What a scan's record says of where it came from, as plain values."""
    acquisition = pseudonymize_fields({key: str(scan.metadata[key]) for key in _ACQUISITION if key in scan.metadata})
    if scan.name.datatype == "dwi" and (direction := phase_encoding(scan)) is not None:
        # BIDS gives it along a voxel axis; scans that are stored differently can only be compared in the head's.
        towards = ("LR", "PA", "IS")[np.abs(direction).argmax()]
        acquisition["PhaseEncoding"] = towards if direction.max() > -direction.min() else towards[::-1]
    root = scan.root or scan.files["image"].parent
    sources = {path.relative_to(root).as_posix(): describe_source(path) for path in scan.sources()}
    plain = {
        "producer": scan.producer,
        "variant": scan.variant,
        "notes": list(scan.notes),
        "units": scan.metadata.get("Units"),
    }
    return plain | {"acquisition": acquisition, "sources": sources}


class Recorded(NamedTuple):
    record_file: Path
    measures: dict[str, float]


class Derivatives:
    """The writer of one scan's outputs.

    Args:
        root: The output directory.
        name: The scan's.
        like: An image on the scan's grid, in the input file's axis order.
        found: The scan's registration.
        written: The files that an earlier step wrote, relative to ``root``.
        registration_qc: From ``register_to_template``. It decides whether sides are named and images are stored.
    """

    def __init__(
        self,
        root: Path,
        name: ScanName,
        like: Path,
        found: Registration,
        written: Sequence[str] = (),
        registration_qc: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = root
        self.name = name
        self.registration = found
        self.files = list(written)
        self.stored = read_header(like)[0]
        self._qc = QC.from_dict(registration_qc) if registration_qc else QC()

    @property
    def has_known_sides(self) -> bool:
        """Whether left and right may be named."""
        return self._qc.has_known_sides

    @property
    def has_native_size(self) -> bool:
        """Whether volumes in ml are the participant's own."""
        return self._qc.has_native_size

    def _may_show_face(self, path: Path) -> bool:
        """Return whether the file at ``path`` is an image in which a face would be recognisable."""
        is_coarse = entities_of(path).get("res") == "3"
        return ".nii" in path.suffixes and suffix_of(path) not in ("mask", "xfm") and not is_coarse

    def _is_withheld(self, path: Path) -> bool:
        """Return whether ``path`` must not be written, since a failed alignment cannot mask the face out of it."""
        return has_failed_alignment(self._qc) and self._may_show_face(path)

    def _remove_face_images(self) -> None:
        """Delete the images that were written before the segmentation showed that the alignment had failed."""
        for file in [file for file in self.files if self._may_show_face(Path(file))]:
            self.files.remove(file)
            for path in (self.root / file, sidecar_of(self.root / file)):
                path.unlink(missing_ok=True)

    def _place(self, path: Path) -> Path:
        self.files.append(path.as_posix())
        return self.root / path

    def _step_for(self, data: np.ndarray) -> float | None:
        """A T1w scan's images are large, and are stored without the digits that are far below their noise."""
        if self.name.datatype != "anat" or data.dtype.kind != "f" or not data.any():
            return None
        typical = abs(data.sum()) / np.count_nonzero(data)
        step = max(typical / _STEPS_IN_A_TYPICAL_VALUE, max(data.max(), -data.min()) / _MOST_STEPS)
        return float(2.0 ** np.floor(np.log2(step)))

    def native(self, path: Path, data: np.ndarray, sidecar: Mapping[str, object]) -> None:
        """Write an RAS array on the scan's own grid, in the input file's axis order."""
        if self._is_withheld(path):
            return
        volume = Volume(data, upright_affine(self.stored))
        write_volume(self._place(path), volume, sidecar, like=self.stored, step=self._step_for(data))

    def standard(self, path: Path, volume: Volume, sidecar: Mapping[str, object]) -> None:
        if self._is_withheld(path):
            return
        resolution = {"Resolution": f"{volume.grid.spacing[0]:g} mm isotropic", "SkullStripped": True}
        write_volume(self._place(path), volume, {**resolution, **sidecar}, step=self._step_for(volume.data))

    def resampled(self, path: Path, native: Volume, grid: Grid, sidecar: Mapping[str, object]) -> Volume:
        volume = self.registration.to_scan.resample(native, grid)
        self.standard(path, volume, sidecar)
        return volume

    def field(self, path: Path, chain: Chain, grid: Grid, sidecar: Mapping[str, object], step_mm: float) -> None:
        """Write a transform as displacements at the voxels of ``grid``, rounded to multiples of ``step_mm``."""
        points = grid.points()
        displacements = _rounded(chain(points) - points, step_mm)
        write_displacements(self._place(path), Volume(displacements, grid.affine), sidecar)

    def table(
        self, path: Path, rows: pd.DataFrame | list[dict[str, Any]], meanings: Mapping[str, str] | None = None
    ) -> None:
        write_table(self._place(path), rows, meanings)

    def labels(self, path: Path, labels: np.ndarray, names: list[dict[str, object]], description: str) -> None:
        """Write a label image on the scan's grid, and beside it the table of each ``index`` and ``name``."""
        self.native(path, labels, {"Description": description})
        self.label_table(path, names)

    def label_table(self, path: Path, names: list[dict[str, object]]) -> None:
        """Write each ``index`` and ``name`` of the label image at ``path``. Names lose a side that is unknown."""
        if self._is_withheld(path):
            return
        table = pd.DataFrame(names)
        if not self.has_known_sides:
            table["name"] = table["name"].str.replace(r"^(left|right)-", "", regex=True)
        write_text(self.root / path.with_suffix("").with_suffix(".tsv"), table.to_csv(sep="\t", index=False))

    def regions(self, brain: Volume, values: Mapping[str, np.ndarray]) -> None:
        """Write the warped atlas of a scan that was not segmented, and each region's summary of some maps.

        A warped atlas is too rough an outline to measure, so the regions get no volume.

        Args:
            brain: The mask on the scan's grid.
            values: By the kind of map, the values (voxels,) in that mask.
        """
        labels = labels_at(self.registration.to_template(brain.mask_points()))
        image = np.zeros(brain.data.shape, np.uint8)
        image[brain.data] = labels[0]
        self.labels(self.name.atlas, image, atlas_table(), "The CerebrA atlas, on this scan")

        points = GRID_3MM.points()[:, brain_mask(GRID_3MM)]
        seen = in_view(brain.grid, self.registration.to_scan(points))
        covered = summarise_regions(labels_at(points), {"covered": seen}, 1)["covered_mean"]
        table = summarise_regions(labels, values, float(brain.grid.spacing.prod() / 1000))
        table.loc[covered.reindex(table.index) < LEAST_REGION_COVERAGE] = np.nan
        table["volume_ml"] = np.nan
        head_size = np.linalg.det(self.registration.matrix) * _TEMPLATE_INTRACRANIAL_ML
        self.region_table(table, head_size, estimated=True)

    def region_table(self, regions: pd.DataFrame, head_size_ml: float, *, estimated: bool) -> None:
        """Write the table of the regions. The intracranial volume is ``estimated`` if the skull was not segmented."""
        table = regions.copy()
        if not self.has_known_sides:
            table[table.columns.drop("caution", errors="ignore")] = np.nan
            table["caution"] = UNKNOWN_SIDES
        elif not self.has_native_size:
            table[table.columns.intersection(["volume_ml", "gm_volume_ml"])] = np.nan
            table["caution"] = TEMPLATE_SIZE
        table = table.assign(
            head_size_ml=head_size_ml if self.has_native_size else np.nan, head_size_estimated=estimated
        )
        self.table(self.name.stats("regions"), table.reset_index(), {"caution": "Why the region has no volume"})

    def record(
        self, qc: QC, about: Mapping[str, Any], notes: Sequence[str], acquisition: Mapping[str, str]
    ) -> Recorded:
        """``about`` is what ``describe_scan`` gave."""
        if has_failed_alignment(qc):
            self._remove_face_images()
            notes = [*notes, _IMAGES_WITHHELD]
        sizes = {"VoxelSize": " × ".join(f"{size:.1f}" for size in sorted(self.stored.spacing))}
        record = Record(
            self.name,
            qc,
            about["producer"] or "bids-cnn",
            about["acquisition"] | sizes | dict(acquisition),
            (*notes, *about["notes"]),
            tuple(self.files),
            variant=about["variant"],
            sources=about["sources"],
        )
        return Recorded(record.write(self.root), qc.measures)
