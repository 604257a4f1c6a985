"""What a scan's sidecar and file name say that it is, in the words of scanners, dcm2niix and BIDS."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SCANNER = "the scanner"
"""The producer of an ADC map, or of the trace series from which one is computed."""

NOT_USED = {
    "eADC": "an exponential ADC map (eADC), which hides the b-value; give the ADC map itself",
    "trace": "a diffusion-weighted trace image, which shows T2 as well as diffusion; give the ADC map or the series",
    "FA": "a map of fractional anisotropy (FA), which has no diffusivity; give the ADC map or the series",
    "T2w": "a T2-weighted, FLAIR or b = 0 image; give a T1w scan, an ADC map or a diffusion series",
}
"""The images that clinics keep beside those that we can use, as a message describes them."""

_WORDS = {
    "eADC": r"e ?adc|exp ?adc|exp|exponential",
    "ADC": r"[dr]?adc|apparent diffusion coefficient|avdc",
    "FA": r"fa|colfa|fractional aniso\w*",
    "trace": r"tracew?|iso ?dwi|s?b ?(800|1000|1500|2000)t?",
    "T2w": r"t2w?|(?<!t1 )flair|s?b0",
    "T1w": r"(3d)?t1w?(3d)?|mp ?2?rage|mpr|f?spgr|bravo|unit1",
}
"""A map's name often begins with its protocol's, such as ``diff_3scan_trace_ADC``, so the earlier rows overrule."""


def _type_in(text: str) -> str | None:
    words = " ".join(re.findall(r"[a-z0-9]+", text.lower()))
    found = [name for name, pattern in _WORDS.items() if re.search(rf"\b({pattern})\b", words)]
    if not found or ("T1w" in found and len(found) > 1):  # A flip angle, or a word of the patient's name.
        return None
    return found[0]


def is_described_as_b0(metadata: Mapping[str, Any]) -> bool:
    """Return whether the whole ``SeriesDescription`` is that of a b = 0 image, such as Philips's ``sB0``."""
    return bool(re.fullmatch(r"s?b[ _]?0", str(metadata.get("SeriesDescription", "")).strip().lower()))


def stated_type(path: Path, metadata: Mapping[str, Any]) -> str | None:
    """Find what a 3D image is said to be.

    Args:
        path: Its file.
        metadata: Its sidecar, which overrules the name.

    Returns:
        ``T1w``, ``ADC``, a key of ``NOT_USED``, or None if nothing says.

    >>> stated_type(Path("Adcock_ep2d_diff_3scan_trace_p2_ADC_7.nii"), {})
    'ADC'
    >>> stated_type(Path("scan.nii"), {"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "TRACEW"]})
    'trace'
    """
    if is_described_as_b0(metadata):
        return "T2w"
    # In ImageType, MPR is any reformatted image.
    image_type = str(metadata.get("ImageType", "")).replace("MPR", "")
    name = re.sub(r"(sub|ses)-[^_.]+", "", path.name)
    for text in (image_type, str(metadata.get("SeriesDescription", "")), name):
        found = _type_in(text)
        if found:
            return found
    return None
