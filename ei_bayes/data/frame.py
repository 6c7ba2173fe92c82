"""From a table with a row per unit to :class:`Margins`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ei_bayes.data import shares
from ei_bayes.data.advice import advice
from ei_bayes.data.joining import match_units, unmatched
from ei_bayes.data.labels import Labels, as_labels, fold, joined, listed, one_spelling
from ei_bayes.data.margins import (
    MAX_CELLS,
    MAX_PEOPLE,
    MAX_UNITS,
    Adjustment,
    Margins,
    attached,
    check_size,
    refuse,
)
from ei_bayes.data.mismatch import MAX_LOST, Disagreement, Rules, Tally, reconcile, whole_people
from ei_bayes.data.numbers import MISSING, as_numbers, is_number
from ei_bayes.data.rounding import is_whole
from ei_bayes.data.tables import Source, TooManyRows, is_workbook, read_table
from ei_bayes.data.units import Units, find_units
from ei_bayes.errors import InputError, check_choice, first_few, unknown

SIDES = ("groups", "outcomes")


def read(
    source: Source,
    groups: Labels,
    outcomes: Labels,
    unit: Labels | None = None,
    total: str | None = None,
    covariates: Labels = (),
    region: str | None = None,
    mismatch: Labels | None = None,
    *,
    group_total: str | None = None,
    given_as: Labels | None = None,
    demographics: Source | None = None,
    demographics_unit: Labels | None = None,
    drop_totals: bool = True,
    decimal: str | None = None,
    sheet: str | int | None = None,
    demographics_sheet: str | int | None = None,
    encoding: str | None = None,
) -> Margins:
    """Read margins from a table with a row per unit.

    Titles, notes and rows of totals are set aside, and shares become whole people that keep each unit's
    total. Every change is in the result's ``adjustments``. Column names match whatever their case.

    Parameters
    ----------
    source
        A CSV, TSV, Excel, Parquet or Stata file, or a data frame.
    groups, outcomes
        Their columns, holding counts, shares or percentages.
    unit
        The column that names units, or several, such as county and precinct. Units are numbered by default.
    total
        The column of people in each unit, which shares are shares of. Without it, one side's shares are taken
        of the other side's counts.
    covariates, region
        More columns to keep. Covariates that are text, or codes with leading zeros, are categorical.
    mismatch
        What to do where groups and outcomes have different totals: one rule, or several joined by commas,
        from :data:`ei_bayes.data.mismatch.RULES`. Without one, the error lists the rules that fit.
    group_total
        The groups' own total, such as adults, when ``total`` is that of the outcomes, such as votes.
    given_as
        ``"counts"``, ``"shares"`` or ``"percent"``, or one for the groups and one for the outcomes, as in
        ``"percent,counts"``. Needed only where the values could be either.
    demographics, demographics_unit
        A second table, which holds the groups, and its unit columns if their names differ. Totals, covariates
        and the region can be in either table.
    drop_totals
        False keeps every row, even one that is called a total or equals the sum of others.
    decimal
        ``"."`` or ``","``. Needed only where the numbers could be read with either.
    sheet, demographics_sheet
        A table's sheet, where several have its columns. If only the demographics are in a workbook, either
        names theirs.
    encoding
        The encoding of text that is not UTF-8, UTF-16 or Windows-1252.
    """
    sides = {"groups": listed(groups), "outcomes": listed(outcomes)}
    rules = Rules.parse(mismatch)
    _check_columns(sides, rules)
    for keyword, column in (("total", total), ("group_total", group_total), ("region", region)):
        if pd.api.types.is_list_like(column):
            raise InputError(f"{keyword}= takes the name of one column, not a {type(column).__name__}.")
    totals = {
        side: str(name) for side, name in zip(SIDES, (group_total or total, total), strict=True) if name
    }
    covariates = list(dict.fromkeys(listed(covariates)))
    extras = covariates + listed(region)
    region = None if region is None else str(region)
    options: dict[str, Any] = {"kinds": _kinds(given_as), "decimal": decimal, "drop_totals": drop_totals}
    file: dict[str, Any] = {"sheet": sheet, "encoding": encoding}

    key = listed(unit)
    if demographics is None:
        wanted = [*sides["groups"], *sides["outcomes"], *totals.values(), *extras, *key]
        table = _read_within_limits(source, wanted, sides, keep_all=not key, **file)
        units = find_units(table, key, sides, totals, region=region, **options)
        found = _from_one_table(units, sides, totals)
    else:
        if not key:
            raise InputError("To join the demographics to the votes, name the column of units with unit=.")
        either, other_key = [*totals.values(), *extras], listed(demographics_unit) or key
        votes = _read_within_limits(source, sides["outcomes"] + key, sides, optional=either, **file)
        if demographics_sheet is not None or is_workbook(source):
            sheet = demographics_sheet
        with _in_the_demographics():
            read_people = partial(
                read_table, demographics, sides["groups"] + other_key, sheet=sheet, encoding=encoding
            )
            people = read_people(optional=either, max_rows=MAX_UNITS)
            found_by_columns = sheet is None and is_workbook(demographics)
            if found_by_columns and people[sides["groups"]].equals(votes.reindex(columns=sides["groups"])):
                raise InputError("Only the votes' sheet has the groups' columns. Name theirs with sheet=.")
        for name in either:
            if name not in votes and name not in people:
                ours = read_table(source, sides["outcomes"] + key, keep_all=True, **file)
                raise unknown("column", name, [*ours, *read_people(keep_all=True)])

        def units_of(side: str, table: pd.DataFrame, names: list[str]) -> Units:
            own = {side: totals[side]} if totals.get(side) in table else {}
            area = region if region in table and len(names) > 1 else None
            return find_units(table, names, {side: sides[side]}, own, region=area, **options)

        with _in_the_demographics():
            by_group = units_of("groups", people, other_key)
        found = _from_two_tables(by_group, units_of("outcomes", votes, key), sides, totals, rules, decimal)

    if isinstance(source, pd.DataFrame):
        found.adjustments[:0] = attached(source)
    regions = None if region is None else _categories(found.others[region], found.adjustments)
    tally = _tally(found, regions, rules)
    try:
        result = reconcile(tally, rules)
    except Disagreement as error:
        raise InputError(f"{error}{_percent_hint(tally)} {advice(tally)}") from None
    group_counts, outcome_counts = whole_people(result)
    kept, occupied = result.kept, group_counts.any(axis=1)[result.kept]
    if regions is not None:
        blank = regions[kept].isna().to_numpy() & occupied
        refuse(str(region), "is missing", blank, found.names[kept], "Give every unit a region.")
    values = _covariates(found.others.loc[kept, covariates], found.names[kept], occupied, decimal, result)
    return Margins(
        group_counts[kept],
        outcome_counts[kept],
        groups=result.groups.labels,
        outcomes=result.outcomes.labels,
        units=found.names[kept].tolist(),
        covariates=values,
        region=None if regions is None else regions[kept].tolist(),
        adjustments=result.adjustments,
    )


@dataclass(frozen=True)
class _Found:
    """What one table, or two joined, hold for each unit. ``others`` has the covariates and the region."""

    names: np.ndarray
    keys: pd.DataFrame
    values: dict[str, pd.DataFrame]
    totals: dict[str, pd.Series]
    kinds: dict[str, str]
    others: pd.DataFrame
    adjustments: list[Adjustment]


def _check_columns(sides: dict[str, list[str]], rules: Rules) -> None:
    check_size(0, len(sides["groups"]), len(sides["outcomes"]))
    adding = {"groups": ["other_group"], "outcomes": ["other_outcome", "did_not_vote"]}
    for side, columns in sides.items():
        if not columns or len(columns) + any(rule in rules for rule in adding[side]) < 2:
            way_out = (
                "Name each column by itself, not in one name with commas."
                if "," in "".join(columns)
                else "Add a column for everyone else, or have it worked out from the total with "
                f"mismatch={adding[side][0]!r}."
            )
            raise InputError(f"At least two {side} are needed; got {columns}. {way_out}")


def _read_within_limits(
    source: Source, columns: list[str], sides: dict[str, list[str]], **options: Any
) -> pd.DataFrame:
    groups, outcomes = len(sides["groups"]), len(sides["outcomes"])
    most = min(MAX_UNITS, MAX_CELLS // (groups * outcomes))
    try:
        return read_table(source, columns, max_rows=most, **options)
    except TooManyRows as error:
        way_out = "Fit it" if most == MAX_UNITS else "Merge small groups or outcomes, or fit the data"
        raise InputError(
            f"The data passes the limit of {most:,} units of {groups} x {outcomes} cells. {way_out} in parts."
        ) from error


@contextmanager
def _in_the_demographics() -> Iterator[None]:
    """Say which of the two tables a mistake is in."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("with sheet=", "with demographics_sheet=")
        raise InputError(f"In the demographics: {message}") from error


def _kinds(given_as: Labels | None) -> dict[str, str]:
    kinds = [fold(word) for words in listed(given_as) for word in words.split(",")]
    for kind in kinds:
        check_choice("value of given_as:", kind, shares.WHOLES)
    if len(kinds) > 2:
        raise InputError("given_as takes one word, or one for the groups and one for the outcomes.")
    return {"groups": kinds[0], "outcomes": kinds[-1]} if kinds else {}


def _from_one_table(units: Units, sides: dict[str, list[str]], totals: dict[str, str]) -> _Found:
    values = {side: units.numbers[columns] for side, columns in sides.items()}
    sizes = {side: units.numbers[name] for side, name in totals.items()}
    return _Found(units.names, units.keys, values, sizes, units.kinds, units.table, list(units.adjustments))


def _from_two_tables(
    people: Units,
    votes: Units,
    sides: dict[str, list[str]],
    totals: dict[str, str],
    rules: Rules,
    decimal: str | None,
) -> _Found:
    """Line the demographics up with the votes. Unmatched votes stay only if they are to be allocated."""
    positions, inexact = match_units(votes.names, people.names)
    adjustments = [*votes.adjustments, *people.adjustments, *inexact]
    sizes = [_sizes(people, "groups", sides, totals), _sizes(votes, "outcomes", sides, totals)]
    spare = np.setdiff1d(np.arange(len(people.names)), positions)
    if len(spare):
        adjustments.append(unmatched("demographics", people.names[spare].tolist(), sizes[0][spare].sum()))
    keep = (positions >= 0) | ("allocate" in rules)
    if not keep.all():
        lost = sizes[1][~keep].sum()
        if lost > MAX_LOST * sizes[1].sum() and "drop" not in rules:
            others = f" Only the demographics have {first_few(people.names[spare])}." if len(spare) else ""
            raise InputError(
                f"{(~keep).sum():,} unit(s) with {lost / sizes[1].sum():.0%} of the votes are not in the "
                f"demographics: {first_few(votes.names[~keep])}.{others} Make the names agree, or add a "
                "mismatch rule: 'allocate' if they are postal or early votes, or 'drop' to leave them out."
            )
        adjustments.append(unmatched("votes", votes.names[~keep].tolist(), lost))

    def left(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[keep].reset_index(drop=True)

    def right(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.reindex(positions[keep]).reset_index(drop=True)

    names = votes.names[keep]
    numbers = {"groups": right(people.numbers), "outcomes": left(votes.numbers)}
    others = right(people.table)
    for name, column in left(votes.table).items():
        others[name] = column
    found_totals = {
        side: numbers[side][name]
        if name in numbers[side]
        else as_numbers(others[[name]], decimal, units=names)[name]
        for side, name in totals.items()
    }
    values = {side: numbers[side][columns] for side, columns in sides.items()}
    return _Found(
        names, left(votes.keys), values, found_totals, people.kinds | votes.kinds, others, adjustments
    )


def _sizes(units: Units, side: str, sides: dict[str, list[str]], totals: dict[str, str]) -> np.ndarray:
    """The people in each unit of one table, as far as that table tells; one each if it has only shares."""
    if units.kinds[side] == "counts":
        return units.numbers[sides[side]].clip(0, MAX_PEOPLE).sum(axis=1).to_numpy()
    if totals.get(side) in units.numbers:
        return units.numbers[totals[side]].clip(0, MAX_PEOPLE).fillna(0).to_numpy()
    return np.ones(len(units.names))


def _tally(found: _Found, regions: pd.Series | None, rules: Rules) -> Tally:
    """Turn both sides into people."""
    values, kinds, names, adjustments = dict(found.values), found.kinds, found.names, found.adjustments
    pseudo = values["groups"].isna().all(axis=1) & ("allocate" in rules)
    values["groups"] = values["groups"].mask(pseudo, 0.0, axis=0)
    totals = {}
    for side, column in found.totals.items():
        column = column.mask(column.isna() & pseudo, 0.0)
        shares.check_values(column.to_frame(), names)
        totals[side] = column.to_numpy()

    made: dict[str, shares.Side] = {}
    for side in sorted(SIDES, key=lambda side: kinds[side] != "counts" and side not in totals):
        shares.check_alike(values[side], side, kinds[side])
        other = next(iter(made.values()), None)
        total, of = totals.get(side), repr(found.totals[side].name) if side in totals else ""
        if kinds[side] != "counts" and total is None:
            if other is None or "did_not_vote" in rules or "entries_exits" in rules or rules.seats > 1:
                keyword = "total" if other is None or side == "outcomes" else "group_total"
                raise InputError(
                    f"The {side} ({first_few(values[side])}) are shares or percentages, so they "
                    f"need the number of people in each unit. Name its column with {keyword}=. If they "
                    "are counts, pass given_as='counts'."
                )
            total, of = other.sums, f"the {other.name}' total"
        made[side] = shares.side_of(side, values[side], kinds[side], total, names)
        if made[side].from_shares:
            word = "shares" if kinds[side] == "shares" else "percentages"
            people = round(float(made[side].sums.sum()))
            adjustments.append(Adjustment("shares", f"Read the {side} as {word} of {of}.", people=people))

    one_total = len(totals) == 2 and np.array_equal(totals["groups"], totals["outcomes"])
    leading = joined(found.keys.iloc[:, :-1])
    area = regions if regions is not None and (regions.notna().all() or leading.isna().all()) else leading
    codes = pd.factorize(area, use_na_sentinel=False)[0]
    tally = Tally(
        made["groups"], made["outcomes"], names, codes, one_total, np.ones(len(names), bool), adjustments
    )
    return _check_hundreds(tally)


def _near_a_hundred(side: shares.Side) -> bool:
    near = np.abs(side.sums - 100) <= len(side.labels) / 2
    return side.total is None and len(near) >= 10 and is_whole(side.people) and bool(near.mean() >= 0.9)


def _check_hundreds(tally: Tally) -> Tally:
    """Whole percentages without a total look like units of 100 people. Rounding gives them away."""
    if not (_near_a_hundred(tally.groups) and _near_a_hundred(tally.outcomes)):
        return tally
    if np.mean((tally.groups.sums != 100) | (tally.outcomes.sums != 100)) > 0.1:
        raise InputError(
            "Groups and outcomes add up to about 100 in each unit, as percentages do. Name the column of "
            "people in each unit with total=."
        )
    note = "Read each unit as 100 people. If the values are percentages, name the units' sizes with total=."
    return replace(tally, adjustments=[*tally.adjustments, Adjustment("hundreds", note)])


def _percent_hint(tally: Tally) -> str:
    for side in (tally.groups, tally.outcomes):
        if _near_a_hundred(side) and tally.disagrees.mean() > 0.5:
            return f" If the {side.name} are percentages, name the column of people in each unit with total=."
    return ""


def _categories(column: pd.Series, record: list[Adjustment]) -> pd.Series:
    labels, changes = one_spelling(as_labels(column))
    if changes:
        spelling, usual = next(iter(changes.items()))
        note = f"In {column.name!r}, unified {len(changes):,} spelling(s), such as {spelling!r} to {usual!r}."
        record.append(Adjustment("spellings", note, details={"spellings": changes}))
    return labels


def _covariates(
    table: pd.DataFrame, names: np.ndarray, occupied: np.ndarray, decimal: str | None, tally: Tally
) -> pd.DataFrame:
    """Covariates as numbers or categories. What an empty unit holds does not matter."""
    table = table.reset_index(drop=True)
    filled = table[occupied]
    columns: dict[str, pd.Series] = {}
    for name, column in filled.items():
        if _is_categorical(column):
            columns[str(name)] = _categories(
                column.astype(object).mask(_spells_missing(column)), tally.adjustments
            )
    numeric = filled.drop(columns=list(columns))
    numbers = as_numbers(numeric, decimal, units=names[occupied])
    return numbers.assign(**columns).reindex(index=table.index, columns=table.columns)


def _spells_missing(column: pd.Series) -> pd.Series:
    return as_labels(column).fillna("").str.lower().isin(MISSING)


def _is_categorical(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    given = column[~_spells_missing(column)]
    return 2 * is_number(given).sum() <= len(given) or bool(as_labels(given).str.fullmatch(r"0\d+").any())
