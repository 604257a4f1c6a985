"""Find the images of a scan's session that could show a lesion, and that no workflow reads."""

from bids_cnn.bids.layout import Scan, suffix_of
from bids_cnn.bids.names import entities_of
from bids_cnn.bids.scan_types import SCANNER

_ANATOMICAL_SUFFIXES = ("FLAIR", "T2w", "PDw", "PDT2", "T2starw", "inplaneT2", "angio", "swi")
_TRACE_SUFFIX = "trace"
"""It matters only beside an ADC map. A diffusion series contains all that its trace image shows."""


def find_unread_suffixes(scan: Scan) -> tuple[str, ...]:
    """Return the BIDS suffixes, such as ``FLAIR``, of the unread images of ``scan``'s participant and session.

    Only BIDS names show whose an image is, so the result is empty for a file with any other name.
    """
    image = scan.original_image or scan.files.get("image")
    if image is None or not image.name.startswith("sub-"):
        return ()
    directories = [image.parent]
    if image.parent.name in ("anat", "dwi"):
        directories = [image.parent.with_name(datatype) for datatype in ("anat", "dwi")]
    session = {(key, label) for key, label in entities_of(image).items() if key in ("sub", "ses")}
    present = {
        suffix_of(path)
        for directory in directories
        for path in directory.glob("sub-*.nii*")
        if path != image and session <= entities_of(path).items()
    }
    candidates = (*_ANATOMICAL_SUFFIXES, _TRACE_SUFFIX) if scan.producer == SCANNER else _ANATOMICAL_SUFFIXES
    return tuple(suffix for suffix in candidates if suffix in present)
