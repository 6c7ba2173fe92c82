"""The rules that reconcile a unit's groups with its outcomes. Each records whom it touched."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ei_bayes.data.labels import listed
from ei_bayes.data.margins import Adjustment
from ei_bayes.data.rounding import apportion, is_whole, scaled
from ei_bayes.data.shares import Side
from ei_bayes.errors import InputError, first_few, unknown

RULES = {
    "did_not_vote": "the groups count everyone who could vote; add an outcome for those who did not",
    "scale_groups": "scale the groups to the votes, which assumes equal turnout within each unit",
    "scale_outcomes": "scale the outcomes to the groups' total",
    "entries_exits": "two elections; add a group for voters who came and an outcome for those who left",
    "drop": "leave out the units whose totals disagree",
    "overlap": "some people are in several groups; scale the groups to their total",
    "other_group": "add a group for the rest of the total",
    "other_outcome": "add an outcome for the rest of the total, such as minor candidates",
    "allocate": "share out postal and early votes, from units with no people, within their region",
    "vote_for_K": "each voter had K votes, as in vote_for_2; count each vote as 1/K of a person",
}
BALANCING = ("did_not_vote", "scale_groups", "scale_outcomes", "entries_exits")

# The most of the votes that a rule may leave out for want of people, or find in excess of the people.
MAX_LOST = 0.02
MAX_EXCESS = 0.10


class Disagreement(InputError):
    """Totals disagree in a way that the chosen rules do not settle."""


@dataclass(frozen=True)
class Rules:
    """The rules that the user chose. ``vote_for_K`` is named ``vote_for``, and ``seats`` is its K."""

    names: frozenset[str]
    seats: int = 1

    @classmethod
    def parse(cls, mismatch: object) -> "Rules":
        """Read rules from a string such as ``"overlap,did_not_vote"``, or from a list."""
        names, seats = set(), 1
        for word in re.split(r"[,+]", ",".join(listed(mismatch))):
            name = re.sub(r"[\s-]+", "_", word.strip().lower())
            if number := re.fullmatch(r"vote_for_?([1-9][0-9]?)", name):
                names.add("vote_for")
                seats = int(number[1])
            elif name in RULES:
                names.add(name)
            elif name:
                raise unknown("mismatch rule", word.strip(), RULES)
        for rivals in (BALANCING, ("overlap", "other_group")):
            if len(chosen := sorted(names.intersection(rivals))) > 1:
                raise InputError(f"The mismatch rules {first_few(chosen)} exclude each other. Choose one.")
        return cls(frozenset(names), seats)

    def __contains__(self, name: str) -> bool:
        return name in self.names


@dataclass
class Tally:
    """Both sides of the table on their way to agreeing. Rules replace its arrays, and never write into them.

    ``areas`` numbers the areas that votes may be allocated within. ``one_total`` tells that a single column
    is the total of both sides. ``kept`` marks the units that no rule has left out.
    """

    groups: Side
    outcomes: Side
    units: np.ndarray
    areas: np.ndarray
    one_total: bool
    kept: np.ndarray
    adjustments: list[Adjustment] = field(default_factory=list)

    @property
    def gap(self) -> np.ndarray:
        """Outcomes less groups in each unit."""
        gap = self.outcomes.sums - self.groups.sums
        return np.where(self.kept & (np.abs(gap) > 1e-6), gap, 0.0)

    @property
    def disagrees(self) -> np.ndarray:
        """The units whose two sides differ by more than rounding."""
        slack = np.maximum(self.groups.slack, self.outcomes.slack)
        one_sided = (self.groups.sums == 0) | (self.outcomes.sums == 0)
        return np.abs(self.gap) > np.where(one_sided, 0.5, slack + 1e-6)

    @property
    def unpeopled(self) -> np.ndarray:
        """The units with votes but nobody in any group."""
        return self.kept & (self.groups.sums == 0) & (self.outcomes.sums > 0)

    def change(self, side: Side, **changes: Any) -> None:
        setattr(self, side.name, replace(getattr(self, side.name), **changes))

    def add(self, side: Side, label: str, people: np.ndarray) -> None:
        """Give a side one more column."""
        if label in side.labels:
            raise InputError(
                f"The rule would add {label!r} to the {side.name}, which have it already. Rename it."
            )
        self.change(side, labels=[*side.labels, label], people=np.column_stack([side.people, people]))

    def record(self, kind: str, sentence: str, people: np.ndarray, **details: Any) -> None:
        """Note a change to ``people`` in each unit. The sentence may use {people}, {units} and {names}."""
        touched = self.kept & (np.abs(people) > 1e-6)
        names, count = tuple(self.units[touched]), round(float(np.abs(people[touched]).sum()))
        if names:
            words = {"people": f"{count:,}", "units": f"{len(names):,} unit(s)", "names": first_few(names)}
            self.adjustments.append(Adjustment(kind, sentence.format(**words), names, count, details))

    def leave_out(self, units: np.ndarray, kind: str, reason: str) -> None:
        people = np.maximum(self.groups.sums, self.outcomes.sums) * units
        self.record(kind, f"Left out {{units}} with {{people}} people, {reason}: {{names}}.", people)
        self.kept = self.kept & ~units


def reconcile(given: Tally, rules: Rules) -> Tally:
    """Apply the rules, always in the same order, until the two sides agree to within rounding."""
    tally = replace(given, adjustments=list(given.adjustments))
    for side, rule in ((tally.groups, "other_group"), (tally.outcomes, "other_outcome")):
        if rule in rules:
            _add_the_rest(tally, side, rule)
    if "overlap" in rules:
        _remove_overlap(tally)
    _meet_totals(tally, rules)
    if "allocate" in rules:
        _allocate(tally)
    if rules.seats > 1:
        _divide_votes(tally, rules.seats)

    if "scale_groups" in rules:
        _scale(tally, tally.groups, tally.outcomes, rules)
    elif "scale_outcomes" in rules:
        _scale(tally, tally.outcomes, tally.groups, rules)
    elif "entries_exits" in rules:
        _add_entries_and_exits(tally)
    elif "did_not_vote" in rules:
        _add_unused(tally, rules, "did_not_vote")
    elif rules.seats > 1:
        _add_unused(tally, rules, "unused_votes")
    if "drop" in rules:
        exact = is_whole(tally.groups.people) and is_whole(tally.outcomes.people)
        tally.leave_out(tally.gap != 0 if exact else tally.disagrees, "drop", "whose totals disagree")
    if tally.disagrees.any():
        raise Disagreement(describe_gap(tally))
    if not tally.kept.any():
        raise Disagreement("The totals disagree in every unit, so none is left.")
    return tally


def whole_people(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """Round both sides of a reconciled tally to counts with one total in each unit, with a record."""
    groups, outcomes = tally.groups, tally.outcomes
    exact = groups if is_whole(groups.sums) and not is_whole(outcomes.sums) else outcomes
    totals = np.rint(exact.sums) * ((groups.sums > 0) & (outcomes.sums > 0))
    counts = apportion(groups.people, totals), apportion(outcomes.people, totals)
    errors = counts[0] - groups.people, counts[1] - outcomes.people
    moved = np.max([np.maximum(0, sign * error).sum(axis=1) for error in errors for sign in (1, -1)], axis=0)
    sentence = "Rounded {units} to whole people with one total for groups and outcomes, which moved {people}."
    tally.record("rounding", sentence, moved)
    return counts


def describe_gap(tally: Tally) -> str:
    """Say how the two sides disagree."""
    groups, outcomes, beyond = tally.groups, tally.outcomes, tally.disagrees
    whole = is_whole(groups.people) and is_whole(outcomes.people)
    gap = tally.gap[(tally.gap != 0) if whole else beyond]
    counts = {"more": (gap > 0).sum(), "fewer": (gap < 0).sum()}
    ways = " and ".join(f"{way} votes than people in {count:,}" for way, count in counts.items() if count)
    rounding = f", by more than rounding in {beyond.sum():,}" if beyond.sum() < len(gap) else ""
    unpeopled = f" {tally.unpeopled.sum():,} unit(s) have votes but nobody in any group."
    return (
        f"The groups ({first_few(groups.labels, 10)}) and the outcomes ({first_few(outcomes.labels, 10)}) "
        f"have different totals in {len(gap):,} of {tally.kept.sum():,} units{rounding}: "
        f"{first_few(tally.units[beyond])}. There are {ways}; in all, {outcomes.sums[tally.kept].sum():,.0f} "
        f"votes for {groups.sums[tally.kept].sum():,.0f} people.{unpeopled if tally.unpeopled.any() else ''}"
    )


def _describe_excess(tally: Tally, side: Side, rows: np.ndarray) -> str:
    """Say how a side misses its own total, in the direction that it mostly does."""
    assert side.total is not None
    excess = side.sums - side.total
    over = excess[rows].sum() > 0
    rows = rows & ((excess > 0) == over)
    size = side.total[rows].sum()
    extent = f", by {abs(excess[rows].sum()) / size:.1%}," if size else ""
    cause = "overlap" if side.name == "groups" else "count votes, not people"
    return (
        f"The {side.name} ({first_few(side.labels, 10)}) add up to {'more' if over else 'less'} than their "
        f"total{extent} in {rows.sum():,} of {tally.kept.sum():,} units: {first_few(tally.units[rows])}. "
        f"The columns may {cause if over else 'leave some people out'}."
    )


def _add_the_rest(tally: Tally, side: Side, rule: str) -> None:
    other = tally.outcomes if side.name == "groups" else tally.groups
    total = other.sums if side.total is None else side.total
    rest = np.maximum(0, total - side.sums)
    if side.from_shares and not (side.excess < 0).any():
        return
    if (rest[tally.kept] > 1e-6).any():
        tally.add(side, rule, rest)
        sentence = (
            f"Added {rule!r} to the {side.name}, for the rest of the total: {{people}} people in {{units}}."
        )
        tally.record(rule, sentence, rest, **{side.name[:-1]: rule})


def _remove_overlap(tally: Tally) -> None:
    groups = tally.groups
    if groups.total is None:
        raise InputError(
            "The rule 'overlap' scales the groups to their total. Name its column with group_total=."
        )
    change = np.where(groups.sums > 0, groups.sums - groups.total, 0)
    if change.sum() < -MAX_LOST * groups.total.sum():
        raise Disagreement(_describe_excess(tally, groups, change < 0))
    tally.change(groups, people=scaled(groups.people, groups.total))
    tally.record(
        "overlap", "Scaled overlapping groups to their total, a change of {people} people in {units}.", change
    )


def misses(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """How far the groups, and the outcomes, pass a total that is theirs.

    A total that was named for both sides belongs to the shares of it or, among counts, to the nearer side.
    """
    groups, outcomes = tally.groups.excess * ~tally.unpeopled, tally.outcomes.excess
    if not tally.one_total:
        return groups, outcomes
    if tally.groups.from_shares or tally.outcomes.from_shares:
        return groups * tally.groups.from_shares, outcomes * tally.outcomes.from_shares
    nearer = np.abs(groups).sum() - np.abs(outcomes).sum()
    return groups * (nearer <= 0), outcomes * (nearer >= 0)


def _meet_totals(tally: Tally, rules: Rules) -> None:
    """Hold each side to its stated total, closing what rounding left open."""
    for side in (tally.groups, tally.outcomes):
        if side.total is not None and (side.from_shares or not is_whole(side.people)):
            tally.change(side, people=scaled(side.people, np.where(side.excess == 0, side.total, side.sums)))
    excess = dict(zip(("groups", "outcomes"), misses(tally), strict=True))
    for moved, target in (("groups", "outcomes"), ("outcomes", "groups")):
        if f"scale_{moved}" in rules:
            sentence = (
                f"Left out {{people}} people in {{units}} who are in the total but not in the {target}."
            )
            tally.record("left_out_of_total", sentence, np.minimum(0, excess[target]))
            excess = {target: np.maximum(0, excess[target])}
    if rules.seats > 1:
        excess.pop("outcomes", None)
    elif tally.one_total and ("did_not_vote" in rules or "entries_exits" in rules):
        # Where the total is the groups', shares of it fall short by those who did not vote.
        excess["outcomes"] = np.where(
            (tally.groups.excess == 0) & (excess["outcomes"] < 0), 0, excess["outcomes"]
        )

    faults = {name: off != 0 for name, off in excess.items() if off.any()}
    if "drop" in rules:
        for name, off in faults.items():
            tally.leave_out(off, "drop", f"whose {name} miss their total")
    elif faults:
        causes = [_describe_excess(tally, getattr(tally, name), off) for name, off in faults.items()]
        if not (tally.one_total and tally.groups.from_shares) and tally.disagrees.any():
            causes.append(describe_gap(tally))
        raise Disagreement(" ".join(causes))


def _allocate(tally: Tally) -> None:
    """Share out each outcome's votes in proportion to its votes in the area's real units."""
    votes, areas = tally.outcomes.people, tally.areas
    real = tally.kept & (tally.groups.sums > 0)
    pseudo = tally.unpeopled & (np.bincount(areas, real)[areas] > 0)
    order = np.argsort(areas, kind="stable")
    added = np.zeros_like(votes)
    for position, column in enumerate(votes.T):
        weights = column * real
        for fallback in (tally.outcomes.sums, tally.groups.sums):
            weights = np.where(np.bincount(areas, weights)[areas] > 0, weights, fallback * real)
        pooled, weight = np.bincount(areas, column * pseudo)[areas], np.bincount(areas, weights)[areas]
        exact = pooled * weights / np.where(weight > 0, weight, 1)
        # Rounding the running sum keeps each area's votes for each outcome exact.
        added[order, position] = np.diff(np.rint(exact[order].cumsum()), prepend=0)
    where = "their region" if areas.max() > 0 else "the whole table"
    sentence = (
        f"Shared out {{people}} votes from {{units}} with no people among the units of {where}: {{names}}."
    )
    receiving = int(added.any(axis=1).sum())
    tally.record("allocate", sentence, tally.outcomes.sums * pseudo, receiving_units=receiving)
    tally.change(tally.outcomes, people=(votes + added) * ~pseudo[:, None])
    tally.kept = tally.kept & ~pseudo


def _divide_votes(tally: Tally, seats: int) -> None:
    tally.change(tally.outcomes, people=tally.outcomes.people / seats)
    sentence = (
        f"Counted each vote as 1/{seats} of a person, since each voter had {seats}: {{people}} people in "
        f"{{units}}. A rate times {seats} is the share of a group that voted for a candidate."
    )
    tally.record("vote_for", sentence, tally.outcomes.sums, seats=seats)


def _leave_out_one_sided(tally: Tally, empty: Side, full: Side, rules: Rules) -> None:
    """Leave out the units where there is nobody to scale, unless they hold too much to lose unasked."""
    rows = tally.kept & (empty.sums == 0) & (full.sums > 0)
    lost = full.sums[rows].sum() / max(full.sums[tally.kept].sum(), 1)
    if lost > MAX_LOST and "drop" not in rules:
        raise Disagreement(
            f"{rows.sum():,} unit(s) hold {lost:.0%} of the people in the {full.name} but have nobody in the "
            f"{empty.name}: {first_few(tally.units[rows])}."
        )
    tally.leave_out(rows, "one_sided_units", f"none of them in the {empty.name}")


def _scale(tally: Tally, side: Side, target: Side, rules: Rules) -> None:
    _leave_out_one_sided(tally, side, target, rules)
    sentence = (
        f"Scaled the {side.name} to the {target.name}' total, a change of {{people}} people in {{units}}."
    )
    tally.record(f"scale_{side.name}", sentence, tally.gap)
    tally.change(side, people=scaled(side.people, target.sums))


def _add_entries_and_exits(tally: Tally) -> None:
    gap = tally.gap
    if not gap.any():
        return
    entries, exits = np.maximum(0, gap), np.maximum(0, -gap)
    added: dict[str, str | None] = {}
    for side, label, people in ((tally.groups, "entries", entries), (tally.outcomes, "exits", exits)):
        added[side.name[:-1]] = label if (people >= 1).any() else None
        if (people >= 1).any():
            tally.add(side, label, people)
    sentence = f"Added {entries.sum():,.0f} net entries and {exits.sum():,.0f} net exits in {{units}}."
    tally.record("entries_exits", sentence, gap, **added)


def _add_unused(tally: Tally, rules: Rules, label: str) -> None:
    """Add an outcome for the people without a vote, after dealing with units that have too many votes."""
    if tally.outcomes.from_shares and not (tally.gap < 0).any() and label == "did_not_vote":
        raise Disagreement(
            "The outcomes' shares cover everyone, so nobody is left who did not vote. Name the votes cast "
            "with total=, and the people who could vote with group_total=."
        )
    _leave_out_one_sided(tally, tally.groups, tally.outcomes, rules)
    excess = np.maximum(0, tally.gap)
    if excess.sum() > MAX_EXCESS * tally.outcomes.sums[tally.kept].sum() and "drop" not in rules:
        raise Disagreement(
            f"Too many units have more votes than people to count turnout. {describe_gap(tally)}"
        )
    if "drop" in rules:
        tally.leave_out(excess > 0, "drop", "which have more votes than people")
    else:
        sentence = "Raised the groups by {people} people in {units} with more votes than people: {names}."
        tally.record("more_votes_than_people", sentence, excess)
        tally.change(tally.groups, people=scaled(tally.groups.people, tally.groups.sums + excess))
    unused = np.maximum(0, -tally.gap)
    if unused.any():
        tally.add(tally.outcomes, label, unused)
        tally.record(
            label, f"Added the outcome {label!r}, with {{people}} people in {{units}}.", unused, outcome=label
        )
