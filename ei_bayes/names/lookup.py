"""Finding each person's row in a table of names or of geographies, and saying how it was found."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ei_bayes.names.probabilities import distinct
from ei_bayes.names.spelling import name_key, number_key, parts_of, place_key
from ei_bayes.names.tables import Table

FLAGS = ("listed", "compound", "unlisted", "missing", "empty", "conflict")
LISTED, COMPOUND, UNLISTED, MISSING, EMPTY, CONFLICT = range(len(FLAGS))

_ZIP_PLUS_FOUR = re.compile(r"([0-9]{5})[- ]?[0-9]{4}")


@dataclass(frozen=True)
class Match:
    """A column's distinct values in a table: each person's value, and each value's flag and table entries.

    ``values`` is (value, group), and is zero where the table says nothing.
    """

    codes: np.ndarray
    flags: np.ndarray
    values: np.ndarray

    def factor(self, divisor: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
        """``values / divisor`` scaled to sum to one, with ``fallback`` where the table says nothing."""
        ratio = self.values / np.where(divisor > 0, divisor, np.inf)
        ratio = np.where(ratio.any(axis=1, keepdims=True), ratio, fallback)
        return ratio / ratio.sum(axis=1, keepdims=True)


def match_names(column: pd.Series, table: Table) -> Match:
    """Look names up whole; failing that, average the shares of their listed parts; then the remainder row."""
    codes, names = distinct(column)
    keys = [name_key(name) for name in names]
    found = np.array([table.rows.get(key, -1) if key else -1 for key in keys])
    values = np.where(found[:, None] >= 0, table.values[found], 0.0)
    flags = np.where(values.any(axis=1), LISTED, UNLISTED).astype(np.int8)
    flags[[not key for key in keys]] = MISSING

    owners, parts = [], []
    for place in np.flatnonzero(flags == UNLISTED).tolist():
        if names[place] != keys[place]:
            for whole, bare in parts_of(names[place]):
                if (row := table.rows.get(whole, table.rows.get(bare))) is not None:
                    owners.append(place)
                    parts.append(row)
    listed = table.values[parts]
    np.add.at(values, owners, listed / np.maximum(listed.sum(axis=1, keepdims=True), np.finfo(float).tiny))
    flags[(flags == UNLISTED) & values.any(axis=1)] = COMPOUND
    if table.remainder is not None:
        values[flags == UNLISTED] = table.remainder
    return Match(codes, flags, values)


def match_places(column: pd.Series, table: Table) -> Match:
    """Look geographies up as text, then as numbers where that is unambiguous. ZIP+4 is cut to five digits.

    The match's values are the table's rows, so two spellings of one place share a code.
    """
    codes, places = distinct(column)
    unlisted, missing = len(table.values), len(table.values) + 1
    keys = [place_key(place) for place in places]
    found = np.array([table.rows.get(key, unlisted) if key else missing for key in keys], dtype=np.int32)
    if (found == unlisted).any():
        by_number: dict[str | None, int] = {None: unlisted}
        for key, row in table.rows.items():
            number = number_key(key)
            by_number[number] = unlisted if number in by_number else row
        zip_codes = max(map(len, table.rows), default=0) <= 5
        for place in np.flatnonzero(found == unlisted).tolist():
            longer = _ZIP_PLUS_FOUR.fullmatch(keys[place]) if zip_codes else None
            found[place] = by_number.get(number_key(longer[1] if longer else keys[place]), unlisted)
    flags = np.append(np.where(table.values.any(axis=1), LISTED, EMPTY), [UNLISTED, MISSING]).astype(np.int8)
    return Match(found[codes], flags, np.vstack([table.values, np.zeros((2, len(table.groups)))]))
