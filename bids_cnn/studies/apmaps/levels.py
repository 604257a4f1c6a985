"""The intensities that give very low, low, fair and high accuracy, and the questions that are asked at them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bids_cnn.studies.apmaps.curves import LEVELS, case_accuracy, find_levels, smooth_levels
from bids_cnn.studies.apmaps.lessons import Lesson
from bids_cnn.studies.apmaps.measuring import Answer, Question


@dataclass(frozen=True)
class Curve:
    """One learner's answers on exact changes of one region, in one direction."""

    sizes: np.ndarray
    """(sizes,), in percent, and in rising order."""
    answers: Sequence[Sequence[Answer]]
    """(sizes, folds)."""

    @property
    def accuracies(self) -> np.ndarray:
        """(sizes,), over the test people of all folds."""
        means = []
        for by_fold in self.answers:
            scores = np.concatenate([answer.test for answer in by_fold])
            means.append(case_accuracy(scores).mean())
        return np.array(means)


def sizes_of_levels(curve: Curve, *, published: bool) -> list[dict[str, float]]:
    """Choose the levels. No fold uses its test people for that, except in the paper's protocol.

    Args:
        curve: The measured curve.
        published: Whether to choose as the paper does, on the held-out people.

    Returns:
        For each fold, each level's size in percent. It is empty for a fold that has no answers.
    """
    levels: list[dict[str, float]] = []
    for by_size in zip(*curve.answers, strict=True):
        if not len(by_size[0].people):
            levels.append({})
        elif published:
            levels.append(find_levels(curve.sizes, curve.accuracies))
        else:
            levels.append(smooth_levels(curve.sizes, np.array([answer.validation for answer in by_size])))
    return levels


@dataclass(frozen=True)
class Levels:
    """Signed intensities in percent."""

    intensities: Mapping[tuple[str, str], Sequence[Mapping[str, float]]]
    """By learner and region, then by fold, then by level."""

    def median(self, model: str, region: str, level: str) -> float:
        """The intensity of a level, as the median over the folds that have one."""
        by_fold = self.intensities[model, region]
        return float(np.median([levels[level] for levels in by_fold if levels]))

    def _of_fold(self, model: str, fold: int, regions: Sequence[str], levels: Mapping[str, str]) -> tuple[float, ...]:
        # A fold without levels answers nothing, so its 0 is never tried.
        return tuple(self.intensities[model, name][fold].get(levels[name], 0.0) for name in regions)

    def questions(
        self, model: str, lesson: Lesson, levels: Mapping[str, str], tested_on: tuple[str, ...] = ()
    ) -> list[Question]:
        """Ask about a lesson with each region at the fold's own intensity for its level.

        Args:
            model: The learner.
            lesson: What it is trained on.
            levels: Each region's level.
            tested_on: The regions that are changed in testing, if not the lesson's.

        Returns:
            A question for each fold.
        """
        tested_on = tested_on or lesson.regions
        questions = []
        for fold in range(len(self.intensities[model, lesson.regions[0]])):
            trained_at = self._of_fold(model, fold, lesson.regions, levels)
            tested_at = self._of_fold(model, fold, tested_on, levels)
            questions.append(Question(model, fold, lesson, trained_at, tested_on, tested_at))
        return questions


def level_rows(levels: Levels, curves: Mapping[tuple[str, str], Curve]) -> list[dict[str, object]]:
    """The rows of ``levels.tsv``.

    Args:
        levels: As chosen.
        curves: By learner and region.

    Returns:
        Each level's intensity, and the accuracy there, which shows a level that no intensity reached.
    """
    rows: list[dict[str, object]] = []
    for (model, region), curve in curves.items():
        for level in LEVELS:
            intensity = levels.median(model, region, level)
            accuracy = np.interp(abs(intensity), [0, *curve.sizes], [0.5, *curve.accuracies])
            rows.append(
                {"model": model, "region": region, "level": level, "intensity": intensity, "accuracy": accuracy}
            )
    return rows
