"""What the learners are trained to see, and at which sizes they are tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bids_cnn.studies.apmaps.protocol import Design

Kind = Literal["exact", "patchy", "mixed"]
Pair = tuple[str, str]


@dataclass(frozen=True)
class Lesson:
    """What a learner is trained to see, whatever the intensity."""

    regions: tuple[str, ...]
    signs: tuple[int, ...]
    kind: Kind = "exact"
    """A mixed lesson has each region alone as well as all together."""


def lesson_of(design: Design, *regions: str, kind: Kind = "exact") -> Lesson:
    """The lesson of changing some regions together, each in the design's direction.

    Args:
        design: The study's.
        regions: Their names.
        kind: Of change.

    Returns:
        The lesson.
    """
    return Lesson(regions, tuple(design.signs[name] for name in regions), kind)


def all_lessons(design: Design, pairs: Sequence[Pair]) -> list[Lesson]:
    """Every lesson that the design's experiments need.

    Args:
        design: The study's.
        pairs: The regions that are changed together.

    Returns:
        The lessons, region by region. A pair follows its second region, so that they tend to share a network.
    """
    lessons = []
    for name, sign in design.signs.items():
        lessons.append(lesson_of(design, name))
        if any(intensity * sign < 0 for intensity in design.intensities):
            lessons.append(Lesson((name,), (-sign,)))
        if "patients" in design.experiments:
            lessons.append(lesson_of(design, name, kind="patchy"))
        for pair in pairs:
            if pair[1] != name:
                continue
            lessons.append(lesson_of(design, *pair))
            if "transfer" in design.experiments:
                lessons.append(lesson_of(design, *pair, kind="mixed"))
    return lessons


def sizes_for(design: Design, lesson: Lesson) -> list[float]:
    """The sizes at which a curve is measured.

    Args:
        design: The study's.
        lesson: Of one region.

    Returns:
        In percent, and in rising order. A change of 0 belongs to the region's usual direction.
    """
    if lesson.kind == "patchy":
        return list(design.patchy_sizes)
    if not design.intensities:
        return list(design.sizes)
    (sign,) = lesson.signs
    sizes = [abs(intensity) for intensity in design.intensities if intensity * sign > 0]
    if 0 in design.intensities and sign == design.signs[lesson.regions[0]]:
        sizes.append(0.0)
    return sorted(sizes)
