"""Label files in every accepted format, read as pairs of text: a sample's name and its class."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from distlnl.data.sources.tree import IMAGE_SUFFIX
from distlnl.errors import DataError
from distlnl.storage import Location, PathLike

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_LISTS = (".txt", ".lst", ".list")
_TITLE_LINES = 30
_ESCAPED = re.compile(r"'+[=+\-@]")
_LIST_LINE = re.compile(rf"(.*?{IMAGE_SUFFIX})(?:\s*[\s,;|]\s*(.*))?|(.*\S)\s+(\S+)", re.IGNORECASE)

_Rows = Iterable[tuple[int, Sequence[str]]]


@dataclass(frozen=True, slots=True)
class Entry:
    cell: str
    """The sample's name as written."""
    key: str
    """The same without stray spaces, and with forward slashes."""
    label: str | None


def read_label_file(path: PathLike, key_column: str, label_column: str) -> pa.Table:
    """Every row of a label file, as the string columns `key` and `label` (null if empty)."""
    entries = read_entries(Location.of(path), key_column, label_column)
    return pa.table(
        {
            "key": pa.array([entry.key for entry in entries], pa.string()),
            "label": pa.array([entry.label for entry in entries], pa.string()),
        }
    )


def read_entries(place: Location, key_column: str, label_column: str) -> list[Entry]:
    columns = (_plain(key_column), _plain(label_column))
    name = place.name.lower()
    if name.endswith(".parquet"):
        entries = _table(place, _parquet_rows(place, columns), columns, escaped=False)
    elif name.endswith((".jsonl", ".ndjson")):
        entries = _table(place, _json_rows(place, columns), columns, escaped=False)
    elif name.endswith(_WORKBOOKS):
        entries = _table(place, _workbook_rows(place, columns), columns, escaped=True)
    else:
        text = read_text(place)
        header = _header_line(text, columns)
        if header is None and name.endswith(_LISTS):
            entries = _text_list(place, text)
        else:
            entries = _table(place, _csv_rows(place, text, header), columns, escaped=True)
    if not entries:
        raise DataError(f"{place} lists no samples. Add a row for each image.")
    return entries


def read_text(place: Location) -> str:
    content = _read(place)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{place}, line {line}: the text is not UTF-8. Save it as UTF-8 "
            '(in Excel, as "CSV UTF-8" or .xlsx).'
        ) from None
    if "\0" in text:
        raise DataError(f"{place} is binary or UTF-16, not UTF-8 text. Save it as UTF-8.")
    return text


def read_lines(place: Location) -> list[str]:
    """The lines that are not blank, without the spaces around them."""
    return [line for _, line in _numbered_lines(read_text(place))]


def tidy_key(cell: str) -> str:
    return cell.strip().replace("\\", "/")


def _read(place: Location) -> bytes:
    try:
        return place.read()
    except OSError as error:
        cause = f"cannot be read ({error})" if place.exists() else "does not exist"
        raise DataError(f"{place} {cause}. Check the path.") from None


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(map(str.strip, io.StringIO(text, newline=None)), start=1)
    return ((number, line) for number, line in lines if line)


def _plain(column: str) -> str:
    return " ".join(column.lstrip("\ufeff").split()).casefold()


def _is_header(cells: Sequence[str], columns: tuple[str, str]) -> bool:
    return set(columns) <= set(map(_plain, cells))


def _table(place: Location, rows: _Rows, columns: tuple[str, str], escaped: bool) -> list[Entry]:
    """The entries below the header. Rows above it are a title."""
    filled = ((line, cells) for line, cells in rows if any(map(str.strip, cells)))
    header: Sequence[str] = []
    for _, cells in islice(filled, _TITLE_LINES):
        if _is_header(cells, columns):
            header = cells
            break
        header = max(header, cells, key=lambda row: sum(map(bool, row)))
    else:
        if not header:
            raise DataError(f"{place} is empty. Add a header, and a row for each image.")
        absent = [column for column in columns if column not in map(_plain, header)]
        raise DataError(
            f"{place} has no column {' or '.join(map(repr, absent))}; its header seems to be "
            f"{[cell[:40] for cell in header[:20]]}. Name the columns with --file-column and "
            f"--label-column, or begin the file with the line `{','.join(columns)}`."
        )
    names = list(map(_plain, header))
    for column in columns:
        if names.count(column) > 1:
            raise DataError(f"{place} has more than one column {column!r}. Rename the others.")
    key_at, label_at = map(names.index, columns)
    width = max(at for at, name in enumerate(names) if name) + 1
    # In our own output, every space and backslash is part of a real name.
    verbatim = header[0] == "key" and "confidence" in header

    entries = []
    for line, cells in filled:
        if cells == header:
            continue
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise DataError(
                f"{place}, line {line}: {len(cells)} cells under a header of {width}: "
                f"{list(cells)}. Put double quotes around a cell that holds the separator."
            )
        if len(cells) <= max(key_at, label_at):
            raise DataError(
                f"{place}, line {line}: {len(cells)} of the header's {width} cells: {list(cells)}. "
                "Complete the row; keep the separator even if the label is empty."
            )
        cell, label = cells[key_at], cells[label_at]
        key, label = (cell, label) if verbatim else (tidy_key(cell), label.strip())
        if escaped:
            key, label = _unescape(key), _unescape(label)
        if not key:
            raise DataError(
                f"{place}, line {line}: the {columns[0]!r} cell is empty. Fill it in, or delete "
                "the row."
            )
        entries.append(Entry(cell, key, label or None))
    return entries


def _unescape(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if _ESCAPED.match(cell) else cell


def _cells(line: str) -> tuple[str, list[str]]:
    """The separator of a header line, and its cells."""
    try:
        separator = csv.Sniffer().sniff(line, delimiters=",;\t| ").delimiter
    except csv.Error:
        return ",", [line]
    return separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _header_line(text: str, columns: tuple[str, str]) -> str | None:
    lines = (line for _, line in islice(_numbered_lines(text), _TITLE_LINES))
    return next((line for line in lines if _is_header(_cells(line)[1], columns)), None)


def _csv_rows(place: Location, text: str, header: str | None) -> _Rows:
    # Only the header is sniffed: file names are full of commas, spaces and apostrophes.
    separator, _ = _cells(header or text.strip().partition("\n")[0])
    padded = header is not None and f"{separator} " in header
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=padded, strict=True
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{place}, line {line}: a double quote is not closed where its cell ends ({error}). "
            "Close it, and double any quote inside a cell."
        ) from None


def _text_list(place: Location, text: str) -> list[Entry]:
    entries = []
    for number, line in _numbered_lines(text):
        match = _LIST_LINE.fullmatch(line)
        if not match:
            raise DataError(f"{place}, line {number}: {line!r} is not `path label`. Correct it.")
        cell = match[1] or match[3]
        entries.append(Entry(cell, tidy_key(cell), match[2] or match[4]))
    return entries


def shard_label(value: object, place: object) -> str | None:
    """The label stored with an image. timm and Hugging Face write -1 where there is none."""
    label = _text(value, place).strip()
    return None if not label or (label[0] == "-" and label[1:].isdecimal()) else label


def _text(value: object, place: object) -> str:
    """A typed cell as its author saw it: spreadsheets and pandas store the class 3 as 3.0."""
    if isinstance(value, list | dict | bytes):
        raise DataError(f"{place} holds {value!r:.60} where one name belongs. Name another column.")
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parquet_rows(place: Location, columns: tuple[str, str]) -> _Rows:
    try:
        file = pq.ParquetFile(pa.BufferReader(_read(place)))
        header = file.schema_arrow.names
        yield 0, header
        if not _is_header(header, columns):
            return
        table = file.read([name for name in header if _plain(name) in columns]).to_pydict()
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{place} is not a sound Parquet file ({error}). Write it again.") from None
    yield from _records(place, header, table, range(1, file.metadata.num_rows + 1))


def _json_rows(place: Location, columns: tuple[str, str]) -> _Rows:
    records = {}
    for number, line in _numbered_lines(read_text(place)):
        try:
            fields = json.loads(line, parse_int=str).items()
        except (ValueError, AttributeError):
            raise DataError(
                f"{place}, line {number} is not a JSON object. Write one object on each line."
            ) from None
        records[number] = {_plain(name): value for name, value in fields}
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    yield 0, header
    if _is_header(header, columns):
        table = {name: [record.get(name) for record in records.values()] for name in columns}
        yield from _records(place, header, table, records)


def _records(
    place: Location, header: list[str], table: dict[str, list[object]], lines: Iterable[int]
) -> _Rows:
    """Rows as wide as the header, with only the columns of `table` filled in."""
    for row, line in enumerate(lines):
        yield (
            line,
            [_text(table[name][row], place) if name in table else "" for name in header],
        )


def _workbook_rows(place: Location, columns: tuple[str, str]) -> _Rows:
    import python_calamine

    try:
        book = python_calamine.load_workbook(io.BytesIO(_read(place)))
        sheets = {
            name: [
                [_text(cell, place) for cell in row]
                for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
            ]
            for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise DataError(f"{place} is not a readable workbook ({error}). Save it again.") from None
    fitting = [
        name
        for name, rows in sheets.items()
        if any(_is_header(row, columns) for row in rows[:_TITLE_LINES])
    ]
    if len(fitting) > 1:
        raise DataError(
            f"{place}: the sheets {' and '.join(map(repr, fitting))} all hold labels. Save the "
            "one that you mean as a file of its own."
        )
    return enumerate(sheets[(fitting or list(sheets))[0]], start=1)
