"""Ending at once when nothing has changed since the same command last finished.

This goes by the files' sizes and times, as make and git do. If any differs, the run goes ahead, and what it
then computes again is decided by content.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bids_cnn.bids.files import digest
from bids_cnn.bids.names import ORIGINS, QUALITY_TABLE
from bids_cnn.bids.producers import files_under
from bids_cnn.bids.selection import Selection
from bids_cnn.cohort.pooling import home_of_tables
from bids_cnn.engine.cache import Cache
from bids_cnn.settings import Settings

log = logging.getLogger(__name__)

_DATA = (".nii", ".gz", ".bval", ".bvec", ".json", ".tsv", ".html")


def data_files(roots: Iterable[Path], settings: Settings) -> Iterator[Path]:
    """What a run can read or write for the selected people. A log that a user keeps there does not count."""
    selection = Selection(settings)
    files = (path for root in roots if root.is_dir() for path in files_under(root, selection))
    return (path for path in files if path.suffix in _DATA and path.name != "index.html")


def _named_files(settings: Settings) -> Iterator[Path]:
    yield from filter(None, (*settings.ratings, settings.scale, settings.hypothesis, settings.bids_filter_file))
    yield settings.bids_dir / ".bidsignore"
    yield from settings.bids_dir.glob("phenotype/*")
    for home in filter(None, map(home_of_tables, settings.derivatives)):
        yield from (*home.glob("*.tsv"), *home.glob("*.json"), *home.glob("sub-*/*_sessions.*"))
        yield from home.glob("phenotype/*")
    yield from (Path(name) for name in settings.regions if ".nii" in name)
    yield from (Path(name.rpartition(":")[0]) for name in settings.model if ":" in name)
    yield from (path for folder in settings.apply for path in folder.rglob("*"))


def _state(paths: Iterable[Path]) -> str:
    def stamp(path: Path) -> tuple[int, ...]:
        try:
            found = path.stat()
        except OSError:
            return ()
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns  # No copy or restore can keep the last.

    return digest({str(path): stamp(path) for path in paths})


def command_of(settings: Settings) -> str:
    """The settings that results depend on. All tasks of a job array have the same, as has the run that ends it."""
    return repr(dataclasses.replace(settings, nprocs=None, mem_mb=None, verbose=0, shard=None, work_dir=None))


def state_of_inputs(settings: Settings, inputs: Iterable[Path]) -> str:
    """A key for all that a command reads: the input datasets, the files that the settings name, and ``inputs``."""
    datasets = data_files((settings.bids_dir, *settings.derivatives), settings)
    package = (path for path in Path(__file__).parents[1].rglob("*.*") if "__pycache__" not in path.parts)
    return _state((*datasets, *_named_files(settings), *inputs, *package))


def unless_done(
    work: Callable[[Settings], None], settings: Settings, inputs: Iterable[Path], results: Callable[[], Iterable[Path]]
) -> None:
    """Do some work, unless it has ended well before and neither what it reads nor its results have changed.

    Args:
        work: One of the two levels.
        settings: What it is called with.
        inputs: The files that it reads besides the input datasets and those that the settings name.
        results: Lists the files that it has written.
    """
    if settings.dry_run or settings.shard:
        work(settings)
        return
    cache = Cache(settings.output_dir)
    command = f"{work.__qualname__} {command_of(settings)}"
    before = state_of_inputs(settings, inputs)

    def compute_key() -> str:
        # Another command may have withdrawn a scan, or left an incomplete study.
        return before + _state([*results(), *cache.root.glob(f"{ORIGINS}/*"), *cache.root.glob("group/*.incomplete")])

    if cache.is_done(command, compute_key()):
        log.info("Nothing has changed since this command last ran. Its results are in %s", cache.root)
        return
    work(settings)
    cache.record(command, compute_key(), [cache.root / QUALITY_TABLE])
