"""Checks on what this subpackage passes around: a frame of group probabilities, and known groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.data.labels import clean, locate
from ei_bayes.errors import InputError, first_few

RECORD = "ei_bayes"
ROUNDING = 0.01


def rows_of(mask: np.ndarray) -> str:
    """The rows that a message is about, counted from 1. Their contents may be names, so they stay out."""
    rows = np.flatnonzero(mask) + 1
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"row(s) {', '.join(map(str, rows[:5]))}{more}"


def unpack(probabilities: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The groups, which are a frame's numeric columns, and its (row, group) probabilities.

    Rows that miss one by no more than rounding explains are scaled to one.
    """
    if not isinstance(probabilities, pd.DataFrame):
        raise InputError("Probabilities must be a DataFrame with a column per group, as bisg returns.")
    numeric = probabilities.select_dtypes("number")
    groups = [str(column) for column in numeric.columns]
    if len(set(groups)) < max(2, len(groups)) or numeric.empty:
        raise InputError(
            f"Probabilities need rows, and one numeric column for each of two or more groups; got {groups}."
        )
    values = numeric.to_numpy(dtype=float, na_value=np.nan)
    sums = values.sum(axis=1)
    bad = ~(np.abs(sums - 1) <= ROUNDING) | (values < 0).any(axis=1)
    if bad.any():
        raise InputError(
            f"The columns {first_few(groups, 20)} are not probabilities that sum to one in {rows_of(bad)}. "
            "Pass the groups' columns, and no other numeric one."
        )
    return groups, values if np.abs(sums - 1).max() < 1e-12 else values / sums[:, None]


def check_rows(what: str, given: Any, index: pd.Index) -> None:
    """Refuse something that should have the same rows as a frame of probabilities, and has not."""
    if isinstance(given, str):
        raise InputError(f"Give {what} as values, such as frame[{given!r}], not as a column's name.")
    if len(given) != len(index):
        raise InputError(f"There are {len(index):,} rows of probabilities, but {len(given):,} of {what}.")
    if isinstance(given, pd.Series | pd.DataFrame) and not given.index.equals(index):
        raise InputError(
            f"The index of {what} differs from that of the probabilities, so the rows may be different "
            "people. Select and sort both in the same way."
        )


def label_codes(labels: ArrayLike, groups: Sequence[str], index: pd.Index) -> np.ndarray:
    """Each row's position in ``groups``, whatever its label's case, or -1 where that is missing or blank."""
    check_rows("labels", labels, index)
    codes, texts = distinct(pd.Series(labels))
    position = locate(filter(None, texts), groups, "label") | {"": -1}
    return np.array([position[text] for text in texts])[codes]


def distinct(column: pd.Series | pd.Index) -> tuple[np.ndarray, list[str]]:
    """Each row's position among a column's distinct values, and their text. Missing is the last, ``""``."""
    codes, values = pd.factorize(column)
    return codes, [*texts_of(values), ""]


def texts_of(column: pd.Series | pd.Index) -> list[str]:
    """A column as text. Missing is ``""``, and a whole number loses the ``.0`` of a column with gaps."""
    cells = np.where(pd.isna(column), "", column.to_numpy(dtype=object)).tolist()
    return [cell.strip() if isinstance(cell, str) else clean(cell) for cell in cells]


def named(probabilities: pd.DataFrame | Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """One frame of probabilities, or several with the same rows, by name."""
    if isinstance(probabilities, pd.DataFrame):
        return {probabilities.attrs.get(RECORD, {}).get("method", "probabilities"): probabilities}
    frames = dict(probabilities) if isinstance(probabilities, Mapping) else {}
    if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames.values()):
        raise InputError('Give frames of probabilities by name, such as {"surname": a, "image": b}.')
    for name, frame in frames.items():
        check_rows(repr(name), frame, next(iter(frames.values())).index)
    return frames


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """A table whose index levels follow its rows, so that pandas selects from it without a warning."""
    index = table.index
    codes, levels = zip(*(index.get_level_values(name).factorize() for name in index.names), strict=True)
    return table.set_axis(pd.MultiIndex(list(levels), list(codes), names=index.names))
