"""The example APMaps that the participant level writes beside each diffusion map."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bids_cnn.bids.images import read_volume, write_volume
from bids_cnn.bids.names import alteration_label, map_sidecar
from bids_cnn.bids.records import Record
from bids_cnn.settings import TENSOR_MAPS, Settings
from bids_cnn.spatial.coverage import region_coverage
from bids_cnn.spatial.regions import PAPER_REGIONS
from bids_cnn.studies.apmaps.alterations import PEAK_INTENSITY, Change, alter
from bids_cnn.studies.regions import load_regions

_USUAL_INTENSITY = 30.0


def _sidecar(kind: str, change: Change) -> dict[str, object]:
    return {
        **map_sidecar(kind),
        "Region": change.region.name,
        "IntensityPercent": change.intensity,
        "Percentile": change.region.percentile,
        "Resolution": "3 mm isotropic",
        "SkullStripped": True,
    }


@dataclass(frozen=True)
class Examples:
    """The study's ``ScanHook``."""

    map: str
    changes: tuple[Change, ...]
    datatype: str = "dwi"

    @classmethod
    def of(cls, settings: Settings) -> "Examples":
        """The examples that ``--map``, ``--regions`` and ``--intensities`` ask for."""
        names = tuple(name for name in settings.regions if name != "all")
        changes = []
        for region in load_regions(names or PAPER_REGIONS):
            intensities = settings.intensities or [PEAK_INTENSITY.get(region.name, _USUAL_INTENSITY)]
            changes += [Change(region, intensity) for intensity in intensities]
        kinds = settings.map or ("md",)
        return cls(kinds[0], tuple(changes))

    def __call__(self, record: Record, output: Path) -> list[Path]:
        """Alter a finished map, and check that it covers each region.

        Args:
            record: The scan's. It is written again, with the examples and the coverage.
            output: The output folder.

        Returns:
            The altered maps' files.
        """
        kind = "md"
        if self.map in TENSOR_MAPS and record.has(record.name.map(self.map, standard=True)):
            kind = self.map
        original = read_volume(output / record.name.map(kind, standard=True))

        paths = []
        entries = []
        for change in self.changes:
            region = change.region.name
            path = record.name.map(kind, standard=True, desc=alteration_label(region, change.intensity))
            write_volume(output / path, original.holding(alter(original.data, change)), _sidecar(kind, change))
            paths.append(output / path)
            entries.append({"region": region, "intensity": change.intensity, "map": kind, "file": path.as_posix()})

        masks = {change.region.name: change.region.mask() for change in self.changes}
        quality = dataclasses.replace(record.quality, uncovered=()) | region_coverage(original.data > 0, masks)
        dataclasses.replace(record, quality=quality, apmaps=tuple(entries)).write(output)
        return paths
