"""Typed Python functions as nipype interfaces, and running a graph of them."""

import inspect
import logging
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from nipype import Node, Workflow
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    File,
    InputMultiObject,
    SimpleInterface,
    TraitedSpec,
    isdefined,
    traits,
)
from nipype.pipeline.plugins.base import PluginBase

from bids_cnn import errors
from bids_cnn.bids.files import read_json, write_json
from bids_cnn.threads import WORKING_DIRECTORY_LOCK

_ERROR = "error.json"
_INTERRUPT_IN_TRACEBACK = re.compile(r"^KeyboardInterrupt\b", re.MULTILINE)
_FILES = (Path, Path | None)


def _port(annotation: object, **options: bool) -> Any:
    """The nipype trait for a parameter or a result with a type annotation."""
    if annotation == list[Path]:
        return InputMultiObject(File(exists=True, resolve=True), **options)
    if annotation in _FILES:
        return File(exists=True, resolve=True, **options)
    return traits.Any(**options)


def _add_spec(step: type, name: str, base: type, ports: dict[str, Any]) -> None:
    """Give an interface its class of inputs or outputs, under a name by which pickle finds it."""
    location = {"__module__": step.__module__, "__qualname__": f"{step.__name__}.{name}"}
    metaclass: Any = type(base)
    setattr(step, name, metaclass(name, (base,), ports | location))


def _store_error(error: Exception, folder: Path) -> None:
    """nipype hands on only a traceback's text, and the exit status depends on the type."""
    kind = type(error).__name__
    if isinstance(error, OSError):
        kind = "OSError"
    write_json(folder / _ERROR, {"type": kind, "message": str(error)})


def _read_error(path: Path) -> Exception:
    stored = read_json(path)
    known = vars(errors) | {"OSError": OSError, "MemoryError": MemoryError}
    if stored["type"] in known:
        return known[stored["type"]](stored["message"])
    return RuntimeError(f"{stored['type']}: {stored['message']}")


class Step(SimpleInterface):
    """The interface of a function that writes its files in the current folder.

    Its inputs are the function's parameters, and its outputs the fields of the named tuple that it returns.
    """

    function: ClassVar[Callable[..., Any]]
    _system_exit: SystemExit | None = None

    def __init_subclass__(cls, function: Callable[..., Any]) -> None:
        cls.function = function
        cls.__doc__ = function.__doc__
        signature = inspect.signature(function)
        inputs = {}
        for name, parameter in signature.parameters.items():
            inputs[name] = _port(parameter.annotation, mandatory=parameter.default is parameter.empty)
        results = typing.get_type_hints(signature.return_annotation)
        outputs = {name: _port(annotation) for name, annotation in results.items()}
        _add_spec(cls, "input_spec", BaseInterfaceInputSpec, inputs)
        _add_spec(cls, "output_spec", TraitedSpec, outputs)

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the step, and raise the interrupt or ``SystemExit`` that a nipype node would record as a failure."""
        self._system_exit = None
        result = super().run(*arguments, **keywords)
        if self._system_exit:
            raise self._system_exit
        # The traceback includes the chain of causes: numba turns an interrupt into a SystemError.
        if _INTERRUPT_IN_TRACEBACK.search(getattr(result.runtime, "traceback", "")):
            raise KeyboardInterrupt
        return result

    def _run_interface(self, runtime: Any) -> Any:
        function = type(self).function
        arguments = {}
        for name, parameter in inspect.signature(function).parameters.items():
            value = getattr(self.inputs, name)
            if not isdefined(value):
                continue
            if parameter.annotation in _FILES:
                value = Path(value)
            arguments[name] = value
        try:
            outputs = function(**arguments)._asdict()
        except SystemExit as system_exit:  # A caller's signal handler may raise it.
            self._system_exit = system_exit
            raise
        except Exception as error:
            _store_error(error, Path(runtime.cwd))
            raise
        self._results = {name: value for name, value in outputs.items() if value is not None}
        return runtime


def add_node(workflow: Workflow, step: type[Step], *sources: Node, node_name: str = "", **inputs: Any) -> Node:
    """Add a node to a workflow, and connect it.

    Args:
        workflow: The graph to add to.
        step: The node's interface.
        *sources: Nodes whose outputs feed the inputs of the same name. Of two with that output, the later is taken.
        node_name: By default, the name of the step's function.
        **inputs: Each is a value, a pair of a node and one of its outputs, or None to leave the input unset.
            They take the place of the outputs of ``sources``.

    Returns:
        The new node.
    """
    node = Node(step(), name=node_name or step.function.__name__)
    workflow.add_nodes([node])
    ports = node.inputs.copyable_trait_names()
    connections = {}
    for source in sources:
        for name in source.outputs.copyable_trait_names():
            if name in ports:
                connections[name] = (source, name)
    for name, value in (connections | inputs).items():
        if isinstance(value, tuple):
            workflow.connect(*value, node, name)
        elif value is not None:
            setattr(node.inputs, name, value)
    return node


def _quieten_nipype() -> None:
    """nipype's log is shown only when ours is at its most verbose."""
    level = logging.CRITICAL + 1
    if logging.getLogger("bids_cnn").isEnabledFor(logging.DEBUG):
        level = logging.INFO
    for name in ("nipype.workflow", "nipype.interface", "nipype.utils"):
        logging.getLogger(name).setLevel(level)


def run_graph(
    workflow: Workflow, folder: Path, plugin: str | PluginBase = "Linear", plugin_args: object = None
) -> dict[str, Exception]:
    """Run all nodes of a graph that can run.

    Args:
        workflow: The graph.
        folder: Where its nodes work.
        plugin: A nipype plugin, or its name.
        plugin_args: That plugin's arguments.

    Returns:
        The errors of our steps, by the name of their workflow.

    Raises:
        InterruptedWorkError: If the graph failed, and no step left an error.
    """
    _quieten_nipype()
    workflow.base_dir = str(folder)
    workflow.config["execution"] = {
        "crashdump_dir": str(folder),
        "crashfile_format": "txt",
        "create_report": False,
        "remove_unnecessary_outputs": False,
    }
    failed: dict[str, Exception] = {}
    try:
        with WORKING_DIRECTORY_LOCK:
            workflow.run(plugin=plugin, plugin_args=plugin_args)
    except RuntimeError as failure:
        for path in folder.rglob(_ERROR):
            error = _read_error(path)
            error.__cause__ = failure
            failed[path.parents[1].name] = error
        if not failed:
            message = "A job was cancelled, or ran out of space. Run again to go on"
            raise errors.InterruptedWorkError(message) from failure
    return failed
