"""Numbers as people write them: decimal commas, thousands separators and percent signs."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number

import numpy as np
import pandas as pd

from ei_bayes.errors import InputError, first_few

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "<na>", "."])

_PLAIN = re.compile(r"-?[0-9]+")
_SPACED = re.compile(r"[+-]?[0-9]{1,3}(?:[ '\u2019][0-9]{3})+(?:[.,][0-9]*)?")
_STYLES = {
    decimal: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})(?:[{decimal}][0-9]*)?"
        rf"|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    for decimal, group in (".,", ",.")
}


@dataclass(frozen=True)
class Readings:
    """A column's distinct cells, read with a decimal point and with a decimal comma; NaN where that fails."""

    codes: np.ndarray
    cells: list[object]
    by_mark: dict[str, np.ndarray]
    missing: np.ndarray
    percent: np.ndarray

    @classmethod
    def of(cls, column: pd.Series) -> "Readings":
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        cells = distinct.tolist()
        point, comma, missing, percent = (
            np.array([_read(cell) for cell in cells], dtype=float).reshape(-1, 4).T
        )
        return cls(codes, cells, {".": point, ",": comma}, missing > 0, percent > 0)

    @property
    def readable(self) -> np.ndarray:
        """Which distinct cells are numbers in either style."""
        return ~np.isnan(self.by_mark["."]) | ~np.isnan(self.by_mark[","])

    @property
    def ambiguous(self) -> np.ndarray:
        """Which distinct cells are different numbers in the two styles, as ``1.234`` is."""
        return (self.by_mark["."] < self.by_mark[","]) | (self.by_mark["."] > self.by_mark[","])

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        return {mark for mark, other in (".,", ",.") if (self.readable & np.isnan(self.by_mark[other])).any()}

    def values(self, mark: str) -> np.ndarray:
        """The whole column under one decimal mark."""
        return self.by_mark[mark][self.codes]


def _read(cell: object) -> tuple[float, float, bool, bool]:
    """A cell's value with a decimal point and with a decimal comma; is it missing; has it a percent sign."""
    if not isinstance(cell, str):
        if isinstance(cell, Number) and not isinstance(cell, complex):
            value = float(str(cell)) if not isinstance(cell, int) else float(cell)
            return value, value, value != value, False
        return np.nan, np.nan, cell is None or cell is pd.NA, False
    if _PLAIN.fullmatch(cell):
        return float(cell), float(cell), False, False
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()
    percent = text.endswith("%")
    digits = text.removesuffix("%").strip("$€£ ")
    if _SPACED.fullmatch(digits):
        digits = re.sub(r"[ '\u2019]", "", digits)
    point = float(digits.replace(",", "")) if _STYLES["."].fullmatch(digits) else np.nan
    comma = float(digits.replace(".", "").replace(",", ".")) if _STYLES[","].fullmatch(digits) else np.nan
    if percent:  # No percentage runs into the thousands, so "12.345%" has one reading.
        point, comma = (np.nan if point > comma else point / 100), (np.nan if comma > point else comma / 100)
    return point, comma, text.lower() in MISSING, percent


def is_number(column: pd.Series) -> np.ndarray:
    """Which cells hold a number, in any spelling."""
    if pd.api.types.is_numeric_dtype(column):
        return column.notna().to_numpy()
    readings = Readings.of(column)
    return readings.readable[readings.codes]


def as_numbers(
    table: pd.DataFrame,
    decimal: str | None = None,
    *,
    people: Sequence[Sequence[str]] = (),
    units: Sequence[object] | np.ndarray | None = None,
) -> pd.DataFrame:
    """Turn every column into floats. Empty cells and ``NA`` are NaN, and ``12%`` is 0.12.

    The decimal mark is worked out from all the columns together. Where ``1.234`` could be either of its two
    readings, or a cell is no number, the error names the column, the value and the row.

    Parameters
    ----------
    decimal
        ``"."`` or ``","``, to settle the decimal mark.
    people
        Sets of columns that count people, or split them into percentages.
    units
        The rows' labels, for messages.

    In the result's ``attrs``, ``percent`` lists the columns that had percent signs, and ``decimal`` is the
    mark found. The same entry of the table's ``attrs`` is used where its cells do not tell.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ','; got {decimal!r}.")
    texts = {
        str(name): Readings.of(column)
        for name, column in table.items()
        if not pd.api.types.is_numeric_dtype(column)
    }
    shown = set().union(*(readings.marks for readings in texts.values()))
    table_mark = decimal or (shown.pop() if len(shown) == 1 else table.attrs.get("decimal"))
    columns = {}
    for name in table.columns:
        if name not in texts:
            columns[name] = table[name].to_numpy(dtype=float, na_value=np.nan)
            continue
        readings = texts[name]
        _refuse(name, readings, ~readings.readable & ~readings.missing, "is not a number", units)
        if readings.percent.any():
            bare = readings.readable & ~readings.percent & (readings.by_mark["."] != 0)
            if bare[readings.codes].sum() > readings.percent[readings.codes].sum():
                _refuse(name, readings, readings.percent, "has a percent sign, unlike the rest", units)
            _refuse(name, readings, bare, "has no percent sign, unlike the rest", units)
        mark = decimal or _commonest_mark(readings) or table_mark
        if mark is None and readings.ambiguous.any():
            mark = table_mark = _settle(name, texts, people, table.attrs.get("separator"))
        mark = mark or "."
        misfit = readings.readable & np.isnan(readings.by_mark[mark])
        _refuse(name, readings, misfit, f"does not fit the decimal mark {mark!r}", units)
        columns[name] = readings.values(mark)
    numbers = pd.DataFrame(columns, index=table.index)
    numbers.attrs["percent"] = [name for name, readings in texts.items() if readings.percent.any()]
    numbers.attrs["decimal"] = table_mark
    return numbers


def _commonest_mark(readings: Readings) -> str | None:
    return min(sorted(readings.marks), key=lambda mark: np.isnan(readings.values(mark)).sum(), default=None)


def _settle(
    name: str, texts: dict[str, Readings], people: Sequence[Sequence[str]], separator: str | None
) -> str:
    """The decimal mark of a table in which every mark is followed by exactly three digits."""
    example = str(texts[name].cells[texts[name].ambiguous.argmax()])
    mark, other = ".," if "." in example else ",."
    for columns in people:
        if name in columns and all(column in texts for column in columns):
            sums = sum(texts[column].values(mark) for column in columns)
            if np.mean(np.abs(sums - 100) < 1) > 0.5:
                return mark
    for readings in texts.values():
        # Thousands show themselves in a column that runs on from 870 to 1.020.
        large = readings.by_mark[other][readings.ambiguous]
        plain = readings.by_mark[other][readings.readable & ~readings.ambiguous]
        if len(large) and len(plain) and 100 < plain.max() < 1000 and large.min() <= 10 * plain.max():
            return other
    counts = any(name in columns for columns in people)
    if (mark == "," and separator != ";") or (mark == "." and not counts):
        return "."
    raise InputError(
        f"In column {name!r}, {example!r} could have a decimal mark or a thousands separator. "
        "Say which mark is decimal, with decimal='.' or decimal=','."
    )


def _refuse(
    name: str, readings: Readings, bad: np.ndarray, fault: str, units: Sequence[object] | np.ndarray | None
) -> None:
    if bad.any():
        rows = np.flatnonzero(bad[readings.codes]).tolist()
        where = (
            f"row(s) {first_few(i + 1 for i in rows)}"
            if units is None
            else f"unit(s) {first_few(units[i] for i in rows)}"
        )
        value = str(readings.cells[readings.codes[rows[0]]])[:60]
        raise InputError(
            f"In column {name!r}, {value!r} {fault}: see {where}. Correct it, or remove those rows."
        )
