"""The one data object that every method accepts."""

import hashlib
import inspect
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.errors import InputError, first_few, unknown

MAX_UNITS = 1_000_000
MAX_CATEGORIES = 100
MAX_CELLS = 100_000_000
MAX_PEOPLE = 10**10

# The kinds of adjustment that add a group or an outcome for people who cast no vote.
NON_VOTING = ("did_not_vote", "unused_votes", "entries_exits")


@dataclass(frozen=True)
class Adjustment:
    """One change made to the data on its way in: its kind, a sentence, and whom it touched."""

    kind: str
    description: str
    units: tuple[str, ...] = ()
    people: int = 0
    details: dict[str, Any] = field(default_factory=dict)


def attach(frame: pd.DataFrame, adjustments: Sequence[Adjustment]) -> pd.DataFrame:
    """Keep a record with a frame, as plain values that pandas can save."""
    frame.attrs["ei_bayes_adjustments"] = json.dumps([vars(change) for change in adjustments])
    return frame


def attached(frame: pd.DataFrame) -> list[Adjustment]:
    """The record that :func:`attach` kept with a frame."""
    changes = json.loads(frame.attrs.get("ei_bayes_adjustments", "[]"))
    return [Adjustment(**change | {"units": tuple(change["units"])}) for change in changes]


def check_size(units: int, groups: int, outcomes: int) -> None:
    """Refuse a problem past the package's stated limits."""
    if units > MAX_UNITS:
        raise InputError(f"The data has {units:,} units; the limit is {MAX_UNITS:,}. Fit it in parts.")
    for kind, count in (("groups", groups), ("outcomes", outcomes)):
        if count > MAX_CATEGORIES:
            raise InputError(f"The data has {count} {kind}; the limit is {MAX_CATEGORIES}. Merge small ones.")
    if units * groups * outcomes > MAX_CELLS:
        raise InputError(
            f"{units:,} units of {groups} x {outcomes} cells pass the limit of {MAX_CELLS:,} cells. "
            "Merge small groups or outcomes, or fit the data in parts."
        )


class Margins:
    """People by group and people by outcome in each unit. Immutable and validated.

    Most users build one with :func:`ei_bayes.read` or :meth:`from_frame`, which also take shares and
    reconcile totals. The constructor takes whole counts whose two totals agree in every unit.

    Parameters
    ----------
    group_counts, outcome_counts
        Arrays of shape (unit, group) and (unit, outcome). A frame whose columns are the labels is matched by
        them.
    groups, outcomes, units
        Labels. Units are numbered from 1 by default.
    covariates
        One row per unit, in order. Columns that are not numeric are categorical.
    region
        Each unit's region.
    adjustments
        What was done to the data before it got here. Leaving out empty units adds one more.
    """

    group_counts: np.ndarray
    outcome_counts: np.ndarray
    units: tuple[str, ...]
    groups: tuple[str, ...]
    outcomes: tuple[str, ...]
    region: tuple[str, ...] | None
    adjustments: tuple[Adjustment, ...]
    _covariates: pd.DataFrame

    def __init__(
        self,
        group_counts: ArrayLike,
        outcome_counts: ArrayLike,
        *,
        groups: Sequence[object],
        outcomes: Sequence[object],
        units: Sequence[object] | None = None,
        covariates: pd.DataFrame | None = None,
        region: Sequence[object] | None = None,
        adjustments: Sequence[Adjustment] = (),
    ) -> None:
        size = len(np.asarray(group_counts))
        check_size(size, len(groups), len(outcomes))
        unit_labels = _labels("unit", range(1, size + 1) if units is None else units, least=1)
        group_labels, outcome_labels = _labels("group", groups), _labels("outcome", outcomes)
        by_group = _counts(group_counts, unit_labels, group_labels)
        by_outcome = _counts(outcome_counts, unit_labels, outcome_labels)
        _check_totals(by_group, by_outcome, unit_labels, group_labels)
        for name, column in (("covariates", covariates), ("region", region)):
            if column is not None and len(column) != size:
                raise InputError(f"{name} has {len(column)} rows, but there are {size} units.")

        keep = by_group.sum(axis=1) > 0
        names = np.array(unit_labels, dtype=object)
        kept = tuple(names[keep])
        if not keep.all():
            empty = tuple(names[~keep])
            note = f"Left out {len(empty):,} empty unit(s): {first_few(empty)}."
            adjustments = (*adjustments, Adjustment("empty_units", note, empty))
        self.__setstate__(
            {
                "group_counts": by_group[keep],
                "outcome_counts": by_outcome[keep],
                "units": kept,
                "groups": group_labels,
                "outcomes": outcome_labels,
                "region": None if region is None else _region(np.array(region, dtype=object)[keep], kept),
                "adjustments": tuple(adjustments),
                "_covariates": _covariates(None if covariates is None else covariates.loc[keep], kept),
            }
        )

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, groups: Sequence[str], outcomes: Sequence[str], **columns: Any
    ) -> "Margins":
        """Build margins from a data frame with a row per unit. Takes :func:`ei_bayes.read`'s keywords."""
        from ei_bayes.data.frame import read

        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"from_frame takes a DataFrame; got {type(frame).__name__}. For a file, use read."
            )
        return read(frame, groups, outcomes, **columns)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.group_counts.flags.writeable = self.outcome_counts.flags.writeable = False

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Margins is immutable; use its replace() method for a changed copy.")

    @property
    def covariates(self) -> pd.DataFrame:
        """A copy of the covariates, indexed by unit: floats, or text for categorical ones."""
        return self._covariates.copy()

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of units, groups and outcomes."""
        return len(self.units), len(self.groups), len(self.outcomes)

    @property
    def totals(self) -> np.ndarray:
        """People in each unit."""
        return self.group_counts.sum(axis=1)

    @property
    def group_shares(self) -> np.ndarray:
        """Each group's share of each unit."""
        return self.group_counts / self.totals[:, None]

    @property
    def outcome_shares(self) -> np.ndarray:
        """Each outcome's share of each unit."""
        return self.outcome_counts / self.totals[:, None]

    @property
    def regions(self) -> tuple[str, ...]:
        """The distinct regions, sorted; empty if the data has none."""
        return tuple(sorted(set(self.region or ())))

    @property
    def region_index(self) -> np.ndarray:
        """Each unit's position in :attr:`regions`; all zero if the data has none."""
        if self.region is None:
            return np.zeros(len(self.units), dtype=np.int64)
        return pd.Index(self.regions).get_indexer(pd.Index(self.region)).astype(np.int64)

    @property
    def coords(self) -> dict[str, list[str]]:
        """Labels by dimension, for ``pm.Model(coords=...)`` and xarray."""
        coords = {"unit": list(self.units), "group": list(self.groups), "outcome": list(self.outcomes)}
        return coords if self.region is None else {**coords, "region": list(self.regions)}

    def hash(self, *, counts_only: bool = False) -> str:
        """SHA-256 of the labels, counts and, unless ``counts_only``, the covariates and regions."""
        parts: list[Any] = [self.units, self.groups, self.outcomes]
        if not counts_only:
            parts += [self.region, self._covariates.to_dict("list")]
        digest = hashlib.sha256(json.dumps(parts).encode())
        digest.update(np.hstack([self.group_counts, self.outcome_counts]).astype("<i8").tobytes())
        return digest.hexdigest()

    def replace(self, **changes: Any) -> "Margins":
        """A copy with some of the constructor's arguments changed."""
        current = {name: getattr(self, name) for name in inspect.signature(Margins).parameters}
        return Margins(**current | changes)

    def indexed_by(self, index: pd.Index) -> bool:
        """Whether an index has every unit's label. A frame's row numbers would name other units."""
        labels, units = index.map(str), pd.Index(self.units)
        shifted = "0" in labels and "0" not in units
        shuffled = isinstance(index, pd.RangeIndex) and not labels[labels.isin(units)].equals(units)
        return not (index.name is None and (shifted or shuffled)) and bool(units.isin(labels).all())

    def positions(self, units: ArrayLike) -> np.ndarray:
        """Where some units stand, given their labels or a boolean mask over all units.

        A mask is in the units' order, unless it is a Series that is indexed by their labels. Units that
        were left out for being empty are passed over.
        """
        if (
            isinstance(units, pd.Series)
            and pd.api.types.is_bool_dtype(units)
            and self.indexed_by(units.index)
        ):
            units = units.index[units.to_numpy(dtype=bool)]
        chosen = np.atleast_1d(sorted(units) if isinstance(units, set | frozenset) else units)
        if chosen.dtype == bool:
            if len(chosen) != len(self.units):
                raise InputError(f"The mask has {len(chosen)} entries for {len(self.units)} units.")
            found = np.flatnonzero(chosen)
        else:
            empty = [
                unit for change in self.adjustments if change.kind == "empty_units" for unit in change.units
            ]
            labels = pd.Index(chosen.astype(str))
            found = pd.Index(self.units).get_indexer(labels)
            if len(absent := labels[(found < 0) & ~labels.isin(empty)]):
                raise self._not_here(absent[0])
            found = found[found >= 0]
        if len(found) == 0:
            raise InputError("No unit was selected.")
        return pd.unique(found)

    def _not_here(self, unit: str) -> InputError:
        for change in self.adjustments:
            if change.description.startswith("Left out") and unit in change.units:
                return InputError(f"Unit {unit!r} is not in the margins. {change.description}")
        return unknown("unit", unit, self.units)

    def select(self, units: ArrayLike) -> "Margins":
        """The margins of some units, given their labels or a boolean mask over all units."""
        rows = self.positions(units)
        return self.replace(
            group_counts=self.group_counts[rows],
            outcome_counts=self.outcome_counts[rows],
            units=[self.units[row] for row in rows],
            covariates=self._covariates.iloc[rows],
            region=None if self.region is None else [self.region[row] for row in rows],
        )

    def to_frame(self) -> pd.DataFrame:
        """Everything as one table indexed by unit: region, groups, outcomes, covariates."""
        index = self._covariates.index
        return pd.concat(
            [
                pd.DataFrame({} if self.region is None else {"region": self.region}, index=index),
                pd.DataFrame(self.group_counts, index=index, columns=self.groups),
                pd.DataFrame(self.outcome_counts, index=index, columns=self.outcomes),
                self._covariates,
            ],
            axis=1,
        )

    def __repr__(self) -> str:
        lines = [f"Margins: {len(self.units):,} units, {self.totals.sum():,} people"]
        lines += [f"groups: {first_few(self.groups, 20)}", f"outcomes: {first_few(self.outcomes, 20)}"]
        if len(self._covariates.columns):
            lines.append(f"covariates: {first_few(self._covariates.columns, 20)}")
        if self.region is not None:
            lines.append(f"regions: {first_few(self.regions)}")
        return "\n  ".join([*lines, *(change.description for change in self.adjustments)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>{self.to_frame().to_html(max_rows=6)}"


def check_margins(data: object) -> None:
    """Refuse anything but margins."""
    if not isinstance(data, Margins):
        raise InputError(f"This needs Margins, such as ei.read returns; got {type(data).__name__}.")


def _labels(kind: str, given: Sequence[object], least: int = 2) -> tuple[str, ...]:
    labels = tuple(map(str, given))
    if len(labels) < least:
        way_out = f" Add a column for everyone else, so that the {kind}s cover each unit." * (least > 1)
        raise InputError(f"At least {least} {kind}(s) are needed; got {list(labels)}.{way_out}")
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise InputError(f"Each {kind} needs its own name, but these repeat: {first_few(repeated)}.")
    return labels


def refuse(column: str, fault: str, bad: np.ndarray, units: Sequence[str] | np.ndarray, way_out: str) -> None:
    """Raise the error for a column that has a fault in the units that ``bad`` marks, if there are any."""
    if bad.any():
        where = first_few(units[row] for row in np.flatnonzero(bad).tolist())
        raise InputError(f"Column {column!r} {fault} in unit(s) {where}. {way_out}")


def _counts(given: ArrayLike, units: tuple[str, ...], columns: tuple[str, ...]) -> np.ndarray:
    if isinstance(given, pd.DataFrame) and Counter(given.columns) == Counter(columns):
        given = given[list(columns)]
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Counts for {first_few(columns)} must be numbers: {error}") from error
    if values.shape != (len(units), len(columns)):
        raise InputError(
            f"Counts for {first_few(columns)} need a row per unit and a column per label, "
            f"{(len(units), len(columns))}; got {values.shape}."
        )
    for name, column in zip(columns, values.T, strict=True):
        refuse(name, "is missing", ~np.isfinite(column), units, "Fill it in, or remove those units.")
        refuse(name, "is negative", column < 0, units, "Correct it, or remove those units.")
        refuse(name, f"passes the limit of {MAX_PEOPLE:,} people", column > MAX_PEOPLE, units, "Correct it.")
        refuse(name, "is not a whole number", column % 1 != 0, units, "Margins.from_frame takes shares.")
    return np.ascontiguousarray(values, dtype=np.int64)


def _check_totals(
    by_group: np.ndarray, by_outcome: np.ndarray, units: tuple[str, ...], groups: tuple[str, ...]
) -> None:
    for group, people in zip(groups, by_group.sum(axis=0), strict=True):
        if people == 0:
            raise InputError(f"Group {group!r} has no people in any unit. Leave it out of the groups.")
    differ = np.flatnonzero(by_group.sum(axis=1) != by_outcome.sum(axis=1))
    if len(differ):
        raise InputError(
            f"Groups and outcomes have different totals in unit(s) {first_few(units[i] for i in differ)}. "
            "Margins.from_frame reconciles them, given a mismatch rule."
        )


def _region(values: np.ndarray, units: tuple[str, ...]) -> tuple[str, ...]:
    refuse("region", "is missing", pd.isna(values), units, "Give every unit a region.")
    return tuple(map(str, values))


def _covariates(given: pd.DataFrame | None, units: tuple[str, ...]) -> pd.DataFrame:
    columns = {}
    if given is not None:
        for name, (_, column) in zip(_labels("covariate", given.columns, 0), given.items(), strict=True):
            if pd.api.types.is_numeric_dtype(column):
                columns[name] = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
                missing = ~np.isfinite(columns[name])
            else:
                columns[name], missing = column.to_numpy(dtype=str), column.isna().to_numpy()
            refuse(
                name,
                "is missing",
                missing,
                units,
                "Fill it in, remove those units, or leave this column out.",
            )
    return pd.DataFrame(columns, index=pd.Index(units, name="unit"))
