"""What a column's name says that it holds."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Role:
    """The names under which tables give one thing."""

    sure: tuple[str, ...]
    """The columns that surely serve it, the best first."""
    pattern: str = ""
    """Those that may."""


ROLES = {
    "age": Role(("age",), r"(.*_)?age(_.*)?|ageatscan|age(years|yrs|months|days)"),
    "sex": Role(("sex", "gender"), r"(.*_)?(sex|gender)(_.*)?|ptgender|m/f|(is_)?(fe)?male"),
    "site": Role(
        ("site", "centre", "center", "scanner"), r"(.*_)?(site|cent(re|er))(_?(id|name|code))?|scanner_?(id|name)"
    ),
    "handedness": Role(("handedness", "hand"), r"(dominant_hand|hand_dominance|handedness_.*)"),
    "height": Role(("height",), r"height_(cm|m)"),
    "weight": Role(("weight",), r"weight_kg"),
    "motion": Role(("motion", "mean_motion_mm", "mean_motion", "head_motion", "mean_fd", "fd_mean", "meanfd")),
    "head_size": Role(
        ("head_size", "head_size_ml", "icv", "tiv", "etiv", "intracranial_volume", "estimatedtotalintracranialvol"),
        r"(icv|e?tiv)_(ml|mm3|cm3|cc)",
    ),
    "diagnosis": Role(
        ("diagnosis", "dx", "group"),
        r"(.*_)?(diagnosis|dx|group)(_.*)?|(is_)?(patient|control)|condition|disease|pathology",
    ),
    "family": Role(("family_id", "family"), r"fam(ily)?_?id|fid"),
}
_OF_SOMETHING_ELSE = re.compile(
    r"onset|death|surgery|gestation|birth|mother|father|parent|maternal|paternal|date|duration|blood|ethnic|history"
    r"|age_group|_at_d|brain_?age|predicted|age_(z|gap|sq\w*)$|(lesion|tumou?r|injection)_site"
)


def role_of(column: str) -> str | None:
    """The role that a column's name suggests. A remark in brackets does not count.

    >>> [role_of(name) for name in ("age_bl", "age_at_onset", "diagnosis_sc", "sex(1=m,2=f)", "language")]
    ['age', None, 'diagnosis', 'sex', None]
    """
    if _OF_SOMETHING_ELSE.search(column):
        return None
    plain = re.sub(r"_?[(\[].*", "", column)
    for name, role in ROLES.items():
        if plain and (plain in role.sure or re.fullmatch(role.pattern, plain)):
            return name
    return None
