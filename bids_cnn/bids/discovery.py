"""What the participant level works on: each scan as far along as any tool has brought it."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from bids_cnn.bids.layout import Inheritance, Scan, suffix_of
from bids_cnn.bids.names import ScanName
from bids_cnn.bids.producers import Product, find_products, preference
from bids_cnn.bids.raw_scans import find_scans
from bids_cnn.bids.selection import Selection
from bids_cnn.errors import DataError
from bids_cnn.settings import TENSOR_MAPS, Settings

_MAP_ROLES = (*TENSOR_MAPS, "l2", "l3", "gm", "t1w")


def _files_of_series(image: Path) -> dict[str, Path]:
    """A preprocessed series with its tables, and its brain mask if it has one."""
    prefix = image.name.split("_desc-preproc")[0]
    files = {role: image.with_name(f"{prefix}_desc-preproc_dwi.{role}") for role in ("bval", "bvec")}
    masks = sorted(image.parent.glob(f"{prefix}_desc-brain_mask.nii*"))
    if masks:
        files["mask"] = masks[0]
    files["image"] = image
    return files


def _files_of_maps(lead: Product, products: list[Product]) -> dict[str, Path]:
    """The maps that were made together with one. The image to align is the T1w scan, or else that map."""
    siblings = {}
    for product in products:
        if product.provenance == lead.provenance and product.path.parent == lead.path.parent:
            siblings[product.role] = product.path
    files = {role: siblings[role] for role in _MAP_ROLES if role in siblings}
    files["image"] = files.get("t1w", lead.path)
    return files


def _rival_fits(lead: Product, products: list[Product]) -> list[Path]:
    """dtifit's MD maps of one scan in one folder tree. Their names do not say how they differ, as in their shells."""
    if lead.role != "md" or lead.provenance.producer != "FSL dtifit":
        return []
    alike = [product for product in products if product.provenance == lead.provenance and product.root == lead.root]
    return [product.path for product in alike if product.role == "md"]


def _as_scan(products: list[Product]) -> Scan | None:
    """One scan's native products as the input of a workflow, the furthest along first."""
    best = {product.role: product for product in sorted(products, key=preference, reverse=True)}
    lead = best.get("md") or best.get("image") or best.get("gm")
    if lead is None:
        return None
    if lead.role == "image":
        files = _files_of_series(lead.path)
    else:
        files = _files_of_maps(lead, products)
    rivals = _rival_fits(lead, products)
    if len(rivals) > 1:
        listing = " and ".join(str(path) for path in rivals)
        return Scan(lead.name, files, fault=f"{listing} are MD maps of one scan; keep one, or name them by acq-")
    try:
        metadata = Inheritance(lead.root).metadata(lead.path, suffix_of(lead.path))
    except DataError as error:
        return Scan(lead.name, files, fault=str(error))
    return Scan(lead.name, files, metadata, lead.provenance.producer, variant=lead.provenance.variant, root=lead.root)


def _not_yet_processed(raw: list[Scan], processed: Collection[ScanName]) -> list[Scan]:
    """Other tools merge a session's runs, or all sessions' T1w scans, so their names need not be the raw ones."""
    covered = {(name.participant, name.session, name.datatype) for name in processed}
    left = []
    for scan in raw:
        in_session = (scan.name.participant, scan.name.session, scan.name.datatype)
        across_sessions = (scan.name.participant, "", scan.name.datatype)
        if in_session not in covered and across_sessions not in covered:
            left.append(scan)
    return left


def gather_scans(
    settings: Settings, selection: Selection, datatypes: Collection[str]
) -> tuple[list[Scan], set[ScanName]]:
    """Find each scan as far along as any tool has brought it.

    Args:
        settings: The run's settings, which name the dataset and other tools' folders.
        selection: The people, sessions and filters to keep.
        datatypes: Any of ``dwi`` and ``anat``.

    Returns:
        The scans to process, and the names of those whose maps are already in a template's space.
    """
    raw = find_scans(settings, selection, datatypes)
    roots = list(settings.derivatives)
    # Beside raw scans, an FA or MD map is the scanner's own; without them, BIDS_DIR is some tool's results.
    if not raw:
        roots.append(settings.bids_dir)
    native = defaultdict(list)
    finished = set()
    for root in dict.fromkeys(roots):
        for product in find_products(root, selection):
            if product.name.datatype not in datatypes:
                continue
            if product.provenance.space:
                finished.add(product.name)
            elif product.provenance.producer != "bids-cnn":
                native[product.name].append(product)
    imported = [scan for scan in map(_as_scan, native.values()) if scan is not None]
    imported_names = {scan.name for scan in imported}
    scans = imported + _not_yet_processed(raw, finished | imported_names)
    return scans, finished - imported_names
