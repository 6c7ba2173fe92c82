"""Merging groups or outcomes. Each merge returns new margins, with a record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ei_bayes.data.labels import listed
from ei_bayes.data.margins import NON_VOTING, Adjustment, Margins, check_margins
from ei_bayes.errors import InputError, check_choice, first_few


def merge_groups(data: Margins, merges: Mapping[str, Sequence[str]]) -> Margins:
    """Merge named groups, as in ``{"minority": ["black", "hispanic"]}``."""
    return _merge(data, "group", merges)


def merge_outcomes(data: Margins, merges: Mapping[str, Sequence[str]]) -> Margins:
    """Merge named outcomes, as in ``{"left": ["green", "labour"]}``."""
    return _merge(data, "outcome", merges)


def merge_adjacent_groups(data: Margins, sizes: int | Sequence[int]) -> Margins:
    """Merge neighbouring groups, such as age bands, into runs named ``first to last``.

    ``sizes`` is the length of each run, in order, or one length for all, of which the last may fall short.
    """
    check_margins(data)
    groups = [group for group in data.groups if group not in _reserved(data, "group")]
    lengths = np.atleast_1d(sizes)
    if (
        lengths.dtype.kind not in "iu"
        or (lengths < 1).any()
        or (np.ndim(sizes) and lengths.sum() != len(groups))
    ):
        raise InputError(
            f"sizes takes a positive whole number, or several that add up to the {len(groups)} groups."
        )
    starts = np.cumsum([0, *lengths[:-1]]) if np.ndim(sizes) else np.arange(0, len(groups), lengths[0])
    runs = [groups[start:end] for start, end in zip(starts, [*starts[1:], len(groups)], strict=True)]
    return _merge(data, "group", {f"{run[0]} to {run[-1]}": run for run in runs if len(run) > 1})


def merge_small(data: Margins, outcomes: float = 0.03, groups: float = 0.0, label: str = "other") -> Margins:
    """Pool the outcomes, and the groups, that have less than some share of the people.

    The pool comes last, under ``label``, and takes in a category that has that name already. Those who did
    not vote, entries and exits are never pooled, and do not count towards the shares. One small category on
    its own keeps its name.
    """
    check_margins(data)
    for kind, threshold in (("outcome", outcomes), ("group", groups)):
        if not 0 <= threshold < 1:
            raise InputError(f"{kind}s is a share from 0 to 1, such as 0.03; got {threshold!r}.")
        people = dict(
            zip(getattr(data, f"{kind}s"), getattr(data, f"{kind}_counts").sum(axis=0), strict=True)
        )
        reserved = _reserved(data, kind)
        people = {name: count for name, count in people.items() if name not in reserved}
        least = threshold * sum(people.values())
        small = [name for name, count in people.items() if count < least or name == label]
        if len(small) > 1:
            data = _merge(data, kind, {label: small}, pool=label)
    return data


def _reserved(data: Margins, kind: str) -> set[str | None]:
    """The categories that stay apart, since turnout and net flows are derived from them."""
    return {change.details.get(kind) for change in data.adjustments if change.kind in NON_VOTING}


def _merge(data: Margins, kind: str, merges: Mapping[str, Sequence[str]], pool: str | None = None) -> Margins:
    check_margins(data)
    if not isinstance(merges, Mapping):
        raise InputError(f"Give each new {kind} with its members, as in {{'new': ['one', 'another']}}.")
    labels, counts = getattr(data, f"{kind}s"), getattr(data, f"{kind}_counts")
    members = {str(new): listed(old) for new, old in merges.items()}
    target: dict[str, str] = {}
    for new, old in members.items():
        if not old:
            raise InputError(f"The new {kind} {new!r} has no members.")
        for name in old:
            check_choice(kind, name, labels)
            if name in target:
                raise InputError(f"The {kind} {name!r} is listed twice. Merge it once.")
            if name in _reserved(data, kind):
                raise InputError(f"The {kind} {name!r} was added by a mismatch rule, and has to stay apart.")
            target[name] = new
    if clash := [new for new in members if new in labels and new not in target]:
        raise InputError(
            f"There is already a {kind} {clash[0]!r}. Choose another name, or list it as a member."
        )
    if not target:
        return data

    renamed = [target.get(name, name) for name in labels]
    merged = sorted(dict.fromkeys(renamed), key=lambda name: name == pool)
    if len(merged) < 2:
        raise InputError(f"This merge would leave only one {kind}. Keep at least two apart.")
    people = int(counts[:, [name in target for name in labels]].sum())
    sentence = "; ".join(f"{first_few(old)} into {new!r}" for new, old in members.items())
    details: dict[str, Any] = {"merged": members} | ({kind: pool} if pool else {})
    change = Adjustment(
        f"merged_{kind}s", f"Merged the {kind}s {sentence}: {people:,} people.", (), people, details
    )
    membership = np.array([[name == new for new in merged] for name in renamed], dtype=np.int64)
    return data.replace(
        **{f"{kind}s": merged, f"{kind}_counts": counts @ membership}, adjustments=(*data.adjustments, change)
    )
