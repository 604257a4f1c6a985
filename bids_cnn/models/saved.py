"""Saved models: a JSON description and plain arrays, from which loading runs no code.

``formats.models`` has their schema. A ``NOTICE`` file has the licences of any shipped weights that a model holds.
"""

import dataclasses
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pydantic

from bids_cnn import __version__
from bids_cnn.bids.files import (
    Arrays,
    digest,
    read_arrays,
    read_json,
    require_file,
    write_arrays,
    write_json,
    write_text,
)
from bids_cnn.bids.producers import Provenance
from bids_cnn.errors import DataError, UsageError
from bids_cnn.formats.model_migrations import get_legacy_behavior, migrate_model, migrate_shared_arrays
from bids_cnn.formats.models import MODEL_FORMAT, LegacyBehavior, StoredModel, StoredTransform
from bids_cnn.models.interface import GivenFunction, Learner, Spec, Task, nested, part
from bids_cnn.models.learners import restore
from bids_cnn.models.notices import compose_notice
from bids_cnn.spatial.fingerprints import same_person
from bids_cnn.spatial.grids import Volume
from bids_cnn.spatial.transforms import Registration

_STORED_MODEL = pydantic.TypeAdapter(StoredModel)


def _members_of(arrays: Arrays) -> list[Arrays]:
    """The state of each learner among one fold's ``arrays``, in the order in which they were stored."""
    count = len({name.partition(".")[0] for name in arrays if name.startswith("member")})
    return [part(f"member{number}", arrays) for number in range(count)]


def _damaged(folder: Path) -> DataError:
    return DataError(f"{folder} is damaged: its files are not those that were saved. Copy it again")


def _read_model_arrays(path: Path) -> Arrays:
    require_file(path)
    try:
        return read_arrays(path)
    except (ValueError, EOFError, zipfile.BadZipFile):  # NumPy refuses pickled objects with a ValueError.
        raise _damaged(path.parent) from None


@dataclass(frozen=True)
class SavedModel:
    """A model's description. Its arrays stay on disk until they are asked for."""

    folder: Path
    study: str
    learner: str
    maps: dict[str, Provenance]
    """The kinds of map that it takes, in the order of its channels, and how they were made."""
    folds: int
    details: dict[str, Any]
    """The study's own: the region and change, or the scale."""
    precision: str = "float32"
    function: Path | GivenFunction | None = None
    """Where the user has the function of a network with layers of its own; never stored."""
    legacy: LegacyBehavior = dataclasses.field(default_factory=LegacyBehavior)
    source: Mapping[str, Any] = dataclasses.field(default_factory=lambda: {"format": MODEL_FORMAT}, compare=False)
    """The content of ``model.json`` before migration."""

    @property
    def map(self) -> str:
        """The first kind of map, whose fingerprints it holds."""
        return next(iter(self.maps))

    def arrays(self, fold: int) -> Arrays:
        """All that is stored for a fold, which is numbered from 0."""
        return _read_model_arrays(self.folder / f"fold-{fold}.npz")

    @property
    def shared(self) -> Arrays:
        """All that is stored once for all folds."""
        return migrate_shared_arrays(self.source, _read_model_arrays(self.folder / "shared.npz"))

    @property
    def bridges(self) -> dict[str, Registration | None]:
        """For each kind of map, the transform from its MNI space to the template's; None if they are the same."""
        shared = self.shared
        bridges: dict[str, Registration | None] = dict.fromkeys(self.maps)
        for kind in self.maps:
            stored = cast("StoredTransform", part(f"bridge-{kind}", shared))
            if stored:
                bridges[kind] = Registration(stored["matrix"], Volume(stored["warp"], stored["affine"]))
        return bridges

    def _architecture(self, state: Arrays) -> str:
        """A network's Keras configuration; empty for another learner, or where the user's function must build it."""
        for name, value in state.items():
            if not name.endswith("architecture"):
                continue
            architecture: str = value.item().decode()
            if not architecture and self.function is None:
                raise UsageError(
                    f"{self.folder} has layers of its own, and loading runs no code; add --model FILE.py:{self.learner}"
                )
            return architecture
        return ""

    def _spec(self, state: Arrays, task: Task) -> Spec:
        if "intercepts" in state:  # A network may have a ridge beside it.
            return Spec("linear", task)
        if self.learner == "region-median":
            return Spec(self.learner, task, regions=[self.shared["region"]])
        architecture = self._architecture(state)
        return Spec(self.learner, task, precision=self.precision, file=self.function, architecture=architecture)

    def learners(self, fold: int, task: Task) -> list[Learner]:
        """Restore one fold.

        Args:
            fold: Its number, from 0.
            task: What the learners were trained to do.

        Returns:
            Its learners, in the order in which they were saved.
        """
        return [restore(self._spec(state, task), state) for state in _members_of(self.arrays(fold))]

    def compare_provenance(self, kind: str, provenances: Iterable[Provenance]) -> list[str]:
        """Check that new maps were made as the model's were.

        Args:
            kind: One of the model's kinds of map.
            provenances: Those of the new maps.

        Returns:
            A caution for each other version of our preprocessing.

        Raises:
            DataError: If they differ in anything else.
        """
        trained = self.maps[kind]
        trained_version = trained.version or 1
        cautions = []
        for other in sorted(set(provenances), key=str):
            comparable = dataclasses.replace(other, version=trained.version)
            if self.legacy.ignores_variant and "distortion" not in other.variant:
                comparable = dataclasses.replace(comparable, variant="")
            if comparable != trained:
                raise DataError(
                    f"{self.folder} was trained on maps made by {trained}, and these were made by {other}; "
                    "make them the same way, or train a model on such maps"
                )
            if other.version and other.version != trained_version:
                cautions.append(
                    f"the maps were made by version {other.version} of the preprocessing, "
                    f"and the model's by version {trained_version}"
                )
        return cautions

    def has_seen(self, fingerprints: np.ndarray, people: Sequence[str]) -> np.ndarray:
        """Find the people whom each fold learnt from.

        Args:
            fingerprints: (maps, bytes).
            people: Whose each map is.

        Returns:
            (folds, maps): whether the fold saw this map, or another of the same person's.
        """
        seen = []
        for fold in range(self.folds):
            matches = same_person(fingerprints, self.arrays(fold)["fingerprints"]).any(axis=1)
            seen.append(np.isin(people, np.array(people)[matches]))
        return np.array(seen)


def mean_of_unseen(predictions: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Average each map's predictions over the folds that never saw the person.

    Args:
        predictions: (folds, maps, outputs).
        seen: (folds, maps), from ``has_seen``.

    Returns:
        (maps, outputs), with NaN where every fold saw them.
    """
    unseen = ~seen[..., None]
    totals = np.where(unseen, predictions, 0).sum(axis=0)
    counts = unseen.sum(axis=0)
    return totals / np.where(counts, counts, np.nan)


def _file_names(folds: int) -> list[str]:
    return [*(f"fold-{fold}.npz" for fold in range(folds)), "shared.npz"]


def save_model(
    model: SavedModel,
    states: Sequence[Sequence[Arrays]],
    seen: Sequence[np.ndarray],
    shared: Arrays,
    bridges: Mapping[str, Registration | None],
) -> None:
    """Write a model into its folder.

    Args:
        model: Its description.
        states: For each fold, the state of each of its learners.
        seen: For each fold, the fingerprints (maps, bytes) of the maps that it saw.
        shared: What all folds share.
        bridges: For each kind of map, the transform from its MNI space to the template's, or None.
    """
    shared = dict(shared)
    for kind in model.maps:
        bridge = bridges[kind]
        if bridge:
            transform: StoredTransform = {
                "matrix": bridge.matrix,
                "warp": bridge.warp.data,
                "affine": bridge.warp.affine,
            }
            shared.update(nested(f"bridge-{kind}", cast("Arrays", transform)))
    write_arrays(model.folder / "shared.npz", shared)

    for fold, (members, fingerprints) in enumerate(zip(states, seen, strict=True)):
        arrays = {}
        for number, state in enumerate(members):
            arrays.update(nested(f"member{number}", state))
        # Sorted, so that the order does not give away who is who.
        arrays["fingerprints"] = np.unique(fingerprints, axis=0)
        write_arrays(model.folder / f"fold-{fold}.npz", arrays)

    stored_arrays = [array for state in (shared, *chain.from_iterable(states)) for array in state.values()]
    if notice := compose_notice(stored_arrays):
        write_text(model.folder / "NOTICE", notice)

    stored: StoredModel = {
        "format": MODEL_FORMAT,
        "study": model.study,
        "learner": model.learner,
        "kinds": list(model.maps),
        "maps": {kind: provenance.to_stored() for kind, provenance in model.maps.items()},
        "folds": model.folds,
        "details": model.details,
        "precision": model.precision,
        "files": {name: digest(model.folder / name) for name in _file_names(model.folds)},
    }
    values = {"version": __version__, **stored}
    write_json(model.folder / "model.json", values | {"checksum": digest(values)})


def _read_description(folder: Path) -> dict[str, Any]:
    """Read ``model.json``, and verify its format number and its checksum."""
    if not (folder / "model.json").exists():
        raise DataError(f"{folder} is not a saved model: it has no model.json. Name a folder inside models/")
    values = read_json(folder / "model.json")
    stored_format = values.get("format")
    if isinstance(stored_format, int) and stored_format > MODEL_FORMAT:
        raise DataError(
            f"{folder} has model format {stored_format}, and this version reads up to {MODEL_FORMAT}; upgrade bids-cnn"
        )
    # The description is summed too, since a changed cut or region would go unnoticed otherwise.
    checksum = values.pop("checksum", None)
    if checksum != digest(values) or stored_format not in range(1, MODEL_FORMAT + 1):
        raise _damaged(folder)
    return values


def _open_model(folder: Path) -> SavedModel:
    source = _read_description(folder)
    try:
        stored = _STORED_MODEL.validate_python(migrate_model(source, lambda: _read_model_arrays(folder / "shared.npz")))
    except (AttributeError, KeyError, TypeError, pydantic.ValidationError):
        raise _damaged(folder) from None
    kinds, fold_count, checksums = stored["kinds"], stored["folds"], stored["files"]
    if fold_count < 1 or len(checksums) != fold_count + 1 or not kinds or set(kinds) != set(stored["maps"]):
        raise _damaged(folder)
    for name in _file_names(fold_count):
        if checksums.get(name) != digest(folder / name):
            raise _damaged(folder)
    return SavedModel(
        folder=folder,
        study=stored["study"],
        learner=stored["learner"],
        maps={kind: Provenance.from_stored(stored["maps"][kind]) for kind in kinds},
        folds=fold_count,
        details=stored["details"],
        precision=stored["precision"],
        legacy=get_legacy_behavior(source),
        source=source,
    )


def _model_folders(path: Path) -> list[Path]:
    """Those within a study's folder or its ``models``, or else the path itself.

    A folder of arrays that has lost its description counts too, so that it is refused and not passed over.
    """
    folders: set[Path] = set()
    for place in ("*", "models/*"):
        for name in ("model.json", "shared.npz"):
            folders.update(file.parent for file in path.glob(f"{place}/{name}"))
    return sorted(folders) or [path]


def open_models(paths: Sequence[Path]) -> list[SavedModel]:
    """Open and check models that are to be applied together.

    Args:
        paths: Each a model's folder. A study's folder, or its ``models``, stands for all the models in it.

    Returns:
        The models, of which none is damaged, and which all take the same input.
    """
    folders = []
    for path in paths:
        folders += _model_folders(path)
    models = [_open_model(folder) for folder in dict.fromkeys(folders)]

    by_input = defaultdict(list)
    for model in models:
        # Not the migrated target: predict models of different formats read their maps differently.
        details = model.source["details"]
        key = digest(model.study, model.maps, details.get("scale"), details.get("target"), model.bridges)
        by_input[key].append(model.folder.name)
    if len(by_input) != 1:
        listing = "; ".join(", ".join(names) for names in by_input.values())
        raise UsageError(
            f"Name models that take the same input, and apply others with another --label. These do not: {listing}"
        )
    return models
