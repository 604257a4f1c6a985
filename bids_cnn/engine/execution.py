"""The engine of a command: it batches jobs for local workers or a cluster's queue, and shows the progress."""

import dataclasses
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bids_cnn.engine.cache import Cache
from bids_cnn.engine.jobs import Job, Runner
from bids_cnn.engine.resources import granted_cpus, granted_gpus, thread_environment, worker_count
from bids_cnn.engine.scratch import open_scratch_directory
from bids_cnn.engine.workers import Workers
from bids_cnn.settings import Settings
from bids_cnn.threads import using_threads

_LOCAL_BATCH_SECONDS = 1.0
_QUEUED_BATCH_SECONDS = 600.0
_MOST_NODES = 2000  # nipype compares each new node with all the others.
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
_ROUNDING = 1e-6  # tqdm warns if a sum of shares passes the total.


def _batches(jobs: Sequence[Job], seconds: float) -> list[list[Job]]:
    """The jobs in their order, in groups that each take ``seconds`` or a little more."""
    batches: list[list[Job]] = []
    load = seconds
    for job in jobs:
        if load >= seconds:
            batches.append([])
            load = 0
        batches[-1].append(job)
        load += job.seconds
    return batches


def _seconds(jobs: Sequence[Job]) -> float:
    return sum(job.seconds for job in jobs)


def seconds_between_updates() -> float:
    """How often to draw a progress bar. A log file needs fewer lines than a terminal."""
    if os.isatty(2):
        return 0.2
    return 30


class Engine(Runner):
    """A ``Runner`` with workers, a progress bar and a scratch folder.

    Args:
        settings: The run's settings, which say what it may use.
        scratch: A folder for files that go when the run ends.
        training: Whether the jobs load TensorFlow, and may use a GPU.
    """

    def __init__(self, settings: Settings, scratch: Path, *, training: bool) -> None:
        super().__init__(Cache(settings.output_dir), settings.shard)
        self.scratch = scratch
        self.queue = None
        self._settings = settings
        self._training = training
        self._workers: Workers | None = None
        self._bar = tqdm(total=0, file=io.StringIO())
        if settings.use_plugin:
            from bids_cnn.engine.queues import Queue  # The group level otherwise need not load nipype.

            queue = Queue(settings.use_plugin, scratch)
            if queue.name in ("MultiProc", "LegacyMultiProc"):  # Our own workers do the same, and stay warm.
                nprocs = settings.nprocs or queue.arguments.get("n_procs")
                self._settings = dataclasses.replace(settings, nprocs=nprocs)
            else:
                self.queue = queue

    def expect(self, title: str, seconds: float) -> None:
        """Start a bar for work that will arrive in rounds.

        Args:
            title: What stands before the bar.
            seconds: The sum of the jobs' estimates.
        """
        self._bar.close()
        pause = seconds_between_updates()
        self._bar = tqdm(
            desc=title, total=seconds or 1, bar_format=_BAR_FORMAT, smoothing=0, mininterval=pause, miniters=0, delay=1
        )

    def _make_room(self, seconds: float) -> None:
        """Lengthen the bar, if more work has come than was expected."""
        self._bar.total = max(self._bar.total, self._bar.n + seconds + _ROUNDING)

    def skip(self, seconds: float) -> None:
        self._bar.total -= seconds
        self._make_room(0)

    def advance(self, seconds: float) -> None:
        """Move the bar on by so many of the expected ``seconds``, for work that was not given to ``run``."""
        self._make_room(seconds)
        self._bar.update(seconds)

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        if not jobs:
            return []
        seconds = _seconds(jobs)
        self._make_room(seconds)
        batch_seconds = _LOCAL_BATCH_SECONDS
        if self.queue:
            batch_seconds = _QUEUED_BATCH_SECONDS
        batches = _batches(jobs, max(batch_seconds, seconds / _MOST_NODES))
        # Taken now, since a job's estimate falls once it is done.
        estimates = [_seconds(batch) for batch in batches]

        def finished(index: int) -> None:
            self._bar.update(estimates[index])

        if len(batches) == 1 and not self.queue and not self._training:
            # A worker would take a fifth of a scan's time to start. TensorFlow's threads can be limited only in one.
            threads = self._settings.omp_nthreads
            cpus = self._settings.nprocs or granted_cpus()
            with threadpool_limits(threads), using_threads(cpus // threads):
                results = super().run(jobs)
            finished(0)
            return results
        executor = self.queue or self._local(max(job.memory_mb for job in jobs))
        return [result for results in executor.run(batches, finished) for result in results]

    def _local(self, job_mb: float) -> Workers:
        """The workers of the round before, unless they are too many for jobs of this size."""
        count = worker_count(self._settings, job_mb, training=self._training)
        if self._workers and self._workers.count > count:
            self._workers.close()
            self._workers = None
        if self._workers is None:
            gpus: tuple[str, ...] = ()
            if self._training:
                gpus = granted_gpus()
            self._workers = Workers(count, gpus)
        return self._workers

    def finish(self) -> None:
        """End the bar at 100%: the work may have been less than was expected."""
        self._bar.total = self._bar.n
        self._bar.close()

    def close(self) -> None:
        """End the bar and the workers."""
        self._bar.close()
        if self._workers:
            self._workers.close()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set some variables for a while. A Python caller's own work must not inherit our limits."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def uses_other_nodes(settings: Settings) -> bool:
    """Return whether ``--use-plugin`` sends jobs to other machines, which must see the scratch directory."""
    if not settings.use_plugin:
        return False
    from bids_cnn.engine.queues import LOCAL_PLUGINS, read_plugin

    return read_plugin(settings.use_plugin)[0] not in LOCAL_PLUGINS


@contextmanager
def engine(settings: Settings, *, training: bool = False) -> Iterator[Engine]:
    """Open an engine whose workers and scratch files go when it ends. Each run has its own, so runs never clash.

    Args:
        settings: The run's settings.
        training: Whether the jobs load TensorFlow, and may use a GPU.

    Yields:
        The engine.
    """
    with (
        _environment(thread_environment(settings.omp_nthreads)),
        open_scratch_directory(settings, shared=uses_other_nodes(settings)) as scratch,
        closing(Engine(settings, scratch, training=training)) as running,
    ):
        yield running
