"""The ``bids-cnn`` command."""

import atexit
import dataclasses
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bids_cnn.cli.arguments import read_arguments
from bids_cnn.cli.parser import build_parser
from bids_cnn.engine.scratch import open_scratch_directory
from bids_cnn.errors import InterruptedWorkError, UserError
from bids_cnn.settings import Settings

log = logging.getLogger("bids_cnn")

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""The libraries load a great many lasting objects. With Python's default, it spends 0.7 s looking through them."""


@contextmanager
def _writable_home(settings: Settings) -> Iterator[None]:
    """numba, matplotlib and Keras keep files under the home folder, and a container may have neither that nor /tmp."""
    if os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (Path.home() raises for an unknown uid)
        yield
        return
    with open_scratch_directory(settings) as directory:
        os.environ.update(HOME=str(directory), TMPDIR=str(directory))
        yield


def _begin_demo(settings: Settings) -> Path:
    """Simulate the people, and process one patient ahead of the others. Returns that patient's page."""
    from bids_cnn.bids.names import participant_report
    from bids_cnn.demo.dataset import FIRST_PATIENT, simulate_dataset
    from bids_cnn.workflows.participant import run_participant_level

    simulate_dataset(settings.bids_dir)
    run_participant_level(dataclasses.replace(settings, participant_label=(FIRST_PATIENT,)))
    page = settings.output_dir / participant_report(FIRST_PATIENT)
    log.info("One simulated patient's page is ready. Open %s while the others follow.", page)
    return page


def _run_file(settings: Settings) -> None:
    with _writable_home(settings):
        from bids_cnn.workflows.single_file import process_file

        process_file(settings)


def _run(level: str, settings: Settings) -> None:
    # Imported here, so that --help does not wait for them, and numba finds its home.
    from bids_cnn.bids.output import check_input, prepare_output

    if level != "demo":
        check_input(settings, raw=level == "participant")
    prepare_output(settings, simulated=level == "demo")
    with _writable_home(settings):
        if level == "demo":
            patients_page = _begin_demo(settings)
        if level != "group":
            from bids_cnn.workflows.participant import run_participant_level

            run_participant_level(settings)
        if level != "participant":
            from bids_cnn.workflows.group import run_group_level

            run_group_level(settings)
        if level == "demo":
            index = settings.output_dir / "index.html"
            log.info("The demo is done. Open %s for one simulated patient, and %s for all.", patients_page, index)


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` on SIGINT and SIGTERM, in place of any error that the signal causes.

    A scheduler signals the workers too, and compiled code wraps an interrupt in an error of its own.
    """
    received = []

    def handle_signal(number: int, _frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background job ignores it.
        numbers.append(signal.SIGINT)
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield
    except Exception as error:
        if received:
            raise KeyboardInterrupt from error
        raise
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def main(words: list[str] | None = None) -> int:
    """Run the command.

    Args:
        words: Those after ``bids-cnn``; by default the process's own.

    Returns:
        The exit status.
    """
    if words is None:
        words = sys.argv[1:]
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with _interrupt_on_signals():
            level, settings = read_arguments(build_parser(), words)
            if settings.verbose:
                log.setLevel(logging.DEBUG)
            if level == "file":
                _run_file(settings)
            else:
                _run(level, settings)
    except UserError as error:
        log.error("bids-cnn: %s", error, exc_info=log.level == logging.DEBUG)
        return error.status
    except OSError as error:
        log.error("bids-cnn: %s. Mend that and run again to go on.", error, exc_info=log.level == logging.DEBUG)
        return InterruptedWorkError.status
    except MemoryError:
        log.error("bids-cnn: Out of memory. Run again to go on, with more memory or a lower --nprocs.")
        return InterruptedWorkError.status
    except KeyboardInterrupt:
        log.error("bids-cnn: Interrupted. Run the same command again to go on.")
        return 130
    except Exception as error:
        advice = "This is a fault in bids-cnn; please report it, with the traceback that -v shows."
        log.error("bids-cnn: %r. %s", error, advice, exc_info=log.level == logging.DEBUG)
        return UserError.status
    finally:
        log.removeHandler(handler)
    return 0
