"""A run of the group level on maps and tables that a Python caller has given."""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from bids_cnn.api.matching import Matched, People, as_table
from bids_cnn.bids.inventory import Inventory
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import CACHE
from bids_cnn.bids.producers import Provenance
from bids_cnn.bids.selection import Selection
from bids_cnn.cli.arguments import read_options
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.engine.execution import Engine
from bids_cnn.engine.jobs import Job
from bids_cnn.engine.resources import granted_cpus
from bids_cnn.errors import DataError, UsageError, nearest, some_of
from bids_cnn.settings import Settings
from bids_cnn.spatial.grids import SPACE
from bids_cnn.studies.run import GroupRun
from bids_cnn.threads import map_parts, using_threads

OF_EVERY_STUDY = (
    *("diagnosis", "family", "random_seed"),
    *("participant_label", "session_label", "bids_filter_file", "exclude", "include"),
)
"""The options that say who is studied."""


class TemporaryFolder:
    """A folder that lasts for as long as anything refers to this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="bids-cnn-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class _InThisProcess(Engine):
    """An engine without workers, which could not be sent a function from a notebook, and without a progress bar."""

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        return map_parts(lambda job: job.run(), jobs)

    def expect(self, title: str, seconds: float) -> None:
        pass


@contextmanager
def jobs_in_threads() -> Iterator[None]:
    """Let a run's jobs share the processors. This is for jobs without TensorFlow, which has threads of its own."""
    with threadpool_limits(1, "blas"), using_threads(granted_cpus()):
        yield


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def settings_of(folder: Path, options: Mapping[str, Any], allowed: Collection[str]) -> Settings:
    """The settings for keyword arguments, checked as the command checks its flags.

    Args:
        folder: The output folder.
        options: By the names of ``Settings``. ``model`` may hold functions. ``ratings`` is left to ``given_run``.
        allowed: The names that may be given, besides those that say who is studied.

    Returns:
        The settings.
    """
    known = [*allowed, *OF_EVERY_STUDY, "map"]
    for name, value in options.items():
        if name not in known and value is not None:
            raise UsageError(f"'{name}' is no option here; did you mean '{nearest(name, known)}'?")
    models = []
    for model in _as_list(options.get("model")):
        if callable(model):
            models.append(model)
        else:
            models += read_options({"model": model})["model"]
    plain = {name: value for name, value in options.items() if name not in ("model", "ratings")}
    return Settings(folder, folder, model=tuple(models), **read_options(plain))


def _trusted_alike(maps: Sequence[Map], provenance: Provenance | None) -> list[Map]:
    """Maps that nothing describes are taken to be made as a saved model's were, or as the others in our space."""
    if provenance is None:
        described = (one.provenance for one in maps if not one.on_trust and one.provenance.space == SPACE)
        provenance = next(described, None)
    alike = []
    for one in maps:
        if one.on_trust and provenance:
            alike.append(replace(one, provenance=provenance))
        else:
            alike.append(one)
    return alike


@contextmanager
def given_run(
    matched: Matched,
    settings: Settings,
    ratings: People | Sequence[People] | None = None,
    provenance: Mapping[str, Provenance] | None = None,
) -> Iterator[GroupRun]:
    """A run that the studies can plan and carry out as they do the command's. Only its results outlast it.

    Args:
        matched: The maps and the table of people.
        settings: From ``settings_of``.
        ratings: The tables that ``--ratings`` would name.
        provenance: For each kind of map, how those were made that a saved model learnt from.

    Yields:
        The run.
    """
    selection = Selection(settings)
    inventories = {}
    for kind, maps in matched.maps.items():
        selected = [one for one in maps if selection.admits(one.name)]
        inventories[kind] = Inventory(_trusted_alike(selected, (provenance or {}).get(kind)))
    tables = [as_table(table, "ratings") for table in _as_list(ratings)]
    with tempfile.TemporaryDirectory(dir=settings.output_dir, ignore_cleanup_errors=True) as scratch:
        engine = _InThisProcess(settings, Path(scratch), training=False)
        try:
            yield GroupRun(settings, engine, Phenotype(matched.table), inventories, tables)
        finally:
            shutil.rmtree(settings.output_dir / CACHE, ignore_errors=True)


def require_readable(run: GroupRun) -> None:
    """Raise ``DataError`` with the cause for each map that could not be read."""
    if run.faults:
        raise DataError("\n".join(run.faults)) from None


def check_cohort(run: GroupRun, matched: Matched) -> None:
    """Before any training: refuse maps that cannot be read, and warn of those that are left out."""
    require_readable(run)
    cohort = run.cohorts[0]
    given = {one.name.participant for maps in matched.maps.values() for one in maps}
    listed = {row.participant for row in matched.table.rows}
    left_out = [
        f"{label} {reason}"
        for label, reason in cohort.left_out.items()
        if label.partition("_")[0] in given and reason not in ("excluded by request", "is not a control")
    ]
    if left_out and matched.by_order and cohort.unit == "scan":  # The caller will match the rows by their order too.
        raise DataError(f"Some maps are not usable: {some_of(left_out)}")
    if left_out:
        warnings.warn(f"Left out: {some_of(left_out)}", stacklevel=4)
    if listed and given - listed:
        warnings.warn(f"The table has no row for {some_of(sorted(given - listed))}", stacklevel=4)
