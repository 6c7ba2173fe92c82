"""What a contest's outcomes mean: which are votes, which are candidates, and how many seats are filled."""

from dataclasses import dataclass

from ei_bayes.data.labels import Labels, label, listed
from ei_bayes.data.margins import NON_VOTING, Margins
from ei_bayes.errors import InputError


@dataclass(frozen=True)
class Ballot:
    """The outcomes that are votes, those of them that can be a candidate of choice, and the seats."""

    votes: list[str]
    candidates: list[str]
    seats: int


def ballot_of(data: Margins, non_voting: Labels = (), pooled: Labels = ()) -> Ballot:
    """Read the ballot from the record of changes to the data, and from the labels given.

    ``non_voting`` are outcomes that are not votes. ``pooled`` are votes, but not for one candidate.
    """
    absent, lumped = _outcomes(data, non_voting), _outcomes(data, pooled)
    seats = 1
    for change in data.adjustments:
        seats = change.details.get("seats", seats)
        if change.details.get("outcome") in data.outcomes:
            (absent if change.kind in NON_VOTING else lumped).add(change.details["outcome"])
    votes = [outcome for outcome in data.outcomes if outcome not in absent]
    candidates = [outcome for outcome in votes if outcome not in lumped]
    if not candidates:
        raise InputError("No outcome is left as a candidate. Name fewer as non_voting or pooled.")
    return Ballot(votes, candidates, min(seats, len(candidates)))


def _outcomes(data: Margins, given: Labels) -> set[str]:
    return {label("outcome", name, data.outcomes) for name in listed(given)}
