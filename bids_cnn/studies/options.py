"""Which studies a command asks for. Every option that it gives is either used or refused."""

from collections.abc import Collection, Iterable

from bids_cnn.errors import UsageError
from bids_cnn.settings import Settings
from bids_cnn.studies import studies_of
from bids_cnn.studies.base import Study

_OF_STUDIES = (
    *("regions", "intensities", "experiments", "direction", "hypothesis", "ratings", "scale", "target"),
    *("model", "preset", "folds", "first_folds", "epochs", "precision", "covariates"),
)


def studies_asked_for(settings: Settings) -> tuple[list[Study], bool]:
    """The studies to plan, and whether they were asked for, so that one that lacks its inputs is an error."""
    studies = studies_of(settings)
    if settings.study:
        return studies, True
    owners = [study for study in studies if settings.given(*study.own_options)]
    if owners:
        return owners, True
    given = set(settings.given(*_OF_STUDIES))
    return [study for study in studies if given <= set(study.options)] or studies, False


def options_of(studies: Iterable[Study]) -> list[str]:
    """The settings that any of these studies uses, of those that some study does not."""
    return [name for study in studies for name in (*study.own_options, *study.options)]


def require_used(settings: Settings, used: Collection[str], by: str) -> None:
    """Refuse a study's option that was given and is not among those ``used``. ``by`` says what would ignore it."""
    unused = [name for name in settings.given(*_OF_STUDIES) if name not in used]
    if unused:
        flags = " and ".join("--" + name.replace("_", "-") for name in unused)
        pronoun = "them" if len(unused) > 1 else "it"
        raise UsageError(f"{flags} would have no effect on {by}; leave {pronoun} out")
