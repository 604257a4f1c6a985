"""Stop runs at random moments at both levels, and check that what is left and what follows are whole.

    python benchmarks/kills.py NEW_DIR            20 kills at each level, or as many as KILLS says
    python benchmarks/kills.py NEW_DIR SMALL_DIR  the disk fills 6 times at each level; SMALL_DIR is an empty file
                                                  system of about 400 MB, such as a tmpfs

Each stop hits a run that goes on from the last one's remains. A finished folder is compared, and then emptied.
"""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from timing import command, data_folder

RUNS = {
    "participant": "dwi-scanners --participant-label galan slab",
    "group": "md-like --study screen apmaps predict --target age --preset quick --epochs 1 "
    "--model linear --regions putamen",
}
READERS = {".gz": lambda path: gzip.decompress(path.read_bytes()), ".json": lambda path: json.loads(path.read_text())}
READERS[".npz"] = lambda path: ZipFile(path).testzip()


def results(folder: Path) -> dict[Path, bytes]:
    """Every visible table and image, unpacked. Reading proves that no file under its final name is cut short."""
    paths = [
        path
        for path in folder.rglob("*.*")
        if path.is_file()
        and not any(part.startswith(".") and part != ".store" for part in path.relative_to(folder).parts)
    ]
    read = {path.relative_to(folder): READERS.get(path.suffix, Path.read_bytes)(path) for path in paths}
    return {path: content for path, content in read.items() if path.suffix in (".tsv", ".gz")}


def killed(words: list, seconds: float) -> bool:
    process = subprocess.Popen(words, start_new_session=True, stderr=subprocess.DEVNULL)
    try:
        assert process.wait(seconds) == 0
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return process.returncode != 0


def ran_out_of_space(words: list, disk: Path, free: float) -> bool:
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, max(shutil.disk_usage(disk).free - int(free), 1))
    ended = subprocess.run(words, stderr=subprocess.PIPE, text=True)
    (disk / "ballast").unlink()
    assert ended.returncode in (0, 73, 74), ended.stderr
    assert "Traceback" not in ended.stderr, ended.stderr
    return ended.returncode != 0


def main(folder: Path, disk: Path | None = None) -> None:
    rng, wanted = np.random.default_rng(0), int(os.environ.get("KILLS", 6 if disk else 20))
    for level, run in RUNS.items():
        source, *options = run.split()
        seconds, _ = command(data_folder() / source, folder / f"{level}-calm", level, *options)
        expected, out, stops, finished = results(folder / f"{level}-calm"), (disk or folder) / level, 0, 0
        words = [sys.executable, "-m", "bids_cnn", data_folder() / source, out, level, *options]
        most = 1e8 if disk else seconds
        while stops < wanted or out.exists():
            allowed, fresh = rng.uniform(0.1, 1) * most, not out.exists()
            if stops == wanted:
                subprocess.run(words, stderr=subprocess.DEVNULL, check=True)
            elif ran_out_of_space(words, disk, allowed) if disk else killed(words, allowed):
                stops += 1
                assert results(out).items() <= expected.items(), "a stopped run left a wrong result"
                continue
            most = allowed if fresh else most  # A whole run needs no more than it has just had.
            assert results(out) == expected, "a resumed run differs from an undisturbed one"
            finished += 1
            shutil.rmtree(out)
        print(f"{level}: {stops} stops; {finished} finished runs, each with the same {len(expected)} files", flush=True)


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
