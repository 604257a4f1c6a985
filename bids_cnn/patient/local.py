"""Refining the centiles with controls from the patient's own scanner."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_cnn.patient.demographics import Demographics
from bids_cnn.patient.reference import Allowance, Reference
from bids_cnn.patient.volumes import Volumes
from bids_cnn.stats.conformal import LEAST_LOCAL_CONTROLS
from bids_cnn.stats.recentring import SiteShift


@dataclass(frozen=True)
class Refinement:
    """What a scanner's controls tell of how it reads."""

    allowance: Allowance
    """NaN for a measure that too few of them have."""
    controls: int

    def in_place_of(self, unknown: Allowance) -> Allowance:
        """The allowance, which is that for an ``unknown`` scanner wherever the controls tell nothing."""
        known = np.isfinite(self.allowance.shift)
        shift = np.where(known, self.allowance.shift, unknown.shift)
        return Allowance(shift, np.where(known, self.allowance.deviation, unknown.deviation))


def _at_least_their_mean(squares: np.ndarray) -> np.ndarray:
    """A scanner that shifts some measures probably shifts the others too, even where a few controls do not show it."""
    return np.maximum(squares, np.nanmean(squares))


class LocalControls:
    """The healthy people of one scanner.

    Args:
        reference: What they are compared with.
        controls: By the participant's id, one scan's volumes and who they were then. The reference must cover the ages.
    """

    def __init__(self, reference: Reference, controls: Mapping[str, tuple[Volumes, Demographics]]) -> None:
        self._reference = reference
        self._values = {}
        self._rows = {}
        for participant, (volumes, person) in controls.items():
            if volumes.measures.isna().all():  # A scan that was scaled to a template tells nothing of its scanner.
                continue
            described = pd.DataFrame([{"age": person.age, "sex": person.sex, "head_size_ml": volumes.head_size_ml}])
            self._values[participant] = volumes.measures[reference.measures].to_numpy()
            self._rows[participant] = reference.design(described)[0]

    @cached_property
    def _shift(self) -> SiteShift:
        return SiteShift.of(self._reference.model, self._values.values(), np.array(list(self._rows.values())))

    def refinement_for(self, participant: str) -> Refinement | None:
        """What the controls other than a ``participant`` tell of the scanner; None if there are too few controls."""
        if len(self._values) < LEAST_LOCAL_CONTROLS:
            return None
        oneself = []
        if participant in self._values:
            oneself.append((self._values[participant], self._rows[participant]))
        shift, factor = self._shift.estimate(oneself, _at_least_their_mean)
        deviation = self._reference.model.spread * np.sqrt(factor**2 - 1)
        return Refinement(Allowance(shift, deviation), len(self._values) - len(oneself))
