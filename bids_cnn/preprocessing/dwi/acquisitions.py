"""Which diffusion series make one acquisition, by their headers."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from bids_cnn.bids.images import NotRealError, read_header, require_whole
from bids_cnn.bids.layout import Scan, stem_of
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.errors import DataError
from bids_cnn.preprocessing.dwi.agreement import LEAST_OVERLAP
from bids_cnn.preprocessing.dwi.encoding import polarity
from bids_cnn.preprocessing.dwi.fieldmaps import FieldmapIndex
from bids_cnn.preprocessing.dwi.gradients import (
    Gradients,
    TooFewDirectionsError,
    choose_volumes,
    read_gradients,
)
from bids_cnn.settings import Settings

_FEW_VOLUMES = 6


def _entities(scan: Scan) -> dict[str, str]:
    return entities_of(Path(scan.name.stem))


def _acquisition(scan: Scan) -> object:
    """What series must share to be merged. Another echo time or voxel size is another contrast."""
    if scan.metadata.get("MultipartID"):
        return scan.metadata["MultipartID"]
    entities = {key: value for key, value in _entities(scan).items() if key not in ("run", "dir")}
    voxel_sizes = sorted(read_header(scan.files["image"])[0].spacing.round(1).tolist())
    echo_time = scan.metadata.get("EchoTime")
    if not isinstance(echo_time, float):
        return entities, voxel_sizes, None
    return entities, voxel_sizes, round(echo_time * 500)  # To 2 ms.


def _compute_field_of_view(scan: Scan) -> float:
    """Return the volume of a scan's grid in mm³."""
    grid = read_header(scan.files["image"])[0]
    return float((grid.spacing * grid.shape).prod())


def _missing_table(scan: Scan) -> str:
    missing = "bval"
    if "bval" in scan.files and "bvec" not in scan.files:
        missing = "bvec"
    return f"{scan.files['image']} has no .{missing} file; put one beside it"


class Visit:
    """The diffusion series of one person and session, sorted into acquisitions.

    Args:
        scans: The raw series.
        settings: The run's settings, for the b = 0 threshold and ``--ignore``.
    """

    def __init__(self, scans: Sequence[Scan], settings: Settings) -> None:
        self.acquisitions: list[Scan] = []
        """Each with the series that are merged into it, and the image that gives its field."""
        self.refused: list[Scan] = []
        """Series that cannot be used, each with its fault."""
        self.spare: list[Scan] = []
        """Images that give no tensor, each with the reason as its fault."""
        self._settings = settings
        self._readable: list[Scan] = []
        self._gradients: dict[ScanName, Gradients] = {}
        for scan in scans:
            try:
                self._read(scan)
            except DataError as error:
                self._set_aside(scan, error, str(error))

        self._fieldmaps = FieldmapIndex(self._readable, settings)
        waiting = [scan for scan in self._readable if scan.name in self._gradients]
        waiting.sort(key=self._is_weighted, reverse=True)
        while waiting:
            series = self._merge(waiting)
            waiting = [scan for scan in waiting if scan not in series]
            self._add(series)
        used = {path for scan in self.acquisitions for path in scan.sources()}
        self.spare = [scan for scan in self.spare if scan.files["image"] not in used]

    def _set_aside(self, scan: Scan, error: DataError, fault: str) -> None:
        scan = dataclasses.replace(scan, fault=fault)
        if isinstance(error, TooFewDirectionsError):
            self.spare.append(scan)
        else:
            self.refused.append(scan)

    def _read(self, scan: Scan) -> None:
        """Read a series' header and tables. An image without tables may still serve as a b = 0 image."""
        if scan.fault:
            raise DataError(scan.fault)
        image = scan.files["image"]
        try:
            count = require_whole(image)[1]
        except NotRealError:
            raise TooFewDirectionsError(f"{image} is a colour or complex image, and no diffusion series") from None
        has_tables = "bval" in scan.files and "bvec" in scan.files
        # A lone b = 0 image or a scanner's own map has no tables, or inherits some that are not about it.
        if has_tables and (count > _FEW_VOLUMES or stem_of(scan.files["bval"]) == stem_of(image)):
            threshold = self._settings.b0_threshold
            self._gradients[scan.name] = read_gradients(image, scan.files["bval"], scan.files["bvec"], threshold)
            self._readable.append(scan)
            return
        if count > _FEW_VOLUMES:
            raise DataError(_missing_table(scan))
        if "DERIVED" not in str(scan.metadata.get("ImageType")):
            self._readable.append(dataclasses.replace(scan, files={"image": image}))
        raise TooFewDirectionsError(_missing_table(scan))

    def _is_weighted(self, scan: Scan) -> bool:
        return scan.name in self._gradients and bool(self._gradients[scan.name].directions.any())

    def _has_b0(self, scan: Scan) -> bool:
        return scan.name not in self._gradients or self._gradients[scan.name].b0s().size > 0

    def _any_b0(self, scans: Sequence[Scan]) -> bool:
        return any(self._has_b0(scan) for scan in scans)

    def _gives_tensor(self, series: Sequence[Scan]) -> bool:
        try:
            choose_volumes(Gradients.join([self._gradients[scan.name] for scan in series]))
        except DataError:
            return False
        return True

    def _select_by_field(self, first: Scan, alike: list[Scan]) -> list[Scan]:
        """Return the series of ``alike`` that share the field of ``first``, unless a part then gives no tensor."""
        sharing = [scan for scan in alike if not self._fieldmaps.have_different_fields(scan, first)]
        remaining = [scan for scan in alike if scan not in sharing and self._is_weighted(scan)]
        if self._gives_tensor(sharing) and (not remaining or self._gives_tensor(remaining)):
            return sharing
        return alike

    def _merge(self, waiting: Sequence[Scan]) -> list[Scan]:
        """The first waiting series with those of its acquisition, beginning with one that has a b = 0 volume."""
        first = waiting[0]
        alike = [scan for scan in self._readable if scan in waiting and _acquisition(scan) == _acquisition(first)]
        alike = self._select_by_field(first, alike)
        series = [scan for scan in alike if polarity(scan, first) == "same"]
        if not self._any_b0(series):
            for scan in waiting:
                if not self._is_weighted(scan) and self._has_b0(scan) and polarity(scan, first) == "same":
                    series.append(scan)
                    break
        opposed = [scan for scan in alike if polarity(scan, first) == "opposed" and self._is_weighted(scan)]
        if not self._settings.ignore and self._any_b0(opposed) and self._any_b0(series):
            series += opposed
        # The first series is the reference for the others, so it must not be a slab of their field of view.
        min_volume = LEAST_OVERLAP * max(map(_compute_field_of_view, series))
        return sorted(series, key=lambda scan: (not self._has_b0(scan), _compute_field_of_view(scan) < min_volume))

    def _name(self, series: Sequence[Scan]) -> ScanName:
        """The entities that all series share, unless another scan already has that name."""
        shared = series[0].name.stem.split("_")
        for scan in series:
            shared = [entity for entity in shared if entity in scan.name.stem.split("_")]
        name = ScanName("_".join(shared), "dwi")
        for scan in (*self.acquisitions, *self._readable, *self.refused):
            if scan.name == name and scan not in series:
                return series[0].name
        return name

    def _add(self, series: list[Scan]) -> None:
        """Make one acquisition of some series, or set them aside."""
        try:
            choose_volumes(Gradients.join([self._gradients[scan.name] for scan in series]))
        except DataError as error:
            for scan in series:
                self._set_aside(scan, error, f"{scan.files['image']}: {error}")
            return
        first = dataclasses.replace(series[0], name=self._name(series))
        try:
            reverse, notes = self._reverse(series)
        except DataError as error:
            self.refused.append(dataclasses.replace(first, fault=str(error)))
            return
        if len(series) > 1:
            notes.insert(0, f"The acquisition is made of {', '.join(str(scan.name) for scan in series)}.")
        merged = tuple(series[1:])
        self.acquisitions.append(dataclasses.replace(first, merged=merged, reverse=reverse, notes=tuple(notes)))

    def _reverse(self, series: list[Scan]) -> tuple[Scan | None, list[str]]:
        """The image that gives the field, and a note on each fieldmap that is not used."""
        with_b0 = [scan for scan in self._readable if self._has_b0(scan)]
        with_b0.sort(key=lambda scan: scan.name not in self._gradients)
        return self._fieldmaps.select_reverse(series, with_b0)
