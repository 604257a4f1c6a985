"""From each side's verdict to the tables of prevalence, of its differences, and of the calls' accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from bids_cnn.stats.prevalence import LEAST_RATED, Prevalence, compare_prevalences, estimate_prevalence
from bids_cnn.stats.regression import q_values
from bids_cnn.studies.criteria.scale import Scale

EVERYONE = "all"

Row = dict[str, Any]


@dataclass(frozen=True)
class Verdicts:
    """What raters and a model say of each side of some people, who are each there once."""

    levels: np.ndarray
    """(people, sides): the index of the rated verdict, or NaN."""
    probabilities: np.ndarray
    """(people, sides, levels), by a model that did not learn from that person; NaN where its grade does not count."""
    at_random: np.ndarray
    """(people,): false for those who were rated because of how they looked."""
    families: np.ndarray
    """(people,): a number from 0 that relatives share."""
    groups: Mapping[str, np.ndarray]
    """Each group's members (people,), the controls first. It is empty if the people are not divided."""

    @cached_property
    def strata(self) -> np.ndarray:
        """(people,): each group's number, with 0 for those who are in none."""
        strata = np.zeros(len(self.levels), int)
        for number, members in enumerate(self.groups.values(), start=1):
            strata[members] = number
        return strata


@dataclass(frozen=True)
class _Trait:
    """Having a class of verdict on some side. Both arrays are (people,), with NaN where that is not known."""

    ratings: np.ndarray
    probabilities: np.ndarray

    @property
    def counted(self) -> np.ndarray:
        return np.isfinite(self.ratings) | np.isfinite(self.probabilities)

    def estimate(self, verdicts: Verdicts, members: np.ndarray) -> Prevalence | None:
        ratings = np.where(members, self.ratings, np.nan)
        probabilities = np.where(members, self.probabilities, np.nan)
        return estimate_prevalence(ratings, probabilities, verdicts.at_random, verdicts.families, verdicts.strata)


def classes_of(scale: Scale) -> dict[str, int]:
    """What a prevalence is given of, each by its lowest level: the highest verdict, and any but the lowest."""
    names = scale.level_names
    return {names[-1]: len(names) - 1, "any": 1}


def _traits(scale: Scale, verdicts: Verdicts, level: int) -> dict[str | None, _Trait]:
    """Having this level or a higher one, by side. ``either`` and ``both`` are known only where both sides are."""
    ratings = np.where(np.isnan(verdicts.levels), np.nan, verdicts.levels >= level)
    probabilities = verdicts.probabilities[..., level:].sum(axis=2)
    traits = {}
    for index, side in enumerate(scale.sides or [None]):
        traits[side] = _Trait(ratings[:, index], probabilities[:, index])
    if scale.sides:
        # These products take the sides to be independent. What that gets wrong is corrected like any other error.
        half_rated = np.isnan(ratings).any(axis=1, keepdims=True)
        filled = np.where(half_rated & np.isnan(probabilities), ratings, probabilities)
        traits["either"] = _Trait(ratings.max(axis=1), 1 - (1 - filled).prod(axis=1))
        traits["both"] = _Trait(ratings.min(axis=1), filled.prod(axis=1))
    return traits


def _lacking(*estimates: Prevalence) -> str | None:
    """What an interval would need."""
    for estimate in estimates:
        if estimate.has_interval:
            continue
        if estimate.sampled < LEAST_RATED:
            return f"{LEAST_RATED} or more of these people, rated at random"
        return "people of each group who are both predicted and rated at random"
    return None


def _prevalence_row(estimate: Prevalence, members: np.ndarray) -> Row:
    low, high = estimate.interval()
    return {
        "prevalence": estimate.share,
        "ci_low": low,
        "ci_high": high,
        "people": estimate.people,
        "rated": estimate.sampled,
        "left_out": int(members.sum()) - estimate.people,
        "lacking": _lacking(estimate),
    }


def _comparison_row(first: Prevalence, second: Prevalence) -> Row:
    comparison = compare_prevalences(first, second)
    return {
        "difference": comparison.difference,
        "ci_low": comparison.ci_low,
        "ci_high": comparison.ci_high,
        "p_value": comparison.p_value,
        "q_value": np.nan,
        "lacking": _lacking(first, second),
    }


def _between_groups(estimates: Mapping[str, Prevalence], name: str, side: str | None) -> list[Row]:
    rows = []
    for earlier, later in combinations([group for group in estimates if group != EVERYONE], 2):
        labels = {"class": name, "side": side, "group": later, "other_side": side, "other_group": earlier}
        rows.append({"comparison": "groups"} | labels | _comparison_row(estimates[later], estimates[earlier]))
    return rows


def _between_sides(
    scale: Scale, verdicts: Verdicts, traits: Mapping[str | None, _Trait], name: str, groups: Mapping[str, np.ndarray]
) -> list[Row]:
    """Left less right, in the people who have both."""
    if not scale.sides:
        return []
    left, right = scale.sides
    paired = traits[left].counted & traits[right].counted
    rows = []
    for group, members in groups.items():
        first = traits[left].estimate(verdicts, members & paired)
        second = traits[right].estimate(verdicts, members & paired)
        if first and second:
            labels = {"class": name, "side": left, "group": group, "other_side": right, "other_group": group}
            rows.append({"comparison": "sides"} | labels | _comparison_row(first, second))
    return rows


def _add_q_values(rows: list[Row]) -> None:
    for row, q_value in zip(rows, q_values(np.array([row["p_value"] for row in rows])), strict=True):
        row["q_value"] = q_value


def prevalence_tables(scale: Scale, verdicts: Verdicts) -> tuple[list[Row], list[Row]]:
    """Estimate the prevalence of each class by side and group, and compare the groups and the sides.

    Args:
        scale: One with an overall verdict.
        verdicts: The people.

    Returns:
        The rows of ``prevalence.tsv``, and those of ``comparisons.tsv``.
    """
    groups = {EVERYONE: np.ones(len(verdicts.levels), bool), **verdicts.groups}
    prevalences = []
    between_groups = []
    between_sides = []
    for name, level in classes_of(scale).items():
        traits = _traits(scale, verdicts, level)
        for side, trait in traits.items():
            estimates = {}
            for group, members in groups.items():
                estimate = trait.estimate(verdicts, members)
                if estimate:
                    estimates[group] = estimate
                    labels = {"side": side, "class": name, "group": group}
                    prevalences.append(labels | _prevalence_row(estimate, members))
            between_groups += _between_groups(estimates, name, side)
        between_sides += _between_sides(scale, verdicts, traits, name, groups)
    _add_q_values(between_groups)
    _add_q_values(between_sides)
    return prevalences, between_groups + between_sides


def _share_row(right: np.ndarray, among: np.ndarray, families: np.ndarray) -> Row:
    """The share of some people who were called rightly."""
    unknown = np.full(len(right), np.nan)
    share = estimate_prevalence(np.where(among, right, np.nan), unknown, among, families)
    if not share:
        return {"value": np.nan, "ci_low": np.nan, "ci_high": np.nan, "n": 0}
    low, high = share.interval()
    return {"value": share.share, "ci_low": low, "ci_high": high, "n": share.people}


def accuracy_table(scale: Scale, rated: np.ndarray, called: np.ndarray, families: np.ndarray) -> list[Row]:
    """Judge a model's calls by the raters'.

    Args:
        scale: One with an overall verdict.
        rated: (people, sides), the index of each rated verdict, or NaN.
        called: The same by the model.
        families: (people,), a number from 0 that relatives share.

    Returns:
        The rows of ``calls.tsv``.
    """
    rows = []
    for name, level in classes_of(scale).items():
        for index, side in enumerate(scale.sides or [None]):
            known = np.isfinite(rated[:, index] + called[:, index])
            has_it = rated[:, index] >= level
            is_called = called[:, index] >= level
            people = {"sensitivity": has_it, "specificity": ~has_it, "ppv": is_called, "npv": ~is_called}
            for metric, among in people.items():
                labels = {"side": side, "class": name, "metric": metric}
                rows.append(labels | _share_row(has_it == is_called, among & known, families))
    return rows
