"""Every interval, p-value and verdict of the criteria, rating and applied reports, over simulated studies.

A claim that a report makes several times, such as a prevalence for each class, side and group, is counted apart for
each. The rate that is given is that of the worst one, and the power and width are their means.
"""

from claims import criteria_agreement, criteria_prevalence, criteria_shapes


def measure(runs, seed):
    for part in (criteria_prevalence, criteria_agreement, criteria_shapes):
        yield from part.measure(runs, seed)
