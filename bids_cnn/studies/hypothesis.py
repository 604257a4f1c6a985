"""A hypothesis: the regions that a disease is thought to change, each by a range of percentages."""

import dataclasses
from pathlib import Path
from typing import Annotated

import pydantic

from bids_cnn.bids.toml import Strict, read_toml
from bids_cnn.errors import NoInputError, UsageError
from bids_cnn.kinds import KINDS
from bids_cnn.settings import Settings
from bids_cnn.studies.regions import Region, load_region

Percent = Annotated[float, pydantic.Field(ge=-100, le=1000)]


class _Claim(Strict):
    name: str
    change: tuple[Percent, Percent]
    percentile: Annotated[float, pydantic.Field(gt=0, le=100)] | None = None

    @pydantic.field_validator("change")
    @classmethod
    def _one_direction(cls, change: tuple[float, float]) -> tuple[float, float]:
        if change[0] * change[1] <= 0:
            raise ValueError("both ends must be increases, or both decreases")
        return min(change), max(change)


class Hypothesis(Strict):
    """The regions that a disease is thought to change, each by a range of percentages."""

    name: str = ""
    map: str | None = None
    region: Annotated[list[_Claim], pydantic.Field(min_length=1)]

    @pydantic.field_validator("map")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        kinds = [name for name in KINDS if name != "t1w"]  # Its intensities have no unit to take a percentage of.
        if kind not in kinds:
            raise ValueError(f"must be one of {', '.join(kinds)}")
        return kind


def _is_mask(claim: _Claim) -> bool:
    return ".nii" in claim.name


def hypothesis_masks(path: Path) -> list[Path]:
    """The mask files that a hypothesis file names. They lie beside it."""
    return [path.parent / claim.name for claim in read_toml(path, Hypothesis).region if _is_mask(claim)]


def hypothesis_map(settings: Settings) -> str:
    """The one kind of map that ``--hypothesis`` or ``--map`` names; mean diffusivity if neither does."""
    if len(settings.map) > 1:
        raise NoInputError("The APMap study and a hypothesis are about one map at a time, and --map names several")
    stated = None
    if settings.hypothesis:
        stated = read_toml(settings.hypothesis, Hypothesis).map
    if not settings.map:
        return stated or "md"
    if stated and stated != settings.map[0]:
        raise UsageError(f"{settings.hypothesis} is about the map {stated}; leave out --map")
    return settings.map[0]


def read_hypothesis(path: Path) -> tuple[tuple[Region, ...], dict[str, tuple[float, float]]]:
    """Read a hypothesis file.

    Args:
        path: The TOML file.

    Returns:
        Its regions on the 3 mm grid, and by the name of each, its least and greatest change in percent.
    """
    regions = []
    ranges = {}
    for claim in read_toml(path, Hypothesis).region:
        name = claim.name
        if _is_mask(claim):
            name = str(path.parent / name)
        region = load_region(name)
        if region.name in ranges:
            raise UsageError(f"{path} names {region.name} twice")
        regions.append(dataclasses.replace(region, percentile=claim.percentile or region.percentile))
        ranges[region.name] = claim.change
    return tuple(regions), ranges
