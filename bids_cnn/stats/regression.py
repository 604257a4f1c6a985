"""The effect of one variable on many outcomes, given covariates, when groups differ in spread and people are related.

The estimates are ordinary least squares. Their errors are Bell and McCaffrey's bias-reduced sandwich (CR2, which is HC2
where nobody is related), with Satterthwaite's degrees of freedom. With two groups and no covariates, the t is Welch's.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

_LEAST_FOR_A_DEGREE = (0, 30, 100)
"""The people that a line, a quadratic and a cubic in age need."""
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Design:
    """How a table of covariates becomes columns of numbers. It is learnt from some people, and serves for any."""

    numbers: dict[str, tuple[float, float, int]]
    """For each covariate that is a number: its mean, its SD and the degree of its polynomial."""
    categories: dict[str, list[str]]
    """For each of the others, its levels. The first has no column."""

    @classmethod
    def of(cls, covariates: pd.DataFrame) -> "Design":
        """Learn the coding. Age gets a quadratic from 30 people on, and a cubic from 100.

        Args:
            covariates: A row for each person. A covariate with fewer than two values is left out.
        """
        numbers = {}
        categories = {}
        for name in covariates:
            known = covariates[name].dropna()
            if known.nunique() < 2:
                continue
            if not pd.api.types.is_numeric_dtype(known):
                categories[str(name)] = sorted(set(known))
                continue
            degree = 1
            if name == "age":
                degree = sum(len(known) >= least for least in _LEAST_FOR_A_DEGREE)
            numbers[str(name)] = (float(known.mean()), float(known.std()), degree)
        return cls(numbers, categories)

    def matrix(self, covariates: pd.DataFrame) -> np.ndarray:
        """Code people's covariates.

        Args:
            covariates: A row for each person.

        Returns:
            An array (people, columns), without an intercept. A missing value or an unknown level gives NaN.
        """
        columns = [np.zeros((len(covariates), 0))]
        for name, (mean, deviation, degree) in self.numbers.items():
            standard = (covariates[name].to_numpy(float) - mean) / deviation
            columns.append(standard[:, None] ** np.arange(1, degree + 1))
        for name, levels in self.categories.items():
            codes = pd.Index(levels).get_indexer(pd.Index(covariates[name]))
            indicators = np.eye(len(levels))[codes, 1:]
            indicators[codes < 0] = np.nan
            columns.append(indicators)
        return np.hstack(columns)


def design_matrix(covariates: pd.DataFrame) -> np.ndarray:
    """Code a table of covariates for ``regress``.

    Args:
        covariates: A row for each person, with numbers or categories.

    Returns:
        An array (people, columns), without an intercept, and with NaN where a value is missing.
    """
    return Design.of(covariates).matrix(covariates)


def nuisance_basis(confounds: np.ndarray) -> np.ndarray:
    """An orthonormal basis (people, rank) of an intercept and confounds (people, columns), which may be redundant."""
    centred = confounds - confounds.mean(axis=0)
    spreads = centred.std(axis=0)
    varying = spreads > _TOLERANCE * np.abs(confounds).max(axis=0, initial=0)
    columns = np.column_stack([np.ones(len(confounds)), centred[:, varying] / spreads[varying]])
    return linalg.orth(columns, rcond=_TOLERANCE)


def family_blocks(families: np.ndarray) -> list[np.ndarray]:
    """For each size of family, the rows (families, size) of its members, from a label for each person (people,)."""
    _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
    order = np.argsort(family, kind="stable")
    size_in_order = sizes[family[order]]
    return [order[size_in_order == size].reshape(-1, size) for size in np.unique(sizes)]


@dataclass(frozen=True)
class Sandwich:
    """A variable's coefficient and its robust variance, as linear maps of an outcome ``y``."""

    weights: np.ndarray
    """(people,): the coefficient is ``weights @ y``."""
    influence: np.ndarray
    """(families, people): its variance is the sum of the squares of ``influence @ y``."""
    basis: np.ndarray
    """(people, rank): an orthonormal basis of the model. The last column is the variable's own."""

    def freedom(self, groups: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom.

        Args:
            groups: (groups, people), whether each person is in each group.
            variances: (groups, outcomes), the variance in each.

        Returns:
            An array (outcomes,).
        """
        products = np.array([self.influence[:, group] @ self.influence[:, group].T for group in groups])
        mean = np.trace(products, axis1=1, axis2=2) @ variances
        flat = products.reshape(len(groups), -1)
        spread = (variances * (flat @ flat.T @ variances)).sum(axis=0)
        return mean**2 / np.maximum(spread, np.finfo(float).tiny)


def sandwich(variable: np.ndarray, confounds: np.ndarray, families: np.ndarray) -> Sandwich | None:
    """Prepare the test of a variable.

    Args:
        variable: (people,), with nothing missing.
        confounds: (people, columns), with nothing missing and no intercept.
        families: (people,), a label that relatives share.

    Returns:
        None if the confounds determine the variable, or if its effect rests on one family, whose spread is unknown.
    """
    if len(variable) < 3:
        return None
    nuisance = nuisance_basis(confounds)
    centred = variable - variable.mean()
    own = centred - nuisance @ (nuisance.T @ centred)
    length = np.linalg.norm(own)
    if length <= 1e-6 * np.linalg.norm(centred) or np.ptp(variable) == 0:
        return None
    basis = np.column_stack([nuisance, own / length])
    weights = own / length**2
    residual_maker = np.eye(len(variable)) - basis @ basis.T
    influence = []
    for rows in family_blocks(families):
        values, vectors = np.linalg.eigh(residual_maker[rows[:, :, None], rows[:, None, :]])
        along = np.einsum("fij,fi->fj", vectors, weights[rows])
        fitted_exactly = values < _TOLERANCE
        if (np.abs(along[fitted_exactly]) > 1e-6 / length).any():
            return None
        values[fitted_exactly] = np.inf
        adjusted = np.einsum("fij,fj->fi", vectors, along / np.sqrt(values))
        influence.append(np.einsum("fi,fip->fp", adjusted, residual_maker[rows]))
    return Sandwich(weights, np.vstack(influence), basis)


def q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p-values, over all of an array's p-values that are not NaN."""
    from scipy.stats import false_discovery_control

    q = np.full(np.shape(p), np.nan)
    known = np.isfinite(p)
    if known.any():
        q[known] = false_discovery_control(p[known])
    return q


@dataclass(frozen=True)
class Effects:
    """A variable's effect on each outcome. Each array is (outcomes,), with NaN where the design cannot tell."""

    estimate: np.ndarray
    """In the outcome's unit, for one unit of the variable."""
    se: np.ndarray
    df: np.ndarray
    residual_sd: np.ndarray
    people: np.ndarray
    """How many had the outcome, the variable and every confound."""

    @property
    def t(self) -> np.ndarray:
        return self.estimate / self.se

    @property
    def p(self) -> np.ndarray:
        """Two-sided."""
        return 2 * special.stdtr(self.df, -np.abs(self.t))

    @property
    def q(self) -> np.ndarray:
        """The false discovery rate, over these outcomes."""
        return q_values(self.p)

    @property
    def ci_low(self) -> np.ndarray:
        """Of the 95% interval."""
        return self.estimate - special.stdtrit(self.df, 0.975) * self.se

    @property
    def ci_high(self) -> np.ndarray:
        return self.estimate + special.stdtrit(self.df, 0.975) * self.se

    def table(self) -> pd.DataFrame:
        """A row for each outcome."""
        columns = {
            "people": self.people,
            "estimate": self.estimate,
            "se": self.se,
            "ci_low": self.ci_low,
            "ci_high": self.ci_high,
            "t": self.t,
            "df": self.df,
            "p": self.p,
            "q": self.q,
        }
        return pd.DataFrame(columns)


def _regress_complete(outcomes: np.ndarray, variable: np.ndarray, test: Sandwich, *, cautious: bool) -> np.ndarray:
    """(4, outcomes): the estimate, its error, their degrees of freedom and the residual SD."""
    centred = outcomes - outcomes.mean(axis=0)
    squares = (centred - test.basis @ (test.basis.T @ centred)) ** 2
    remaining = 1 - (test.basis**2).sum(axis=1)
    residual_sd = np.sqrt(squares.sum(axis=0) / remaining.sum())
    se = np.linalg.norm(test.influence @ centred, axis=0)
    se[residual_sd <= 1e-12 * np.abs(outcomes).max(axis=0)] = np.nan
    df = test.freedom(np.ones((1, len(variable)), bool), np.ones((1, outcomes.shape[1])))
    levels = np.unique(variable)
    if len(levels) == 2:
        # Where a small group varies more, it alone sets how well the error is known.
        groups = variable == levels[:, None]
        variances = groups @ squares / (groups @ remaining)[:, None]
        df = np.minimum(df, test.freedom(groups, variances))
        if cautious:
            shares = variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
            df = np.minimum(df, test.freedom(groups, np.median(shares, axis=1, keepdims=True)))
    return np.array([test.weights @ centred, se, df, residual_sd])


def regress(
    outcomes: np.ndarray,
    variable: np.ndarray,
    confounds: np.ndarray | None = None,
    families: np.ndarray | None = None,
    *,
    cautious: bool = False,
) -> Effects:
    """Regress each outcome on a variable, given confounds.

    Someone with a NaN is left out, and for a NaN in an outcome, out of that outcome alone. Filling in a confound would
    leave part of its effect to be taken for the variable's.

    Args:
        outcomes: (people, outcomes).
        variable: (people,), a number, or 0 and 1 for two groups.
        confounds: (people, columns), as from ``design_matrix``. They need no intercept, and may be redundant.
        families: (people,), a label that relatives, matched people or one person's visits share.
        cautious: For two groups, take no more degrees of freedom than the outcomes' median ratio of spreads gives. An
            outcome's own are too many just when a small group's spread happens to look small, which matters among
            hundreds of tests.

    Returns:
        The variable's effect on each outcome.
    """
    outcomes = np.asarray(outcomes, float)
    variable = np.asarray(variable, float)
    if confounds is None:
        confounds = np.zeros((len(variable), 0))
    if families is None:
        families = np.arange(len(variable))
    complete = np.isfinite(variable) & np.isfinite(confounds).all(axis=1)
    usable = np.isfinite(outcomes) & complete[:, None]
    alike: dict[bytes, list[int]] = {}
    for column, rows in enumerate(usable.T):
        alike.setdefault(rows.tobytes(), []).append(column)
    found = np.full((4, outcomes.shape[1]), np.nan)
    for columns in alike.values():
        rows = usable[:, columns[0]]
        test = sandwich(variable[rows], confounds[rows], families[rows])
        if test is not None:
            found[:, columns] = _regress_complete(outcomes[rows][:, columns], variable[rows], test, cautious=cautious)
    return Effects(estimate=found[0], se=found[1], df=found[2], residual_sd=found[3], people=usable.sum(axis=0))
