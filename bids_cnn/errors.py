"""Faults that the user can mend, each with its exit status in the draft BIDS execution specification."""

import difflib
from collections.abc import Collection, Sequence


def nearest(word: str, known: Collection[str]) -> str:
    """What to suggest in place of a word that is not known."""
    return difflib.get_close_matches(word, known, n=1, cutoff=0)[0]


def some_of(names: Sequence[str], most: int = 5) -> str:
    """A list for a message.

    >>> some_of(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more"


class UserError(Exception):
    """A fault whose message names the cause and the way out. It is shown without a traceback."""

    status = 1


class InvalidBidsError(UserError):
    status = 16


class UnknownLevelError(UserError):
    status = 17


class NoMatchError(UserError):
    status = 18


class UsageError(UserError):
    status = 64


class DataError(UserError):
    status = 65


class TooFewPeopleError(DataError):
    """No fault in a study that nobody asked for, as long as another can run."""


class NoInputError(UserError):
    status = 66


class NotWritableError(UserError):
    status = 73


class InterruptedWorkError(UserError):
    """Reading or writing failed, or a worker was killed. A rerun goes on from what is stored."""

    status = 74
