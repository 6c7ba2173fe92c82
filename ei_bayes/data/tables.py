"""The one reader of tables: delimited text, spreadsheets, Parquet and Stata, as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import math
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from ei_bayes.data.labels import clean, fold, listed, locate
from ei_bayes.errors import InputError, first_few, require

type Source = str | os.PathLike[str] | pd.DataFrame

MAX_BYTES = 2 * 10**9
MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
HEADER_SEARCH_ROWS = 100

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_FILLED_LINE = re.compile(r'[^\s,;|"][^\r\n]*')


class TooManyRows(InputError):
    """A table is longer than the caller allows."""


@dataclass(frozen=True)
class _Request:
    """What the caller wants of a table."""

    columns: list[str]
    optional: list[str]
    keep_all: bool
    max_rows: int
    telling: list[str]

    def score(self, row: Sequence[object]) -> int:
        """How many of the wanted names a row holds."""
        return len({fold(cell) for cell in row} & {fold(name) for name in self.columns + self.optional})

    def rank(self, header: Sequence[object]) -> tuple[int, bool]:
        """How well a sheet fits: by the required columns that it lacks, then by having a telling one."""
        names = set(map(fold, header))
        return -len(set(map(fold, self.columns)) - names), not names.isdisjoint(map(fold, self.telling))

    def choose(self, header: Sequence[object]) -> list[tuple[str, int]]:
        """The name and position of each column to return."""
        if len(header) > MAX_COLUMNS:
            raise InputError(f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
        wanted = locate(self.columns, header, "column", self.optional)
        chosen = list(wanted.items())
        if self.keep_all:
            seen = Counter(wanted.keys())
            for position in sorted(set(range(len(header))) - set(wanted.values())):
                name = clean(header[position]) or f"column {position + 1}"
                seen[name] += 1
                chosen.append((name if seen[name] == 1 else f"{name} ({seen[name]})", position))
            chosen.sort(key=lambda pair: pair[1])
        return chosen

    def needed(self, names: list[str]) -> list[str]:
        """Those of a file's column names that will be returned, in the file's order."""
        return [names[position] for position in sorted({position for _, position in self.choose(names)})]

    def check_rows(self, rows: int) -> None:
        if rows > self.max_rows:
            raise TooManyRows(f"The table passes the limit of {self.max_rows:,} rows. Use it in parts.")


def read_table(
    source: Source,
    columns: Iterable[str] = (),
    *,
    optional: Iterable[str] = (),
    keep_all: bool = False,
    sheet: str | int | None = None,
    telling: Iterable[str] = (),
    encoding: str | None = None,
    max_rows: int = MAX_ROWS,
) -> pd.DataFrame:
    """Read a table, finding its separator and its header.

    Text comes back as text, stripped, so ids keep their leading zeros and only empty cells are missing.
    Numbers that a file stores as numbers stay numbers. A file's empty rows and repeats of its header are
    skipped. Convert columns with :func:`~ei_bayes.data.numbers.as_numbers` and
    :func:`~ei_bayes.data.labels.as_labels`.

    Parameters
    ----------
    source
        A delimited text file (also .gz, .bz2, .xz or .zip), a spreadsheet, a Parquet or Stata file, or a
        data frame, which keeps its rows and index.
    columns, optional
        Columns that must be there, and that may be. They are matched whatever their case, spacing and
        punctuation, and come back under the names given here.
    keep_all
        Return the other columns too, as happens when none is named.
    sheet
        A spreadsheet's sheet, by name or position. By default, the one that has the required columns.
    telling
        Where several sheets have them, columns that mark the right one.
    encoding
        A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    max_rows
        Refuse a longer table.
    """
    wanted, extra = listed(columns), listed(optional)
    request = _Request(wanted, extra, keep_all or not (wanted or extra), max_rows, listed(telling))
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, request)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a path or a pandas DataFrame; got {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.exists() or path.is_dir():
        raise InputError(f"There is no file {str(path)!r}.")
    _check_bytes(path.stat().st_size)
    suffix = path.suffix.lower()
    try:
        if is_workbook(path):
            table = _from_spreadsheet(path, request, sheet)
        elif suffix in (".parquet", ".pq"):
            table = _from_parquet(path, request)
        elif suffix == ".dta":
            table = _from_stata(path, request)
        else:
            table = _from_text(path, request, encoding)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name!r} is not text in the encoding {error.encoding!r}.") from error
    except (
        OSError,
        EOFError,
        LookupError,
        RuntimeError,  # a zip file with a password
        ValueError,
        csv.Error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"Cannot read {path.name!r}: {str(error).strip()}") from error
    if len(table) == 0:
        raise InputError(f"{path.name!r} has a header but no rows of data.")
    return table.reset_index(drop=True)


def is_workbook(source: Source) -> bool:
    """Whether a table is in a file that has sheets."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _SPREADSHEETS


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"The file passes the limit of {MAX_BYTES // 10**9} GB. Split it, by state or contest."
        )


def _from_frame(frame: pd.DataFrame, request: _Request) -> pd.DataFrame:
    request.check_rows(len(frame))
    header = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else name for name in frame.columns]
    levels = [name for name in frame.index.names if name is not None and name not in header]
    columns = {}
    for name, position in request.choose(header + levels):
        if position < len(header):
            columns[name] = frame.iloc[:, position].array
        elif name in request.columns + request.optional:
            columns[name] = frame.index.get_level_values(levels[position - len(header)]).array
    table = pd.DataFrame(columns, index=frame.index)
    table.attrs["separator"] = frame.attrs.get("separator")
    return table


def _from_parquet(path: Path, request: _Request) -> pd.DataFrame:
    file = require("pyarrow.parquet", "parquet").ParquetFile(path)
    with file:
        request.check_rows(file.metadata.num_rows)
        frame = file.read(request.needed(file.schema_arrow.names)).to_pandas(ignore_metadata=True)
    return _from_frame(frame.drop(columns="__index_level_0__", errors="ignore"), request)


def _from_stata(path: Path, request: _Request) -> pd.DataFrame:
    try:
        with pd.read_stata(path, preserve_dtypes=False, iterator=True) as file:
            frame = file.read(request.max_rows + 1, columns=request.needed(list(file.variable_labels())))
    except StopIteration:
        return pd.DataFrame()
    except InputError:
        raise
    except Exception as error:  # A damaged file fails inside pandas with errors of many types.
        raise InputError(f"Cannot read {path.name!r} as a Stata file: {error}") from error
    return _from_frame(frame, request)


def _from_spreadsheet(path: Path, request: _Request, sheet: str | int | None) -> pd.DataFrame:
    calamine = require("python_calamine", "excel")
    if path.suffix.lower() != ".xls" and zipfile.is_zipfile(path):  # one with a password is no zip file
        _check_workbook(path, request)
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if isinstance(sheet, int) and 0 <= sheet < len(names):
                names = [names[sheet]]
            elif sheet is not None:
                names = [names[locate([str(sheet)], names, "sheet")[str(sheet)]]]
            sheets = {
                name: _filled_rows(book.get_sheet_by_name(name, load_merged_cells=False)) for name in names
            }
    except calamine.CalamineError as error:
        raise InputError(f"Cannot read {path.name!r} as a spreadsheet: {error}") from error
    tops = {name: list(islice(rows, HEADER_SEARCH_ROWS)) for name, rows in sheets.items()}
    found = {name: top[_find_header(top, request)[1] :] for name, top in tops.items() if top}
    if not found:
        raise InputError(f"{path.name!r} is empty.")
    ranks = {name: request.rank(top[0]) for name, top in found.items()}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    header, *rows = found[best[0]]
    chosen = request.choose(header)
    if len(best) > 1:
        raise InputError(
            f"The table could be on any of the sheets {first_few(best)}. Choose one with sheet=."
        )
    rows += islice(sheets[best[0]], request.max_rows + 1)
    request.check_rows(len(rows))
    body = pd.DataFrame(rows, columns=range(len(header)), dtype=object)
    cells = {position: body[position].map(_strip_cell).astype(object) for _, position in chosen}
    others = body.drop(columns=list(cells)).ne("").any(axis=1)
    return _tidy(cells, others, header, chosen).infer_objects()


def _check_workbook(path: Path, request: _Request) -> None:
    """Refuse from its archive a workbook that is too large, as calamine can only parse a sheet whole."""
    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(part.file_size for part in archive.infolist()))
        sheets = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/sheet"))
        filled = [xml.count(b"</v></c></row>") + xml.count(b"</is></c></row>") for xml in sheets]
    request.check_rows(min(filter(None, filled), default=0) - 1)


def _filled_rows(sheet: Any) -> Iterator[list[object]]:
    return (row for row in (sheet.iter_rows() if sheet.height else ()) if row.count("") < len(row))


def _strip_cell(cell: object) -> object:
    return cell.strip() if isinstance(cell, str) else cell


def _unpack(path: Path) -> bytes:
    """A file's content, up to one byte past the limit."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}.get(suffix, open)
        with opener(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise InputError(f"{path.name!r} holds {len(names)} files. Unpack it, and name the table.")
        with archive.open(names[0]) as file:
            return file.read(MAX_BYTES + 1)


def _decode(raw: bytes, encoding: str | None, path: Path) -> str:
    _check_bytes(len(raw))
    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff")
    # A table is not prose, so none of it is judged as such: the first encoding that fits every byte wins.
    decoded = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise InputError(
            f"{path.name!r} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with encoding=, "
            "or give a spreadsheet, Parquet or Stata file its usual extension."
        )
    return str(decoded)


def _from_text(path: Path, request: _Request, encoding: str | None) -> pd.DataFrame:
    text = _decode(_unpack(path), encoding, path).rstrip().removesuffix("\n```")  # a pasted code block
    if not _FILLED_LINE.search(text):
        raise InputError(f"{path.name!r} is empty.")

    top = list(islice(io.StringIO(text[:4_000_000], newline=""), HEADER_SEARCH_ROWS))
    splits = {mark: _split(top, mark) for mark in _SEPARATORS}
    headers = {mark: _find_header([row for row, _ in split], request) for mark, split in splits.items()}
    separator = max(headers, key=lambda mark: (headers[mark][0], _regularity(splits[mark])))
    rows = splits[separator][headers[separator][1] :]
    header, lines_above = rows[0]
    chosen = request.choose(header)
    start = sum(map(len, top[:lines_above]))
    lines = max(text.count("\n"), text.count("\r")) + (text[-1] not in "\r\n")
    if lines > request.max_rows:
        request.check_rows(sum(1 for _ in islice(_FILLED_LINE.finditer(text, start), request.max_rows + 1)))
    content = io.BytesIO(text.encode())
    content.seek(len(text[:start].encode()))
    del text

    # Every column is parsed, the unwanted ones to a single byte, since `usecols` would hide a row whose
    # cells an unquoted separator has shifted.
    width = max(len(row) for row, _ in rows)
    kept = {position for _, position in chosen} | set(range(len(header), width))
    try:
        body = pd.read_csv(
            content,
            sep=separator,
            names=range(width),
            dtype={position: str if position in kept else "S1" for position in range(width)},
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"fields in line (\d+)", str(error))
        if line is None:
            raise InputError(f"{path.name!r} has a quotation mark that is never closed.") from error
        raise _too_many_cells(path, lines_above + int(line[1]), separator) from error
    if lines > headers[separator][1] + 1 + len(body):
        content.seek(0)
        widths = {len(row) for row, _ in rows if len(row) > len(header) / 2}
        _check_quotes(io.TextIOWrapper(content, "utf-8").read() + "\n", separator, widths, path)
    cells = {position: body[position].str.strip() for position in kept}
    for position in range(len(header), width):
        if (filled := cells[position] != "").any():
            raise _too_many_cells(path, lines_above + 1 + int(filled.argmax()), separator)
    others = pd.Series(False, index=body.index)
    for position in set(range(width)) - kept:
        others |= body[position].to_numpy() != b""
    table = _tidy(cells, others, header, chosen)
    table.attrs["separator"] = separator
    return table


def _check_quotes(text: str, separator: str, widths: set[int], path: Path) -> None:
    """Refuse a stray quotation mark, which makes one cell of all the rows up to the next one.

    A real cell of several lines ends at its closing mark, and its first and last lines are not both whole
    rows, unless by the commas of prose.
    """
    inner, tight = f"[^{separator}\n]", re.compile(rf"[{separator}]\S")
    for quoted in re.finditer(f'(?<!{inner}) *"((?:[^"]++|"")*+)"(?=({inner}*))', text):
        (start, end), (cell, overhang) = quoted.span(), quoted.groups()
        if "\n" not in cell:
            continue
        before, after = text[text.rfind("\n", 0, start) + 1 : start], text[end : text.find("\n", end)]
        first, *_, last = (before + cell + after).split("\n")
        whole = all(len(_split([line], separator)[0][0]) in widths for line in (first, last))
        prose = separator in cell and not tight.search(cell) and f"{separator} " not in before + after
        if overhang.strip() or (whole and not prose):
            opens, closes = (text.count("\n", 0, at) + 1 for at in (start, end))
            raise InputError(
                f"A quotation mark on line {opens:,} of {path.name!r} is not closed until line {closes:,}, "
                "which would merge those rows into one. Remove it, or close it on its own line."
            )


def _split(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Each row's cells, with the number of the line that it ends on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            rows.append((row, reader.line_num))
    except csv.Error:  # A wide line is one overlong cell under the wrong separator.
        pass
    return rows or [([], 0)]


def _regularity(rows: list[tuple[list[str], int]]) -> tuple[int, int]:
    """How many rows a separator splits into the same number of cells, and that number."""
    widths = Counter(len(row) for row, _ in rows if len(row) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return (count, width) if 2 * count >= sum(len(row) > 0 for row, _ in rows) else (0, 1)


def _too_many_cells(path: Path, line: int, separator: str) -> InputError:
    return InputError(
        f"Line {line:,} of {path.name!r} has more cells than the header. Put quotes around any value that "
        f"holds {separator!r}, or add the missing column name."
    )


def _find_header(rows: Sequence[Sequence[object]], request: _Request) -> tuple[int, int]:
    """How many wanted names the header has, and its position.

    The header is the row with the most wanted names or, failing that, the first that is about as full as
    the rest, which passes over titles and notes.
    """
    filled = [sum(str(cell).strip() != "" for cell in row) for row in rows]
    usual = sorted(filled)[len(filled) * 3 // 4]
    full = [count >= usual - 1 and count > usual / 2 for count in filled]
    scores = [request.score(row) for row in rows]
    position = max(range(len(rows)), key=lambda i: (scores[i], full[i], -i))
    return scores[position], position


def _tidy(
    cells: dict[int, pd.Series], others: pd.Series, header: Sequence[object], chosen: list[tuple[str, int]]
) -> pd.DataFrame:
    """Name the columns, mark empty cells missing, and skip empty rows and repeats of the header."""
    filled, repeat = others, pd.Series(len(chosen) > 1, index=others.index)
    columns = {}
    for name, position in chosen:
        present = cells[position] != ""
        filled = filled | present
        repeat &= cells[position] == _strip_cell(header[position])
        if clean(header[position]) or present.any():
            columns[name] = cells[position].where(present)
    return pd.DataFrame(columns, index=others.index)[filled & ~repeat]
