"""What a study gives back: the tables and images of the command's folder of results, and the fitted model."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nibabel as nib
import pandas as pd

from bids_cnn.api.images import in_memory
from bids_cnn.api.running import TemporaryFolder
from bids_cnn.bids.names import ScanName, file_label, participant_id
from bids_cnn.bids.result_tables import read_results
from bids_cnn.errors import NoInputError, UsageError, some_of
from bids_cnn.reporting.folders import read_about
from bids_cnn.workflows.group import draw_report

if TYPE_CHECKING:
    from bids_cnn.api.models import Model

_BOOLEAN_COLUMNS = ("flagged", "control", "patient")
"""These may have no value at all, from which their dtype could be inferred."""


def require_new(folder: str | Path) -> Path:
    """A folder that holds nothing yet."""
    path = Path(folder).expanduser()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{folder} is not empty; name a new folder to save in")
    return path


def convert_boolean_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Give pandas' nullable boolean dtype to the columns of truth values with gaps, so that they can select rows."""
    names = [
        name
        for name, values in table.items()
        if values.isna().any()
        and (pd.api.types.infer_dtype(values) == "boolean" or (name in _BOOLEAN_COLUMNS and values.isna().all()))
    ]
    return table.astype(dict.fromkeys(names, "boolean"))


def in_given_order(table: pd.DataFrame, names: Sequence[ScanName]) -> pd.DataFrame:
    """A table whose rows, for each model, are in the order in which their maps were given."""
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        places.setdefault(str(name), place)
        places.setdefault(name.participant, place)
    column = next((name for name in ("scan", "participant_id") if name in table), None)
    if column is None:
        return table
    keys = pd.DataFrame({"model": 0, "place": table[column].map(places)})
    if "model" in table:
        keys["model"] = table["model"].factorize()[0]
    return table.loc[keys.sort_values(["model", "place"], kind="stable").index].reset_index(drop=True)


class Images(Mapping[str, nib.Nifti1Image]):
    """The images in a folder of results, by their paths without ``.nii.gz``. Each is read when it is asked for."""

    def __init__(self, folder: Path, home: TemporaryFolder) -> None:
        self._home = home
        paths = sorted(folder.rglob("*.nii.gz"))
        self._paths = {path.relative_to(folder).as_posix().removesuffix(".nii.gz"): path for path in paths}

    def __getitem__(self, name: str) -> nib.Nifti1Image:
        return in_memory(self._paths[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"Images({some_of(list(self), 20)})"


class Results:
    """A study's results. They lie in a temporary folder for as long as this object or its model exists.

    Attributes:
        tables: Each table that the command writes, by its name without ``.tsv``. Rows about people are in the order in
            which their maps were given.
        images: Each image that the command writes, by its path without ``.nii.gz``, as a nibabel image.
        about: What ``study.json`` holds.
        notes: The sentences that the command prints on how the cohort was chosen, and how its table was read.
        left_out: For each person or scan that was left out, why.
    """

    def __init__(
        self, folder: Path, study: str, home: TemporaryFolder, names: Sequence[ScanName], networks: Sequence[Any] = ()
    ) -> None:
        self._folder = folder
        self._study = study
        self._networks = networks
        self._home = home
        self.about: dict[str, Any] = read_about(folder)
        self.notes: list[str] = self.about.get("cohort", {}).get("notes", [])
        self.left_out: dict[str, str] = self.about.get("cohort", {}).get("left_out", {})
        self.images = Images(folder, home)
        self.tables = {
            path.stem: in_given_order(convert_boolean_columns(read_results(path)), names)
            for path in sorted(folder.glob("*.tsv"))
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}(tables: {', '.join(self.tables)}; {len(self.images)} images)"

    def z_map(self, person: str, kind: str | None = None) -> nib.Nifti1Image:
        """In a screen: how far each part of someone's map lies from the controls', in their standard deviations.

        Args:
            person: A participant id, or where they have several scans, the ``scan`` of one.
            kind: The kind of map, if the screen has several.

        Returns:
            An image in the template's space.
        """
        return self._image_of(person, kind, "z")

    def outline(self, person: str, kind: str | None = None) -> nib.Nifti1Image:
        """In a screen: the network's probability that each part of someone's map is changed, negative for a decrease.

        Args:
            person: As for ``z_map``.
            kind: As for ``z_map``.

        Returns:
            An image in the template's space.
        """
        return self._image_of(person, kind, "outline")

    def saliency(self, *words: str) -> nib.Nifti1Image:
        """Which voxels a learner relied on.

        Args:
            words: Where there are several such images, the parts of one's name that tell it from the others: the
                learner, the region, class or criterion, or the method.

        Returns:
            An image in the template's space.
        """
        names = [name for name in self.images if name.startswith("saliency/")]
        for word in words:
            names = [name for name in names if f"_{file_label(word)}_" in f"{name}_".replace("/", "_")]
        return self._only(names, "saliency images")

    def _only(self, names: Sequence[str], what: str) -> nib.Nifti1Image:
        """The one image that fits a request."""
        if len(names) == 1:
            return self.images[names[0]]
        if names:
            raise UsageError(f"There are several {what}, so say which: {some_of(names, 12)}")
        raise UsageError(f"There are no such {what}; the images are {some_of(list(self.images), 12) or 'none'}")

    def _image_of(self, person: str, kind: str | None, ending: str) -> nib.Nifti1Image:
        ending = "_".join(filter(None, [kind, ending]))
        names = [name for name in self.images if name.startswith(f"maps/{participant_id(person)}_")]
        return self._only([name for name in names if name.endswith(f"_{ending}")], "maps")

    @cached_property
    def model(self) -> "Model":
        """The fitted model, or all of them if the study fitted several."""
        from bids_cnn.api.models import Model, load_model  # A model's results are a ``Results`` in turn.

        if not any(self._folder.glob("models/*")):
            if self.about.get("unsaved"):
                raise NoInputError("The model rests so much on one person that it would give their map away")
            raise NoInputError("This study saved no model")
        return Model(load_model(self._folder).saved, self._networks, self._home)

    def save(self, folder: str | Path) -> Path:
        """Write the folder that the command would, with its report. Its tables name the participants.

        Args:
            folder: A new or empty one.

        Returns:
            The path of ``report.html``.
        """
        path = require_new(folder)
        shutil.copytree(self._folder, path, dirs_exist_ok=True)
        draw_report(path, self._study)
        return path / "report.html"
