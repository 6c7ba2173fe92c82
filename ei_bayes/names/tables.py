"""Tables of people by group: a row for each name, or for each geography."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ei_bayes.data.labels import fold
from ei_bayes.data.margins import MAX_CATEGORIES
from ei_bayes.data.numbers import as_numbers, is_number
from ei_bayes.data.tables import Source, read_table
from ei_bayes.errors import InputError, first_few
from ei_bayes.names import census
from ei_bayes.names.probabilities import rows_of, texts_of
from ei_bayes.names.spelling import name_key, place_key

type Form = Literal["counts", "shares", "likelihoods"]

TOTALS = ("count", "total", "obs", "population")
REMAINDERS = tuple(f"ALLOTHER{kind}NAMES" for kind in ("", "SUR", "FIRST", "MIDDLE"))
_SLACK = 0.02


@dataclass(frozen=True)
class Table:
    """A table, ready for looking up.

    ``values`` is (row, group) and holds people, each row's group ``shares``, or ``likelihoods``, which are
    each group's shares over the rows. ``rows`` maps a name's or place's key to its row. ``remainder`` is the
    row for all other names, if there is one.
    """

    groups: tuple[str, ...]
    rows: dict[str, int]
    values: np.ndarray
    form: Form
    remainder: np.ndarray | None
    record: dict[str, Any]

    @cached_property
    def totals(self) -> np.ndarray:
        return self.values.sum(axis=0)


def load_table(source: Source, kind: str, *, key: str, groups: Sequence[str] | None = None) -> Table:
    """Read the table given as the argument ``kind``, with its columns in the order of ``groups``.

    Its names or places are in the column named ``key``, or else its index, or its first column of labels.
    """
    try:
        notes: list[str] = []
        labels, body = _split(read_table(source, optional=[key], keep_all=True), key, kind)
        if labels.isna().all():
            raise InputError("its column of labels is empty.")
        found, values, form = _numbers(body, notes)
        called_total = len(values) > 2 and "total" in fold(labels.array[-1])
        if called_total and np.allclose(values[:-1].sum(axis=0), values[-1]):
            labels, values = labels.take(range(len(values) - 1)), values[:-1]
            notes.append("Left out the last row, which holds the totals.")
        if groups is not None:
            values = values[:, _order(found, groups)]
        if kind == "geographies":
            keys = _place_keys(labels, notes)
        else:
            keys, values = _merge_names(labels, values, form, notes)
    except InputError as error:
        raise InputError(f"In the table of {kind}: {error}") from error
    names = tuple(found if groups is None else groups)
    digest = hashlib.sha256(json.dumps([names, keys]).encode())
    digest.update(np.ascontiguousarray(values, dtype="<f8"))
    record = {
        "source": "a data frame" if isinstance(source, pd.DataFrame) else Path(source).name,
        "sha256": digest.hexdigest(),
        "rows": len(keys),
        "holds": form,
        "notes": notes,
    }
    rows = dict(zip(keys, range(len(keys)), strict=True))
    rows.pop("", None)
    remainder = next((values[rows[name]] for name in REMAINDERS if name in rows), None)
    return Table(names, rows, values, form, remainder, record)


def _split(frame: pd.DataFrame, key: str, kind: str) -> tuple[pd.Series | pd.Index, pd.DataFrame]:
    """The names or places, and the other columns, less any row numbers that were saved with the table."""
    if frame.empty:
        raise InputError("it is empty.")
    if frame.columns[0] in ("column 1", "Unnamed: 0") and frame.shape[1] > 3:
        numbers = pd.to_numeric(frame.iloc[:, 0], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
            frame = frame.iloc[:, 1:]
    if key not in frame.columns and (frame.index.name or not pd.api.types.is_integer_dtype(frame.index)):
        return frame.index, frame
    column: str | None = key if key in frame.columns else frame.columns[0]
    if column != key and kind != "geographies":
        column = next((name for name in frame.columns if not is_number(frame[name].iloc[:200]).any()), None)
    if column is None:
        raise InputError(f"no column holds names. If they are numbers, call their column {key!r}.")
    return frame[column], frame.drop(columns=column)


def _numbers(body: pd.DataFrame, notes: list[str]) -> tuple[list[str], np.ndarray, Form]:
    """The groups, their (row, group) values, and what those are."""
    by_key = {fold(column): column for column in body.columns}
    total = [by_key[name] for name in TOTALS if name in by_key][:1]
    hidden = None
    if census.GROUPS.keys() <= by_key.keys():
        groups, columns = list(census.GROUPS.values()), [by_key[name] for name in census.GROUPS]
        hidden = body[columns].isin([census.SUPPRESSED]).to_numpy()
        body = body.replace(dict.fromkeys(columns, census.SUPPRESSED), "0")
    else:
        others = [column for column in body.columns if column not in (*total, by_key.get("rank"))]
        sample = body.iloc[:: max(1, len(body) // 200)]
        groups = columns = [column for column in others if is_number(sample[column]).any()]
        if text := [column for column in others if column not in columns]:
            notes.append(f"Passed over the columns without numbers: {first_few(text)}.")
    if not 2 <= len(groups) <= MAX_CATEGORIES:
        raise InputError(
            f"it needs a column of labels, then numbers for each of 2 to {MAX_CATEGORIES} groups, "
            f"but it has {len(groups)} such column(s)."
        )
    numbers = as_numbers(body[columns + total], people=[columns, total])
    for column, cells in numbers.items():
        if (bad := ~(np.isfinite(cells) & (cells >= 0)).to_numpy()).any():
            raise InputError(
                f"column {column!r} is missing or negative in {rows_of(bad)}. Write 0 for nobody."
            )
    values = numbers[columns].to_numpy()
    if hidden is not None and hidden.any():
        values = census.fill_suppressed(values, hidden)
        notes.append(f"Shared the unpublished percentages equally among {hidden.sum():,} suppressed cells.")
    if not values.any():
        raise InputError("every number is zero.")
    return groups, *_interpret(values, numbers[total[0]].to_numpy() if total else None)


def _interpret(values: np.ndarray, total: np.ndarray | None) -> tuple[np.ndarray, Form]:
    """Tell counts from shares or percentages. Shares become counts where the table has their totals."""
    sums = values.sum(axis=1)
    filled, whole = sums > 0, (values % 1 == 0).all()
    if total is not None and np.allclose(sums, total, rtol=_SLACK, atol=0):
        return values, "counts"
    if total is not None or not whole:
        for one in (1, 100):
            close = np.abs(sums / one - 1) <= _SLACK
            if close[filled].all():
                shares = values / np.where(filled, sums, 1)[:, None]
                return (shares, "shares") if total is None else (shares * total[:, None], "counts")
            if np.mean(np.abs(sums[filled] / one - 1) <= 0.1) > 0.5:
                raise _overlap(f"shares do not add up to {one}", filled & ~close)
    if total is not None:
        if (bad := np.abs(sums - total) > _SLACK * total + values.shape[1] / 2).any():
            raise _overlap("groups do not add up to the total", bad)
    elif not whole and (values.sum(axis=0) <= 1 + _SLACK).all():
        return values, "likelihoods"
    elif not whole and values.max() <= 1:
        raise _overlap("shares do not add up to 1", filled & (np.abs(sums - 1) > _SLACK))
    elif values.shape[1] > 2 and len(values) > 3 and (2 * values == sums[:, None]).all(axis=0).any():
        raise InputError("one column is the sum of the others. Name it total, or remove it.")
    return values, "counts"


def _overlap(fault: str, rows: np.ndarray) -> InputError:
    return InputError(
        f"the {fault} in {rows_of(rows)}. Each person must be in exactly one group: in Census tables, take "
        "the races among people who are not Hispanic, and add a column for everyone else."
    )


def _order(found: list[str], groups: Sequence[str]) -> list[int]:
    own, wanted = [fold(group) for group in found], [fold(group) for group in groups]
    if sorted(own) != sorted(wanted):
        raise InputError(
            f"its groups are {first_few(found, 20)}, but those of the surnames are {first_few(groups, 20)}. "
            "Rename, add up or remove columns until they agree."
        )
    return [found.index(group) if group in found else own.index(fold(group)) for group in groups]


def _place_keys(labels: pd.Series | pd.Index, notes: list[str]) -> list[str]:
    keys = pd.Series([place_key(text) for text in texts_of(labels)], dtype=object)
    if (repeated := (keys.duplicated(keep=False) & (keys != "")).to_numpy()).any():
        raise InputError(
            f"a geography repeats in {rows_of(repeated)}. Add up its rows, or give each place its own label, "
            "such as county and precinct together."
        )
    if blank := (keys == "").sum():
        notes.append(f"{blank:,} row(s) have no geography, and count only towards the totals.")
    return keys.tolist()


def _merge_names(
    labels: pd.Series | pd.Index, values: np.ndarray, form: Form, notes: list[str]
) -> tuple[list[str], np.ndarray]:
    """The names' keys, and the values with the rows of one key put together."""
    keys = [name_key(text) for text in texts_of(labels)]
    blank = keys.count("")
    if blank == 1 and labels.hasnans and "NULL" not in keys:
        keys[keys.index("")] = "NULL"
        notes.append("Took the one row without a name for NULL, which pandas reads as missing.")
    elif blank:
        notes.append(f"{blank:,} row(s) have no name, and count only towards the totals.")
    if len(set(keys)) == len(keys):
        return keys, values
    positions, unique = pd.factorize(np.array(keys, dtype=object))
    notes.append(f"Merged {len(keys) - len(unique):,} row(s) into others with the same plain spelling.")
    values = np.column_stack([np.bincount(positions, column) for column in values.T])
    if form == "shares":
        values /= np.bincount(positions)[:, None]
    return unique.tolist(), values
