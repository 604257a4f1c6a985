"""The options. This module imports nothing heavy, so that ``--help`` answers at once."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from bids_cnn import __version__
from bids_cnn.errors import DataError, UsageError, nearest
from bids_cnn.kinds import KINDS
from bids_cnn.settings import EXPERIMENTS, LEARNERS, PRECISIONS, PRESETS, SCAN_TYPES
from bids_cnn.studies import STUDIES
from bids_cnn.threads import WORKING_DIRECTORY_LOCK

LEVELS = ("participant", "group")


class Parser(argparse.ArgumentParser):
    """A parser that raises ``UsageError``, and suggests the option that was meant."""

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[^ =]+)", message)
        if unknown:
            message = f"unknown option {unknown[1]}; did you mean {self.nearest(unknown[1])}?"
        raise UsageError(f"{message} (see bids-cnn --help)")

    @property
    def options(self) -> list[argparse.Action]:
        """Everything that it takes."""
        return self._actions

    def nearest(self, flag: str) -> str:
        """The flag that is most like a misspelt one."""
        return nearest(flag, [name for option in self.options for name in option.option_strings])


def file_path(text: str) -> Path:
    """Links are not followed: in a DataLad dataset they lead to a checksum, or nowhere."""
    expanded = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises where there is no such home)
    if expanded.is_absolute():
        return expanded
    with WORKING_DIRECTORY_LOCK:
        return expanded.absolute()


def path(text: str) -> Path:
    """An absolute path, with its links followed."""
    return file_path(text).resolve()


def _number(kind: type, low: float, high: float = 10**6) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        value = kind(text.removesuffix("%"))
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:.10g}")
        return value

    return number


def _memory(default_unit: str) -> Callable[[str], int]:
    def size(text: str) -> int:
        found = re.fullmatch(r"(\d{1,12}(?:\.\d*)?) ?([MGT]?)I?B?", text.upper())
        if not found:
            raise argparse.ArgumentTypeError(f"{text} is not a size such as 8000 or 8G")
        return int(float(found[1]) * 1024 ** "MGT".index(found[2] or default_unit))

    return size


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text} is not I/N with I from 1 to N")
    return int(found[1]), int(found[2])


def _label(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        raise argparse.ArgumentTypeError("use letters, digits, '.', '_' and '-'")
    return text


def _model(text: str) -> str:
    own = re.fullmatch(r"(.+\.py):(\w+)", text)
    if own:
        return f"{file_path(own[1])}:{own[2]}"
    if text not in LEARNERS:
        raise argparse.ArgumentTypeError(f"'{text}' is none of {', '.join(LEARNERS)} or FILE.py:FUNCTION")
    return text


def _region(text: str) -> str:
    if text.endswith((".nii", ".nii.gz")):
        return str(file_path(text))
    return text


def _parse_age(text: str) -> float:
    from bids_cnn.cohort.demographics import parse_age  # It loads pandas, which --help need not wait for.

    try:
        return parse_age(text)
    except DataError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_sex(text: str) -> str:
    from bids_cnn.cohort.demographics import parse_sex

    try:
        return parse_sex(text)
    except DataError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _scan_type(text: str) -> str:
    spellings = {name.lower(): name for name in SCAN_TYPES} | {"t1": "T1w"}
    return spellings.get(text.lower(), text)


def _derivative(text: str) -> Path:
    """fMRIPrep takes NAME=PATH too. The name is not needed, since each tool's layout is recognised."""
    return path(re.sub(r"^\w+=", "", text))


_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
_SWITCH: dict[str, Any] = {"action": "store_true"}
_FILE: dict[str, Any] = {"type": file_path, "metavar": "FILE"}
_COUNT: dict[str, Any] = {"type": _number(int, 1), "metavar": "N"}


def _add_file_options(parser: Parser) -> None:
    add = parser.add_argument_group("one file in place of BIDS_DIR").add_argument
    add("--age", type=_parse_age, metavar="YEARS", help="at the time of the scan, for the centiles")
    add("--sex", type=_parse_sex, metavar="{F,M}", help="for the centiles")
    add(
        "--scan-type",
        type=_scan_type,
        choices=SCAN_TYPES,
        help="what the file is (default: as its name, sidecar or content shows)",
    )


def _add_common_options(parser: Parser) -> None:
    add = parser.add_argument_group("what to run").add_argument
    add("--study", **_MANY, choices=STUDIES, help="only these (default: each that has its inputs)")
    add("--preset", choices=PRESETS, help="the protocol (default: standard); paper is the published one")
    add("--model", **_MANY, type=_model, metavar="NAME", help=f"{', '.join(LEARNERS)}, or FILE.py:FUNCTION")
    add("--label", type=_label, metavar="NAME", help="keep this run beside others, in group/STUDY-NAME")
    add("--apply", **_MANY, type=path, metavar="MODEL_DIR", help="predict with saved models in place of training")
    add("--map", **_MANY, choices=KINDS, metavar="NAME", help=f"{', '.join(KINDS)} (default: each study's own)")

    add = parser.add_argument_group("the people").add_argument
    add(
        "--diagnosis",
        metavar="COLUMN[=CONTROL,...]",
        help="who is a control, or none (default: the column diagnosis or group)",
    )
    add("--covariates", **_MANY, metavar="COLUMN", help="what to allow for, or none (default: age, sex and site)")
    add("--family", metavar="COLUMN", help="people who share a value are never split (default: the column family_id)")


def _add_study_options(parser: Parser) -> None:
    add = parser.add_argument_group("the APMap study").add_argument
    add(
        "--regions",
        **_MANY,
        type=_region,
        metavar="NAME",
        help="atlas regions, all, or mask files (default: the paper's four)",
    )
    add(
        "--intensities",
        **_MANY,
        type=_number(float, -100, 1000),
        metavar="PERCENT",
        help="these changes, in place of the usual ladder",
    )
    add(
        "--experiments",
        **_MANY,
        choices=EXPERIMENTS,
        metavar="NAME",
        help=f"{', '.join(EXPERIMENTS)} (default: all but the last)",
    )
    add("--direction", choices=("increase", "decrease"), help="of the change (default: increase for diffusivities)")

    add = parser.add_argument_group("the screen and predict studies").add_argument
    add("--hypothesis", **_FILE, help="TOML with regions and their ranges of change, to narrow the screen to")
    add("--target", metavar="COLUMN", help="what predict learns: classes or a number (default: the diagnosis)")

    add = parser.add_argument_group("the criteria study").add_argument
    add("--ratings", **_FILE, **_MANY, help="tables with columns such as C1_L (default: participants.tsv)")
    add("--scale", **_FILE, help="TOML that names the criteria (default: incomplete hippocampal inversion)")

    add = parser.add_argument_group("training").add_argument
    add("--folds", type=_number(int, 2), metavar="N", help="the number of folds, in place of the preset's")
    add("--first-folds", **_COUNT, help="fit only the first N folds, for a first look at a slow network")
    add("--epochs", **_COUNT, help="in place of each network's own")
    add("--precision", choices=PRECISIONS, help="of the paper's networks; bfloat16 runs only on a device that has it")
    add("--random-seed", type=_number(int, 0, 2**32 - 1), metavar="N", help="for splits and weights (default: 0)")


def _add_data_options(parser: Parser) -> None:
    add = parser.add_argument_group("which data").add_argument
    add(
        "--participant-label",
        **_MANY,
        metavar="ID",
        help="only these people, with or without sub-; or the id for one file",
    )
    add(
        "--session-label", "--session-id", **_MANY, metavar="ID", help="only these sessions; or the session of one file"
    )
    add("--bids-filter-file", **_FILE, help='JSON such as {"dwi": {"acquisition": "b1000"}, "t1w": {"run": 1}}')
    add("--bids-database-dir", type=path, metavar="DIR", help="a pybids index to use, or to make")
    add("--skip-bids-validation", **_SWITCH, help="do not check the description and the scans' names")
    add(
        "-d",
        "--derivatives",
        **_MANY,
        type=_derivative,
        metavar="DIR",
        help="other tools' results, or datasets to pool",
    )
    add("--exclude", **_MANY, metavar="ID", help="leave these people out, whatever their quality")
    add("--include", **_MANY, metavar="ID", help="keep these people in, whatever their quality")
    add("--ignore", **_MANY, choices=("fieldmaps",), help="do not correct susceptibility distortion")
    add("--b0-threshold", type=_number(float, 0), metavar="B", help="b-values up to this count as 0 (default: 100)")


def _add_running_options(parser: Parser) -> None:
    add = parser.add_argument_group("how to run").add_argument
    add("--nprocs", "--nthreads", "--n-cpus", **_COUNT, help="processors in all (default: those granted)")
    add("--omp-nthreads", **_COUNT, help="threads for each worker (default: 1)")
    add(
        "--mem",
        "--mem-mb",
        dest="mem_mb",
        type=_memory("M"),
        metavar="MB",
        help="memory in all (default: that granted)",
    )
    add("--mem-gb", dest="mem_mb", type=_memory("G"), metavar="GB", help="the same in gigabytes")
    add(
        "-w",
        "--work-dir",
        type=path,
        metavar="DIR",
        help="for scratch files, outside OUTPUT_DIR (default: TMPDIR or /tmp)",
    )
    add("--use-plugin", **_FILE, help="YAML that names a nipype plugin, such as SLURM")
    add("--shard", type=_shard, metavar="I/N", help="do task I of a job array of N")
    add("--dry-run", **_SWITCH, help="show the plan and an estimate of the time, and write nothing")
    add("--reports-only", **_SWITCH, help="draw the reports again from the stored results")
    add("--stop-on-first-crash", **_SWITCH, help="stop at the first scan that fails")
    add("-v", "--verbose", action="count", help="show nipype's log, and tracebacks")


def build_parser() -> Parser:
    """The parser of the command. An option that is not given is left out of its result, and has no default."""
    parser = Parser(
        prog="bids-cnn",
        usage=(
            "bids-cnn BIDS_DIR OUTPUT_DIR {participant,group} [options]\n"
            "       bids-cnn SCAN.nii.gz OUTPUT_DIR participant [--age YEARS] [--sex F|M]\n"
            "       bids-cnn --demo DIR"
        ),
        description="From raw brain MRI to 3D CNN results that can be trusted and explained.",
        epilog="Every option can also be spelt with underscores.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", nargs="?", default=None, help="a BIDS dataset, finished maps, or one NIfTI file")
    parser.add_argument("output_dir", nargs="?", default=None, help="where the results go")
    parser.add_argument("level", nargs="?", default=None, help="participant (scans to maps) or group (the studies)")
    parser.add_argument("--version", action="version", version=f"bids-cnn {__version__}")
    parser.add_argument("--demo", type=path, metavar="DIR", help="simulate a small dataset in DIR and run both levels")
    parser.add_argument("--config", type=path, metavar="FILE.toml", help="options from a file; flags override it")
    _add_file_options(parser)
    _add_common_options(parser)
    _add_study_options(parser)
    _add_data_options(parser)
    _add_running_options(parser)
    return parser
