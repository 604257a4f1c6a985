"""Whether new people can be compared with the controls that a model learnt from."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.bids.deidentify import KEY_VARIABLE, MAX_AGE_YEARS, has_foreign_pseudonym
from bids_cnn.bids.records import ACQUISITION
from bids_cnn.cohort.choice import same_shells
from bids_cnn.cohort.cohort import Cohort
from bids_cnn.cohort.columns import format_range
from bids_cnn.cohort.map_checks import compare_smoothness, summarize_smoothness
from bids_cnn.cohort.sites import pseudonymize_label
from bids_cnn.formats.models import StoredPopulation

_COMPARED = (
    "InstitutionName",
    "Manufacturer",
    "ManufacturersModelName",
    "MagneticFieldStrength",
    "Shells",
    "VoxelSize",
    "PhaseEncoding",
)
_AGE_MARGIN = 5


def _setting(cohort: Cohort, row: int) -> dict[str, str]:
    """How a person was scanned, as far as is known, by the titles that reports use."""
    found = {}
    for maps in cohort.maps.values():
        scan = maps[row]
        stated = scan.acquisition
        for key in _COMPARED:
            title = ACQUISITION[key]
            if key == "VoxelSize" and scan.name.suffix != "dwi":
                title += f", {scan.name.suffix}"
            if key in stated:
                found[title] = str(stated[key]).strip("[]")
    site = cohort.place(row)
    if isinstance(site, str):
        found["Site"] = site
    return found


def _ages(cohort: Cohort) -> np.ndarray:
    """(rows,): in years; NaN where none is known."""
    if "age" not in cohort.covariates or cohort.covariates["age"].dtype != float:
        return np.full(len(cohort), np.nan)
    return cohort.covariates["age"].to_numpy()


def describe_reference(cohort: Cohort, rows: np.ndarray) -> StoredPopulation:
    """Describe the people whom a model learns from, for it to store.

    Args:
        cohort: That of the study.
        rows: The indices of those people.

    Returns:
        ``settings`` has the values of each field of their acquisition, ``ages`` their range in years or None,
        ``ages_capped`` whether that range is cut at 89, and ``fwhm_mm`` the smoothness of each kind of map.
    """
    values = defaultdict(set)
    for row in rows:
        for title, value in _setting(cohort, row).items():
            values[title].add(value)
    ages = _ages(cohort)[rows]
    span = None
    if np.isfinite(ages).any():
        span = [min(math.floor(np.nanmin(ages)), MAX_AGE_YEARS), min(math.ceil(np.nanmax(ages)), MAX_AGE_YEARS)]
    settings = {title: sorted(own) for title, own in values.items()}
    is_capped = bool((ages > MAX_AGE_YEARS).any())
    return {"settings": settings, "ages": span, "ages_capped": is_capped, "fwhm_mm": summarize_smoothness(cohort, rows)}


def get_comparable_ages(cohort: Cohort, reference: Mapping[str, Any], local: np.ndarray) -> np.ndarray:
    """Return the ages (rows,) to compare with a model's range, which may end with the category "89 or older".

    They are capped too in that case, unless one of the ``local`` controls is older and so gives a true upper limit.
    """
    ages = _ages(cohort)
    if reference["ages_capped"] and not (ages[local] > MAX_AGE_YEARS).any():
        return np.minimum(ages, MAX_AGE_YEARS)
    return ages


def _numbers_in(text: str) -> tuple[float, ...]:
    """Those of a list of b-values or of a voxel size; none for any other text."""
    if not re.fullmatch(r"[\d.,× ]+", text):
        return ()
    return tuple(map(float, re.findall(r"\d+\.?\d*", text)))


def _is_like(title: str, value: str, known: str) -> bool:
    """Numbers within 15% of each other are the same protocol."""
    if value.casefold() == known.casefold():
        return True
    if title in ("Site", "Scanner") or not _numbers_in(value) or not _numbers_in(known):
        return False
    return same_shells(_numbers_in(value), _numbers_in(known))


def differences(cohort: Cohort, reference: Mapping[str, Any]) -> list[str]:
    """Compare new people's scanners and protocols with a model's.

    Args:
        cohort: The new people.
        reference: What ``describe_reference`` gave.

    Returns:
        For each row, how it is known to differ, in words; empty if it is not.

    Raises:
        DataError: If their maps were smoothed otherwise than the model's.
    """
    found = []
    for row, smoothness in enumerate(compare_smoothness(cohort, reference["fwhm_mm"])):
        unlike = list(dict.fromkeys(filter(None, [*cohort.cautions, smoothness])))
        for title, value in _setting(cohort, row).items():
            known = reference["settings"].get(title)
            if known and title == "Site":  # Models of 0.4.0 and earlier hold plain names.
                known = [pseudonymize_label(name) for name in known]
            if not known or any(_is_like(title, value, one) for one in known):
                continue
            if any(map(has_foreign_pseudonym, known)):
                unlike.append(f"the site cannot be compared, since the model's pseudonyms have another {KEY_VARIABLE}")
            else:
                unlike.append(f"{title.lower()} is {value} where the model's people had {' or '.join(known)}")
        found.append("; ".join(unlike))
    return found


def beyond_ages(cohort: Cohort, reference: Mapping[str, Any], rows: np.ndarray, local: np.ndarray) -> list[str]:
    """Compare new people's ages with those of the controls.

    Args:
        cohort: The new people.
        reference: What ``describe_reference`` gave.
        rows: The indices of those to judge.
        local: The indices of the new cohort's own controls, whose ages count too.

    Returns:
        For each of ``rows``, a caution if the age is more than 5 years outside the controls'; otherwise empty.
    """
    if not reference["ages"]:
        return [""] * len(rows)
    ages = get_comparable_ages(cohort, reference, local)
    known = [*reference["ages"], *ages[local]]
    low = np.nanmin(known)
    high = np.nanmax(known)
    outside = (ages[rows] < low - _AGE_MARGIN) | (ages[rows] > high + _AGE_MARGIN)
    span = format_range("age", round(low), round(high))
    caution = f"the age lies outside the controls' {span}{' years' if span[-1].isdigit() else ''}"
    return [caution if one else "" for one in outside]


def sites_of(cohort: Cohort, *, labelled: bool = False) -> pd.Series:
    """A name for each row's site, scanner and b-values, which is where a shift of all scores could come from.

    The site is a pseudonym; or if ``labelled``, the user's own label for it where there is one.
    """
    prefixes = {"Site": "", "Scanner": "", ACQUISITION["Shells"]: "b = "}
    names = []
    for row in range(len(cohort)):
        own = _setting(cohort, row)
        if labelled and cohort.place(row) and not cohort.sites.empty:
            own["Site"] = cohort.sites["labelled_place"][row]
        parts = [prefix + own[title] for title, prefix in prefixes.items() if own.get(title)]
        names.append(" / ".join(parts) or "all")
    return pd.Series(names, dtype=object)


def number_sites(cohort: Cohort) -> np.ndarray:
    """Return an index (rows,) for each of ``sites_of``, so that no split depends on the key of the pseudonyms."""
    return sites_of(cohort).factorize()[0]
