"""The four studies. Each function hands its arguments to the ``Study`` that the command runs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

from bids_cnn.api.matching import Maps, Matched, People, by_kind, match, with_families
from bids_cnn.api.results import Results, require_new
from bids_cnn.api.running import (
    TemporaryFolder,
    check_cohort,
    given_run,
    jobs_in_threads,
    require_readable,
    settings_of,
)
from bids_cnn.bids.names import file_label
from bids_cnn.errors import UserError
from bids_cnn.studies import load_study
from bids_cnn.studies.criteria.scale import read_scale


def _run[R: Results](
    name: str, results: type[R], matched: Matched, options: Mapping[str, Any], save_to: str | Path | None
) -> R:
    if save_to:
        require_new(save_to)
    study = load_study(name)
    home = TemporaryFolder()
    settings = settings_of(home.path, {**options, "map": list(matched.maps)}, (*study.own_options, *study.options))
    with given_run(matched, replace(settings, study=(name,)), options.get("ratings")) as run:
        try:
            plan = study.plan(run)
        except UserError:
            require_readable(run)  # Maps that cannot be read are the cause of too few participants.
            raise
        check_cohort(run, matched)
        study.run(run, plan)
    folder = run.published.get(name) or next(iter(run.published.values()))
    names = [one.name for maps in matched.maps.values() for one in maps]
    found = results(folder, name, home, names, settings.model)
    if save_to:
        try:
            found.model.save(save_to)
        except (UserError, OSError) as error:  # The results took work, and can still be used or saved elsewhere.
            warnings.warn(f"Nothing was saved in {save_to}. {error}", stacklevel=3)
    return found


class Screened(Results):
    """What ``screen`` gives."""

    @property
    def people(self) -> pd.DataFrame:
        """The rows of ``people.tsv``."""
        return self.tables["people"]

    @property
    def sensitivity(self) -> pd.DataFrame:
        """The rows of ``sensitivity.tsv``, which a screen that a hypothesis narrows does not have."""
        return self.tables.get("sensitivity", pd.DataFrame())


def screen(
    maps: Maps,
    people: People | None = None,
    *,
    kind: str | None = None,
    seed: int = 0,
    save_to: str | Path | None = None,
    **options: Any,
) -> Screened:
    """Find who is unlike the controls, and where.

    Args:
        maps: One map for each person, or a dictionary with such maps of each kind.
        people: A table like ``participants.tsv``. Without one, everyone is a control.
        kind: What the maps are, as for ``--map``; by default what their file names say, or else ``md``.
        seed: For the splits and the starting weights.
        save_to: A new folder for the model, which ``load_model`` and ``--apply`` read.
        options: The command's, such as ``diagnosis``, ``covariates``, ``hypothesis``, ``preset`` and ``exclude``.

    Returns:
        The tables, each person's z-map and outline, and the model.
    """
    matched = match(by_kind(maps, kind), people)
    with jobs_in_threads():
        return _run("screen", Screened, matched, {"random_seed": seed, **options}, save_to)


class Predicted(Results):
    """What ``predict`` gives."""

    @property
    def metrics(self) -> pd.DataFrame:
        """The rows of ``metrics.tsv``."""
        return self.tables["metrics"]

    @property
    def predictions(self) -> pd.DataFrame:
        """The rows of ``predictions.tsv``. Each person's comes from models that never saw them."""
        return self.tables["predictions"]

    @property
    def p_value(self) -> float:
        """That of the permutation test against chance. It ignores the covariates, and so is no verdict."""
        return float(self.about["permutation_p"])

    @property
    def p_value_given_covariates(self) -> float | None:
        """That of the test on which the report's answer rests; None if the design cannot tell."""
        return self.about["permutation_p_given_covariates"]

    @property
    def verdict(self) -> str:
        """The report's answer: ``finding``, ``scattered``, ``confounded``, ``undecided`` or ``chance``."""
        return self.about["verdict"]

    @property
    def regional_effects(self) -> pd.DataFrame:
        """The rows of ``regional_effects.tsv``; none if the covariates determine the target."""
        return self.tables.get("regional_effects", pd.DataFrame())

    def t_map(self, kind: str | None = None, group: str | None = None) -> nib.Nifti1Image:
        """Where the maps differ with the target, given the covariates.

        Args:
            kind: The kind of map, if the study has several.
            group: The class that is compared with the first, if the target has more than two.

        Returns:
            The t statistic in the template's space. ``images`` has the corrected p-values beside it.
        """
        start = "differences/"
        if group is not None:
            start += f"{file_label(group)}_"
        ending = "_".join(filter(None, [kind, "t"]))
        names = [name for name in self.images if name.startswith(start) and name.endswith(f"_{ending}")]
        return self._only(names, "t-maps")


def predict(
    maps: Maps,
    people: People,
    target: str | None = None,
    *,
    kind: str | None = None,
    seed: int = 0,
    save_to: str | Path | None = None,
    **options: Any,
) -> Predicted:
    """Measure by cross-validation how well a column of ``people`` can be learnt from the maps.

    Args:
        maps: One map for each person, or a dictionary with such maps of each kind.
        people: A table like ``participants.tsv``.
        target: The column to learn, of classes or of numbers; by default the diagnosis.
        kind: What the maps are, as for ``--map``; by default what their file names say, or else ``md``.
        seed: For the splits and the starting weights.
        save_to: A new folder for the models of everyone, which ``load_model`` and ``--apply`` read.
        options: The command's, such as ``model``, ``covariates``, ``family``, ``preset``, ``folds`` and ``epochs``.
            A model is a learner's name or a function that builds a Keras network, or a list of those.

    Returns:
        The tables, the t-maps and saliency, and the models.
    """
    options = {"random_seed": seed, "target": target, **options}
    return _run("predict", Predicted, match(by_kind(maps, kind), people), options, save_to)


def apmaps(
    maps: Maps,
    people: People | None = None,
    *,
    kind: str | None = None,
    seed: int = 0,
    save_to: str | Path | None = None,
    **options: Any,
) -> Results:
    """Plant changes in healthy people's maps, and measure how small a one each learner sees.

    Args:
        maps: One map for each person.
        people: A table like ``participants.tsv``. Only its controls are used; without one, everyone is.
        kind: What the maps are, as for ``--map``; by default what their file names say, or else ``md``.
        seed: For the splits and the starting weights.
        save_to: A new folder for the models, which ``load_model`` and ``--apply`` read.
        options: The command's, such as ``regions``, ``intensities``, ``experiments``, ``model`` and ``preset``.

    Returns:
        The tables, the saliency, and the models.
    """
    return _run("apmaps", Results, match(by_kind(maps, kind), people), {"random_seed": seed, **options}, save_to)


def criteria(
    maps: Maps,
    people: People | None = None,
    *,
    ratings: People | Sequence[People] | None = None,
    kind: str | None = None,
    seed: int = 0,
    save_to: str | Path | None = None,
    **options: Any,
) -> Results:
    """Learn a visual rating scale. Without ratings, measure the shapes and make the rating page, which ``save`` writes.

    Args:
        maps: One map for each person.
        people: A table like ``participants.tsv``, which may hold the ratings too.
        ratings: A table with a ``participant_id`` column and a column for each criterion, or a list of such tables.
        kind: What the maps are, as for ``--map``; by default the scale's own.
        seed: For the splits and the starting weights.
        save_to: A new folder for the models, which ``load_model`` and ``--apply`` read.
        options: The command's, such as ``scale``, ``model``, ``preset``, ``folds`` and ``epochs``.

    Returns:
        The tables, the saliency, and the models.
    """
    if kind is None:
        scale = options.get("scale")
        kind = read_scale(scale and Path(scale)).map
    options = {"random_seed": seed, "ratings": ratings, **options}
    return _run("criteria", Results, match(by_kind(maps, kind), people), options, save_to)


@dataclass(frozen=True)
class Measurement:
    """What ``measure_threshold`` gives."""

    threshold: float
    """The change, in percent, at which accuracy reaches 0.95; NaN if it never does."""
    ci_low: float
    """The lower end of its 95% interval."""
    ci_high: float
    """The upper end."""
    fits: pd.DataFrame
    """Accuracy, sensitivity and specificity for each intensity and fold."""


def measure_threshold(
    maps: Maps,
    region: str | Path,
    *,
    model: Any = "compact",
    kind: str | None = None,
    intensities: Sequence[float] = (),
    families: Sequence[object] | Mapping[Any, object] | pd.Series | None = None,
    seed: int = 0,
) -> Measurement:
    """Find the smallest exact change in a region that a learner sees: the standard preset's ``curves`` experiment.

    Args:
        maps: One map for each healthy person.
        region: An atlas region, or a mask file in MNI space.
        model: A learner's name, ``"FILE.py:FUNCTION"``, or a function that builds a Keras network.
        kind: What the maps are, as for ``--map``; by default what their file names say, or else ``md``.
        intensities: The changes to try, in percent, in place of the usual ones.
        families: A dictionary or pandas Series of labels by participant id, or a list with one for each map. People
            with the same label stay on one side of every split.
        seed: For the splits and the starting weights.

    Returns:
        The threshold with its interval, and the accuracy of each fit.
    """
    matched = match(by_kind(maps, kind), None)
    if families is not None:
        matched = with_families(matched, families)
    options = {"regions": [region], "intensities": intensities, "experiments": "curves", "model": model}
    tables = _run("apmaps", Results, matched, {"random_seed": seed, **options}, None).tables
    found = tables["thresholds"].iloc[0]
    fits = tables["fits"][["intensity", "fold", "accuracy", "sensitivity", "specificity"]]
    return Measurement(found["threshold"], found["ci_low"], found["ci_high"], fits)
