"""What was not examined in a scan, and the caveats on what was, as sentences."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bids_cnn.bids.records import Record
from bids_cnn.formats.scans import derive_unscanned_fraction
from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.findings import in_words, listed
from bids_cnn.patient.measures import CHARTED, parts_of, structure_of
from bids_cnn.patient.reference import YOUNGEST, Reference
from bids_cnn.patient.volumes import Volumes


def get_unscanned_fraction(record: Record) -> float:
    """Return the fraction of the brain for which the scan of ``record`` has no data."""
    return derive_unscanned_fraction(record.quality.measures)


def format_unscanned_percent(fraction: float) -> str:
    """Format a positive fraction of the brain, so that it never reads as 0%.

    >>> format_unscanned_percent(0.104), format_unscanned_percent(0.003)
    ('10%', 'under 1%')
    """
    return f"{fraction:.0%}" if fraction >= 0.01 else "under 1%"


def _list_regions(regions: Sequence[str]) -> list[str]:
    """Name ``regions`` in words. A structure that is there with both of its sides is named once, without a side."""
    side_counts = Counter(map(structure_of, regions))
    names = [structure_of(region) if side_counts[structure_of(region)] > 1 else region for region in regions]
    return [in_words(name) for name in dict.fromkeys(names)]


def describe_unscanned_brain(record: Record) -> list[str]:
    """Return a sentence on the part of the brain that has no data, if there is one."""
    fraction = get_unscanned_fraction(record)
    if not fraction:
        return []
    sentence = f"The scan lacks {format_unscanned_percent(fraction)} of the brain"
    if regions := record.quality.unscanned_regions:
        sentence += f" (mostly {listed([in_words(region) for region in regions])})"
    return [f"{sentence}."]


def describe_unread_images(record: Record) -> list[str]:
    """Return a sentence on the session's images that no workflow reads, if there are any."""
    if not record.unread_suffixes:
        return []
    subject = "scans were" if len(record.unread_suffixes) > 1 else "scan was"
    return [f"The session's {listed(record.unread_suffixes)} {subject} not examined."]


def limits_of_person(person: Demographics, reference: Reference) -> list[str]:
    """Sentences on what the ``reference`` cannot tell of a ``person``, for want of their age or sex."""
    limits = list(person.doubts)
    reference_age = reference.find_reference_age(person.age)
    if np.isnan(person.age):
        limits.append(
            "The age is not known, so only asymmetries have centiles. A volume counts only if it would be unusual at "
            f"every age from {YOUNGEST} to {reference.oldest:.0f}."
        )
    elif reference_age != person.age:
        limits.append(
            f"The curves run from {YOUNGEST} to {reference.oldest:.0f} years, so the volumes were tested at "
            f"{reference_age:.0f}, and only asymmetries have centiles."
        )
    elif person.age < YOUNGEST:
        limits.append("The search for unusual tissue and the test of asymmetries have not been validated at this age.")
    elif person.age > reference.ages[1]:
        limits.append(f"The oldest of the healthy people is {reference.ages[1]:.0f}, so the curves are extrapolated.")
    if person.sex is None and reference.covers(person.age):
        limits.append("The sex is not known, so the centiles are those of men and women together.")
    return limits


def _caution_of(region: str, volumes: Volumes) -> str:
    """Why a region that is judged has no volume. A lobe, or a structure of both sides, has the reason of a part."""
    return next(volumes.cautions[part] for part in parts_of(region) if part in volumes.cautions)


def describe_untested_volumes(volumes: Volumes, age: float, reference: Reference) -> list[str]:
    """Return sentences on the volumes that count towards a verdict and were not tested, with the reasons.

    Args:
        volumes: The scan's.
        age: The participant's, in years, or NaN.
        reference: The healthy participants.
    """
    missing = [region for region in CHARTED if np.isnan(volumes.measures[region])]
    by_caution = defaultdict(list)
    for region in missing:
        by_caution[_caution_of(region, volumes)].append(region)
    if missing == CHARTED:
        return [f"No volume was measured: {max(by_caution, key=lambda caution: len(by_caution[caution]))}."]

    sentences = []
    for caution, regions in by_caution.items():
        names = _list_regions(regions)
        subject = "each" if len(names) > 1 else "it"
        sentences.append(f"There is no volume for the {listed(names)}: {subject} {caution}.")
    if reference.find_reference_age(age) < YOUNGEST:
        sentences.append(f"No volume was tested, only asymmetries: the reference starts at {YOUNGEST} years.")
    if volumes.trusted.count() < volumes.measures.count():
        sentences.append(
            "The lobes' volumes were not judged: the scan does not show the whole skull, and cortex may have been "
            "cut away with it."
        )
    return sentences
