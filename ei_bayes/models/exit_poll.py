"""An exit poll: for some units, a sample of people whose group and outcome are both known."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, first_few, unknown

type Poll = dict[str, list[list[int]]]

_KEYS = ("unit", "group", "outcome")


def poll_by_unit(given: pd.DataFrame | Mapping[str, ArrayLike] | None, data: Margins) -> Poll:
    """A user's poll as each polled unit's (group, outcome) counts, in a form that JSON can hold."""
    if given is None:
        return {}
    if isinstance(given, pd.DataFrame):
        counts = _from_rows(given, data)
    elif isinstance(given, Mapping):
        counts = _from_tables(given, data)
    else:
        raise InputError(f"exit_poll must be a data frame or a mapping by unit; got {type(given).__name__}.")
    return {data.units[row]: counts[row].tolist() for row in np.flatnonzero(counts.any(axis=(1, 2)))}


def poll_counts(poll: Poll, data: Margins) -> np.ndarray:
    """The (unit, group, outcome) counts of a poll in these margins' units, which must have room for them."""
    counts = np.zeros(data.shape, dtype=np.int64)
    for row, unit in enumerate(data.units if poll else ()):
        counts[row] = poll.get(unit, 0)
    for polled, margin, labels in (
        (counts.sum(axis=2), data.group_counts, data.groups),
        (counts.sum(axis=1), data.outcome_counts, data.outcomes),
    ):
        for row, column in np.argwhere(polled > margin)[:1]:
            raise InputError(
                f"The exit poll has {polled[row, column]:,} people of {labels[column]!r} in unit "
                f"{data.units[row]!r}, but the margins have only {margin[row, column]:,}. Correct either."
            )
    return counts


def _from_rows(frame: pd.DataFrame, data: Margins) -> np.ndarray:
    names = [str(name).strip().lower() for name in frame.columns]
    if not set(_KEYS) <= set(names) <= {*_KEYS, "count"} or len(set(names)) < len(names):
        raise InputError(
            "exit_poll needs the columns 'unit', 'group' and 'outcome', and 'count' unless each row is one "
            f"respondent, and no others; got {first_few(frame.columns, 20)}."
        )
    frame = frame.set_axis(names, axis=1)
    places = tuple(_positions(key, frame[key], data) for key in _KEYS)
    people = _whole(frame["count"] if "count" in frame else np.ones(len(frame)), frame["unit"])
    counts = np.zeros(data.shape, dtype=np.int64)
    np.add.at(counts, places, people)
    return counts


def _from_tables(tables: Mapping[str, ArrayLike], data: Margins) -> np.ndarray:
    counts = np.zeros(data.shape, dtype=np.int64)
    for row, (unit, table) in zip(_positions("unit", list(tables), data), tables.items(), strict=True):
        cells = np.asarray(table, dtype=object)
        if cells.shape != data.shape[1:]:
            raise InputError(
                f"The exit poll of unit {unit!r} needs a row per group and a column per outcome, "
                f"{data.shape[1:]}; got {cells.shape}."
            )
        rows, columns = np.arange(cells.shape[0]), np.arange(cells.shape[1])
        if isinstance(table, pd.DataFrame):
            rows, columns = _positions("group", table.index, data), _positions("outcome", table.columns, data)
        people = _whole(cells.ravel(), [unit] * cells.size).reshape(cells.shape)
        np.add.at(counts[row], np.ix_(rows, columns), people)
    return counts


def _positions(kind: str, labels: ArrayLike, data: Margins) -> np.ndarray:
    known, text = data.coords[kind], [str(label) for label in np.asarray(labels, dtype=object)]
    found = pd.Index(known).get_indexer(pd.Index(text, dtype=object))
    if (found < 0).any():
        raise unknown(f"{kind} in the exit poll:", text[np.argmin(found)], known)
    return found


def _whole(values: ArrayLike, units: ArrayLike) -> np.ndarray:
    numbers = pd.to_numeric(np.asarray(values, dtype=object), errors="coerce").astype(float)
    bad = ~((numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers)))
    if bad.any():
        where = first_few(pd.unique(np.asarray(units, dtype=object)[bad]))
        raise InputError(f"The exit poll's counts must be whole people, zero or more; check unit(s) {where}.")
    return numbers.astype(np.int64)
