"""What every run at the group level does alike: gather a cohort, announce the work, and publish a folder."""

import itertools
import logging
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bids_cnn.bids.inventory import Inventory, take_inventory
from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import ScanName, natural_order, study_folder
from bids_cnn.bids.origins import mark_withdrawn
from bids_cnn.bids.output import lock_overview, write_settings
from bids_cnn.bids.publishing import archive_results, publishing
from bids_cnn.bids.records import Record, read_records, update_quality_table
from bids_cnn.bids.result_tables import write_table
from bids_cnn.bids.selection import Selection
from bids_cnn.bids.tables import Table, column_key, read_table
from bids_cnn.cohort.cohort import Cohort, Reader
from bids_cnn.cohort.covariates import CONFOUNDS, read_covariates, require_same_coding
from bids_cnn.cohort.diagnosis import read_diagnosis
from bids_cnn.cohort.gathering import gather
from bids_cnn.cohort.people import describe_people
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.cohort.rekeying import unify_pseudonyms
from bids_cnn.cohort.roles import role_of
from bids_cnn.cohort.sharing import SharedCohorts
from bids_cnn.cohort.sites import match_sites
from bids_cnn.engine.execution import Engine
from bids_cnn.engine.jobs import LeftToOthers
from bids_cnn.engine.resources import describe_device, granted_gpus, time_needed, worker_count
from bids_cnn.errors import DataError, NoInputError, some_of
from bids_cnn.kinds import title_of
from bids_cnn.models.interface import Spec
from bids_cnn.models.learners import CheckNetwork
from bids_cnn.reporting.folders import write_about
from bids_cnn.settings import Settings
from bids_cnn.spatial.coverage import QC

log = logging.getLogger(__name__)

_MOST_NAMED = 10


@dataclass
class GroupRun:
    """One run of some studies, with what they share."""

    settings: Settings
    engine: Engine
    phenotype: Phenotype
    given: Mapping[str, Inventory] | None = None
    """The maps of each kind, where a Python caller has given them in place of a dataset. No report is then drawn."""
    given_ratings: Sequence[Table] = ()
    """The tables that a Python caller has given in place of ``--ratings``."""
    shared: SharedCohorts | None = None
    """In a job array, where its tasks keep the cohorts that they all need."""
    faults: list[str] = field(default_factory=list)
    """What makes the run end with an error, once all else is done."""
    published: dict[str, Path] = field(default_factory=dict)
    """The folders that this run has finished, by study."""
    verdicts: dict[ScanName, Record] = field(default_factory=dict)
    """On each scan that a study has read."""
    cohorts: list[Cohort] = field(default_factory=list)
    """Those that the studies have gathered."""
    _inventories: dict[str, Inventory] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def say(self, text: str) -> None:
        """Print something once, however many studies come upon it."""
        if text not in self._said:
            self._said.add(text)
            log.info("%s", text)

    def add_fault(self, fault: str) -> None:
        """Have the run end with this error, once all else is done."""
        if fault not in self.faults:
            self.faults.append(fault)

    def rating_tables(self) -> list[Table]:
        """The tables that ``--ratings`` names."""
        return [*self.given_ratings, *map(read_table, self.settings.ratings)]

    def inventory(self, kind: str) -> Inventory:
        """The maps of one kind, and the scans that have none."""
        if kind in self._inventories:
            return self._inventories[kind]
        if self.given is None:
            inventory = take_inventory(self.settings, kind, self.phenotype.people)
        else:
            inventory = self.given.get(kind, Inventory())
        self._inventories[kind] = replace(inventory, maps=unify_pseudonyms(inventory.maps, self.settings.bids_dir))
        return self._inventories[kind]

    def _require_distinct_ids(self, found: Inventory) -> None:
        clashing = sorted(found.clashes.keys() - Selection(self.settings).excluded, key=natural_order)
        if clashing:
            first, second = found.clashes[clashing[0]]
            raise DataError(
                f"{first} and {second} have different heads under the same id: {some_of(clashing)}. To pool them, give "
                "one dataset's people other ids, or leave these ids out with --exclude"
            )

    def maps(self, kind: str) -> list[Map]:
        """Every finished map of a kind. Raises ``NoInputError`` if there is none."""
        found = self.inventory(kind)
        self._require_distinct_ids(found)
        if not any(one.path or one.fault or one.quality.faults for one in found.maps):
            examples = "".join(f"\n  {label} {why}" for label, why in list(found.left_out.items())[:_MOST_NAMED])
            message = f"There are no maps of {title_of(kind)} in MNI space; the participant level makes them{examples}"
            if found.changed:
                raise DataError(message)
            raise NoInputError(message)
        self.phenotype.require_spelt_as({one.name.participant for one in found.maps})
        return found.maps

    def shared_kinds(self, kinds: Sequence[str]) -> list[str]:
        """Those of these kinds of map that everyone has; or, if there is none, those that most people have."""
        seen = []
        people = {}
        for kind in kinds:
            self._require_distinct_ids(self.inventory(kind))
            files = {one.path: one.name.participant for one in self.inventory(kind).maps if one.path}
            if files not in seen:  # Another tool's modulated maps are its only grey matter maps too.
                people[kind] = len(set(files.values()))
            seen.append(files)
        most = max(people.values())
        if not most:
            return [kinds[0]]
        # A scan or two that failed should not cost everyone else a map.
        return [kind for kind, count in people.items() if count >= 0.9 * most]

    def _tell_of(self, cohort: Cohort) -> None:
        for note in cohort.notes:
            self.say(note)
        for label, reason in list(cohort.left_out.items())[:_MOST_NAMED]:
            self.say(f"Left out {label}: {reason}.")
        if len(cohort.left_out) > _MOST_NAMED:
            self.say(f"Left out {len(cohort.left_out) - _MOST_NAMED} more, whom the report names.")

    def _keep_verdicts(self, cohort: Cohort) -> None:
        """A scan that one of its maps shows to be unusable is so, whichever map was read last."""
        for one, quality in cohort.quality:
            known = self.verdicts.get(one.name, Record(one.name)).quality
            faults = tuple(dict.fromkeys(known.faults + quality.faults))
            self.verdicts[one.name] = Record(one.name, QC(known.measures | quality.measures, faults, quality.uncovered))

    def cohort(self, readers: Mapping[str, Reader], *, tables: Sequence[Table] = (), **options: Any) -> Cohort:
        """Read a map of each kind for everyone, and what the tables say of them.

        Args:
            readers: What the study takes from each kind of map.
            tables: They say more about the people than the dataset does.
            options: The keywords of ``gather``.

        Returns:
            The cohort. How it was chosen and read has been printed.
        """
        inventory = Inventory()
        for kind in readers:
            self.maps(kind)
            inventory += self.inventory(kind)
        phenotype = self.phenotype.with_tables(tables)

        def read(folder: Path) -> Cohort:
            return gather(inventory, self.settings, readers, folder, phenotype, **options)

        scratch = Path(tempfile.mkdtemp(dir=self.engine.scratch))
        if self.shared:
            cohort = self.shared.load(next(self._numbers), read, inventory, scratch)
        else:
            cohort = read(scratch)
        describe_people(cohort, phenotype, self.settings)
        for fault in cohort.unreadable:
            self.add_fault(fault)
        self._keep_verdicts(cohort)
        self._tell_of(cohort)
        self.cohorts.append(cohort)
        return cohort

    def add_covariates(
        self, cohort: Cohort, names: Sequence[str], levels: Mapping[str, Collection[str]] | None = None
    ) -> None:
        """Give new people a saved model's covariates, where their tables have them, in the model's own terms.

        Args:
            cohort: The new people.
            names: The model's covariates.
            levels: The model's categories for those that have any. Sites take the model's names, and codes that cannot
                be matched with the model's are refused.
        """
        readable = (*CONFOUNDS, *self.phenotype.columns)
        absent = [name for name in names if name not in cohort.covariates and name in readable]
        if absent:
            found = read_covariates(self.phenotype, cohort.maps, absent)
            for name in found.table.columns.intersection(absent):
                cohort.covariates[name] = found.table[name]
                cohort.sources[name] = found.sources[name]
        for name, known in (levels or {}).items():
            if name == "site":
                cohort.covariates[name] = match_sites(cohort.sites, known)
            elif name in cohort.covariates:
                self.require_same_coding(name, cohort.covariates[name], known)

    def require_same_coding(self, name: str, values: pd.Series, known: Collection[str]) -> None:
        """Refuse new people's ``values`` of a covariate or target unless they match a model's ``known`` categories."""
        vouched = any(role_of(column_key(asked)) == "sex" for asked in self.settings.covariates)
        require_same_coding(name, values, known, vouched=vouched)

    def only_controls(self) -> Callable[[ScanName], str]:
        """For ``cohort(unwanted=...)`` in a study that learns what is healthy."""
        diagnosis = read_diagnosis(self.phenotype, self.settings.diagnosis)
        diagnosis.require_clear()
        names = [one.name for found in self._inventories.values() for one in found.maps]
        groups = dict(zip(names, diagnosis.groups(self.phenotype, names), strict=True))

        def unwanted(name: ScanName) -> str:
            if diagnosis.is_control(groups.get(name)):
                return ""
            return "is not a control"

        return unwanted

    def write_quality(self) -> None:
        """Write every scan's row of ``quality.tsv``, with this run's verdict on those that it read."""
        if not (self.settings.dry_run or self.settings.shard) and self.given is None:
            output = self.settings.output_dir
            with lock_overview(output):
                update_quality_table(output, [*mark_withdrawn(output, read_records(output)), *self.verdicts.values()])

    def check_networks(self, specs: Sequence[Spec], shape: tuple[int, ...], outputs: int) -> None:
        self.engine.run([CheckNetwork(spec, shape, outputs) for spec in specs if spec.file])

    def announce(self, title: str, people: int, specs: Sequence[Spec], fits: str, seconds: float) -> None:
        time = time_needed(seconds, worker_count(self.settings, 1200, training=True))
        names = ", ".join(spec.name for spec in specs)
        # With a queue, the nodes that run the jobs choose their own devices.
        runs_networks_here = any(spec.is_network for spec in specs) and not self.engine.queue
        if runs_networks_here:
            self.say(f"Networks run with {describe_device()}.")
        if runs_networks_here and granted_gpus():  # The estimate is for CPU cores.
            log.info("%s: %d people; %s; %s fits.", title, people, names, fits)
        else:
            log.info("%s: %d people; %s; %s fits, about %s if none is stored.", title, people, names, fits, time)

    @contextmanager
    def results(self, name: str, about: Mapping[str, Any], report: Callable[[Path], None]) -> Iterator[Path]:
        """A folder for the results. Once filled it gets ``about`` and the report, and then its place."""
        self.engine.finish()
        if self.settings.shard:
            raise LeftToOthers
        folder = self.settings.output_dir / study_folder(name, self.settings.label)
        incomplete = folder.with_name(f"{folder.name}.incomplete")
        if folder.exists() and any(cohort.unreadable for cohort in self.cohorts):
            log.warning("Some maps could not be used, so the earlier results in %s stay as they are.", folder)
            folder = incomplete
        with publishing(folder) as draft:
            write_about(draft, about)
            described = about.get("cohort", {}).get("described")
            if described:
                write_table(draft / "groups_described.tsv", described)
            yield draft
            if self.given is None:
                write_settings(draft / "settings.toml", self.settings)
                report(draft)
        if folder != incomplete:
            archive_results(incomplete)
        self.published[name] = folder
        if self.given is None:
            log.info("Report: %s", folder / "report.html")
