"""Slips in long returns that part a unit's rows, and so would leave a candidate with no votes there."""

import numpy as np
import pandas as pd

from ei_bayes.data.joining import loose_key
from ei_bayes.data.labels import joined
from ei_bayes.errors import InputError

# A file that omits zeros has units with a row for one candidate only, but those are small.
_MANY_VOTES = 20


def check_units(rows: pd.DataFrame, units: pd.DataFrame) -> None:
    """Refuse a unit that is a single row of a contest, if a unit of nearly the same name lacks that row."""
    sizes = rows["unit"].value_counts()
    alone = rows[(rows["unit"].map(sizes) == 1) & (rows["votes"] > 0)]
    short = sizes.index[sizes < len(rows[["candidate", "line"]].drop_duplicates())]
    if alone.empty or short.empty:
        return
    for column, labels in units.fillna("").items():
        if is_area := column != units.columns[-1]:
            strays = alone[alone["unit"].map((labels == "") | ~labels.duplicated(keep=False))]
        else:  # Precincts have close names anyway, so it takes more to suspect one.
            strays = alone[alone["unit"].map(labels != "") & (alone["votes"] >= _MANY_VOTES)]
        if strays.empty:
            continue
        keys = pd.DataFrame({"rest": joined(units.drop(columns=column)), "key": labels})
        strays = strays.join(keys, on="unit")
        areas = set(map(loose_key, labels[labels.duplicated()].unique())) - {""} if is_area else set()
        strays["key"] = [
            _near(key, digits=is_area) | {area for area in areas if area in key} or {""}
            for key in map(loose_key, strays["key"])
        ]
        homes = keys.loc[short].reset_index(names="home")
        homes["key"] = [_near(loose_key(label)) | {""} for label in homes["key"]]  # a blank fits any name
        same = ["candidate", "line"] if is_area else ["candidate"]
        pairs = strays.explode("key").merge(homes.explode("key"), on=["rest", "key"])
        lacks = ~pd.MultiIndex.from_frame(pairs[["home", *same]]).isin(
            pd.MultiIndex.from_frame(rows[["unit", *same]])
        )
        if lacks.any():
            pair = pairs[lacks].iloc[0]
            one, other = joined(units.loc[[pair["unit"], pair["home"]]])
            raise _misplaced(pair["candidate"], f"unit {one!r}", repr(other), repr(column))


def check_contest(name: str, rows: pd.DataFrame, everything: pd.DataFrame, names: np.ndarray) -> None:
    """Refuse a contest of nearly this ``name`` that is a single row, if one of the units here lacks it."""
    sizes = everything["contest"].value_counts()
    keys = _near(loose_key(name))
    close = [other for other in sizes.index[sizes == 1] if other != name and keys & _near(loose_key(other))]
    strays = everything[everything["contest"].isin(close) & (everything["votes"] > 0)]
    for _, stray in strays.iterrows():
        here, own = rows["unit"] == stray["unit"], rows["candidate"] == stray["candidate"]
        if here.any() and own.any() and not (here & own & (rows["line"] == stray["line"])).any():
            home = f"{name!r} in unit {names[stray['unit']]!r}"
            raise _misplaced(stray["candidate"], f"contest {stray['contest']!r}", home, "contest")


def _near(key: str, *, digits: bool = False) -> set[str]:
    """Keys that two names share if they are a character apart. By default, another digit is another name."""
    shorter = (key[:at] + key[at + 1 :] for at, mark in enumerate(key[:200]) if digits or not mark.isdigit())
    return {key, *shorter} - {""}


def _misplaced(candidate: str, stray: str, home: str, what: str) -> InputError:
    return InputError(
        f"The {stray} is a single row, for {candidate!r}, and {home} lacks that row. Correct the row's "
        f"{what}. If it is right, give {home} the same row with 0 votes."
    )


def check_one_ballot(rows: pd.DataFrame) -> None:
    """Refuse two leading candidates who are never in the same unit: one person, or two contests."""
    pairs = rows.groupby(["candidate", "unit"])["votes"].sum().reset_index()
    pairs["cast"] = pairs.groupby("unit")["votes"].transform("sum")
    sums = pairs.groupby("candidate")[["votes", "cast"]].sum().nlargest(100, "votes")
    leading = sums.index[(sums["votes"] >= _MANY_VOTES) & (sums["votes"] >= 0.15 * sums["cast"])]
    voted = pairs[pairs["candidate"].isin(leading)].groupby("candidate")["unit"].agg(set)
    apart = [
        (one, other)
        for one in voted.index
        for other in voted.index
        if one < other and voted[one].isdisjoint(voted[other])
    ]
    if apart:
        one, other = max(
            apart, key=lambda pair: len(set(pair[0].lower().split()) & set(pair[1].lower().split()))
        )
        raise InputError(
            f"{one!r} and {other!r} are never in the same unit. If they are one candidate, pass "
            f"rename={{{one!r}: {other!r}}}. If they ran in different contests, add the column that "
            "tells so to contest=."
        )
