"""Counting how often each instance of a claim was wrong."""

import math
from collections import defaultdict

import numpy as np

from claims.rates import Rate


class Tally:
    """The claims of one design. Each has cells, such as one for each class and side."""

    def __init__(self, design):
        self._design = design
        self._kinds = {}
        self._wrong = defaultdict(lambda: defaultdict(list))
        self._withheld = defaultdict(list)
        self._widths = defaultdict(list)
        self._found = defaultdict(list)

    def interval(self, claim, cell, low, high, truth):
        self._kinds[claim] = "interval"
        self._withheld[claim].append(math.isnan(low))
        if not math.isnan(low):
            self._wrong[claim][cell].append(not low - 1e-9 <= truth <= high + 1e-9)
            self._widths[claim].append(high - low)

    def test(self, claim, cell, p_value):
        """One in which there is nothing to find."""
        self._kinds[claim] = "test"
        self._withheld[claim].append(math.isnan(p_value))
        if not math.isnan(p_value):
            self._wrong[claim][cell].append(p_value < 0.05)

    def power(self, claim, found):
        """Whether a test found an effect that is there."""
        self._found[claim].append(bool(found))

    def rates(self):
        for claim, kind in self._kinds.items():
            worst = max(self._wrong[claim].values(), key=np.mean, default=[])
            yield Rate(
                claim,
                self._design,
                kind,
                wrong=int(sum(worst)),
                trials=len(worst),
                power=_mean(self._found[claim]),
                withheld=_mean(self._withheld[claim]),
                width=_mean(self._widths[claim]),
            )


def _mean(values):
    if not values:
        return None
    return float(np.mean(values))
