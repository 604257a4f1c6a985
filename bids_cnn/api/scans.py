"""The participant level for one scan."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

from bids_cnn.api.images import file_of
from bids_cnn.bids.names import ScanName, participant_report
from bids_cnn.bids.records import read_record
from bids_cnn.bids.result_tables import read_results
from bids_cnn.cli.arguments import read_options
from bids_cnn.errors import UsageError
from bids_cnn.formats.scans import StoredFinding
from bids_cnn.kinds import KINDS
from bids_cnn.patient.verdict import read_verdict
from bids_cnn.settings import Settings
from bids_cnn.threads import WORKING_DIRECTORY_LOCK

_OPTIONS = ("ignore", "b0_threshold")


@dataclass(frozen=True)
class Preprocessed:
    """One scan's results."""

    verdict: str
    """``unusual``, ``not unusual`` or ``no verdict``."""
    answer: str
    """A sentence: the first finding, or that there is none, or why there is no verdict."""
    findings: pd.DataFrame = field(repr=False)
    """Each patch of unusual tissue and each unusual volume, with a sentence on it."""
    lesions: pd.DataFrame = field(repr=False)
    """Each patch's volume in ml, side, regions and deepest point, and in a diffusion scan its direction."""
    mask: nib.Nifti1Image = field(repr=False)
    """The unusual tissue, on the scan's own grid."""
    centiles: pd.DataFrame = field(repr=False)
    """Each volume and asymmetry of a T1w scan, with its centile among healthy people. A diffusion scan has no rows."""
    maps: dict[str, nib.Nifti1Image] = field(repr=False)
    """By kind, in the template's space. They know their files, so the studies know whose they are and how good."""
    reason: str
    """Why the scan is not usable; empty if it is."""
    measures: dict[str, float] = field(repr=False)
    """Its row of ``quality.tsv``."""
    regions: pd.DataFrame = field(repr=False)
    """Each region's volume in ml and its values, measured on the scan's own grid."""
    report: Path
    """The person's page."""
    not_examined: str = ""
    """Sentences on the scans, parts of the brain and volumes that the verdict does not cover; empty if none."""
    side: str | None = None
    """``left``, ``right``, ``both`` or ``unknown``, as in ``verdicts.tsv``; None without a finding."""

    @property
    def usable(self) -> bool:
        """Whether the scan passed quality control."""
        return not self.reason


def _read_preprocessed(output: Path, name: ScanName) -> Preprocessed:
    record = read_record(output / name.record)
    verdict = read_verdict(output, name)
    assert verdict is not None
    maps = {}
    for kind in KINDS:
        if name.gives(kind) and record.has(name.map(kind, standard=True)):
            maps[kind] = nib.Nifti1Image.from_filename(output / name.map(kind, standard=True))
    centiles = pd.DataFrame()
    if (output / name.stats("centiles")).exists():
        centiles = read_results(output / name.stats("centiles"))
    columns = list(StoredFinding.__annotations__)
    return Preprocessed(
        verdict=verdict.verdict,
        answer=verdict.answer,
        findings=pd.DataFrame([finding.to_stored() for finding in verdict.findings], columns=columns),
        lesions=read_results(output / name.stats("unusual")),
        mask=nib.Nifti1Image.from_filename(output / name.unusual),
        centiles=centiles,
        maps=maps,
        reason=record.reason,
        measures=record.quality.measures,
        regions=read_results(output / name.stats("regions")),
        report=output / participant_report(name.participant),
        not_examined=verdict.not_examined_text,
        side=verdict.side,
    )


def preprocess(
    scan: str | Path | nib.Nifti1Image,
    output_dir: str | Path,
    *,
    age: float | None = None,
    sex: str | None = None,
    scan_type: str | None = None,
    participant: str | None = None,
    session: str | None = None,
    **options: Any,
) -> Preprocessed:
    """Take one T1w scan, diffusion series or ADC map to its verdict and maps, as the command does with one file.

    A scan in a BIDS dataset gets its fieldmap, its further runs, and the person's age and sex from there. A series
    elsewhere needs its ``.bval`` and ``.bvec`` files beside it. A scan that is already done is not done again.

    Args:
        scan: A NIfTI file, or an image that was loaded from one and not changed.
        output_dir: The output folder, which many scans can share, and which the command's group level can read.
        age: In years, at the time of the scan.
        sex: ``F`` or ``M``.
        scan_type: ``T1w``, ``dwi`` or ``ADC``. By default, what the file's name, sidecar or content shows.
        participant: The person's id. By default that in a BIDS name, or else one made from the file's content.
        session: A label that tells this scan from the person's others of the same type.
        options: ``ignore`` and ``b0_threshold``, as on the command line.

    Returns:
        The verdict, the findings and the maps.

    Raises:
        DataError: If the file is no scan that we can use, or gives no maps.
    """
    from bids_cnn.workflows.single_file import process_file  # It loads nipype, which the studies need not wait for.

    with WORKING_DIRECTORY_LOCK:  # Another thread's scan may be in its own working directory.
        path = file_of(scan)
        output = Path(output_dir).expanduser().resolve()
    if path is None:
        raise UsageError("Save the image first, and give its file")
    if options.keys() - set(_OPTIONS):
        raise UsageError(f"The further options here are {' and '.join(_OPTIONS)}")
    described = {"age": age, "sex": sex, "scan_type": scan_type}
    labels = {"participant_label": participant, "session_label": session}
    name = process_file(Settings(path, output, **read_options(described | labels | options)))
    return _read_preprocessed(output, name)
