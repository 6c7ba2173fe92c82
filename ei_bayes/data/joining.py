"""Joining votes to demographics by unit, with a list of what did not match."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ei_bayes.data.labels import Labels, as_labels, fold, joined, listed
from ei_bayes.data.margins import MAX_UNITS, Adjustment, attach
from ei_bayes.data.tables import Source, read_table
from ei_bayes.data.units import check_unique, or_row_number
from ei_bayes.errors import InputError, first_few

_ZEROS_AND_ACCENTS = re.compile(r"(?<!\d)0+(?=\d)|[\u0300-\u036f]")
_KIND_OF_AREA = re.compile(r" (?:county|parish)(?= / |$)", re.IGNORECASE)


@dataclass(frozen=True)
class Joined:
    """Two tables joined by unit, the units that only one of them had, and the record of it."""

    frame: pd.DataFrame
    only_votes: tuple[str, ...]
    only_demographics: tuple[str, ...]
    adjustments: tuple[Adjustment, ...]


def join(
    votes: Source,
    demographics: Source,
    unit: Labels,
    demographics_unit: Labels | None = None,
) -> Joined:
    """Join two tables on the units that both have, to see what matches before fitting.

    Names match exactly or, where that leaves no doubt, despite case, spacing, punctuation and leading zeros.
    Cells stay as :func:`~ei_bayes.data.tables.read_table` gives them. A column that both tables have gets
    ``_demographics`` after its name in the second. To go straight to margins, give ``demographics=`` to
    :func:`ei_bayes.read`.
    """
    keys = listed(unit), listed(unit if demographics_unit is None else demographics_unit)
    tables: list[pd.DataFrame] = []
    names = []
    for what, source, key in (("votes", votes, keys[0]), ("demographics", demographics, keys[1])):
        table = read_table(source, key, keep_all=True, max_rows=MAX_UNITS).reset_index(drop=True)
        labels = or_row_number(joined(pd.DataFrame({name: as_labels(table[name]) for name in key})))
        blank = table[key].isna().all(axis=1).to_numpy()
        labels[blank] = [f"{label} of the {what}" for label in labels[blank]]
        check_unique(pd.Series(labels), first_few(key))
        tables.append(table)
        names.append(labels)
    positions, adjustments = match_units(*names)
    found = positions >= 0
    right = tables[1].drop(columns=[name for name in keys[1] if name in keys[0]]).iloc[positions[found]]
    right = right.rename(columns={name: f"{name}_demographics" for name in tables[0]})
    frame = pd.concat([part.reset_index(drop=True) for part in (tables[0][found], right)], axis=1)
    only_votes = tuple(names[0][~found])
    if only_votes:
        adjustments.append(unmatched("votes", only_votes))
    only_demographics = tuple(np.delete(names[1], positions[found]))
    if only_demographics:
        adjustments.append(unmatched("demographics", only_demographics))
    return Joined(attach(frame, adjustments), only_votes, only_demographics, tuple(adjustments))


def match_units(votes: np.ndarray, demographics: np.ndarray) -> tuple[np.ndarray, list[Adjustment]]:
    """Where each unit of the votes stands in the demographics, or -1, with a record of inexact matches."""
    positions = pd.Index(demographics, dtype=object).get_indexer(pd.Index(votes, dtype=object))
    record = []
    if (positions < 0).any() and (positions >= 0).sum() < len(demographics):
        left, right = loose_keys(votes), loose_keys(demographics)
        right = right[~right.duplicated(keep=False)]
        left = left[~left.duplicated(keep=False) & (positions < 0)]
        partners = left.map(pd.Series(right.index, index=right.to_numpy())).dropna().astype(np.int64)
        positions[partners.index] = partners
        if len(partners):
            pairs = dict(zip(votes[partners.index], demographics[partners], strict=True))
            name, partner = next(iter(pairs.items()))
            note = f"Matched {len(pairs):,} unit(s) written differently, such as {name!r} to {partner!r}."
            record.append(Adjustment("inexact_matches", note, tuple(pairs), details={"matches": pairs}))
    if (positions < 0).all():
        raise InputError(
            f"No unit is in both tables. The votes have {first_few(votes, 3)}; the demographics have "
            f"{first_few(demographics, 3)}. Name columns that agree, with unit= and demographics_unit=."
        )
    return positions, record


def loose_key(name: str) -> str:
    """A name without case, spacing, punctuation, accents, leading zeros, or the word County or Parish."""
    return _ZEROS_AND_ACCENTS.sub("", unicodedata.normalize("NFD", fold(_KIND_OF_AREA.sub("", name))))


def loose_keys(names: Iterable[str]) -> pd.Series:
    """Each name's :func:`loose_key`."""
    return pd.Series(map(loose_key, names), dtype=object)


def unmatched(table: str, units: Sequence[str], people: float = 0) -> Adjustment:
    """The record of the units that only the ``votes`` or only the ``demographics`` have."""
    size = f", with {people:,.0f} {'votes' if table == 'votes' else 'people'}," if people > 0 else ""
    note = f"Left out {len(units):,} unit(s){size} that only the {table} have: {first_few(units)}."
    return Adjustment(f"only_{table}", note, tuple(units), round(people))
