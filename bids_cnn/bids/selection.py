"""The participant, session and filter-file options, as a test on file names."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from bids.layout import Config, parse_file_entities

from bids_cnn.bids.files import read_json
from bids_cnn.bids.names import ScanName, participant_id, person_of, session_id
from bids_cnn.errors import UsageError, nearest
from bids_cnn.settings import Settings

_OUR_KEYS = ("dwi", "t1w")
# A filter file is often shared with fMRIPrep, QSIPrep or ASLPrep.
_OTHERS_KEYS = ("asl", "bold", "flair", "fmap", "m0scan", "pet", "roi", "sbref", "t2w")


def _require_known(path: Path, keys: Iterable[str], known: Collection[str]) -> None:
    """A misspelt key would select other scans than were meant."""
    for key in keys:
        if key not in known:
            raise UsageError(f"{path} has the unknown key '{key}'; did you mean '{nearest(key, known)}'?")


def _read_filters(path: Path) -> dict[str, dict[str, Any]]:
    filters = {key.lower(): query for key, query in read_json(path).items()}
    if not all(isinstance(query, dict) for query in filters.values()):
        raise UsageError(f'{path} must look like {{"dwi": {{"acquisition": "b1000"}}}}')
    _require_known(path, filters, [*_OUR_KEYS, *_OTHERS_KEYS])
    for key in _OUR_KEYS:
        _require_known(path, filters.get(key, ()), Config.load("bids").entities)
    return filters


def _matches(value: object, wanted: object) -> bool:
    """As in fMRIPrep's filter files: null asks for no such entity, "*" for any, and a list for one of several."""
    if isinstance(wanted, list):
        return any(_matches(value, one) for one in wanted)
    if value is None or wanted is None:
        return value is wanted
    if isinstance(value, int):
        return wanted == "*" or (str(wanted).isdecimal() and int(str(wanted)) == value)
    return str(wanted) in ("*", value)


class Selection:
    """Who and what a run is about. It is true if it passes over any scan."""

    def __init__(self, settings: Settings) -> None:
        self.participants = {participant_id(label) for label in settings.participant_label}
        self.excluded = {participant_id(label) for label in settings.exclude}
        self.included = {participant_id(label) for label in settings.include}
        self._sessions = {session_id(label) for label in settings.session_label}
        self._filters = {}
        if settings.bids_filter_file:
            self._filters = _read_filters(settings.bids_filter_file)

    def __bool__(self) -> bool:
        return bool(self.participants or self._sessions or self._filters)

    def enters(self, folder: str) -> bool:
        """Whether a folder of this name may hold something of the selected people's."""
        return not self.participants or not folder.startswith("sub-") or person_of(folder) in self.participants

    def admits(self, name: ScanName) -> bool:
        """Whether a scan is selected. ``--exclude`` is left to the studies, which say whom they left out."""
        if self.participants and name.participant not in self.participants:
            return False
        if self._sessions and name.session not in self._sessions:
            return False
        query = self._filters.get(name.suffix.lower())
        if not query:
            return True
        entities = parse_file_entities("/" + name.file(name.suffix).as_posix())
        return all(_matches(entities.get(entity), wanted) for entity, wanted in query.items() if entity != "extension")
