"""Choosing one visit and one protocol for a whole cohort, so that no difference between people comes from that."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bids_cnn.bids.maps import Map
from bids_cnn.bids.names import natural_order, visit_order
from bids_cnn.bids.scan_types import SCANNER
from bids_cnn.bids.tables import loosely
from bids_cnn.cohort.ages import convert_to_years, parse_acquisition_times
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.errors import DataError

_SAME_SHELL = 1.15
_BEST_B = 1000


def _times(phenotype: Phenotype) -> list[dict[tuple[str, str], float]]:
    """When each session was, by each of the clocks that the tables may have: the date, and the age."""
    ages = {}
    with suppress(DataError):  # A study that uses the age reports the error.
        column = phenotype.find("age", "--covariates")
        if column:
            ages = {key: convert_to_years(cell) for key, cell in phenotype.cells(column).items()}
    return [parse_acquisition_times(phenotype.cells("acq_time")), {key: age for key, age in ages.items() if age >= 0}]


def _in_order(
    person: str, sessions: Collection[str], clocks: Sequence[Mapping[tuple[str, str], float]]
) -> tuple[list[str], str]:
    """One person's sessions from first to last, and what that order goes by."""
    by_name = sorted(sessions, key=visit_order)
    for clock in clocks:
        if all((person, session) in clock for session in sessions):
            times = {session: clock[person, session] for session in sessions}
            return sorted(by_name, key=times.__getitem__), "the sessions files"
    return by_name, "their names"


def sort_by_visit(maps: Sequence[Map], phenotype: Phenotype) -> list[Map]:
    """Return the maps by participant, and each one's from the first visit to the last. Ties keep their order."""
    sessions = defaultdict(set)
    for one in maps:
        sessions[one.name.participant].add(one.name.session)
    clocks = _times(phenotype)
    orders = {person: ["", *_in_order(person, own - {""}, clocks)[0]] for person, own in sessions.items()}
    indices = {person: index for index, person in enumerate(sessions)}
    return sorted(
        maps, key=lambda one: (indices[one.name.participant], orders[one.name.participant].index(one.name.session))
    )


def _usual_first(orders: Collection[list[str]]) -> str | None:
    """The session that most often comes first, if half of the people have it; labels such as dates are not shared."""
    firsts = Counter(order[0] for order in orders if len(order) > 1)
    usual = max(sorted(firsts, key=natural_order), key=firsts.__getitem__)
    if sum(usual in order for order in orders) < len(orders) / 2:
        return None
    return usual


def choose_visits(maps: Sequence[Map], phenotype: Phenotype, asked: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Choose the session at which each person is studied.

    Args:
        maps: All that there are.
        phenotype: The tables, whose sessions files may give the order of the visits.
        asked: The sessions that a ratings table names, by person.

    Returns:
        Each person's session, and a sentence on the choice if there was one. Someone who lacks the usual first visit
        is given it all the same, and so is left out.
    """
    sessions: dict[str, set[str]] = defaultdict(set)
    for one in maps:
        if one.name.session:
            sessions[one.name.participant].add(one.name.session)

    clocks = _times(phenotype)
    orders = {}
    basis = ""
    for person, own in sessions.items():
        if person not in asked:
            orders[person], goes_by = _in_order(person, own, clocks)
            if len(own) > 1 and not basis:
                basis = goes_by
    chosen = {person: order[0] for person, order in orders.items()}

    note = ""
    if basis:
        usual = _usual_first(orders.values())
        which = usual or "each person's first session"
        note = f"Visit: {which}, the first by {basis}. --session-label chooses another."
        if usual:
            series = {session for order in orders.values() if usual in order for session in order}
            chosen |= {person: usual for person, order in orders.items() if series.intersection(order)}

    for person, session in asked.items():
        spellings = [own for own in sorted(sessions[person]) if loosely(own) == loosely(session)]
        chosen[person] = next(iter(spellings), session)
    return chosen, note


def shells_of(one: Map) -> tuple[float, ...]:
    """The b-values that a map was fitted to, in s/mm²; none if they are not known."""
    return tuple(map(float, re.findall(r"[\d.]+", str(one.acquisition.get("Shells", "")))))


def same_shells(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two lists of b-values give the same tensor. One that is not known is taken to."""
    if not first or not second:
        return True
    if len(first) != len(second):
        return False
    ratios = np.divide(first, second)
    return bool((np.maximum(ratios, 1 / ratios) < _SAME_SHELL).all())


def _directions(one: Map) -> int:
    return int(one.acquisition.get("Directions", 0))


def _full_runs(runs: Sequence[Map]) -> list[Map]:
    """One person's runs, less those with half as many directions as another of the same b-values."""
    full = []
    for run in runs:
        most = max(_directions(other) for other in runs if same_shells(shells_of(other), shells_of(run)))
        if not _directions(run) or 2 * _directions(run) > most:
            full.append(run)
    return full


class Protocol(NamedTuple):
    """A kind of acquisition."""

    shells: tuple[float, ...]
    entities: str
    """Those of the file name, such as ``acq-high``."""

    @classmethod
    def of(cls, one: Map) -> "Protocol":
        return cls(shells_of(one), one.name.protocol)

    def __str__(self) -> str:
        words = self.entities
        if self.shells:
            words += " b = " + ", ".join(f"{shell:g}" for shell in self.shells)
        return words.strip() or "the plain scans"


def _count_people(maps: Sequence[Map]) -> int:
    return len({one.name.participant for one in maps})


def _merit(protocol: Protocol, maps: Sequence[Map]) -> tuple[Any, ...]:
    """A sort key: known b-values, then most people, the b-value nearest to 1000, the same name, most directions."""
    alike = [one for one in maps if same_shells(shells_of(one), protocol.shells)]
    exact = [one for one in alike if Protocol.of(one) == protocol]
    distance = abs(max(protocol.shells, default=0) - _BEST_B)
    return bool(protocol.shells), _count_people(alike), -distance, _count_people(exact), _directions(exact[0])


@dataclass(frozen=True)
class ProtocolChoice:
    """What ``choose_protocol`` found."""

    runs: dict[str, list[Map]]
    """Each person's, in the order in which to try them."""
    unlike: dict[str, str]
    """Who has none of the cohort's protocol, in words."""
    note: str = ""
    """A sentence on the choice, if there was one."""


def choose_protocol(runs: Mapping[str, list[Map]]) -> ProtocolChoice:
    """Choose the protocol that most people have a usable scan of. Of equals, it has the b-value nearest to 1000.

    Args:
        runs: Each person's maps of one kind, at one visit.

    Returns:
        The choice.
    """
    full = {person: _full_runs(own) for person, own in runs.items()}
    candidates = [one for own in full.values() for one in own]
    candidates = [one for one in candidates if not one.quality.reason] or candidates
    if not candidates:
        return ProtocolChoice(full, {})
    protocol = max(sorted(set(map(Protocol.of, candidates))), key=lambda one: _merit(one, candidates))

    ordered = {}
    unlike = {}
    for person, own in full.items():
        alike = [one for one in own if same_shells(shells_of(one), protocol.shells)]
        exact = [one for one in alike if one.name.protocol == protocol.entities]
        ordered[person] = sorted(exact or alike or own, key=lambda one: -one.quality.measures.get("likeness", 0))
        if own and not alike:
            unlike[person] = f"has other b-values than the cohort's protocol, {protocol}"
        elif own and protocol.shells and all(one.provenance.producer == SCANNER for one in own):
            unlike[person] = "has only an ADC map, where others have a series"

    note = ""
    if len({Protocol.of(one) for own in runs.values() for one in own if one.path}) > 1:
        note = f"Protocol: {protocol}, which most people have in full. --bids-filter-file chooses another."
    return ProtocolChoice(ordered, unlike, note)


def select_studied_scans(
    scans: Sequence[Map], phenotype: Phenotype, sessions: Mapping[str, str]
) -> tuple[np.ndarray, str]:
    """Find the one scan of each participant that a study would train on.

    Args:
        scans: All of one kind of map.
        phenotype: Its sessions files say which visit came first.
        sessions: As ``asked`` in ``choose_visits``.

    Returns:
        Whether each is that scan, (scans,), and a sentence on the choice of the visit if there was one.
    """
    visits, note = choose_visits(scans, phenotype, sessions)
    runs = defaultdict(list)
    for scan in scans:
        if scan.name.session in (visits.get(scan.name.participant), ""):
            runs[scan.name.participant].append(scan)
    chosen = {own[0].name for own in choose_protocol(runs).runs.values() if own}
    return np.array([scan.name in chosen for scan in scans], bool), note
