"""Finished maps in a template's space: finding them, and reading them onto our grids."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_cnn.bids.deidentify import pseudonymize_fields
from bids_cnn.bids.files import read_json
from bids_cnn.bids.images import read_volume, sidecar_of
from bids_cnn.bids.layout import Inheritance
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.bids.output import is_ours
from bids_cnn.bids.producers import UNKNOWN, Product, Provenance, find_products, preference, product_at, recognise
from bids_cnn.bids.records import Record, read_record, read_records
from bids_cnn.bids.selection import Selection
from bids_cnn.bids.transform_files import read_displacements
from bids_cnn.bids.units import unit_factor
from bids_cnn.errors import DataError
from bids_cnn.kinds import DIFFUSIVITY, KINDS
from bids_cnn.spatial.coverage import QC
from bids_cnn.spatial.filters import antialiased
from bids_cnn.spatial.grids import GRID_1P5MM, SPACE, Grid, Volume, move
from bids_cnn.spatial.interpolation import in_view, sample
from bids_cnn.spatial.registration import register
from bids_cnn.spatial.transforms import Registration

_MOST_AVERAGED = 100


@dataclass(frozen=True)
class Map:
    """One scan's map of one kind, with what its dataset says of it."""

    name: ScanName
    kind: str
    provenance: Provenance
    root: Path
    path: Path | None
    """None for a scan that gave no map."""
    record: Record | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    fault: str = ""
    """Why its sidecar cannot be read."""
    load: Callable[[], Volume] | None = dataclasses.field(default=None, compare=False)
    """For a map that is in memory, what gives its values in place of ``path``."""
    on_trust: bool = False
    """Whether it comes from no dataset, so that nothing says how it was made."""

    @property
    def quality(self) -> QC:
        """The participant level's verdict on its scan."""
        if self.record is None:
            return QC()
        return self.record.quality

    @property
    def acquisition(self) -> dict[str, Any]:
        """What the map's sidecar, or the record of its scan, says of how it was acquired, with pseudonyms for names."""
        if self.record is None:
            return pseudonymize_fields(self.metadata)
        return pseudonymize_fields(self.metadata | self.record.acquisition)

    def has(self, file: Path) -> bool:
        """Whether our participant level wrote that file beside the map."""
        return self.record is not None and self.record.has(file)

    @property
    def has_shape(self) -> bool:
        """Whether the affinely aligned map and the warp are there too."""
        return self.has(self.name.map("gm", standard=True, desc="affine"))

    def read(self) -> Volume:
        """Its values in RAS order, as float32 and none below 0, with diffusivities in mm²/s."""
        if self.path is None:
            raise DataError(self.fault or f"{self.name} has no finished map: {self.quality.reason}")
        volume = self.load() if self.load else read_volume(self.path)
        values = np.maximum(volume.data, 0, dtype=np.float32)
        if KINDS[self.kind].unit == DIFFUSIVITY:
            values *= np.float32(unit_factor(values, self.metadata.get("Units"), self.provenance.producer, self.path))
        elif not values.any():
            raise DataError(f"{self.path} is blank; compute it again")
        return volume.holding(values)

    def read_shape(self, grids: Sequence[Grid]) -> np.ndarray:
        """(grids, 4, x, y, z): grey matter after affine alignment alone, and the warp along x, y and z in mm."""
        unwarped = read_volume(self.root / self.name.map("gm", standard=True, desc="affine"))
        path = self.root / self.name.transform(to_template=True)
        field = read_displacements(path)
        undo = np.linalg.inv(read_json(sidecar_of(path))["AffineMatrix"])
        parts = []
        for grid in grids:
            points = grid.points()
            warp = move(undo, points + sample(field, points, outside=None)) - points
            parts.append([on_grid(unwarped, grid, None)[0], *warp])
        return np.array(parts)


def _recorded_map(root: Path, record: Record, kind: str, file: Path) -> Map:
    """The map in a file of an output folder. It has no path unless the scan's record vouches for that file."""
    provenance = Provenance(record.producer, SPACE, kind == "modulated", "", record.variant, record.preprocessing)
    path = None
    if record.has(file):
        path = root / file
    return Map(record.name, kind, provenance, root, path, record)


def recorded_maps(root: Path, kind: str, selection: Selection) -> list[Map]:
    """The maps of one kind that our participant level's records vouch for, and the scans that gave none."""
    records = [record for record in read_records(root) if record.name.gives(kind) and selection.admits(record.name)]
    return [_recorded_map(root, record, kind, record.name.map(kind, standard=True)) for record in records]


def _is_of_kind(product: Product, kind: str) -> bool:
    """Whether another tool's file is a kind of map, in a template's space."""
    if not product.provenance.space or kind == "t1w":  # Other tools scale their T1w images in their own ways.
        return False
    if kind == "modulated":
        return product.role == "gm" and product.provenance.modulated
    return product.role == kind


def _named_as_ours(root: Path, kind: str, selection: Selection) -> list[Product]:
    """The files that are named as we would name them, which is how a kind that no known tool makes is found."""
    ending = f"{KINDS[kind].datatype}/*_{KINDS[kind].suffix}.nii.gz"
    products = []
    for path in sorted([*root.glob(f"sub-*/{ending}"), *root.glob(f"sub-*/ses-*/{ending}")]):
        name = ScanName.of_map(path, kind)
        if path == root / name.map(kind, standard=True) and selection.admits(name):
            products.append(Product(name, kind, path, root, Provenance(UNKNOWN, modulated=kind == "modulated")))
    return products


def maps_in(root: Path, kind: str, selection: Selection) -> list[Map]:
    """Each scan's map of one kind in an input dataset, whichever tool made it."""
    products = [product for product in find_products(root, selection) if _is_of_kind(product, kind)]
    maps: dict[ScanName, Map] = {}
    if is_ours(root):
        maps = {one.name: one for one in recorded_maps(root, kind, selection)}
    elif not products:
        products = _named_as_ours(root, kind, selection)

    inheritance = Inheritance(root)
    best = {product.name: product for product in sorted(products, key=preference, reverse=True)}
    for name, product in best.items():
        if name not in maps:
            maps[name] = _as_map(product, kind, inheritance)
    return list(maps.values())


def _as_map(product: Product, kind: str, inheritance: Inheritance) -> Map:
    try:
        metadata = inheritance.metadata(product.path, KINDS[kind].suffix)
    except DataError as error:
        return Map(product.name, kind, product.provenance, product.root, None, fault=str(error))
    provenance = dataclasses.replace(
        product.provenance,
        modulated=product.provenance.modulated or metadata.get("Modulated") is True,
        smoothing=product.provenance.smoothing or str(metadata.get("SmoothingFWHM") or ""),
    )
    return Map(product.name, kind, provenance, product.root, product.path, None, metadata)


def _loose_map(path: Path, kind: str) -> Map | None:
    """The map in a file that lies in no dataset, if its name is one that a known tool gives."""
    product = product_at(path, path.parent)
    if product is None:
        return None
    _require_kind(product, kind)
    found = _as_map(product, kind, Inheritance(path.parent))
    return dataclasses.replace(found, root=Path(), on_trust=found.provenance == Provenance(UNKNOWN))


def _require_kind(product: Product, kind: str) -> None:
    if not _is_of_kind(product, kind):
        raise DataError(f"{product.path} is not a {kind.upper()} map in an MNI space")


def infer_kind(path: Path) -> str | None:
    """Return the kind of map that a file's name states, as we or a known tool name it; None if it states none."""
    entities = entities_of(path)
    suffix = path.name.split(".nii")[0].rpartition("_")[2]
    if "space" in entities:
        kinds = [
            name for name, kind in KINDS.items() if kind.suffix == suffix and kind.entities.items() <= entities.items()
        ]
        if kinds:
            return max(kinds, key=lambda name: len(KINDS[name].entities))
    recognized = recognise(path, UNKNOWN)
    if recognized is None or recognized[0] not in KINDS or not recognized[1].space:
        return None
    return "modulated" if recognized[1].modulated else recognized[0]


def map_at(path: Path, kind: str) -> Map | None:
    """Find out what a file's name and dataset say about the map in it.

    Args:
        path: The file.
        kind: What it is said to be. A file whose name says otherwise is refused.

    Returns:
        None if its name is not one that we or a known tool give.
    """
    path = path.absolute()
    root = next((folder for folder in path.parents if (folder / "dataset_description.json").exists()), None)
    if root is None:
        return _loose_map(path, kind)
    name = ScanName.of_map(path, kind)
    product = product_at(path, root)
    if product:
        _require_kind(product, kind)
    if name.stem.startswith("sub-") and (root / name.record).exists():
        record = read_record(root / name.record)
        if product is None and record.has(path.relative_to(root)) and path != root / name.map(kind, standard=True):
            raise DataError(f"{path} is not a {kind.upper()} map in an MNI space")
        return _recorded_map(root, record, kind, path.relative_to(root))
    if product is None:
        return None
    return _as_map(product, kind, Inheritance(root))


def fit_bridge(maps: Sequence[Map]) -> Registration | None:
    """Other MNI spaces are a few millimetres from ours. One registration of the cohort's mean serves everyone."""
    contrast = KINDS[maps[0].kind].contrast
    if maps[0].provenance.space == SPACE or contrast is None:
        return None
    grid = GRID_1P5MM.cropped((slice(0, 121), slice(0, 145), slice(-8, 121)))
    points = grid.points()
    total = np.zeros(grid.shape, np.float32)
    for one in maps[:: math.ceil(len(maps) / _MOST_AVERAGED)]:
        try:
            total += sample(one.read(), points)
        except DataError:  # It is reported when the maps are read for the study.
            continue
    if not total.any():
        return None
    return register(Volume(total, grid.affine), contrast)


def on_grid(volume: Volume, grid: Grid, bridge: Registration | None) -> tuple[np.ndarray, np.ndarray]:
    """Bring a map onto one of our grids, with one interpolation at most.

    Args:
        volume: The map, in an MNI space.
        grid: One of the template's.
        bridge: The transform from the map's space to ours, if they differ.

    Returns:
        The values, and whether the map reaches each voxel; both of the grid's shape.
    """
    if bridge is None and volume.grid.matches(grid):
        return volume.data, np.ones(grid.shape, bool)
    points = grid.points()
    if bridge:
        points = bridge.to_scan(points)
    return sample(antialiased(volume, grid), points), in_view(volume.grid, points)
