import csv
import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from intake import write

from distlnl.data.sources import read_label_file
from distlnl.errors import DataError

CLEAN = 'file,label\nd/a.jpg,guinea pig\n"1,2.jpg",007\né b.jpg,NA\nx.jpg,\n'
ROWS = [("d/a.jpg", "guinea pig"), ("1,2.jpg", "007"), ("é b.jpg", "NA"), ("x.jpg", None)]


def separated(separator):
    return "".join(f"{k}{separator}{label or ''}\n" for k, label in [("file", "label"), *ROWS])


def read(folder, name, content=None, columns=("file", "label")):
    if content is not None:
        write(folder, {name: content})
    table = read_label_file(folder / name, *columns)
    assert table.schema == pa.schema({"key": pa.string(), "label": pa.string()})
    return [(row["key"], row["label"]) for row in table.to_pylist()]


FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": separated(";"),
    "bars.csv": separated("|"),
    "tabs.tsv": separated("\t"),
    "tabs.txt": separated("\t"),
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "blank-rows.csv": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title.csv": "Labels, second pass;\n;\n" + separated(";"),
    "header-case.csv": CLEAN.replace("file,label", "File,LABEL"),
    "spaces.csv": separated(" ; ").replace("\n", " \n"),
    "windows-paths.csv": CLEAN.replace("/", "\\"),
    "joined.csv": CLEAN.replace("é b", "file,label\né b"),
    "index-column.csv": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "list.txt": separated(" ").partition("\n")[2],
    "lines.jsonl": '{"file": "d/a.jpg", "label": "guinea pig"}\n\n{"label": "007", "File": '
    '"1,2.jpg"}\n{"file": "\\u00e9 b.jpg", "label": "NA", "box": [1]}\n{"file": "x.jpg"}',
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_like_the_clean_file(tmp_path, name):
    assert read(tmp_path, name, FORMS[name]) == ROWS


def test_parquet_numbers_become_plain_text(tmp_path):
    table = pa.table({"Label": [3.0, float("nan"), None], "box": [[1]] * 3, "file": [7, 8, 9]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path, "a.parquet") == [("7", "3"), ("8", None), ("9", None)]


def workbook(path, sheets):
    with xlsxwriter.Workbook(path) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)


def test_a_workbook_is_read_from_its_one_sheet_with_labels(tmp_path):
    table = [["Second pass"], [], ["File", "Label"], *ROWS, ["n.jpg", 3]]
    workbook(tmp_path / "a.xlsx", [[["Read me"]], table])
    assert read(tmp_path, "a.xlsx") == [*ROWS, ("n.jpg", "3")]
    workbook(tmp_path / "b.xlsx", [table, table])
    with pytest.raises(DataError, match="'Sheet1' and 'Sheet2' all hold labels"):
        read(tmp_path, "b.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "line 4: the text is not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "path,label\na.jpg,cat\n", r"no column 'file'.*\['path', 'label'\]"),
        ("a.csv", "file,label,Label\na.jpg,cat,dog\n", "more than one column 'label'"),
        ("a.csv", "file,label\n1,2.jpg,cat\n", "line 2: 3 cells under a header of 2"),
        ("a.csv", "file,label\na.jpg,cat\nb.jpg;dog\n", "line 3: 1 of the header's 2 cells"),
        ("a.csv", 'file,label\n"a.jpg,cat\nb.jpg,dog\n', "line 2: a double quote is not closed"),
        ("a.csv", "file,label\n,cat\n", "line 2: the 'file' cell is empty"),
        ("a.csv", "file,label\n", "lists no samples"),
        ("a.csv", "", "is empty"),
        ("a.csv", None, "does not exist"),
        ("a.txt", "a.jpg cat\ndog\n", "line 2: 'dog' is not `path label`"),
        ("a.jsonl", '{"file": "a.jpg", "label": ["x", "y"]}', "where one name belongs"),
        ("a.jsonl", '{"file": "a.jpg", "label": "x"}\n{"fi', "line 2 is not a JSON object"),
        ("a.parquet", "PAR1", "not a sound Parquet file"),
        ("a.xlsx", "file,label", "not a readable workbook"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, name, content)


NAMES = st.text(st.sampled_from("'=+-@\" ,;\t\n\\/aé衣0"), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=4), st.sampled_from([0, 1]))
def test_our_own_output_comes_back_unchanged(tmp_path_factory, rows, quoting):
    text = io.StringIO()
    writer = csv.writer(text, quoting=quoting)
    writer.writerow(["key", "label", "confidence"])
    writer.writerows([*(re.sub(r"\A(?='*[=+\-@])", "'", c) for c in row), 0.5] for row in rows)
    folder = tmp_path_factory.getbasetemp()
    assert read(folder, "own.csv", text.getvalue(), ("key", "label")) == rows
