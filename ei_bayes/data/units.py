"""A table reduced to its units: no notes or totals, a name for each row, and numbers as numbers."""

import re
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
import pandas as pd

from ei_bayes.data import shares, total_rows
from ei_bayes.data.labels import as_labels, joined
from ei_bayes.data.margins import Adjustment
from ei_bayes.data.numbers import MISSING, as_numbers, is_number
from ei_bayes.data.rounding import is_whole
from ei_bayes.errors import InputError, first_few

MAX_NOTES = 100

_PROSE = re.compile(r"^\W|:|[^\W\d]+ [^\W\d]+ [^\W\d]+")
_CREDIT = re.compile(r"\W*(?:sources?|notes?|quelle|fuente)\b\s*:", re.IGNORECASE)


@dataclass(frozen=True)
class Units:
    """The rows of one table that are units.

    ``keys`` has the parts of their names. ``numbers`` has the columns of each side and the totals, and
    ``kinds`` says whether each side holds counts, shares or percent.
    """

    table: pd.DataFrame
    names: np.ndarray
    keys: pd.DataFrame
    numbers: pd.DataFrame
    kinds: dict[str, str]
    adjustments: list[Adjustment]


def find_units(
    table: pd.DataFrame,
    unit: list[str],
    sides: dict[str, list[str]],
    totals: dict[str, str],
    *,
    region: str | None,
    kinds: dict[str, str],
    decimal: str | None,
    drop_totals: bool,
) -> Units:
    """Set a table's notes and total rows aside, and read the numbers and names of the rest.

    ``sides`` and ``totals`` give the columns, and the total's column, of ``groups`` and ``outcomes``, as far
    as this table has them. ``kinds`` holds what the user said of counts and shares.
    """
    if len(table) == 0:
        raise InputError("The table has no rows.")
    for one, other in combinations(chain(*sides.values()), 2):
        if one.casefold() == other.casefold() and table[one].equals(table[other]):
            raise InputError(f"Column {one!r} is named twice among the groups and outcomes. Name it once.")
    numeric = list(dict.fromkeys(chain(*sides.values(), totals.values())))
    if unit or not _names_rows(table.index):
        keys = table[unit].reset_index(drop=True)
    else:
        keys = table.index.to_frame(index=False)
    keys = pd.DataFrame({name: as_labels(column) for name, column in keys.items()}, index=keys.index)
    table = table.reset_index(drop=True)
    areas = as_labels(table[region]) if region else None
    # With no column of units, a row's title is likely to be in one of the first other columns.
    titles = keys if keys.shape[1] else table.drop(columns=numeric).iloc[:, :2]
    shown = or_row_number(joined(keys))

    notes = _notes(table[numeric], titles, areas)
    called_total, worded, hinted = total_rows.labelled(titles, areas, are_ids=keys.shape[1] > 0)
    called_total &= ~notes & drop_totals
    rows = np.flatnonzero(~notes & ~called_total)
    if len(rows) == 0:
        raise InputError(f"No row has numbers in the columns {first_few(numeric)}.")
    numbers = as_numbers(table.loc[rows, numeric], decimal, people=list(sides.values()), units=shown[rows])
    kinds = {side: kinds.get(side) or _kind(numbers, side, sides, totals) for side in sides}
    if drop_totals:
        area = areas if areas is not None else joined(keys.iloc[:, :-1])
        codes = pd.factorize(area, use_na_sentinel=False)[0][rows] if area.notna().any() else None
        people, slack = _additive(numbers, sides, totals, kinds)
        means = total_rows.averaging(people, slack, hinted[rows], codes, titles.iloc[rows])
        called_total[rows] = means | total_rows.summing(people * ~means[:, None], slack, hinted[rows], codes)
        rest = ~called_total[rows]
        called_total[rows[rest]] = total_rows.outweighing(people[rest], worded[rows[rest]])

    record = []
    for kind, left_out, what in (
        ("note_rows", notes, "with no numbers"),
        ("total_rows", called_total, "of totals"),
    ):
        if left_out.any():
            labels = tuple(or_row_number(joined(titles[left_out].apply(as_labels))))
            record.append(
                Adjustment(kind, f"Left out {len(labels):,} row(s) {what}: {first_few(labels)}.", labels)
            )
    keep = ~notes & ~called_total
    names = _names(keys[keep], None if areas is None else areas[keep], record)
    table, keys, numbers = (
        part.reset_index(drop=True) for part in (table[keep], keys[keep], numbers[keep[rows]])
    )
    table.attrs["decimal"] = numbers.attrs["decimal"]
    return Units(table, names, keys, numbers, kinds, record)


def _names_rows(index: pd.Index) -> bool:
    return index.is_unique and (index.name is not None or not pd.api.types.is_numeric_dtype(index))


def or_row_number(labels: pd.Series) -> np.ndarray:
    """Labels, with ``row 7`` and the like for the missing ones."""
    filled, missing = labels.to_numpy(dtype=object, copy=True), labels.isna().to_numpy()
    filled[missing] = [f"row {row + 1}" for row in labels.index[missing].tolist()]
    return filled


def _has_number(cells: pd.DataFrame) -> np.ndarray:
    found = np.zeros(len(cells), dtype=bool)
    for _, column in cells.items():
        if not found.all():
            found[~found] = is_number(column[~found])
    return found


def _notes(cells: pd.DataFrame, titles: pd.DataFrame, areas: pd.Series | None) -> np.ndarray:
    """Rows that are no units: empty ones, units of measure under the header, and notes at the end."""
    bare = ~_has_number(cells)
    untitled = pd.concat([titles, areas], axis=1).isna().all(axis=1).to_numpy()
    notes = untitled & cells.isna().all(axis=1).to_numpy()
    if len(cells) and bare[0] and untitled[0] and not any(map(_says_missing, cells.iloc[0])):
        notes[0] = True
    usual = titles[~bare].iloc[:1_000].astype(str).to_numpy().ravel()
    longest = max((len(str(title)) for title in usual), default=0)
    for row in range(len(cells))[::-1][:MAX_NOTES]:
        texts = [str(text) for text in (*titles.iloc[row], *cells.iloc[row]) if pd.notna(text)]
        prose = any(len(text) > longest + 2 or _PROSE.search(text) for text in texts)
        unfilled = bare[row] and not any(map(_says_missing, texts))
        if not (notes[row] or (unfilled and prose) or any(map(_CREDIT.match, texts))):
            break
        notes[row] = True
    return notes


def _says_missing(cell: object) -> bool:
    return isinstance(cell, str) and cell.lower() in MISSING


def _kind(numbers: pd.DataFrame, side: str, sides: dict[str, list[str]], totals: dict[str, str]) -> str:
    total = numbers[totals[side]].to_numpy() if side in totals else None
    other = next(
        (numbers[columns].sum(axis=1).to_numpy() for name, columns in sides.items() if name != side), None
    )
    return shares.given_as(numbers[sides[side]], numbers.attrs["percent"], total, other)


def _additive(
    numbers: pd.DataFrame, sides: dict[str, list[str]], totals: dict[str, str], kinds: dict[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that a total row adds up, and how far rounding can put each cell from the sum."""
    clipped = numbers.where((numbers > 0) & np.isfinite(numbers), 0)
    counted = [name for side, columns in sides.items() if kinds[side] == "counts" for name in columns]
    people = clipped[list(dict.fromkeys([*counted, *totals.values()]))].to_numpy()
    slack = np.full(people.shape, 1e-6) if is_whole(people) else 1 + 1e-4 * people
    for side, total in totals.items():
        # In a short table one column can add up by chance, so the shares have to agree as well.
        if side in sides and (whole := shares.WHOLES[kinds[side]]) and len(numbers) < 10:
            sizes = clipped[[total]].to_numpy()
            implied = clipped[sides[side]].to_numpy() * sizes / whole
            people = np.hstack([people, implied])
            slack = np.hstack([slack, np.broadcast_to(0.011 * sizes, implied.shape)])
    return people, slack


def _names(keys: pd.DataFrame, areas: pd.Series | None, record: list[Adjustment]) -> np.ndarray:
    """Each unit's own name: its id, after its region if ids repeat between regions, or else its number."""
    if not keys.shape[1]:
        return np.array([str(number) for number in range(1, len(keys) + 1)], dtype=object)
    names, columns = joined(keys), first_few(keys)
    if names.hasnans:
        raise InputError(
            f"Column {columns} is empty in {first_few(or_row_number(names[names.isna()]))}. Name every unit."
        )
    if not names.is_unique and areas is not None:
        within = joined(pd.concat([areas, keys], axis=1))
        if within.is_unique:
            note = f"Names in {columns} repeat between regions, so each unit's name starts with its region."
            record.append(Adjustment("unit_names", note))
            names = within
    check_unique(names, columns)
    return names.to_numpy()


def check_unique(names: pd.Series, columns: str) -> None:
    """Refuse a table that has a unit twice."""
    if not names.is_unique:
        raise InputError(
            f"In column {columns}, these units repeat: {first_few(names[names.duplicated()].unique())}. "
            "If counties reuse names, give both columns, as in unit=['county', 'precinct']. If there is "
            "a row for each candidate, use read_returns. Otherwise remove the repeats, or add them up."
        )
