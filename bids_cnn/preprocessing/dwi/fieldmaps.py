"""Selecting the image that gives an acquisition's susceptibility field, by BIDS's links and the phase encodings."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np

from bids_cnn.bids.images import read_series, require_whole
from bids_cnn.bids.layout import Scan, stem_of, suffix_of
from bids_cnn.bids.names import entities_of
from bids_cnn.bids.raw_scans import find_field_images
from bids_cnn.preprocessing.dwi.agreement import agreement
from bids_cnn.preprocessing.dwi.encoding import get_direction_label, get_encoding_axis, phase_encoding, polarity
from bids_cnn.preprocessing.dwi.gradients import first_b0
from bids_cnn.settings import Settings
from bids_cnn.spatial.filters import regrid
from bids_cnn.spatial.grids import Volume

_SPIN_ECHO_SUFFIXES = ("epi", "sbref", "dwi")
_UNSUPPORTED_TYPES = {
    "phasediff": "a phase difference",
    "phase1": "a phase image",
    "phase2": "a phase image",
    "fieldmap": "a map in Hz",
}


def _get_values(scan: Scan, key: str) -> set[str]:
    """Return the strings under a sidecar's ``key``, which may hold one or a list."""
    value = scan.metadata.get(key) or []
    if isinstance(value, list):
        return {str(item) for item in value}
    return {str(value)}


def _get_field_sources(scan: Scan) -> set[str]:
    """Return a series' ``B0FieldSource``, or else the identifiers of the fields that it is itself an input of."""
    return _get_values(scan, "B0FieldSource") or _get_values(scan, "B0FieldIdentifier")


def _is_intended_for(image: Scan, scan: Scan) -> bool:
    # A path may be a BIDS URI, and may have been written on Windows.
    stems = {stem_of(PureWindowsPath(path.rpartition(":")[2])) for path in _get_values(image, "IntendedFor")}
    return stem_of(scan.files["image"]) in stems


def _get_paths(images: Sequence[Scan]) -> set[Path]:
    return {image.files["image"] for image in images}


def _is_in_session(image: Scan, scan: Scan) -> bool:
    return image.name.session in (scan.name.session, "")


def _is_magnitude(image: Scan) -> bool:
    return entities_of(image.files["image"]).get("part", "mag") == "mag"


def _has_signs(image: Scan, scan: Scan) -> bool:
    return phase_encoding(image) is not None and phase_encoding(scan) is not None


class FieldmapIndex:
    """The images of one participant that may give a field for the series of one session.

    Args:
        scans: That session's diffusion series.
        settings: The run's settings, for the b = 0 threshold and ``--ignore``.
    """

    def __init__(self, scans: Sequence[Scan], settings: Settings) -> None:
        self._scans = scans
        self._settings = settings

    @cached_property
    def _images(self) -> list[Scan]:
        """Every image in ``fmap``, every ``sbref``, and if any series names a field, every series."""
        suffixes = ["sbref"]
        if any(_get_field_sources(scan) for scan in self._scans):
            suffixes.append("dwi")
        return [*find_field_images(self._scans[0], "fmap"), *find_field_images(self._scans[0], "dwi", suffixes)]

    def _find_by_identifier(self, scan: Scan) -> list[Scan]:
        """Return the inputs of the fields that ``scan`` names.

        BIDS makes an identifier unique within a participant, but many datasets reuse one in every session. So another
        session's images count only if no third session has the identifier too, and the scan's own has no other input.
        """
        linked = []
        for identifier in sorted(_get_field_sources(scan)):
            inputs = [image for image in self._images if identifier in _get_values(image, "B0FieldIdentifier")]
            in_session = [image for image in inputs if _is_in_session(image, scan)]
            other_sessions = {image.name.session for image in inputs if not _is_in_session(image, scan)}
            if (
                _get_paths([image for image in in_session if _is_magnitude(image)]) - {scan.files["image"]}
                or len(other_sessions) > 1
            ):
                inputs = in_session
            linked += inputs
        return linked

    def _find_linked(self, scan: Scan) -> list[Scan]:
        """Return the images that are designated for ``scan``: first by ``B0FieldSource``, then by ``IntendedFor``."""
        return [*self._find_by_identifier(scan), *(image for image in self._images if _is_intended_for(image, scan))]

    def have_different_fields(self, one: Scan, other: Scan) -> bool:
        """Return whether two series each have designated spin-echo images, and share none of them."""
        if self._settings.ignore or one is other:
            return False
        designated = [self._find_by_identifier(scan) for scan in (one, other)]
        # IntendedFor commonly gives each of two opposed series the other half of one fieldmap pair.
        if not all(designated) and polarity(one, other) == "same":
            designated = [self._find_linked(scan) for scan in (one, other)]
        paths, other_paths = (
            {path for path in _get_paths(images) if suffix_of(path) in _SPIN_ECHO_SUFFIXES} for images in designated
        )
        return bool(paths and other_paths and paths.isdisjoint(other_paths))

    def _find_exclusion_reason(self, image: Scan, first: Scan, *, is_linked: bool) -> str:
        """Return why ``image`` cannot correct the acquisition that begins with ``first``, or an empty string."""
        if self._settings.ignore:
            return "--ignore fieldmaps was given"
        suffix = suffix_of(image.files["image"])
        if suffix not in _SPIN_ECHO_SUFFIXES:
            image_type = _UNSUPPORTED_TYPES.get(suffix, "no spin-echo image")
            return f"it is {image_type}, and only a reverse phase encoding can be used"
        if not _is_magnitude(image):
            return "it is not the magnitude part of the image"
        if not is_linked:
            return image.fault or "neither IntendedFor nor B0FieldIdentifier links it to this scan"
        require_whole(image.files["image"])
        if get_encoding_axis(image) is None or get_encoding_axis(first) is None:
            return "its sidecar or the scan's has no PhaseEncodingDirection or PhaseEncodingAxis"
        if "bval" in image.files and first_b0(image.files["bval"], self._settings.b0_threshold) is None:
            return "it has no b = 0 volume"
        relation = polarity(image, first)
        # With no sign and no label on either side, the link is the only evidence, and the field's checks verify it.
        is_unlabelled = not _has_signs(image, first) and not get_direction_label(image) and suffix == "epi"
        if relation != "opposed" and not (relation == "same" and is_unlabelled):
            return "its phase encoding is not the opposite of the scan's"
        return ""

    def _read_b0(self, image: Scan) -> Volume:
        index = 0
        if "bval" in image.files:
            index = first_b0(image.files["bval"], self._settings.b0_threshold) or 0
        series = read_series(image.files["image"], np.array([index]))
        return series.holding(series.data[0])

    def _select_by_content(self, candidates: Sequence[Scan], first: Scan) -> Scan:
        """Return the first of the ``candidates``, or if no sign or label tells their polarity, the least similar."""
        by_label: dict[str, Scan] = {}
        for image in candidates:
            by_label.setdefault(get_direction_label(image), image)
        if _has_signs(candidates[0], first) or get_direction_label(first) or len(by_label) == 1:
            return candidates[0]
        b0 = self._read_b0(first)
        foreground = b0.data > b0.data.mean()
        return min(by_label.values(), key=lambda one: agreement(b0, regrid(self._read_b0(one), b0.grid), foreground))

    def select_reverse(self, series: Sequence[Scan], with_b0: Sequence[Scan]) -> tuple[Scan | None, list[str]]:
        """Select the image with the reverse phase encoding.

        Args:
            series: Those of one acquisition. The field is estimated for the first.
            with_b0: The session's diffusion images that have a b = 0 volume.

        Returns:
            The image or None, and a note on each fieldmap that is not used.
        """
        first = series[0]
        linked = _get_paths([image for scan in series for image in self._find_linked(scan)])
        session_series = _get_paths(self._scans)
        reasons = []
        for image in self._images:
            path = image.files["image"]
            is_listed = path.parent.name == "fmap" and _is_in_session(image, first)
            if is_listed or (path in linked and path not in session_series):
                reasons.append((image, self._find_exclusion_reason(image, first, is_linked=path in linked)))
        opposed = []
        if not self._settings.ignore:
            opposed = [scan for scan in with_b0 if polarity(scan, first) == "opposed"]

        # A series of the acquisition comes first, then a fieldmap, and then any other image. A link of the first
        # series takes precedence over that order: by B0FieldSource always, and by IntendedFor among the fieldmaps.
        intended = _get_paths(self._find_linked(first))
        fieldmaps = [image for image, reason in reasons if not reason]
        candidates = [scan for scan in opposed if scan in series]
        candidates += sorted(fieldmaps, key=lambda image: image.files["image"] not in intended)
        candidates += opposed
        by_identifier = _get_paths(self._find_by_identifier(first))
        candidates = [image for image in candidates if image.files["image"] in by_identifier] or candidates

        reverse = None
        notes = []
        if candidates:
            reverse = self._select_by_content(candidates, first)
            notes.append(f"The fieldmap is {reverse.files['image'].name}.")
        for image, reason in reasons:
            if image is not reverse:
                notes.append(f"The fieldmap {image.files['image'].name} was not used: {reason or 'another serves'}.")
        is_dangling = _get_values(first, "B0FieldSource") and not by_identifier - {first.files["image"]}
        if reverse is None and is_dangling:
            notes.append("B0FieldSource was not used: it names no image of this session or of one other session.")
        unknown = [scan for scan in with_b0 if polarity(scan, first) == "unknown"]
        if reverse is None and unknown:
            notes.append(
                f"{unknown[0].name} was not used as a fieldmap: a sidecar has no PhaseEncodingDirection or "
                "PhaseEncodingAxis."
            )
        return reverse, notes
