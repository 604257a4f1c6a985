import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from helpers import write

from bids_cnn.bids import tables
from bids_cnn.bids.files import read_json
from bids_cnn.bids.result_tables import write_table
from bids_cnn.bids.tables import number, read_table
from bids_cnn.cohort.phenotype import Phenotype
from bids_cnn.errors import DataError

FORMS = {
    "clean": "participant_id\tC1_L\tsex\nsub-007\t1.5\tF\nsub-8\tn/a\tM\n",
    "windows": "\ufeffparticipant_id\tC1_L\tsex\r\nsub-007\t1.5\tF\r\nsub-8\t\tM\r\n\t\t\r\n",
    "untidy": "\nParticipant_ID \t c1_l\tSEX\t\n\n 007\t1.50 \tF\t\nSUB-8\tN/A\tM",
    "full width": "participant_id\tC1_L\tsex\nsub-007\t\uff11\uff0e\uff15\t\uff26\nsub-8\tn/a\tM\n",
    "commas": 'participant_id,C1_L,sex\n"sub-007","1,5",F\nsub-8,,M\n',
    "semicolons": "Ratings, by participant id, second pass;;\n;;\nparticipant id;C1 L;sex\n007;1,5;F\n8;NA;M\n",
}


def values(path):
    found = read_table(path)
    return {person: number(cell) for person, cell in found.column("C1_L").items()}, found.column("sex")


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_people_save_them_read_alike(tmp_path, form):
    assert values(write(tmp_path / "t.tsv", FORMS[form])) == ({"sub-007": 1.5}, {"sub-007": "F", "sub-8": "M"})


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "utf-16", "utf-8-sig"])
def test_any_usual_encoding_reads_alike(tmp_path, encoding):
    path = write(tmp_path / "t.tsv", "participant_id\tsite\n1\tGenève\n2\tZürich\n".encode(encoding))
    assert read_table(path).column("site") == {"sub-1": "Genève", "sub-2": "Zürich"}
    assert read_json(write(tmp_path / "t.json", '{"a": "Hôpital"}'.encode(encoding))) == {"a": "Hôpital"}


@pytest.mark.parametrize("ending", ["xlsx", "xlsm", "ods", "xls"])
def test_a_workbook_with_a_title_and_its_table_on_the_second_sheet_reads_alike(tmp_path, ending):
    rows = [["Ratings", None, None], [None] * 3, ["participant_id", "C1_L", "sex"], ["007", 1.5, "F"], [8, None, "M"]]
    path = tmp_path / f"t.{ending}"
    if ending == "xls":
        book = xlwt.Workbook()
        book.add_sheet("notes").write(0, 0, "Read me")
        sheet = book.add_sheet("table")
        for place, cell in np.ndenumerate(np.array(rows, object)):
            sheet.write(*place, cell)
        book.save(path)
    else:
        with pd.ExcelWriter(path, "odf" if ending == "ods" else "openpyxl") as book:
            for name, cells in (("notes", [["Read me"]]), ("table", rows)):
                pd.DataFrame(cells).to_excel(book, sheet_name=name, header=False, index=False)
    assert values(path) == ({"sub-007": 1.5}, {"sub-007": "F", "sub-8": "M"})


def test_a_cell_merged_down_several_rows_holds_for_all_of_them(tmp_path):
    book = openpyxl.Workbook()
    for row in (["participant_id", "group"], [1, "control"], [2], [3, "PD"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").column("group") == {"sub-1": "control", "sub-2": "control", "sub-3": "PD"}


def test_a_ditto_mark_swallows_nobody(tmp_path):
    path = write(tmp_path / "t.tsv", 'participant_id\tnote\n1\tmoved\n2\t"\n3\tfine\n4\t"\n5\tfine\n')
    assert len(read_table(path).rows) == 5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.tsv", "subject\tC1_L\n1\t1\n", "no participant_id column"),
        ("t.tsv", "", "no participant_id column"),
        ("t.csv", "participant_id,C1_L\nsub-1,1,5\n", "row 2, has more cells"),
        ("t.csv", "participant_id,C1_L,c1_l\n", "'c1_l' twice"),
        ("t.csv", "participant_id,C1_L\n\n,1\n", "row 3, has no participant_id"),
        ("t.csv", 'participant_id,note\n1,"open\n2,x\n', "quotation mark"),
        ("t.xlsx", "not a workbook", "not a readable workbook"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read_table(write(tmp_path / name, content))


def test_a_table_past_the_limit_is_refused(tmp_path):
    with write(tmp_path / "t.tsv", "").open("wb") as file:
        file.truncate(tables.MOST_TABLE_BYTES + 1)
    with pytest.raises(DataError, match="limit"):
        read_table(tmp_path / "t.tsv")


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_CELLS"])
def test_a_table_of_too_many_rows_or_cells_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(DataError, match="limits"):
        read_table(write(tmp_path / "t.tsv", FORMS["clean"]))


def test_a_stray_cell_in_a_far_corner_takes_no_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD3000"] = "participant_id", "x"
    book.save(tmp_path / "t.xlsx")
    tracemalloc.start()
    with pytest.raises(DataError, match="limits"):
        read_table(tmp_path / "t.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_text_never_becomes_a_formula(tmp_path):
    write_table(tmp_path / "t.tsv", [{"site": "=1+1", "change": -2.5}, {"site": None, "change": None}])
    assert (tmp_path / "t.tsv").read_text() == "site\tchange\n'=1+1\t-2.5\nn/a\tn/a\n"


@pytest.mark.parametrize(("typed", "person"), [("7", "sub-007"), ("7.0", "sub-7"), ("ixi12", "sub-IXI012")])
def test_an_id_that_a_spreadsheet_changed_is_refused(tmp_path, typed, person):
    found = read_table(write(tmp_path / "t.tsv", f"participant_id\nsub-100\n{typed}\n"))
    found.require_spelt_as({"sub-100", "sub-10", "sub-70"})
    with pytest.raises(DataError, match=f"row 3, has sub-{typed} where the dataset has {person};"):
        found.require_spelt_as({"sub-100", person})


def test_a_person_cannot_have_two_families(tmp_path):
    with pytest.raises(DataError, match="row 4, gives sub-1 a second family"):
        Phenotype(read_table(write(tmp_path / "t.csv", "participant_id,family\n1,a\n1,A\n1,b\n"))).cells("family")


def test_read_table_skips_row_of_punctuation(tmp_path):
    path = write(tmp_path / "participants.tsv", "```\nparticipant_id\tage\n===\t===\n01\t40\n```\n")
    assert read_table(path).column("participant_id") == {"sub-01": "01"}
