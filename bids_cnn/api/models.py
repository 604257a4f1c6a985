"""Saved models, applied to new people."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.api.matching import Maps, People, by_kind, match
from bids_cnn.api.results import Results, in_given_order, require_new
from bids_cnn.api.running import TemporaryFolder, check_cohort, given_run, jobs_in_threads, settings_of
from bids_cnn.bids.names import ScanName, model_folder
from bids_cnn.errors import DataError
from bids_cnn.models.saved import SavedModel, open_models
from bids_cnn.studies import load_study
from bids_cnn.studies.applying import Application, plan_application


@dataclass(frozen=True)
class Model:
    """One saved model, or several that take the same maps. ``load_model`` and a study's results give one."""

    saved: Sequence[SavedModel]
    networks: Sequence[str | Callable[..., Any]] = ()
    """The functions that build those of its networks that have layers of their own."""
    home: TemporaryFolder | None = field(default=None, repr=False)

    @contextmanager
    def _planned(
        self, maps: Maps, people: People | None, options: dict[str, Any], home: TemporaryFolder
    ) -> Iterator[tuple[Application, list[ScanName]]]:
        first = self.saved[0]
        study = load_study(first.study)
        allowed = ("model", "covariates", *study.options_when_applied)
        settings = settings_of(home.path, {"model": self.networks, **options}, allowed)
        given = by_kind(maps, first.map)
        if given.keys() != first.maps.keys():
            raise DataError(f"This needs the maps {', '.join(first.maps)}; give a dictionary with a list of each")
        matched = match({kind: given[kind] for kind in first.maps}, people, repeats=True)
        sharing: AbstractContextManager[None] = nullcontext()
        if not any(map(study.needs_tensorflow, self.saved)):
            sharing = jobs_in_threads()
        with sharing, given_run(matched, settings, options.get("ratings"), first.maps) as run:
            application = plan_application(run, self.saved)
            check_cohort(run, matched)
            yield application, [one.name for one in matched.maps[first.map]]

    def predict(self, maps: Maps, people: People | None = None, **options: Any) -> pd.DataFrame:
        """Score new people. Arrays, and images that come from no dataset, are taken to be made as the model's were.

        Args:
            maps: Their maps. A model of several kinds takes a dictionary with those of each.
            people: Their table, from which a model reads its covariates, and who is a control.
            options: Those of ``--apply``, such as ``diagnosis``, ``covariates``, ``ratings`` and ``include``.

        Returns:
            The rows of ``applied/predictions.tsv``, in the order of the maps.
        """
        with self._planned(maps, people, options, TemporaryFolder()) as (application, names):
            return in_given_order(application.predict(), names)

    def apply(self, maps: Maps, people: People | None = None, **options: Any) -> Results:
        """Score new people, and get all that ``--apply`` writes.

        Args:
            maps: As for ``predict``.
            people: As for ``predict``.
            options: As for ``predict``.

        Returns:
            The tables and images of the folder ``applied``.
        """
        home = TemporaryFolder()
        with self._planned(maps, people, options, home) as (application, names):
            application.publish()
        return Results(application.run.published["applied"], "applied", home, names)

    def save(self, folder: str | Path) -> None:
        """Write the model where ``load_model`` and ``--apply`` can read it.

        Args:
            folder: A new or empty one.
        """
        path = require_new(folder)
        for model in self.saved:
            shutil.copytree(model.folder, path / model_folder(model.folder.name))


def load_model(*folders: str | Path, network: str | Callable[..., Any] | None = None) -> Model:
    """Open one saved model, or several that are to be applied together.

    Args:
        folders: Models' folders, or a study's folder for all of its models.
        network: For a network with layers of its own, the function that builds it, or ``"FILE.py:FUNCTION"``.

    Returns:
        The model.
    """
    saved = open_models([Path(folder).expanduser().absolute() for folder in folders])
    if network is None:
        return Model(saved)
    return Model(saved, [network])
