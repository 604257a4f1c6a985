"""How often a claim was wrong over simulated studies, and whether that is within its promise."""

import math
from dataclasses import dataclass

MOST_FALSE_ALARMS = 0.065
LEAST_COVERAGE = 0.92


def is_clear(wrong, trials):
    """Whether a test's rate of false alarms lies two standard errors from the limit, on either side."""
    error = math.sqrt(MOST_FALSE_ALARMS * (1 - MOST_FALSE_ALARMS) / trials)
    return abs(wrong / trials - MOST_FALSE_ALARMS) > 2 * error


@dataclass(frozen=True)
class Rate:
    """One p-value, interval or verdict, in one design."""

    claim: str
    design: str
    kind: str
    """``test`` for a test or verdict at 5%, and ``interval`` for a 95% interval."""
    wrong: int
    """False alarms, or intervals that missed the truth."""
    trials: int
    """Those in which the claim could have been wrong."""
    power: float | None = None
    """How often a test finds the effect that the design's other half has."""
    withheld: float = 0.0
    """The share of runs in which the report makes no claim, and says what is lacking."""
    width: float | None = None
    """The mean width of an interval."""

    @property
    def error(self):
        return self.wrong / max(self.trials, 1)

    @property
    def holds(self):
        if self.kind == "interval":
            return 1 - self.error >= LEAST_COVERAGE
        return self.error <= MOST_FALSE_ALARMS
