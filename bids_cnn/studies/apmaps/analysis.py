"""Every figure of the study, computed from the table of scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bids_cnn.formats.results import StoredCondition
from bids_cnn.studies.apmaps.blind_spots import blind_spot
from bids_cnn.studies.apmaps.curves import Threshold, case_accuracy, people_needed, threshold
from bids_cnn.studies.apmaps.experiments import Condition, Trial
from bids_cnn.studies.apmaps.inference import Cases, accuracy_interval, anova, paired_difference

CONDITION = list(StoredCondition.__annotations__)
MEASURES = ["accuracy", "sensitivity", "specificity"]
_DIRECTIONS = {1: "increase", -1: "decrease"}
_PLANNED_CHANGES = (2.0, 3.0, 5.0, 10.0)
Row = dict[str, Any]


def _encode_condition(condition: Condition) -> StoredCondition:
    return {
        "experiment": condition.experiment,
        "model": condition.model,
        "trained_on": condition.trained_on,
        "tested_on": condition.tested_on,
        "intensity": condition.intensity,
        "second_intensity": condition.second_intensity,
        "levels": condition.levels,
        "train_people": condition.train_people,
    }


def score_table(trials: Sequence[Trial], people: Sequence[str]) -> pd.DataFrame:
    """The rows of ``scores.tsv``.

    Args:
        trials: What the experiments measured.
        people: Everyone's id.

    Returns:
        For each trial, fold and test person, a row for the original and then one for its twin. A score above 0 says
        that the map is altered.
    """
    trial_numbers = []
    fold_numbers = []
    answers = []
    for number, trial in enumerate(trials):
        for fold, answer in enumerate(trial.answers, start=1):
            trial_numbers.append(number)
            fold_numbers.append(fold)
            answers.append(answer)
    counts = [answer.test.size for answer in answers]
    tested = np.concatenate([answer.people for answer in answers])

    conditions = pd.DataFrame([_encode_condition(trial.condition) for trial in trials])
    table = conditions.iloc[np.repeat(trial_numbers, counts)].reset_index(drop=True)
    table["fold"] = np.repeat(fold_numbers, counts)
    table["participant_id"] = np.array(people, object)[tested.repeat(2)]
    table["altered"] = np.tile([0, 1], len(tested))
    table["score"] = np.concatenate([answer.test.ravel() for answer in answers])
    return table


def _case_table(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each person in each fold and condition, with the scores of the ``original`` and of its ``twin``."""
    both = scores["score"].to_numpy().reshape(-1, 2)
    cases = scores.iloc[::2].drop(columns=["altered", "score"])
    return cases.assign(
        original=both[:, 0],
        twin=both[:, 1],
        accuracy=case_accuracy(both),
        sensitivity=(both[:, 1] > 0).astype(float),
        specificity=(both[:, 0] <= 0).astype(float),
    )


def fit_table(scores: pd.DataFrame) -> pd.DataFrame:
    """The rows of ``fits.tsv``.

    Args:
        scores: From ``score_table``.

    Returns:
        The accuracy, sensitivity and specificity of each condition in each fold.
    """
    by_fit = _case_table(scores).groupby([*CONDITION, "fold"], dropna=False, sort=False)
    return by_fit[MEASURES].mean().reset_index()


def _threshold_columns(found: Threshold, sign: int) -> Row:
    """A decrease has negative intensities, so its limits change places."""
    limits = [sign * found.low + 0.0, sign * found.high]
    if sign < 0:
        limits.reverse()
    return {
        "threshold": sign * found.value,
        "ci_low": limits[0],
        "ci_high": limits[1],
        "direction": _DIRECTIONS[sign],
        "bracketed": found.bracketed,
    }


def _threshold_of_row(row: Row) -> Threshold:
    """The inverse of ``_threshold_columns``."""
    limits = [abs(row["ci_low"]), abs(row["ci_high"])]
    if row["direction"] == "decrease":
        limits.reverse()
    return Threshold(abs(row["threshold"]), limits[0], limits[1], row["bracketed"])


class Analysis:
    """The study's tables of thresholds, intervals and tests.

    Args:
        scores: From ``score_table``.
        families: Each person's family, by id.
    """

    def __init__(self, scores: pd.DataFrame, families: Mapping[str, int]) -> None:
        table = _case_table(scores)
        numbers, labels = pd.MultiIndex.from_frame(table[["fold", "participant_id"]]).factorize()
        self._table = table.assign(case=numbers)
        self._folds = labels.get_level_values(0).to_numpy()
        self._families = np.array([families[person] for person in labels.get_level_values(1)])

    def _of(self, *experiments: str) -> pd.DataFrame:
        return self._table[self._table["experiment"].isin(experiments)]

    def _side_by_side(self, conditions: Sequence[pd.DataFrame]) -> tuple[np.ndarray, Cases]:
        """The scores (conditions, cases, 2) of the cases that all these conditions have, and whose they are."""
        scores = np.full((len(conditions), len(self._folds), 2), np.nan)
        for place, rows in enumerate(conditions):
            scores[place, rows["case"].to_numpy()] = np.column_stack([rows["original"], rows["twin"]])
        shared = ~np.isnan(scores).any(axis=(0, 2))
        return scores[:, shared], Cases(self._folds[shared], self._families[shared])

    def _threshold_row(self, curve: pd.DataFrame, sign: int) -> Row:
        curve = curve[curve["intensity"] * sign >= 0]
        points = dict(list(curve.groupby(curve["intensity"].abs())))
        sizes = np.array(list(points))
        scores, cases = self._side_by_side(list(points.values()))
        return {
            "model": curve["model"].iloc[0],
            "region": curve["trained_on"].iloc[0],
            **_threshold_columns(threshold(sizes, scores, cases), sign),
            "largest_tried": sign * sizes.max(),
            "people": curve["participant_id"].nunique(),
        }

    def _threshold_table(self, experiment: str, signs: Mapping[str, int]) -> pd.DataFrame:
        rows = []
        for (_, region), curve in self._of(experiment).groupby(["model", "trained_on"], sort=False):
            usual = signs[str(region)]
            rows.append(self._threshold_row(curve, usual))
            if (curve["intensity"] * usual < 0).any():
                rows.append(self._threshold_row(curve, -usual))
        return pd.DataFrame(rows)

    def thresholds(self, signs: Mapping[str, int]) -> pd.DataFrame:
        """The rows of ``thresholds.tsv``.

        Args:
            signs: Each region's usual direction, 1 or -1.

        Returns:
            The exact threshold of each learner, region and direction, and beside it any patchy one.
        """
        exact = self._threshold_table("curves", signs)
        patchy = self._threshold_table("patchy", signs)
        if patchy.empty:
            return exact
        keys = ["model", "region", "direction"]
        patchy = patchy.set_index(keys).drop(columns="people").add_prefix("patchy_")
        return exact.join(patchy, on=keys)

    def sample_sizes(self, signs: Mapping[str, int], all_people: Mapping[str, int]) -> pd.DataFrame:
        """The rows of ``sample_sizes.tsv``.

        Args:
            signs: Each region's usual direction, 1 or -1.
            all_people: For each region, how many people the curves were trained on.

        Returns:
            The exact threshold of each learner and region, by the number of people trained on.
        """
        if self._of("sample-size").empty:
            return pd.DataFrame()
        table = self._of("sample-size", "curves")
        counts = table["train_people"].astype(float).fillna(table["trained_on"].map(all_people))
        rows = []
        for count, curves in table.groupby(counts):
            for (_, region), curve in curves.groupby(["model", "trained_on"], sort=False):
                rows.append(self._threshold_row(curve, signs[str(region)]) | {"train_people": count})
        return pd.DataFrame(rows)

    def _gain_columns(self, both: pd.DataFrame, single: pd.DataFrame) -> Row:
        scores, cases = self._side_by_side([both, single])
        together, alone = case_accuracy(scores)
        gain = paired_difference(together, alone, cases)
        return {
            "intensity": both["intensity"].iloc[0],
            "second_intensity": both["second_intensity"].iloc[0],
            "accuracy": together.mean(),
            "best_single": single["tested_on"].iloc[0],
            "single_accuracy": alone.mean(),
            "gain": gain.value,
            "ci_low": gain.low,
            "ci_high": gain.high,
            "t_test_p": gain.p_value,
        }

    def pairs(self) -> pd.DataFrame:
        """The rows of ``pairs.tsv``: each pair of levels against its better single region, in the same people."""
        singles = dict(list(self._of("single").groupby(["model", "trained_on", "levels"])))
        rows = []
        for (model, pair), of_pair in self._of("pairs").groupby(["model", "trained_on"], sort=False):
            combinations = dict(list(of_pair.groupby("levels", sort=False)))
            scores, cases = self._side_by_side(list(combinations.values()))
            anova_p = anova(case_accuracy(scores), cases)
            for levels, both in combinations.items():
                gain = self._gain_columns(both, singles[model, pair, levels])
                rows.append({"model": model, "pair": pair, "levels": levels, **gain, "anova_p": anova_p})
        return pd.DataFrame(rows)

    def _accuracy_columns(self, condition: pd.DataFrame) -> Row:
        scores, cases = self._side_by_side([condition])
        low, high = accuracy_interval(case_accuracy(scores[0]), cases)
        means = {measure: condition[measure].mean() for measure in MEASURES}
        return means | {"ci_low": low, "ci_high": high}

    def _blind_spot_columns(self, condition: pd.DataFrame, own: pd.DataFrame | None, comparisons: int) -> Row:
        if own is None:
            return {"single_accuracy": np.nan, "blind_spot": None}
        scores, cases = self._side_by_side([own, condition])
        of_own, of_pair = case_accuracy(scores)
        return {"single_accuracy": of_own.mean(), "blind_spot": blind_spot(of_own, of_pair, cases, comparisons)}

    def transfer(self) -> pd.DataFrame:
        """The rows of ``transfer.tsv``: Table 1 and the mixed training, beside the tested region's own model."""
        own_models = dict(list(self._of("own").groupby(["model", "tested_on"])))
        comparisons = 2 * self._of("mixed")["trained_on"].nunique()
        keys = ["experiment", "model", "trained_on", "tested_on", "intensity", "second_intensity"]
        rows = []
        for values, condition in self._of("transfer", "mixed").groupby(keys, sort=False):
            row: Row = dict(zip(keys, values, strict=True))
            own = own_models.get((row["model"], row["tested_on"]))
            row.update(self._accuracy_columns(condition))
            row.update(self._blind_spot_columns(condition, own, comparisons))
            rows.append(row)
        return pd.DataFrame(rows)


def planning_table(sample_sizes: pd.DataFrame, intensities: Sequence[float]) -> pd.DataFrame:
    """The rows of ``people_needed.tsv``.

    Args:
        sample_sizes: From ``Analysis.sample_sizes``.
        intensities: The changes to plan for, in percent; by default 2, 3, 5 and 10.

    Returns:
        The people that each learner would have to train on to see each change.
    """
    if sample_sizes.empty:
        return pd.DataFrame()
    changes = sorted({abs(intensity) for intensity in intensities} - {0}) or _PLANNED_CHANGES
    rows = []
    for (model, region), measured in sample_sizes.groupby(["model", "region"], sort=False):
        counts = measured["train_people"].to_numpy(float)
        records: list[Any] = measured.to_dict("records")
        thresholds = [_threshold_of_row(row) for row in records]
        for change in changes:
            needed = people_needed(counts, thresholds, change)
            limits = {"more_than": needed.low, "at_most": needed.high}
            rows.append({"model": model, "region": region, "change": change, "train_people": needed.value, **limits})
    return pd.DataFrame(rows)
