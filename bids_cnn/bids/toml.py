"""TOML files that users write, checked against a model of what they may hold."""

import tomllib
from pathlib import Path
from typing import Any

import pydantic

from bids_cnn.bids.files import read_text
from bids_cnn.errors import UsageError, nearest


class Strict(pydantic.BaseModel):
    """Refuses an unknown key, and suggests the nearest known one."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values.keys() - cls.model_fields.keys():
                raise ValueError(f"unknown key '{key}'; did you mean '{nearest(key, cls.model_fields)}'?")
        return values


def _explain(error: pydantic.ValidationError) -> str:
    faults = []
    for fault in error.errors():
        place = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(": ".join(filter(None, [place, message])))
    return "; ".join(faults)


def read_toml[Model: Strict](path: Path, model: type[Model]) -> Model:
    """Read a file that a user wrote.

    Args:
        path: The TOML file.
        model: What it may hold.

    Returns:
        Its values. Raises ``UsageError`` with all that is wrong with them.
    """
    try:
        return model.model_validate(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        raise UsageError(f"{path}: {_explain(error)}") from None
