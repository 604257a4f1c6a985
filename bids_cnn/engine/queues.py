"""Running on a cluster's queue, through the nipype plugin that ``--use-plugin`` names."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from nipype import Node, Workflow
from nipype.pipeline import plugins
from nipype.pipeline.engine.utils import load_resultfile
from nipype.pipeline.plugins.base import GraphPluginBase, SGELikeBatchManagerBase

from bids_cnn.bids.files import read_text
from bids_cnn.engine.jobs import Job
from bids_cnn.engine.nodes import Step, add_node, run_graph
from bids_cnn.engine.slurm import SlurmPlugin
from bids_cnn.engine.workers import run_jobs
from bids_cnn.errors import InterruptedWorkError, UsageError

LOCAL_PLUGINS = ("Linear", "MultiProc", "LegacyMultiProc")
_SHELL_SAFE_PATH = re.compile(r"[\w/.,+=@:-]+")


class RunJobs(Step, function=run_jobs):
    """A batch of jobs as one node."""


def read_plugin(path: Path) -> tuple[str, dict[str, Any]]:
    """The name of the plugin that a YAML file chooses, and its arguments."""
    try:
        chosen = yaml.safe_load(read_text(path))
        name = chosen["plugin"]
        arguments = dict(chosen.get("plugin_args") or {})
        plugin = getattr(plugins, f"{name}Plugin")
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(
            f"{path} must be YAML that names a nipype plugin, such as 'plugin: SLURM', and its plugin_args"
        ) from None
    if issubclass(plugin, GraphPluginBase):
        raise UsageError(f"{path} names {name}, which does not wait for its jobs; name one that does, such as SLURM")
    return name, arguments


class Queue:
    """A cluster's queue.

    Args:
        plugin_file: A YAML file with ``plugin`` and ``plugin_args``.
        scratch: A folder that the cluster's nodes can see.
    """

    def __init__(self, plugin_file: Path, scratch: Path) -> None:
        os.environ.setdefault("LOGNAME", "bids-cnn")  # nipype's cluster plugins name their jobs by it.
        self.name, self.arguments = read_plugin(plugin_file)
        self._is_batch_plugin = issubclass(getattr(plugins, f"{self.name}Plugin"), SGELikeBatchManagerBase)
        if self._is_batch_plugin and self.name != "SLURM" and not _SHELL_SAFE_PATH.fullmatch(str(scratch)):
            raise UsageError(
                f"nipype's plugin {self.name} passes paths to a shell unquoted, so it cannot work in {scratch.parent}; "
                "give a --work-dir without spaces, quotes or other shell characters"
            )
        self._scratch = scratch

    def run_graph(self, workflow: Workflow, folder: Path, finished: Callable[[Node], None]) -> dict[str, Exception]:
        """Submit each node of a graph as a job, and wait for all.

        Args:
            workflow: The graph.
            folder: Where its nodes work. The cluster's nodes must see it.
            finished: Is called with each node that ends well.

        Returns:
            The errors of our steps, by the name of their workflow.
        """

        def notice(node: Node, status: str) -> None:
            if status == "end":
                finished(node)

        arguments = self.arguments | {"status_callback": notice}
        if self.name == "SLURM":
            return run_graph(workflow, folder, SlurmPlugin(arguments))
        try:
            return run_graph(workflow, folder, self.name, arguments)
        except (IndexError, ValueError, AttributeError) as error:  # nipype parses the job id without a status check.
            if not self._is_batch_plugin:
                raise
            raise UsageError(
                f"The scheduler of the plugin {self.name} gave no job id; check its plugin_args"
            ) from error
        except ImportError as error:
            raise UsageError(f"The plugin {self.name} cannot be used: {error}") from None
        except TypeError as error:  # nipype 1.11 trips over its own report of a lost job.
            raise InterruptedWorkError("A queued job was cancelled or lost. Run again to go on") from error

    def run(self, batches: Sequence[list[Job]], finished: Callable[[int], None]) -> list[list[Any]]:
        """Submit each batch as one job, and wait for all.

        Args:
            batches: Lists of jobs, each of which runs in order.
            finished: Is called with the index of each batch as it ends.

        Returns:
            The results of each batch's jobs.
        """
        workflow = Workflow("jobs")
        names = [f"batch{index}" for index in range(len(batches))]
        for name, jobs in zip(names, batches, strict=True):
            add_node(workflow, RunJobs, node_name=name, jobs=jobs)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            errors = self.run_graph(workflow, Path(folder), lambda node: finished(names.index(node.name)))
            for error in errors.values():
                raise error
            files = [Path(folder, "jobs", name, f"result_{name}.pklz") for name in names]
            return [load_resultfile(file).outputs.results for file in files]
