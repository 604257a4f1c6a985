"""The processors and memory granted to this run, which may be less than the machine has."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import joblib

from bids_cnn.settings import Settings

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_GPU_DRIVER = Path("/dev/nvidiactl")
_MOST_WORKERS_ON_A_GPU = 4
_GPU_PROBES = {
    "TensorFlow": """import tensorflow as tf
for gpu in tf.config.list_physical_devices("GPU"):
    print("GPU:", tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name))""",
    "JAX": """import jax
for device in jax.devices():
    if device.platform == "gpu":
        print("GPU:", device.device_kind)""",
}
_OVERHEAD_SECONDS = 6
_BYTES_PER_MB = 2**20


def granted_cpus() -> int:
    """The number of processors to use. joblib reads the affinity mask and the cgroup quota; SLURM need set neither."""
    count = int(joblib.cpu_count())
    stated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    if stated:
        return min(count, int(stated))
    return count


def _cgroup_limits() -> Iterator[Path]:
    """Where a memory limit may stand, in cgroups 1 and 2. A container's is at the top, and a SLURM job's deep down."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        own = Path(line.partition(":/")[2])
        for folder in (own, *own.parents):
            yield _CGROUPS / folder / "memory.max"
            yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def granted_memory_mb() -> int:
    """The least of the machine's memory, the cgroups' limits and SLURM's, in MB."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // _BYTES_PER_MB]
    for path in _cgroup_limits():
        if not path.exists():
            continue
        text = path.read_text().strip()
        if text.isdigit():
            limits.append(int(text) // _BYTES_PER_MB)
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", 0)))
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * granted_cpus())
    return min(limit for limit in limits if limit)


def _get_backend_name() -> str:
    if os.environ.get("KERAS_BACKEND") == "jax":
        return "JAX"
    return "TensorFlow"


@cache
def list_gpu_names() -> tuple[str, ...]:
    """Return the model name of each GPU that the Keras backend can use, without importing it in this process."""
    if not _GPU_DRIVER.exists():
        return ()
    probe = [sys.executable, "-c", _GPU_PROBES[_get_backend_name()]]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    lines = subprocess.run(probe, capture_output=True, text=True, env=environment).stdout.splitlines()
    return tuple(line.removeprefix("GPU: ") for line in lines if line.startswith("GPU: "))


def describe_device() -> str:
    """Return the Keras backend and the devices on which this node runs networks, such as ``JAX on the CPU``."""
    return f"{_get_backend_name()} on {', '.join(list_gpu_names()) or 'the CPU'}"


def granted_gpus() -> tuple[str, ...]:
    """The GPUs that the Keras backend can use, as ``CUDA_VISIBLE_DEVICES`` names them. A node may have others."""
    count = len(list_gpu_names())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible:
        return tuple(visible.split(",")[:count])
    return tuple(str(index) for index in range(count))


def worker_count(settings: Settings, job_mb: float, *, training: bool = False) -> int:
    """Decide how many workers to start.

    Args:
        settings: The run's settings, whose ``nprocs`` and ``mem_mb`` take the place of what is granted.
        job_mb: The peak memory of one worker, in MB.
        training: Whether the workers share the GPUs, if there are any.

    Returns:
        As many as the processors, the memory and the GPUs allow, and at least 1.
    """
    cpus = settings.nprocs or granted_cpus()
    memory_mb = settings.mem_mb or granted_memory_mb()
    limits = [cpus // settings.omp_nthreads, int(memory_mb // job_mb)]
    if training and granted_gpus():
        limits.append(_MOST_WORKERS_ON_A_GPU * len(granted_gpus()))
    return max(1, min(limits))


def thread_environment(threads: int) -> dict[str, str]:
    """The variables that limit each numerical library to so many ``threads``, if they are set before it loads.

    Rounding depends on these, so they are fixed.
    """
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"]
    if not _GPU_DRIVER.exists():  # JAX's limit also applies to the threads that compile for a GPU and feed it.
        names.append("PJRT_NPROC")
    return dict.fromkeys(names, str(threads)) | {"TF_NUM_INTEROP_THREADS": "1"}


def time_needed(seconds: float, workers: int) -> str:
    """Say roughly how long some work takes, starting and reporting included.

    Args:
        seconds: The work of one core.
        workers: How many share it.

    Returns:
        A number with its unit.

    >>> time_needed(42, 1), time_needed(800, 2), time_needed(30000, 1)
    ('48 s', '7 min', '8 h')
    """
    seconds = _OVERHEAD_SECONDS + seconds / workers
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h"
