"""The terms of a report: what each contest is, and the conventions that findings are stated by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pandas.api.types import is_list_like

from ei_bayes.data.labels import Labels, label
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_ci_prob
from ei_bayes.results.ballot import ballot_of

METHODS = {
    "calibrated": "Calibrated",
    "unadjusted": "Calibrated, unadjusted",
    "king": "King",
    "rosen": "Rosen",
    "greiner_quinn": "Greiner-Quinn",
    "softmax": "Softmax",
    "goodman": "Goodman",
    "homogeneous": "Homogeneous units",
    "em": "EM",
}


@dataclass(frozen=True)
class Conventions:
    """The interval's probability; a gap and a level of support to test; and when a finding is clear."""

    ci_prob: float = 0.95
    threshold: float = 0.1
    cohesion: float = 0.6
    certainty: float = 0.95

    def __post_init__(self) -> None:
        check_ci_prob(self.ci_prob)
        for name, least in (("threshold", 0), ("cohesion", 0), ("certainty", 0.5)):
            if not least <= getattr(self, name) <= 1:
                raise InputError(f"{name} must lie between {least} and 1; got {getattr(self, name)!r}.")


@dataclass(frozen=True)
class Contest:
    """What a report needs to know of a contest beyond its fit. docs/studies.md describes the fields.

    ``part`` names the district, if the contest was split. ``inputs`` maps file names to their SHA-256, and
    ``reading`` holds the keywords that the files were read with.
    """

    name: str
    part: str = ""
    tags: Sequence[str] = ()
    compare: Sequence[Sequence[str]] = ()
    non_voting: Labels = ()
    pooled: Labels = ()
    winners: Sequence[str] = ()
    transitions: bool | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)

    def check(self, data: Margins) -> None:
        """Refuse labels that the data lacks, before time is spent on a fit."""
        ballot = ballot_of(data, self.non_voting, self.pooled)
        for winner in self.winners:
            label("winner", winner, ballot.candidates)
        for pair in self.compare:
            if not is_list_like(pair) or len(pair) != 2 or pair[0] == pair[1]:
                raise InputError(
                    f'compare takes pairs of groups, as in [["a", "b"], ["c", "b"]]; got {pair!r}.'
                )
            for group in pair:
                label("group", group, data.groups)

    def is_transition(self, data: Margins) -> bool:
        """Whether groups are an earlier vote: as stated, or else if entries and exits were added."""
        if self.transitions is not None:
            return self.transitions
        return any(change.kind == "entries_exits" for change in data.adjustments)
