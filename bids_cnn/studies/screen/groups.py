"""Whether a group of patients is more unusual than the controls, and how many of the flags are false."""

import numpy as np
import pandas as pd
from scipy import special

from bids_cnn.stats.regression import design_matrix, q_values, regress

LEAST_IN_A_GROUP = 5
_LEAST_KNOWN = 0.5
"""A covariate that fewer of a group have is left out of its test, since the test leaves out whoever lacks one."""
_COLUMNS = ["group", "patients", "controls", "flagged", "difference", "p_value", "q_value", "covariates", "caution"]


def people_q_values(p_values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q-values, among the controls and among everyone else.

    The controls' p-values are evenly spread by construction, so they would only dilute the others'.

    Args:
        p_values: (people,), with NaN where there is no verdict.
        controls: (people,), whether each is a control.

    Returns:
        An array (people,).
    """
    q = np.full(len(p_values), np.nan)
    for part in (controls, ~controls):
        q[part] = q_values(p_values[part])
    return q


def compare_group(
    scores: np.ndarray, patient: np.ndarray, covariates: pd.DataFrame, families: np.ndarray
) -> dict[str, object]:
    """Test whether patients score higher than controls with the same covariates.

    The scores have a long tail, so their ranks are tested, as normal scores.

    Args:
        scores: (people,), of the group and the controls.
        patient: (people,), whether each is in the group.
        covariates: A row for each of them.
        families: (people,), a label that relatives and one person's scans share.

    Returns:
        The ``difference`` in the score, the one-sided ``p_value`` and the ``covariates``; or else a ``caution``.
    """
    if min(len(set(families[patient])), len(set(families[~patient]))) < LEAST_IN_A_GROUP:
        return {"caution": f"a test needs {LEAST_IN_A_GROUP} unrelated people with a verdict in each group"}
    known = covariates.notna().to_numpy()
    usable = np.minimum(known[patient].mean(axis=0), known[~patient].mean(axis=0)) >= _LEAST_KNOWN
    covariates = covariates.loc[:, usable]
    ranks = pd.Series(scores).rank().to_numpy()
    outcomes = np.column_stack([special.ndtri(ranks / (len(ranks) + 1)), scores])
    effects = regress(outcomes, patient, design_matrix(covariates), families)
    if np.isnan(effects.t[0]):
        return {"caution": "the covariates alone tell this group from the controls"}
    p_value = special.stdtr(effects.df[0], -effects.t[0])
    return {"difference": effects.estimate[1], "p_value": p_value, "covariates": ", ".join(covariates) or None}


def group_table(people: pd.DataFrame, covariates: pd.DataFrame, families: np.ndarray) -> pd.DataFrame:
    """The rows of ``groups.tsv``: each diagnosis against the controls, among those who have a verdict.

    Args:
        people: The rows of ``people.tsv``.
        covariates: A row for each of them.
        families: (people,), a label that relatives and one person's scans share.
    """
    judged = people["flagged"].notna().to_numpy()
    controls = judged & people["control"].fillna(False).to_numpy(bool)
    patients = ~people["control"].fillna(True).to_numpy(bool)
    rows = []
    for name in sorted(set(people["group"][patients])):
        members = judged & (people["group"] == name).to_numpy()
        both = members | controls
        row = {"group": name, "patients": members.sum(), "controls": controls.sum()}
        row["flagged"] = people["flagged"][members].sum()
        rows.append(
            row | compare_group(people["score"].to_numpy()[both], members[both], covariates[both], families[both])
        )
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table["q_value"] = q_values(table["p_value"].to_numpy(float))
    return table
