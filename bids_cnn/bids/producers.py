"""Recognising what has already been computed, by us or by other tools, from the names of its files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bids_cnn.bids.layout import describe
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.bids.selection import Selection
from bids_cnn.formats.models import StoredProvenance
from bids_cnn.spatial.grids import SPACE

UNKNOWN = "another tool"
_KNOWN = ("bids-cnn", "QSIPrep", "QSIRecon", "fMRIPrep", "sMRIPrep")
_NOT_ENTERED = {"code", "figures", "func", "group", "logs", "sourcedata", "surf"}
_NATIVE_SPACES = ("", "ACPC", "T1w", "anat", "b0", "dwi", "individual", "native", "orig", "scanner")
_BEFORE_DARTEL = "Clinica t1-volume-tissue-segmentation"
_PREPROCESSED_ROLES = {"dwi": "image", "T1w": "t1w"}
_DTIFIT_ROLES = {"MD": "md", "FA": "fa", "AD": "ad", "RD": "rd", "L1": "ad", "L2": "l2", "L3": "l3"}
_QSIRECON_FOLDER = re.compile(r"qsirecon-(?P<name>(?:gm)?[A-Z][A-Za-z0-9]*)_?(?P<options>.*)")
_SPM_NAME = re.compile(r"(?P<smoothing>s\d*)?(?P<modulated>m0?|mwm)?w(?P<tissue>p1|r?c1)(?P<source>.*)")


@dataclass(frozen=True)
class Provenance:
    """How a map in a template's space was made. A cohort, and a model and its input, must agree in all of it."""

    producer: str
    space: str = SPACE
    modulated: bool = False
    smoothing: str = ""
    variant: str = ""
    """Whatever else changes the values: a study's own template, a resolution, a model, a correction."""
    version: int = 0
    """That of our preprocessing, where our participant level had a part."""

    @classmethod
    def from_stored(cls, stored: StoredProvenance) -> "Provenance":
        return cls(
            producer=stored["producer"],
            space=stored["space"],
            modulated=stored["modulated"],
            smoothing=stored["smoothing"],
            variant=stored["variant"],
            version=stored["version"],
        )

    def to_stored(self) -> StoredProvenance:
        return {
            "producer": self.producer,
            "space": self.space,
            "modulated": self.modulated,
            "smoothing": self.smoothing,
            "variant": self.variant,
            "version": self.version,
        }

    def __str__(self) -> str:
        parts = [self.producer]
        if self.space:
            parts = [f"{self.producer} in {self.space}"]
        if self.variant:
            parts.append(self.variant)
        if self.modulated:
            parts.append("modulated")
        if self.smoothing:
            parts.append(f"smoothed ({self.smoothing})")
        return ", ".join(parts)


@dataclass(frozen=True)
class Product:
    """A file that some tool has made from a scan."""

    name: ScanName
    role: str
    """A map (``md``, ``gm``, ``l2``, ...), a preprocessed series (``image``), or a preprocessed ``t1w``."""
    path: Path
    root: Path
    """The folder under which it was found."""
    provenance: Provenance
    """Its space is empty for an image in the person's own."""


@cache
def _maker(root: Path) -> str:
    """The tool that a dataset's description names first. Any others made its input."""
    stated = str(describe(root).get("GeneratedBy", "")).lower()
    named = [name for name in _KNOWN if name.lower() in stated]
    return min(named, key=lambda name: stated.index(name.lower()), default=UNKNOWN)


def _tensor_map_provenance(path: Path, plain: Provenance) -> Provenance:
    """QSIRecon names its back end and the options in the folder that holds the people.

    An example is ``qsirecon-TORTOISE_model-MAPMRI``.
    """
    producer = plain.producer
    variants = [plain.variant]
    people = [folder for folder in reversed(path.parents) if folder.name.startswith("sub-")]
    if people:
        back_end = _QSIRECON_FOLDER.fullmatch(people[0].parent.name)
        if back_end:
            producer = f"QSIRecon ({back_end['name']})"
            variants.append(back_end["options"])
    if entities_of(path)["model"].lower() == "dki":
        variants.append("model-dki")
    return Provenance(producer, plain.space, variant=" ".join(filter(None, variants)))


def _clinica_provenance(path: Path, space: str) -> Provenance:
    entities = entities_of(path)
    modulated = entities.get("modulated") == "on"
    smoothing = entities.get("fwhm", "")
    if path.parents[1].name == "dartel":
        return Provenance("Clinica t1-volume", space, modulated, smoothing, variant=path.parent.name)
    return Provenance(_BEFORE_DARTEL, space, modulated, smoothing)


def _spm_provenance(name: re.Match[str]) -> Provenance:
    producer = "SPM"
    if name["tissue"] == "p1":
        producer = "CAT12"
    variant = {"m0": "modulated for the warp alone", "mwm": "longitudinal"}.get(name["modulated"], "")
    return Provenance(producer, f"{producer}'s MNI space", bool(name["modulated"]), name["smoothing"] or "", variant)


def recognise(path: Path, maker: str) -> tuple[str, Provenance] | None:
    """The role of a file and how it was made, if its name is one that we know."""
    stem = path.name.split(".nii")[0]
    suffix = stem.rpartition("_")[2]
    entities = entities_of(path)
    desc = entities.get("desc")
    space = entities.get("space", "")
    if space in _NATIVE_SPACES:
        space = ""
    elif not space.startswith(("MNI", "Ixi")):  # Another template's space, which is neither ours nor the person's.
        return None
    plain = Provenance(maker, space)
    if space not in ("", SPACE):
        grid = [f"{key}-{entities[key]}" for key in ("cohort", "res") if key in entities]
        plain = Provenance(maker, space, variant=" ".join(grid))

    if suffix == "dwimap" and entities.get("model", "").lower() in ("tensor", "dti", "dki") and not desc:
        return entities.get("param", "").lower(), _tensor_map_provenance(path, plain)
    if suffix == "probseg" and entities.get("label") == "GM" and desc in (None, "hippocampi"):
        return "gm", plain
    if suffix in _PREPROCESSED_ROLES and desc == "preproc" and not space:
        return _PREPROCESSED_ROLES[suffix], plain
    if suffix in _DTIFIT_ROLES:
        if "dti_based_processing" in path.parts:
            return _DTIFIT_ROLES[suffix], Provenance("Clinica dwi-dti", space)
        return _DTIFIT_ROLES[suffix], Provenance("FSL dtifit", space)
    if suffix == "probability" and entities.get("segm") == "graymatter" and space:
        return "gm", _clinica_provenance(path, space)
    spm_name = _SPM_NAME.fullmatch(stem)
    if spm_name:
        return "gm", _spm_provenance(spm_name)
    return None


def preference(product: Product) -> tuple[object, ...]:
    """A key that sorts the best ``product`` of one scan first.

    That is through DARTEL, unsmoothed, unmodulated, whole, and as near to our own as there is.
    """
    made = product.provenance
    return (
        made.producer == _BEFORE_DARTEL,
        bool(made.smoothing),
        made.modulated,
        made.space != SPACE,
        "desc-hippocampi" in product.path.name,
        "dki" in made.variant,
        made.producer,
        made.space,
        made.variant,
    )


def _scan_name(relative: Path, role: str) -> ScanName | None:
    """Tools that know nothing of BIDS put a prefix before the name, or leave the person to the folder."""
    parts = [folder for folder in relative.parts[:-1] if re.fullmatch(r"(sub|ses)-[A-Za-z0-9+]+", folder)]
    parts += re.findall(r"sub-.*", relative.name)
    datatype = "dwi"
    if role in ("gm", "t1w"):
        datatype = "anat"
    name = ScanName.of(Path("_".join(parts)), datatype)
    if not name.stem.startswith("sub-"):
        return None
    return name


def product_at(path: Path, root: Path) -> Product | None:
    """Recognise one file by its name.

    Args:
        path: A NIfTI file.
        root: The tool's output folder, which holds it.

    Returns:
        What it is, or None if it is nothing that we read, or names no person.
    """
    recognised = recognise(path, _maker(root))
    if recognised is None:
        return None
    role, provenance = recognised
    name = _scan_name(path.relative_to(root), role)
    if name is None:
        return None
    return Product(name, role, path, root, provenance)


def files_under(root: Path, selection: Selection) -> Iterator[Path]:
    """Walk a folder. Another dataset inside it counts only if it is named itself.

    Args:
        root: A dataset, or a tool's output folder.
        selection: The people whose folders to enter.

    Yields:
        The files that may be about them, in a fixed order, without hidden ones.
    """
    is_dataset = (root / "dataset_description.json").exists()

    def enters(folder: Path) -> bool:
        name = folder.name
        if name == "derivatives" and folder.parent == root:
            return _maker(root) == "QSIRecon" or root.name.startswith("qsirecon")
        if name.startswith(".") or name in _NOT_ENTERED or not selection.enters(name):
            return False
        is_nested = is_dataset and (folder / "dataset_description.json").exists()
        return not is_nested or name.startswith("qsirecon-")

    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = sorted(name for name in folders if enters(Path(folder, name)))
        for name in sorted(files):
            if not name.startswith("."):
                yield Path(folder, name)


def find_products(root: Path, selection: Selection) -> Iterator[Product]:
    """Find what other tools, or we, have computed.

    Args:
        root: A tool's output folder.
        selection: The people, sessions and filters to keep.

    Yields:
        Each file that is recognised.
    """
    for path in files_under(root, selection):
        if not path.name.endswith((".nii", ".nii.gz")):
            continue
        product = product_at(path, root)
        if product and selection.admits(product.name):
            yield product
