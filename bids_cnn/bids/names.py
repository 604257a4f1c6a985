"""Every file name that the tool writes, relative to the output folder."""

import re
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_cnn.kinds import KINDS
from bids_cnn.spatial.grids import SPACE

_ORDER = ("space", "chunk", "res", "model", "param", "label", "desc")
_OF_A_SCAN = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "chunk")
_VISIT_WORDS = (
    r"screen(ing)?|sc",
    r"pre.*|before.*|base(line)?|bl|test|initial|first|one",
    r"mid.*|during.*|second|two",
    r"post.*|after.*|re(test|scan|peat).*|follow.*|fu\d*|final|end|last|third|three",
)
QUALITY_TABLE = Path("group/quality.tsv")
REGIONS_TABLE = Path("group/regions.tsv")
INDEX = Path("index.html")
NAVIGATION = Path("group/navigation.js")
"""The list of the output folder's pages, from which each page links to its neighbours."""
VERDICTS_TABLE = Path("group/verdicts.tsv")
CENTILES_TABLE = Path("group/centiles.tsv")
PREVIOUS = "previous"
"""The folder beside a study's, to which its earlier results are moved."""
ORIGINS = Path("logs/origins")
CACHE = Path(".store")
"""Finished fits, and an entry for each piece of work that is done."""


def datatype_of(kind: str) -> str:
    """The BIDS folder of the scan that a kind of map comes from."""
    return KINDS[kind].datatype


def map_sidecar(kind: str) -> dict[str, object]:
    """What the sidecar of a kind of map says."""
    return {"Description": KINDS[kind].title.capitalize(), "Units": KINDS[kind].unit}


def entities_of(path: Path) -> dict[str, str]:
    """The key-value pairs of a BIDS file name.

    >>> entities_of(Path("sub-007_run-1_dwi.nii.gz"))
    {'sub': '007', 'run': '1'}
    """
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", path.name))


def participant_id(label: str) -> str:
    """The id of a person, however the prefix was typed. Leading zeros stay."""
    return "sub-" + re.sub(r"(?i)^sub-", "", label.strip())


def session_id(label: str) -> str:
    """The id of a session, however the prefix was typed."""
    return "ses-" + re.sub(r"(?i)^ses-", "", label.strip())


def person_of(label: str) -> str:
    """The participant id with which a scan's name begins."""
    return label.partition("_")[0]


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts ``ses-2`` before ``ses-10``."""
    parts: list[Any] = re.split(r"(\d+)", name)
    parts[1::2] = map(int, parts[1::2])
    return parts


def visit_order(session: str) -> tuple[int, list[str | int]]:
    """A sort key that puts ``ses-pre`` before ``ses-post``, and ``ses-2`` before ``ses-10``."""
    label = session.removeprefix("ses-").lower()
    ranks = (rank for rank, words in enumerate(_VISIT_WORDS) if re.fullmatch(words, label))
    # Numbered visits, and words that we do not know, come after a baseline and before a follow-up.
    return next(ranks, 2), natural_order(session)


def alteration_label(region: str, intensity: float) -> str:
    """A ``desc`` label.

    >>> alteration_label("e-cerebellum", 99), alteration_label("putamen", 2.5), alteration_label("putamen", -10)
    ('ecerebellum99', 'putamen2p5', 'putamenM10')
    """
    return re.sub("[^a-zA-Z0-9]", "", region) + f"{intensity:g}".replace(".", "p").replace("-", "M")


def file_label(text: str) -> str:
    """A user's text as part of a file name. Texts that differ keep labels that differ.

    >>> file_label("MSA-P"), file_label("a/b")
    ('MSA-P', 'a%2Fb')
    """
    return urllib.parse.quote(text[:60], safe="")


def study_folder(study: str, label: str | None) -> Path:
    return Path("group", f"{study}-{label}" if label else study)


def model_folder(*parts: str) -> Path:
    """Within a study's folder, as are the next three."""
    return Path("models", "-".join(parts))


def saliency_image(model: str, subject: str, method: str) -> Path:
    return Path("saliency", f"{model}_{subject}_{method}.nii.gz")


def region_image(region: str) -> Path:
    return Path("regions", f"{region}.nii.gz")


def case_image(label: str) -> Path:
    return Path("cases", f"{label}.nii.gz")


def view_script(label: str) -> Path:
    """What a page of a study's folder loads into its viewer."""
    return Path("slices", f"{label}.js")


def participant_report(participant: str) -> Path:
    return Path(f"{participant}.html")


def record_pattern(participant: str = "sub-*") -> str:
    return f"{participant}/log/*.json"


@dataclass(frozen=True)
class ScanName:
    """A scan, and the names of the files that are made from it."""

    stem: str
    """The entities that tell this scan from others, such as ``sub-01_ses-a_run-2``."""
    datatype: str
    """Its BIDS folder, such as ``dwi`` or ``anat``."""
    suffix: str = ""
    """Its BIDS suffix. If none is given, that is ``T1w`` in ``anat``, and otherwise the same as the datatype."""

    def __post_init__(self) -> None:
        if not self.suffix:
            object.__setattr__(self, "suffix", {"anat": "T1w"}.get(self.datatype, self.datatype))

    @classmethod
    def of(cls, path: Path, datatype: str, suffix: str = "") -> "ScanName":
        """The scan that a file with a BIDS name is, or was made from."""
        entities = entities_of(path)
        if "_UNIT1." in path.name:  # Its results are named as a T1w scan's, and the person may have one of those too.
            entities["acq"] = entities.get("acq", "") + "UNIT1"
        kept = (f"{key}-{entities[key]}" for key in _OF_A_SCAN if key in entities)
        return cls("_".join(kept), datatype, suffix)

    @classmethod
    def of_map(cls, path: Path, kind: str) -> "ScanName":
        """The scan that a kind of map with a BIDS name was made from."""
        return cls.of(path, KINDS[kind].datatype, KINDS[kind].scan_suffix)

    def __str__(self) -> str:
        return f"{self.stem}_{self.suffix}"

    def gives(self, kind: str) -> bool:
        """Whether a kind of map comes from such a scan."""
        return self.suffix == KINDS[kind].scan_suffix

    @property
    def participant(self) -> str:
        return person_of(self.stem)

    @property
    def session(self) -> str:
        """Such as ``ses-a``, or empty."""
        return next((part for part in self.stem.split("_") if part.startswith("ses-")), "")

    def file(self, suffix: str, extension: str = ".nii.gz", **entities: str | None) -> Path:
        stem, _, entities["chunk"] = self.stem.partition("_chunk-")
        parts = [stem, *(f"{key}-{entities[key]}" for key in _ORDER if entities.get(key)), suffix]
        return Path(self.participant, self.session, self.datatype, "_".join(parts) + extension)

    def map(self, name: str, *, standard: bool = False, desc: str | None = None) -> Path:
        """One of the maps that ``--map`` names, on the scan's grid or in the template's space."""
        kind = KINDS[name]
        entities = {"desc": desc, **kind.entities}
        if standard:
            entities.update(space=SPACE, res=kind.resolution)
        return self.file(kind.suffix, ".nii.gz", **entities)

    def box(self, suffix: str) -> Path:
        """The ``T1w`` image or its segmentation (``dseg``) around the hippocampi, after affine alignment alone."""
        return self.file(suffix, space=SPACE, res="1", desc="affine")

    def stats(self, desc: str) -> Path:
        return self.file("stats", ".tsv", desc=desc)

    @property
    def protocol(self) -> str:
        """The entities that tell one kind of acquisition from another, and not one visit or run."""
        return "_".join(part for part in self.stem.split("_") if not part.startswith(("sub-", "ses-", "run-")))

    def transform(self, *, to_template: bool) -> Path:
        if to_template:
            return self.file(f"from-{self.suffix}_to-{SPACE}_mode-image_xfm")
        return self.file(f"from-{SPACE}_to-{self.suffix}_mode-image_xfm")

    @property
    def reference(self) -> Path:
        if self.suffix == "dwi":
            return self.file("dwiref")
        return self.file(self.suffix, desc="preproc")

    @property
    def structures(self) -> Path:
        """The segmentation of the whole brain."""
        return self.file("dseg", desc="structures")

    @property
    def mask(self) -> Path:
        return self.file("mask", desc="brain")

    @property
    def unusual(self) -> Path:
        """The mask of the unusual tissue."""
        return self.file("mask", desc="unusual")

    @property
    def verdict(self) -> Path:
        """Whether the scan is unusual, and what was found."""
        return self.file("stats", ".json", desc="verdict")

    @property
    def atlas(self) -> Path:
        return self.file("dseg", desc="atlas")

    @property
    def aligned(self) -> Path:
        """The reference image in the template's space."""
        if self.suffix == "dwi":
            return self.file("dwiref", space=SPACE, res="3")
        return self.file(self.suffix, space=SPACE, res="1p5")

    @property
    def motion(self) -> Path:
        return self.file("timeseries", ".tsv", desc="motion")

    @property
    def record(self) -> Path:
        return Path(self.participant, "log", f"{self}.json")

    @property
    def origin(self) -> Path:
        """Which input the scan came from. The prefix keeps a search for BIDS sidecars from finding it."""
        return ORIGINS / f"origin_{self}.json"
