"""What a study is: it plans, runs, applies and reports itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import pandas as pd

from bids_cnn.bids.records import Record
from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.engine.jobs import Runner
from bids_cnn.models.saved import SavedModel
from bids_cnn.settings import Settings
from bids_cnn.studies.run import GroupRun


class ScanHook(Protocol):
    """What a study adds to each finished scan at the participant level: a frozen dataclass, keyed by its fields."""

    @property
    def datatype(self) -> str: ...

    def __call__(self, record: Record, output: Path) -> list[Path]:
        """Returns the files that it wrote."""


class Study[Plan](ABC):
    """An instance holds no state. To add a study, subclass this and name the class in ``studies.STUDIES``."""

    name: ClassVar[str]
    own_options: ClassVar[tuple[str, ...]] = ()
    """The settings that ask for this study."""
    options: ClassVar[tuple[str, ...]] = ("model", "preset", "folds", "epochs", "precision", "covariates")
    """The further settings that it uses, of those that some study does not."""
    options_when_applied: ClassVar[tuple[str, ...]] = ()
    other_folders: ClassVar[tuple[str, ...]] = ()
    """What it writes under ``group`` besides the folder of its own name."""

    def datatypes(self, settings: Settings) -> set[str]:  # noqa: ARG002
        """The scans that the participant level should process for it: ``dwi``, ``anat`` or both."""
        return {"dwi", "anat"}

    def scan_hooks(self, settings: Settings, datatypes: set[str]) -> list[ScanHook]:  # noqa: ARG002
        """What it adds to each finished scan, given the ``datatypes`` that the participant level has found."""
        return []

    @abstractmethod
    def plan(self, run: GroupRun) -> Plan:
        """Gather the cohort, check everything and announce the work. Raises ``NoInputError`` if it has no inputs."""

    def companions(self, plan: Plan) -> tuple[str, ...]:  # noqa: ARG002
        """The studies whose results it is compared with, and which run before it if they can."""
        return ()

    @abstractmethod
    def run(self, run: GroupRun, plan: Plan) -> None:
        """Do the planned work, and fill the folder of ``run.results``."""

    @abstractmethod
    def report(self, folder: Path) -> None:
        """Write ``report.html`` from the files of a finished folder alone."""

    @abstractmethod
    def readers(self, models: Sequence[SavedModel]) -> dict[str, Reader]:
        """What saved models need from each kind of map."""

    def needs_tensorflow(self, model: SavedModel) -> bool:  # noqa: ARG002
        """Return whether applying ``model`` may run TensorFlow, whose own threads rule out running jobs in threads."""
        return True

    def plan_applied(self, run: GroupRun, models: Sequence[SavedModel], cohort: Cohort) -> Any:  # noqa: ARG002
        """Read, check and return whatever else ``apply`` needs, such as the new people's ratings."""
        return None

    @abstractmethod
    def apply(
        self, models: Sequence[SavedModel], cohort: Cohort, plan: Any, runner: Runner, folder: Path | None = None
    ) -> pd.DataFrame:
        """Score new people.

        Args:
            models: Of this study, and taking the same input.
            cohort: A row for each scan, with the arrays that ``readers`` took.
            plan: What ``plan_applied`` returned.
            runner: For the jobs.
            folder: If one is given, whatever the report needs is written there.

        Returns:
            The rows of ``applied/predictions.tsv``.
        """

    def meanings(self, models: Sequence[SavedModel]) -> dict[str, str]:  # noqa: ARG002
        """Of those of ``apply``'s columns that are named after something of the models' own."""
        return {}

    @abstractmethod
    def report_applied(self, folder: Path) -> None:
        """Write ``report.html`` from the files that ``apply`` wrote."""
