"""``group/verdicts.tsv`` and ``group/centiles.tsv``: every scan's own answer, side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from bids_cnn.bids.files import read_text, write_json, write_text
from bids_cnn.bids.names import CENTILES_TABLE, VERDICTS_TABLE, ScanName, natural_order
from bids_cnn.bids.records import Record
from bids_cnn.bids.result_tables import describe_columns, remove_table, write_table
from bids_cnn.errors import some_of
from bids_cnn.patient.centiles import COLUMNS
from bids_cnn.patient.judging import unusable
from bids_cnn.patient.verdict import Verdict, read_verdict

_COLUMNS = {
    "verdict": "unusual, not unusual, or no verdict",
    "answer": "The first finding, or that there is none, or why there is no verdict",
    "side": (
        "left or right if over 85% of the unusual tissue lies there, and else both; without such tissue, the side of "
        "the unusual volumes; unknown if the header's orientation cannot be trusted; n/a without a finding"
    ),
    "lesion_count": "The number of patches of unusual tissue",
    "not_examined": "The scans, parts of the brain and volumes that the verdict does not cover, and why; n/a if none",
    "region": "The first region whose volume or asymmetry is unusual",
    "p_volumes": "The share of healthy people with a volume or asymmetry as unusual; it is flagged at 0.03 or less",
    "age": "The age that the verdict went by, in years; 89 stands for 89 or older",
    "sex": "The sex that it went by",
    "local_controls": "The number of controls from the same scanner who refined the centiles",
}
_MAX_SUMMARY_SENTENCES = 6


def summarize_not_examined(verdicts: Mapping[ScanName, Verdict]) -> list[str]:
    """Return lines for the terminal: the commonest sentences on what was not examined, each with its scans."""
    scans = defaultdict(list)
    for name, verdict in verdicts.items():
        for sentence in verdict.not_examined:
            scans[sentence].append(str(name))
    sentences = sorted(scans, key=lambda sentence: -len(scans[sentence]))
    lines = [f"{some_of(scans[sentence], 3)}: {sentence}" for sentence in sentences[:_MAX_SUMMARY_SENTENCES]]
    other_scans = {name for sentence in sentences[_MAX_SUMMARY_SENTENCES:] for name in scans[sentence]}
    if other_scans:
        lines.append(f"More was not examined in {len(other_scans)} scan(s); see not_examined in {VERDICTS_TABLE}.")
    return lines


def _row(name: ScanName, verdict: Verdict) -> dict[str, object]:
    regions = [finding.region for finding in verdict.findings if finding.region]
    return {
        "participant_id": name.participant,
        "session_id": name.session or None,
        "scan": str(name),
        "verdict": verdict.verdict,
        "answer": verdict.answer,
        "unusual_tissue_ml": verdict.unusual_tissue_ml,
        "side": verdict.side,
        "lesion_count": verdict.lesion_count,
        "not_examined": verdict.not_examined_text or None,
        "region": next(iter(regions), None),
        "p_volumes": verdict.p_volumes,
        "age": verdict.age,
        "sex": verdict.sex,
        "local_controls": verdict.local_controls,
    }


def _write_centiles(output: Path, verdicts: Mapping[ScanName, Verdict]) -> None:
    """The scans' tables are joined as text, since parsing thousands of them would take long."""
    header = ""
    lines = []
    for name, verdict in verdicts.items():
        table = output / name.stats("centiles")
        if verdict.p_volumes is not None and table.exists():
            header, *rows = read_text(table).splitlines()
            scan = f"{name.participant}\t{name.session or 'n/a'}\t{name}\t"
            lines += [scan + row for row in rows]
    path = output / CENTILES_TABLE
    if not lines:
        remove_table(path)
        return
    header = f"participant_id\tsession_id\tscan\t{header}"
    write_text(path, "\n".join([header, *lines, ""]))
    write_json(path.with_suffix(".json"), describe_columns(path, header.split("\t"), COLUMNS))


def write_verdicts(output: Path, records: Iterable[Record]) -> None:
    """Write both tables, or remove one that no scan has a row for.

    Args:
        output: The output folder.
        records: Those of the scans. One that has changed since it was processed must have that as a fault.
    """
    by_name = {record.name: record for record in records}
    verdicts = {}
    for name in sorted(by_name, key=lambda name: natural_order(str(name))):
        verdict = read_verdict(output, name)
        if verdict and by_name[name].quality.faults:
            verdict = unusable(by_name[name])
        if verdict:
            verdicts[name] = verdict
    if verdicts:
        write_table(output / VERDICTS_TABLE, [_row(name, verdict) for name, verdict in verdicts.items()], _COLUMNS)
    else:
        remove_table(output / VERDICTS_TABLE)
    _write_centiles(output, verdicts)
