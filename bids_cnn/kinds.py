"""The kinds of map that a study can take. To add one, add a row to ``KINDS``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

DIFFUSIVITY = "mm^2/s"


@dataclass(frozen=True)
class Kind:
    """What a map is, what its file is called, and how its values are to be treated."""

    title: str
    """As it stands in a sentence."""
    datatype: str
    """The BIDS folder of the scan that it comes from."""
    scan_suffix: str
    """The BIDS suffix of that scan."""
    suffix: str
    """The BIDS suffix of the map's own file."""
    entities: Mapping[str, str] = field(default_factory=dict)
    """What else its file name says."""
    resolution: str = "3"
    """The ``res`` label of its file in the template's space."""
    unit: str = "1"
    logarithmic: bool = False
    """Whether it varies by factors, so that learners get its logarithm."""
    floor: float = 0.0
    """What to add to a map over its own level before taking a logarithm, if it is rightly near 0 in places."""
    zero_is_missing: bool = False
    """Whether 0 marks a voxel that was not measured."""
    depends_on_head_size: bool = False
    falls_in_disease: bool = False
    """The direction in which a change is planted by default."""
    contrast: Literal["t1", "t2", "gm", "wm"] | None = None
    """The template image that it resembles, by which maps in another MNI space are registered to ours."""


def _tensor_map(title: str, parameter: str) -> Kind:
    entities = {"model": "tensor", "param": parameter}
    return Kind(title, "dwi", "dwi", "dwimap", entities, zero_is_missing=True)


def _diffusivity(title: str, parameter: str) -> Kind:
    return replace(_tensor_map(title, parameter), unit=DIFFUSIVITY, logarithmic=True, contrast="t2")


_GREY_MATTER = Kind(
    "grey matter", "anat", "T1w", "probseg", {"label": "GM"}, "1p5", floor=0.5, falls_in_disease=True, contrast="gm"
)

KINDS = {
    "md": _diffusivity("mean diffusivity", "md"),
    "fa": replace(_tensor_map("fractional anisotropy", "fa"), floor=0.5, falls_in_disease=True, contrast="wm"),
    "ad": _diffusivity("axial diffusivity", "ad"),
    "rd": _diffusivity("radial diffusivity", "rd"),
    "gm": _GREY_MATTER,
    "modulated": replace(
        _GREY_MATTER,
        title="modulated grey matter",
        entities={"label": "GM", "desc": "modulated"},
        depends_on_head_size=True,
    ),
    "volume": Kind(
        "local volume",
        "anat",
        "T1w",
        "jacobian",
        logarithmic=True,
        zero_is_missing=True,
        depends_on_head_size=True,
        falls_in_disease=True,
    ),
    "t1w": Kind("T1w intensity", "anat", "T1w", "T1w", resolution="1p5", contrast="t1"),
}
"""By the name that ``--map`` takes."""


def title_of(kind: str) -> str:
    """What a kind of map is called in a sentence.

    >>> title_of("md")
    'mean diffusivity'
    """
    return KINDS[kind].title
