"""A nipype plugin for SLURM that passes no path through a shell, and reports why ``sbatch`` refuses a job.

It takes the ``plugin_args`` of nipype's own, which builds a shell command and a Python script from unquoted paths.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from nipype import Node
from nipype.pipeline.plugins.base import DistributedPluginBase
from nipype.utils.filemanip import savepkl

from bids_cnn.bids.files import read_text, write_bytes
from bids_cnn.errors import UsageError

_RUN_NODE = "import sys, bids_cnn.engine; from nipype.utils.filemanip import loadpkl; loadpkl(sys.argv[1]).run()"
_UNKNOWN_JOB = "Invalid job id"
_MAX_SQUEUE_FAILURE_SECONDS = 600


def _run_command(arguments: list[str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise UsageError(f"The plugin SLURM needs the command {arguments[0]}, which is not on PATH") from None


def _format_log_pattern(directory: Path) -> str:
    """Return sbatch's file name pattern for a log in ``directory``. The pattern language cannot quote a backslash."""
    if "\\" in str(directory):
        return os.devnull
    return str(directory).replace("%", "%%") + "/slurm-%j.out"


class SlurmPlugin(DistributedPluginBase):
    """Submit each node with ``sbatch``, and poll it with ``squeue``."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args=plugin_args)
        self._template = plugin_args.get("template", "#!/bin/bash")
        if os.path.isfile(self._template):  # noqa: PTH113 (the template may be a script, too long for a file name)
            self._template = read_text(Path(self._template))
        try:
            self._sbatch_arguments = shlex.split(os.path.expandvars(plugin_args.get("sbatch_args") or ""))
        except (ValueError, TypeError) as error:
            raise UsageError(f"sbatch_args must be one line of options for sbatch: {error}") from None
        self._status_files: dict[int, Path] = {}
        self._last_squeue_answer = time.monotonic()

    def _call_sbatch(self, arguments: list[str]) -> int:
        """Submit a job, with retries, and return its id."""
        pattern = self.plugin_args.get("jobid_re", r"Submitted batch job (\d+)")
        for attempt in range(self.plugin_args.get("max_tries", 2) + 1):
            if attempt:
                time.sleep(self.plugin_args.get("retry_timeout", 2))
            process = _run_command(["sbatch", *arguments])
            if process.returncode == 0:
                break
        match = re.search(pattern, process.stdout, re.MULTILINE)
        if process.returncode or not match:
            message = (process.stderr + process.stdout).strip()
            raise UsageError(f"sbatch gave no job id, and ended with status {process.returncode}: {message}")
        return int(match[1])

    def _submit_job(self, node: Node, updatehash: bool = False) -> int:  # noqa: ARG002
        directory = Path(node.base_dir, "batch")
        directory.mkdir(exist_ok=True)
        node_file, script_file, status_file = (directory / f"{node.fullname}.{end}" for end in ("pklz", "sh", "status"))
        savepkl(str(node_file), node)
        command = shlex.join([sys.executable, "-c", _RUN_NODE, str(node_file)])
        lines = [
            self._template.rstrip("\n"),
            f"status=0; {command} || status=$?",
            f"echo $status > {shlex.quote(str(status_file))}",
            "exit $status\n",
        ]
        write_bytes(script_file, os.fsencode("\n".join(lines)))
        job_name = ".".join(reversed(node.fullname.split(".")))
        defaults = [f"--job-name={job_name}", f"--output={_format_log_pattern(directory)}"]
        job_id = self._call_sbatch([*defaults, *self._sbatch_arguments, str(script_file)])
        self._status_files[job_id] = status_file
        return job_id

    def _is_queued(self, job_id: int) -> bool:
        """Return whether the job is pending or running. A failing ``squeue`` says nothing about that, for a while."""
        process = _run_command(["squeue", "-j", str(job_id)])
        if process.returncode and _UNKNOWN_JOB not in process.stderr:
            return time.monotonic() - self._last_squeue_answer < _MAX_SQUEUE_FAILURE_SECONDS
        self._last_squeue_answer = time.monotonic()
        return str(job_id) in process.stdout

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        if self._is_queued(taskid):
            return None
        status_file = self._status_files[taskid]
        # A network file system may show the file only after the job has left the queue.
        deadline = time.monotonic() + float(self._config["execution"]["job_finished_timeout"])
        while not status_file.exists() and time.monotonic() < deadline:
            time.sleep(0.5)
        if status_file.exists() and status_file.read_text().strip() == "0":
            return {"result": None, "traceback": None}
        return {"result": None, "traceback": [f"The SLURM job {taskid} failed or was cancelled."]}

    def _clear_task(self, taskid: int) -> None:
        del self._status_files[taskid]

    def run(self, graph: Any, config: dict[str, Any], updatehash: bool = False) -> None:
        """Run ``graph``. Jobs that are still queued on an error or an interrupt are cancelled."""
        try:
            super().run(graph, config, updatehash)
        finally:
            if self._status_files:
                with suppress(UsageError):
                    _run_command(["scancel", *map(str, self._status_files)])
