"""What BIDS says of a dataset's files: its description, and the tables and metadata that a scan inherits."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from bids_cnn.bids.files import read_json
from bids_cnn.bids.images import sidecar_of
from bids_cnn.bids.names import ScanName, entities_of
from bids_cnn.errors import DataError, InvalidBidsError, NoInputError

PEOPLE_FOLDERS = ("sub-*/", "subjects/sub-*/", "qsirecon-*/sub-*/", "derivatives/qsirecon-*/sub-*/")
"""Where BIDS, Clinica and QSIRecon keep a folder for each person."""


def stem_of(path: PurePath) -> str:
    """The name of the file at ``path``, without any of its extensions.

    >>> stem_of(Path("dwi/sub-01_dwi.nii.gz"))
    'sub-01_dwi'
    """
    return path.name.partition(".")[0]


def suffix_of(path: Path) -> str:
    """The BIDS suffix of the file at ``path``.

    >>> suffix_of(Path("fmap/sub-01_dir-PA_epi.nii.gz"))
    'epi'
    """
    return stem_of(path).rpartition("_")[2]


@dataclass(frozen=True)
class Scan:
    """The input of one scan's workflow."""

    name: ScanName
    files: dict[str, Path]
    """By role: ``image``, with ``bval`` and ``bvec`` for a diffusion series; or another tool's maps by name."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Its sidecar, with all that it inherits."""
    producer: str = ""
    """The tool that has already worked on the scan, if any."""
    fault: str = ""
    """What is known to be wrong before the image is read."""
    variant: str = ""
    """As in ``Provenance``."""
    merged: tuple["Scan", ...] = ()
    """Further series of the same acquisition."""
    reverse: "Scan | None" = None
    """An image with the opposite phase encoding, which gives the susceptibility field."""
    notes: tuple[str, ...] = ()
    """Sentences for its report on how it was put together."""
    root: Path | None = field(default=None, compare=False)
    """The dataset that it lies in."""
    original_image: Path | None = field(default=None, compare=False)
    """For a single file, the user's own path. It may hold a patient's name, so it is never written."""

    @property
    def series(self) -> tuple["Scan", ...]:
        """This series, and those that are merged into it."""
        return self, *self.merged

    def sources(self) -> list[Path]:
        """Every image and table that goes into it."""
        parts = list(self.series)
        if self.reverse:
            parts.append(self.reverse)
        return list(dict.fromkeys(path for part in parts for path in part.files.values()))

    @classmethod
    def at(cls, image: Path) -> "Scan":
        """Describe a scan that lies in no dataset.

        Args:
            image: A T1w or diffusion image with a BIDS name.

        Returns:
            The scan, with the tables and the sidecar that lie beside it.
        """
        image = image.absolute()
        files = {"image": image}
        name = ScanName.of(image, "anat")
        if suffix_of(image) == "dwi":
            name = ScanName.of(image, "dwi")
            files["bval"] = sidecar_of(image).with_suffix(".bval")
            files["bvec"] = sidecar_of(image).with_suffix(".bvec")
        return cls(name, files, Inheritance(image.parent).metadata(image, name.suffix))


def describe(root: Path, *, validate: bool = False) -> dict[str, Any]:
    """Read a dataset's description.

    Args:
        root: The dataset's folder.
        validate: Whether to refuse a description that is missing or lacks what BIDS requires.

    Returns:
        The content of ``dataset_description.json``, or nothing if that cannot be read.
    """
    if not root.is_dir():
        raise NoInputError(f"{root} is not a folder; in a container, check that it is mounted")
    try:
        description = read_json(root / "dataset_description.json")
    except DataError as error:
        if validate:
            raise InvalidBidsError(f"{error}, or pass --skip-bids-validation") from None
        return {}
    missing = sorted({"Name", "BIDSVersion"} - description.keys())
    if validate and missing:
        raise InvalidBidsError(f"{root}/dataset_description.json lacks {' and '.join(missing)}; add that")
    return description


class Inheritance:
    """BIDS's inheritance principle. pybids applies it to JSON only by indexing every sidecar in the dataset.

    Args:
        root: The dataset's folder.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, list[Path]] = {}

    def _listing(self, folder: Path) -> list[Path]:
        if folder not in self._listings:
            # The root has an entry for each person, and making a path of each would take most of the time.
            names = [name for name in os.listdir(self._root / folder) if name.find(".") > 0]  # noqa: PTH208
            self._listings[folder] = [self._root / folder / name for name in sorted(names)]
        return self._listings[folder]

    def files(self, image: Path, suffix: str, extension: str) -> list[Path]:
        """Find the files that apply to an image.

        Args:
            image: A file in the dataset.
            suffix: The BIDS suffix of the files, such as ``dwi``.
            extension: Theirs, such as ``.bval``.

        Returns:
            Their paths, the most specific last.
        """
        entities = entities_of(image).items()
        found = []
        for folder in reversed(image.relative_to(self._root).parents):
            named = [path for path in self._listing(folder) if path.name.rpartition("_")[2] == suffix + extension]
            applying = [path for path in named if entities_of(path).items() <= entities]
            found += sorted(applying, key=lambda path: len(entities_of(path)))
        return found

    def metadata(self, image: Path, suffix: str) -> dict[str, Any]:
        """Merge the sidecars that apply to an ``image`` with this BIDS ``suffix``. The more specific one wins."""
        paths = self.files(image, suffix, ".json")
        own = sidecar_of(image)
        if own not in paths and own.exists():
            paths.append(own)
        metadata: dict[str, Any] = {}
        for path in paths:
            metadata |= read_json(path)
        return metadata
