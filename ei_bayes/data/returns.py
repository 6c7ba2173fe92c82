"""Long returns, with a row per unit, contest and candidate, as OpenElections and MEDSL publish them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ei_bayes.data import slips
from ei_bayes.data.frame import read
from ei_bayes.data.joining import loose_keys
from ei_bayes.data.labels import Labels, as_labels, fold, joined, listed, locate, one_spelling
from ei_bayes.data.margins import MAX_UNITS, Adjustment, Margins, attach, check_size
from ei_bayes.data.mismatch import Rules
from ei_bayes.data.numbers import as_numbers, is_number
from ei_bayes.data.tables import Source, read_table
from ei_bayes.data.total_rows import is_total_label
from ei_bayes.errors import InputError, check_choice, first_few, unknown

# The usual names of each column, in order of preference.
_USUAL = {
    "state": ["state_po", "state"],
    "county": ["county_name", "county", "parish"],
    "town": ["jurisdiction_name", "town", "municipality"],
    "precinct": ["precinct", "unit", "ward"],
    "office": ["office", "contest", "race"],
    "district": ["district"],
    "year": ["year"],
    "stage": ["stage"],
    "special": ["special"],
    "mode": ["mode", "vote_mode", "vote_type", "voting_method"],
    "party": ["party_detailed", "party"],
    "writein": ["writein"],
    "seats": ["magnitude"],
    "candidate": ["candidate"],
}
_LINE = ["party", "writein", "candidate"]
_PLACE = ["state", "county", "town", "precinct"]
_CONTEST = ["office", "district", "year", "stage", "special"]
_NO_DISTRICT = {"statewide", "na", "atlarge"}
_NO_CANDIDATE = re.compile(
    r"(?:total|times)?(?:(?:under|over)vote[sd]?|blanks?(?:votes?|ballots?)?|voids?|ballots(?:cast|counted)?(?:total|blank)?"
    r"|votescast|registered(?:voters)?(?:total)?|cast|counted|cardscast|(?:voter)?turnout)"
)
UNNAMED, OTHER = "(no name)", "other_outcome"


@dataclass(frozen=True, repr=False)
class Returns:
    """Returns for many contests, from :func:`read_returns`. ``unit`` lists the columns that name a unit."""

    unit: list[str]
    _units: pd.DataFrame
    _rows: pd.DataFrame
    _missing: str | None
    _repeats: str | None

    @property
    def contests(self) -> list[str]:
        """The contests, in the order of the file."""
        return self._rows.loc[self._rows["candidate"].notna(), "contest"].dropna().unique().tolist()

    def table(self, contest: str | None = None, outcomes: Labels | None = None) -> pd.DataFrame:
        """One contest with a row per unit: the unit's columns, then each candidate's votes, most votes first.

        ``contest`` can be left out if there is only one. ``outcomes`` picks candidates; the others are pooled
        as ``other_outcome``. Undervotes and counts of ballots are left out unless picked. The record of this
        stays with the frame, and :func:`ei_bayes.read` carries it over.
        """
        name, rows = self._contest(contest)
        names = joined(self._units).fillna("").to_numpy()
        record: list[Adjustment] = []
        candidates, spellings = one_spelling(rows["candidate"].astype(object).fillna(UNNAMED))
        if spellings:
            note = f"Read {first_few(spellings)} as other spellings of a candidate's name."
            record.append(Adjustment("spellings", note, details={"spellings": spellings}))
        rows = rows.assign(candidate=candidates)

        everyone = candidates.unique().tolist()
        picked = {
            everyone[at]: label for label, at in locate(listed(outcomes), everyone, "candidate").items()
        }
        tallies = [one for one in everyone if one not in picked and _is_tally(one)]
        if tallies:
            rows = rows[~rows["candidate"].isin(tallies)]
            record.append(
                Adjustment("not_candidates", f"Left out {first_few(tallies)}, which are not candidates.")
            )
        rows = self._fill_missing(_count_once(rows, names, record), names, record)
        self._check_repeats(rows, names, record)
        if rows.empty:
            raise InputError(f"The contest {name!r} has no votes for candidates.")
        slips.check_units(rows, self._units)
        slips.check_contest(name, rows, self._rows, names)
        slips.check_one_ballot(rows)
        order = list(picked.values())
        if picked:
            pooled = ~rows["candidate"].isin(picked)
            if people := round(rows.loc[pooled, "votes"].sum()):
                members = first_few(rows.loc[pooled, "candidate"].unique())
                note = f"Pooled {members} as {OTHER!r}: {people:,} votes."
                record.append(Adjustment(OTHER, note, people=people, details={"outcome": OTHER}))
                order.append(OTHER)
            rows = rows.assign(candidate=rows["candidate"].map(picked).fillna(OTHER))
        else:
            order = (
                rows.groupby("candidate")["votes"]
                .sum()
                .sort_values(ascending=False, kind="stable")
                .index.tolist()
            )
        check_size(rows["unit"].nunique(), 2, len(order))

        wide = rows.groupby(["unit", "candidate"])["votes"].sum().unstack().reindex(columns=order)
        if (absent := wide.drop(columns=OTHER, errors="ignore").isna().any(axis=1)).any():
            note = f"Counted no votes for a candidate who has no row in a unit, in {absent.sum():,} unit(s)."
            record.append(Adjustment("absent_rows", note, tuple(names[wide.index[absent]])))
        wide = wide.fillna(0).astype(np.int64 if (rows["votes"] % 1 == 0).all() else float)
        table = pd.concat([self._units.iloc[wide.index], wide], axis=1).reset_index(drop=True)
        return attach(table, record)

    def margins(
        self,
        contest: str | None,
        demographics: Source,
        groups: Labels,
        outcomes: Labels | None = None,
        **keywords: Any,
    ) -> Margins:
        """Join one contest to a table of demographics, which holds the ``groups``.

        Other keywords go to :func:`ei_bayes.read`, and ``sheet`` and ``encoding`` are those of the
        demographics. Their unit columns are found by the usual names, or named with ``demographics_unit``.
        """
        name, rows = self._contest(contest)
        rules = Rules.parse(keywords.get("mismatch"))
        if (seats := rows["seats"].max()) > 1 and "vote_for" not in rules:
            raise InputError(
                f"{name!r} fills {seats:.0f} seats. Add the mismatch rule 'vote_for_{seats:.0f}' if each "
                "voter had that many votes, or 'vote_for_1' if each had one."
            )
        votes = self.table(contest, outcomes)
        file = {option: keywords.pop(option, None) for option in ("sheet", "encoding")}
        if (sheet := keywords.pop("demographics_sheet", None)) is not None:
            file["sheet"] = sheet
        people = read_table(demographics, listed(groups), keep_all=True, max_rows=MAX_UNITS, **file)
        key = listed(keywords.pop("demographics_unit", None)) or self._key_in(people)
        unit = self.unit
        if len(key) < len(unit):
            # Fewer columns can hold the whole name, or only its last parts.
            theirs = set(loose_keys(joined(read_table(people, key).apply(as_labels)).dropna()))
            ours = [loose_keys(joined(votes[columns]).fillna("")) for columns in (unit, unit[-len(key) :])]
            if ours[1].isin(theirs).sum() > ours[0].isin(theirs).sum():
                if "allocate" in rules and not keywords.get("region"):
                    keywords["region"] = unit[-len(key) - 1]
                unit = unit[-len(key) :]
        candidates = list(votes.columns[len(self.unit) :])
        return read(votes, groups, candidates, unit, demographics=people, demographics_unit=key, **keywords)

    def _contest(self, contest: str | None) -> tuple[str, pd.DataFrame]:
        contests = self.contests
        if contest is None and len(contests) != 1:
            raise InputError(f"Choose a contest: {first_few(contests, 20)}.")
        name = contests[0 if contest is None else locate([contest], contests, "contest")[contest]]
        return name, self._rows[self._rows["contest"] == name]

    def _key_in(self, people: pd.DataFrame) -> list[str]:
        """The columns of the demographics that go by the names of the unit's columns."""
        key: list[str] = []
        for name in self.unit:
            usual = next((names for names in _USUAL.values() if name in names), [])
            found = list(locate([], list(people.columns), "column", [name, *usual]))
            if not found and name == self.unit[-1]:
                error = unknown("column", name, people.columns)
                raise InputError(f"{error} Name the demographics' column of units with demographics_unit=.")
            key += found[:1]
        return key

    def _fill_missing(self, rows: pd.DataFrame, names: np.ndarray, record: list[Adjustment]) -> pd.DataFrame:
        bad = ~(rows["votes"] >= 0) | np.isinf(rows["votes"])
        if not bad.any():
            return rows
        units = rows.loc[bad, "unit"].unique()
        where = f"{len(units):,} unit(s): {first_few(names[units])}"
        if self._missing is None:
            raise InputError(
                f"The votes are missing, withheld, negative or not a number in {where}. Correct them, or "
                "pass missing='drop' to leave those units out, or missing='zero' to count no votes there."
            )
        rows = rows.assign(votes=rows["votes"].mask(bad, 0.0))
        lost = rows["unit"].isin(units) & (self._missing == "drop")
        note = f"{'Left out, for' if lost.any() else 'Counted as zero the'} missing votes, {where}."
        record.append(
            Adjustment("missing_votes", note, tuple(names[units]), round(rows.loc[lost, "votes"].sum()))
        )
        return rows[~lost]

    def _check_repeats(self, rows: pd.DataFrame, names: np.ndarray, record: list[Adjustment]) -> None:
        named = rows[(rows["votes"] > 0) & (rows["candidate"] != UNNAMED)]
        repeated = named[named.duplicated(["unit", "candidate", "line"])]
        repeated = repeated[~repeated["candidate"].str.contains("write|scatter", case=False)]
        if repeated.empty:
            return
        units = tuple(names[repeated["unit"].unique()])
        if self._repeats is None:
            raise InputError(
                f"{repeated['candidate'].iloc[0]!r} has more than one row in unit(s) "
                f"{first_few(units)}. Name the column that tells them apart, in "
                "unit=, contest= or mode=, or pass repeats='add' to add them up."
            )
        note = f"Added up a candidate's repeated rows in {len(units):,} unit(s)."
        record.append(Adjustment("repeated_rows", note, units, round(repeated["votes"].sum())))

    def __repr__(self) -> str:
        contests = self.contests
        return (
            f"Returns: {len(self._rows):,} rows, {len(self._units):,} units named by {first_few(self.unit)}\n"
            f"  {len(contests):,} contest(s): {first_few(contests, 20)}"
        )


def read_returns(
    source: Source,
    *,
    unit: Labels | None = None,
    contest: Labels | None = None,
    candidate: str = "candidate",
    votes: str = "votes",
    mode: str | None = None,
    rename: Mapping[str, str] | None = None,
    missing: Literal["drop", "zero"] | None = None,
    repeats: Literal["add"] | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Returns:
    """Read returns that have a row per unit, contest and candidate.

    The columns of OpenElections and MEDSL files are found without being named. A candidate's votes are added
    up over modes of voting and party lines, and a ``TOTAL`` mode is never counted beside its parts.

    Parameters
    ----------
    unit, contest
        The columns that name a unit, such as county and precinct, and a contest, such as office and district.
    candidate, votes, mode
        The columns of candidates (or parties), of votes, and of the mode of voting.
    rename
        New names for candidates. Give one name to the spellings of one candidate.
    missing
        For votes that are blank, withheld or negative: ``"drop"`` the unit, or count ``"zero"``.
    repeats
        ``"add"`` adds up a candidate's rows in a unit even where nothing tells them apart.
    decimal, sheet, encoding
        As for :func:`ei_bayes.read`.
    """
    for keyword, value, allowed in (("missing", missing, ["drop", "zero"]), ("repeats", repeats, ["add"])):
        if value is not None:
            check_choice(f"value of {keyword}:", value, allowed)
    unit, contest = listed(unit), listed(contest)
    named = [candidate, votes, *unit, *contest, *listed(mode)]
    roles = ["mode", "seats", *_LINE, *([] if unit else _PLACE), *([] if contest else _CONTEST)]
    optional = [name for role in roles for name in _USUAL[role]]
    table = read_table(
        source, named, optional=optional, sheet=sheet, telling=unit or _USUAL["precinct"], encoding=encoding
    ).reset_index(drop=True)
    taken = {fold(name) for name in named}
    free = {
        role: [name for name in _USUAL[role] if name in table and fold(name) not in taken] for role in roles
    }
    usual = {role: names[0] for role, names in free.items() if names}
    mode = mode or usual.get("mode")

    unit = unit or _unit_columns(table, usual)
    unit_codes, units = _distinct(table, unit)
    contest_codes, contests = _distinct(table, contest or [usual[role] for role in _CONTEST if role in usual])
    candidate_codes, candidates = _distinct(table, [candidate], any_case=False)
    line_codes, lines = _distinct(table, [*listed(mode), *(usual[role] for role in _LINE if role in usual)])
    totals = lines[mode].map(_is_all_modes).to_numpy(dtype=bool) if mode else np.zeros(len(lines), dtype=bool)
    renamed = candidates[candidate]
    if rename:
        locate(rename, list(dict.fromkeys(map(fold, renamed.dropna()))), "candidate")
        renamed = renamed.map(fold).map({fold(old): str(new) for old, new in rename.items()}).fillna(renamed)

    rows = pd.DataFrame(
        {
            "unit": unit_codes,
            "contest": pd.Categorical(_contest_names(contests, None if contest else usual))[contest_codes],
            "candidate": pd.Categorical(renamed)[candidate_codes],
            "line": line_codes * len(candidates) + (candidate_codes if rename else 0),
            "is_total": totals[line_codes],
            "seats": _numbers(table[[usual["seats"]]], None) if "seats" in usual else 1,
            "votes": _numbers(table[[votes]], decimal),
        }
    )
    return Returns(unit, units, rows, missing, repeats)


def _numbers(column: pd.DataFrame, decimal: str | None) -> pd.Series:
    """One column's numbers. Anything else is NaN, and a fault only if its contest is used."""
    cells = column.where(is_number(column.iloc[:, 0])[:, None])
    return as_numbers(cells, decimal, people=[list(column)]).iloc[:, 0]


def _distinct(
    table: pd.DataFrame, columns: list[str], *, any_case: bool = True
) -> tuple[np.ndarray, pd.DataFrame]:
    """The distinct rows of some columns as clean labels, and which of them each row of the table is."""
    if not columns:
        return np.zeros(len(table), dtype=np.int64), pd.DataFrame(index=[0])
    codes, labels = np.arange(len(table)), table[columns]
    for _ in ("as written", "as cleaned"):
        numbers = labels.groupby(columns, dropna=False, sort=False, observed=True).ngroup().to_numpy()
        labels = labels.iloc[np.unique(numbers, return_index=True)[1]].reset_index(drop=True)
        codes, labels = numbers[codes], pd.DataFrame({name: as_labels(labels[name]) for name in columns})
        for name in columns[:-1]:
            labels[name] = one_spelling(labels[name])[0]
        if any_case:
            last = labels[columns[-1]]
            labels[columns[-1]] = last.groupby(last.map(str.casefold, na_action="ignore")).transform("first")
    return codes, labels


def _unit_columns(table: pd.DataFrame, usual: dict[str, str]) -> list[str]:
    """County and precinct, with the state if there are several, and the town if it tells precincts apart."""
    columns = [usual[role] for role in _PLACE if role in usual]
    columns = [name for name in columns if table[name].notna().any()]
    if not columns:
        raise InputError(
            "No column of the returns is called 'precinct' or 'county'. Name the units' with unit=."
        )
    places = table[columns].drop_duplicates()
    if len(columns) > 1 and usual.get("state") in columns and places[usual["state"]].nunique() == 1:
        columns.remove(usual["state"])
    rest = [name for name in columns if name != usual.get("town")]
    return rest if rest and not places.duplicated(rest).any() else columns


def _contest_names(parts: pd.DataFrame, usual: dict[str, str] | None) -> pd.Series:
    """Such as ``US HOUSE / 3``. Of the usual columns, year, stage and special show only where they differ."""
    if parts.shape[1] == 0:
        return pd.Series(["contest"])
    parts = parts.copy()
    for role, name in (usual or {}).items():
        if role == "district":
            district = parts[name].mask(parts[name].map(fold).isin(_NO_DISTRICT))
            parts[name] = district.map(lambda text: re.sub(r"^0+(?=\d)|\.0$", "", text), na_action="ignore")
        elif role == "special":
            parts[name] = parts[name].map(fold).map({"true": "special", "1": "special"})
        elif role in ("year", "stage") and parts[name].nunique() < 2:
            parts[name] = None
    return one_spelling(joined(parts).fillna("contest"))[0]


def _is_all_modes(mode: object) -> bool:
    return isinstance(mode, str) and (fold(mode) in ("all", "allmodes") or is_total_label(mode))


def _is_tally(candidate: str) -> bool:
    """Whether a row counts ballots, voters or undervotes, and not a candidate's votes."""
    words = fold(candidate)
    return bool(_NO_CANDIDATE.fullmatch(words)) or (is_total_label(candidate) and "write" not in words)


def _count_once(rows: pd.DataFrame, names: np.ndarray, record: list[Adjustment]) -> pd.DataFrame:
    """Where a candidate has both a total and its parts in a unit, keep the total, unless that is zero."""
    if rows["is_total"].all() or not rows["is_total"].any():
        return rows
    votes = rows["votes"].clip(lower=0).fillna(0)
    split = pd.DataFrame({"total": votes * rows["is_total"], "parts": votes * ~rows["is_total"]})
    sums = split.groupby([rows["unit"], rows["candidate"]]).transform("sum")
    twice = sums["total"] > 0
    if (short := twice & (sums["total"] < sums["parts"] - 0.5)).any():
        raise InputError(
            f"The TOTAL mode has fewer votes than the other modes together in unit(s) "
            f"{first_few(names[rows.loc[short, 'unit'].unique()])}. Remove the rows of one or the other."
        )
    parts = twice & ~rows["is_total"]
    if parts.any():
        units = tuple(names[rows.loc[parts, "unit"].unique()])
        note = f"Counted the TOTAL mode, and not its parts as well, in {len(units):,} unit(s)."
        record.append(Adjustment("vote_modes", note, units, round(votes[parts].sum())))
    return rows[~parts]
