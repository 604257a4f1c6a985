"""Print the Boutiques descriptor: python containers/make_descriptor.py > containers/boutiques.json"""

import argparse
import json

from bids_cnn import __version__
from bids_cnn.cli.parser import LEVELS, build_parser, file_path, path

_NOT_INPUTS = ("--help", "--version", "--demo", "--mem-gb")
_OUTPUT_FOLDERS = ("output_dir", "work_dir", "bids_database_dir")
_FILE = {"type": "File", "uses-absolute-path": True, "optional": True}
# Boutiques mounts only inputs of the type File, and --model and --regions take either names or files.
_FILE_VARIANTS = [
    {
        "id": "model_file",
        "name": "model file",
        "description": "FILE.py of --model FILE.py:FUNCTION",
        "value-key": "[MODEL_FILE]",
        "command-line-flag": "--model",
        "requires-inputs": ["model_function"],
        **_FILE,
    },
    {
        "id": "model_function",
        "name": "model function",
        "description": "FUNCTION of --model FILE.py:FUNCTION",
        "value-key": "[MODEL_FUNCTION]",
        "command-line-flag": ":",
        "command-line-flag-separator": "",
        "requires-inputs": ["model_file"],
        "type": "String",
        "optional": True,
    },
    {
        "id": "region_files",
        "name": "region files",
        "description": "mask files for --regions",
        "value-key": "[REGION_FILES]",
        "command-line-flag": "--regions",
        "list": True,
        **_FILE,
    },
]


def _input(option: argparse.Action) -> dict[str, object]:
    kind = "Number" if getattr(option.type, "__name__", "") in ("number", "size") else "String"
    if option.dest in ("bids_dir", "derivatives") or (
        option.type in (path, file_path) and option.dest not in _OUTPUT_FOLDERS
    ):
        kind = "File"
    described: dict[str, object] = {
        "id": option.dest,
        "name": option.dest.replace("_", " "),
        "description": option.help,
        "type": "Flag" if option.nargs == 0 else kind,
        "value-key": f"[{option.dest.upper()}]",
        "optional": bool(option.option_strings),
    }
    if option.option_strings:
        described["command-line-flag"] = next(flag for flag in option.option_strings if flag.startswith("--"))
    if kind == "File":
        described["uses-absolute-path"] = True
    if option.nargs == "+":
        described["list"] = True
    if choices := LEVELS if option.dest == "level" else option.choices:
        described["value-choices"] = list(choices)
    return described


def descriptor() -> dict[str, object]:
    parser = build_parser()
    inputs = [_input(option) for option in parser.options if not set(option.option_strings) & set(_NOT_INPUTS)]
    inputs += _FILE_VARIANTS
    command_line = " ".join(["bids-cnn", *(str(one["value-key"]) for one in inputs)])
    return {
        "name": "bids-cnn",
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": command_line.replace(" [MODEL_FUNCTION]", "[MODEL_FUNCTION]"),
        "container-image": {"type": "docker", "image": "bids-cnn", "entrypoint": True},
        "inputs": inputs,
        "output-files": [{"id": "results", "name": "results", "path-template": "[OUTPUT_DIR]"}],
        "tags": {"application-type": "bids"},
    }


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
