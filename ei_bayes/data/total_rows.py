"""Finding the rows that add up other rows, which must never be fitted as units."""

import re

import numpy as np
import pandas as pd

_TOTAL = r"(?:(?:grand|sub)\W?)?(?:total(?:s|es|e|t)?|totaa?l)"
_SURE = re.compile(
    rf"\W*(?:(?:.*[\W_])?{_TOTAL}|{_TOTAL}(?::.*|\W+(?:for|of|de|del|votes|all|g[eé]n[eé]ral|geral)\b.*)"
    r"|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|zusammen|all precincts)\W*",
    re.IGNORECASE,
)
_STATISTIC = re.compile(r"^\W*(?:average|percent(?:ages?)?|%)\W*$", re.IGNORECASE)
_MIDDLE = re.compile(r"\W*(?:mean|median)\W*", re.IGNORECASE)
_POSSIBLE = re.compile(
    r"tota+l|\bsum(?:me|a)?\b|gesamt|zusammen|wide\b|\ball\b|overall|cumulative|ensemble"
    rf"|\b(?:county|parish|state)\W*$|{_STATISTIC.pattern}",
    re.IGNORECASE,
)
_VOTE_MODE = re.compile(r"absentee|early|mail|postal|provisional|advance|overseas", re.IGNORECASE)


def is_total_label(label: str) -> bool:
    """Whether a label can only mean a total: ``Total`` or ``Caddo totals``, but not ``Total Wine Hall``."""
    return bool(_SURE.fullmatch(label)) and not _VOTE_MODE.search(label)


def labelled(titles: pd.DataFrame, areas: pd.Series | None, *, are_ids: bool) -> np.ndarray:
    """Three masks: the rows that a title or region calls a total; those where its words suggest one, as
    ``Statewide`` does; and those with any hint, which may be a blank title or the region's name.

    A label on every row tells nothing. Nor does a frequent one in a column that is not known to hold ids,
    since it may be a mode of voting.
    """
    sure, worded, hinted = masks = np.zeros((3, len(titles)), dtype=bool)
    for _, column in pd.concat([titles, areas], axis=1).items():
        codes, distinct = pd.factorize(column)
        texts = distinct.tolist()
        found = [i for i, text in enumerate(texts) if isinstance(text, str) and _POSSIBLE.search(text)]
        suggestive = np.isin(codes, [i for i in found if not _VOTE_MODE.search(texts[i])])
        called = np.isin(codes, [i for i in found if is_total_label(texts[i])])
        if not called.all() and (are_ids or called.sum() <= len(texts)):
            sure |= called
        if 2 * len(texts) > len(column):  # In a column of few values, "average" is a category.
            sure |= np.isin(codes, [i for i in found if _STATISTIC.match(texts[i])])
        if (suggestive | (codes < 0)).mean() <= 0.5:
            worded |= suggestive
            hinted |= suggestive | (codes < 0)
    if areas is not None and titles.shape[1] and (same := titles.iloc[:, -1] == areas).mean() <= 0.5:
        hinted |= same.to_numpy(dtype=bool, na_value=False)
    return masks


def averaging(
    people: np.ndarray, slack: np.ndarray, hinted: np.ndarray, areas: np.ndarray | None, titles: pd.DataFrame
) -> np.ndarray:
    """Rows named ``Mean`` or ``Median``, as a place can be, that hold that figure for all or for an area."""
    named, found = np.zeros((2, len(people)), dtype=bool)
    for _, column in titles.items():
        named |= column.isin([text for text in column.unique() if _MIDDLE.fullmatch(str(text))]).to_numpy()
    if not named.any() or not people.shape[1]:
        return found
    no_units = named | summing(people * ~named[:, None], slack, hinted, areas)
    units = pd.DataFrame(np.where(no_units[:, None], np.nan, people))
    for area in (np.zeros(len(people)), *([] if areas is None else [areas])):
        for statistic in ("mean", "median"):
            middle = units.groupby(area).transform(statistic)
            found |= named & np.isclose(people, middle, rtol=0.02, atol=0.5).all(axis=1)
    return found


def outweighing(people: np.ndarray, worded: np.ndarray) -> np.ndarray:
    """A row named like a total that passes all the others together, as a state's does among a few units."""
    larger = (2 * people >= people.sum(axis=0)).all(axis=1) & people.any(axis=1)
    return worded & larger & (len(people) > 3)


def summing(
    people: np.ndarray, slack: np.ndarray, hinted: np.ndarray, areas: np.ndarray | None
) -> np.ndarray:
    """The rows that equal a sum of other rows in every column, to within ``slack``.

    Small units can add up by chance, so a sum is not enough. It also takes a hint in the row's label, a
    pattern of subtotals that runs through the table, or a sum of all the other rows.
    """
    found = np.zeros(len(people), dtype=bool)
    while True:
        rows = np.flatnonzero(~found & (people.sum(axis=1) > 0))
        if len(rows) < 3:
            return found
        values, margin, hints = people[rows], slack[rows], hinted[rows]
        new = _of_the_rest(values, margin, hints, np.zeros(len(rows), dtype=np.int64))
        if not new.any():
            above = _of_rows_above(values, margin, hints)
            below = _of_rows_above(values[::-1], margin[::-1], hints[::-1])[::-1]
            new = above if above.sum() >= below.sum() else below
        if not new.any() and areas is not None:
            new = _of_the_rest(values, margin, hints, areas[rows])
        if not new.any():
            new = (
                _of_rows_before_them(values, margin) | _of_rows_before_them(values[::-1], margin[::-1])[::-1]
            )
        if not new.any():
            return found
        found[rows[new]] = True


def _of_the_rest(people: np.ndarray, slack: np.ndarray, hinted: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Rows that equal the sum of all the others in their area."""
    sums = np.column_stack([np.bincount(areas, column) for column in people.T])
    others = np.bincount(areas)[areas] - 1
    # Among many rows, one as large as all the rest is a total even if it leaves out a few postal votes.
    loose = 0.02 * people.max(axis=1) * ((others >= 10) | (hinted & (others >= 3)))
    equal = (np.abs(sums[areas] - 2 * people) <= np.maximum(slack, loose[:, None])).all(axis=1)
    plain = equal & (others >= 3)
    usual = 2 * plain.sum() >= len(np.unique(areas[others >= 3]))
    return (plain & usual) | (equal & hinted & (np.bincount(areas, equal & hinted)[areas] == 1))


def _of_rows_before_them(people: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """A short run of subtotals at the end, perhaps with a grand total, that adds up to the rows before."""
    rows, before = np.arange(len(people)), people.cumsum(axis=0) - people
    short = (rows >= 4) & (len(people) - rows >= 2) & (len(people) - rows <= rows / 2) & (people.shape[1] > 1)
    for times in (2, 3):
        starts = short & (np.abs(people.sum(axis=0) - times * before) <= slack.max(axis=0)).all(axis=1)
        if starts.any() and (times == 2 or (np.abs(before[starts.argmax()] - people[-1]) <= slack[-1]).all()):
            return rows >= starts.argmax()
    return np.zeros(len(people), dtype=bool)


def _of_rows_above(people: np.ndarray, slack: np.ndarray, hinted: np.ndarray) -> np.ndarray:
    """Rows that equal the sum of a run of rows just above them."""
    rows = np.arange(len(people))
    before = np.vstack([np.zeros(people.shape[1]), people.cumsum(axis=0)])
    running = before.sum(axis=1)
    start = np.searchsorted((running[1:] + running[:-1]) / 2, running[:-1] - people.sum(axis=1))
    equal = (np.abs(before[:-1] - before[start] - people) <= slack).all(axis=1)
    long, single = equal & (rows - start > 1), equal & (rows - start == 1)
    count = np.concatenate([[0], long.cumsum()])
    long &= count[rows] == count[start]
    edges = np.zeros(len(people) + 1, dtype=np.int64)
    np.add.at(edges, start[long], 1)
    edges[1:] -= long
    covered = edges.cumsum()[:-1] > 0
    single &= ~covered & ~covered[np.maximum(rows - 1, 0)]
    if long.sum() >= 2 and covered.sum() + 2 * single.sum() >= 0.8 * len(people):
        return long | single
    return hinted & (long | (single & ~np.roll(hinted, 1) & (hinted & long).any()))
