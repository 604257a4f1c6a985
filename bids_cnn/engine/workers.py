"""Local workers that stay warm.

nipype's MultiProc starts new workers for each graph and polls them, so a study in rounds would load TensorFlow and
trace its networks again in every round.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import Any, NamedTuple

from bids_cnn.engine.jobs import Job
from bids_cnn.errors import InterruptedWorkError


def _start_worker(gpus: Sequence[str], started: Any) -> None:
    """Give a new worker the next GPU in turn. ``started`` is the shared count of workers."""
    with started.get_lock():
        if gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[started.value % len(gpus)]
        started.value += 1
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process hears Ctrl-C, and ends the workers.

    def leave_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


class Batch(NamedTuple):
    """What each job of a batch returned."""

    results: list[Any]


def run_jobs(jobs: list[Job]) -> Batch:
    """Run ``jobs`` one after the other, and return their results in order."""
    return Batch([job.run() for job in jobs])


class Workers:
    """A pool of processes.

    Args:
        count: How many.
        gpus: The GPUs that they take in turn, as ``CUDA_VISIBLE_DEVICES`` names them.
    """

    def __init__(self, count: int, gpus: Sequence[str] = ()) -> None:
        self.count = count
        # Spawned, since TensorFlow does not survive a fork.
        context = multiprocessing.get_context("spawn")
        started = context.Value("i", 0)
        self._pool = ProcessPoolExecutor(count, context, initializer=_start_worker, initargs=(gpus, started))

    def run(self, batches: Sequence[list[Job]], finished: Callable[[int], None]) -> list[list[Any]]:
        """Give each batch to a worker, and wait for all.

        Args:
            batches: Lists of jobs, each of which runs in order.
            finished: Is called with the index of each batch as it ends.

        Returns:
            The results of each batch's jobs.
        """
        try:
            futures = {self._pool.submit(run_jobs, batch): index for index, batch in enumerate(batches)}
            for future in as_completed(futures):
                future.result()
                finished(futures[future])
        except BrokenExecutor:
            raise InterruptedWorkError(
                "A worker was killed, most often for lack of memory. Run again to go on, with a lower --nprocs"
            ) from None
        return [future.result().results for future in futures]

    def close(self) -> None:
        """End the workers at once, whatever they are doing."""
        for worker in list(self._pool._processes.values()):  # Python 3.14 calls this kill_workers().
            worker.kill()
        self._pool.shutdown(cancel_futures=True)
