"""The contract between the studies, which say what to compute, and the engine, which says where."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from bids_cnn.engine.cache import Cache, Cached


class Job(Protocol):
    """A unit of work that can be pickled, and that stores its own result."""

    @property
    def seconds(self) -> float:
        """A rough estimate for one core, used for batching and for the time left."""

    @property
    def memory_mb(self) -> float:
        """A rough estimate of a worker's peak."""

    def run(self) -> Any:
        """Do the work."""


class LeftToOthers(Exception):  # noqa: N818
    """This task of a job array has done its share, and what comes next needs the others'."""


class Runner:
    """Runs jobs one after the other, in this process.

    Args:
        cache: Where finished work is recorded.
        shard: In a job array, this task's number from 1, and the number of tasks.
    """

    def __init__(self, cache: Cache, shard: tuple[int, int] | None = None) -> None:
        self.cache = cache
        self._shard = shard

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        """Run ``jobs``, which must not depend on each other, and return their results in order."""
        return [job.run() for job in jobs]

    def skip(self, seconds: float) -> None:
        """Note that so many ``seconds`` of the expected work were found done."""

    def complete(self, jobs: Iterable[Cached]) -> None:
        """Run the jobs that are not done. A task of a job array runs only its share.

        Args:
            jobs: Jobs that do not depend on each other. Those with the same key run once.

        Raises:
            LeftToOthers: If some are still to be done by the other tasks.
        """
        distinct = list({job.key: job for job in jobs}.values())
        own = distinct
        if self._shard:
            index, count = self._shard
            own = distinct[index - 1 :: count]
        missing = [job for job in own if not job.is_done()]
        self.skip(sum(job.seconds for job in distinct) - sum(job.seconds for job in missing))
        self.run(missing)
        if self._shard and not all(job.is_done() for job in distinct):
            raise LeftToOthers
