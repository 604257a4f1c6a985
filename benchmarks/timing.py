"""Timing and memory, measured alike for every benchmark."""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil


def data_folder() -> Path:
    return Path(os.environ["BIDS_CNN_DATA"]).resolve()


def side_by_side(contestants: dict[str, Callable[[], object]], repeats: int, warm_up: int = 1) -> dict[str, float]:
    """Each one's median time in seconds. They take turns, so that a busy moment slows all of them."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(warm_up + repeats):
        for name, call in contestants.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own[warm_up:]) for name, own in times.items()}


def report(title: str, seconds: dict[str, float]) -> None:
    """Print each time, and for ours (named ``bids-cnn ...``) the speed-up over the fastest peer."""
    fastest = min(time for name, time in seconds.items() if not name.startswith("bids-cnn"))
    print(f"\n{title}")
    for name, time_taken in seconds.items():
        print(
            f"  {name:34}{time_taken:9.3f} s" + f"  {fastest / time_taken:5.1f}x" * name.startswith("bids-cnn"),
            flush=True,
        )


def command(*words: object, **options) -> tuple[float, list[float]]:
    """Run bids-cnn. Returns its time, and the GB that all its processes held (proportional set size) as it ran."""
    start, memory = time.perf_counter(), [0.0]
    process = psutil.Popen([sys.executable, "-m", "bids_cnn", *map(str, words)], **options)
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.02 if len(memory) < 10 else 0.5):
            with suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                memory.append(sum(one.memory_full_info().pss for one in family) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    status = process.wait()
    ended.set()
    if status:
        raise SystemExit(f"bids-cnn {' '.join(map(str, words))} ended with status {status}")
    return time.perf_counter() - start, memory


def run_parts(*parts: Callable[[Path], None]) -> None:
    """The command line of a benchmark: a folder, and then the names of some of its parts, or none for all."""
    (folder := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    for part in parts:
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            print(f"\n{part.__doc__}", flush=True)
            part(folder)
