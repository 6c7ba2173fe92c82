"""What the tables say about each person, and Bayes' rule over it. BSO, BISG and fBISG all start here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ei_bayes.data.tables import Source, read_table
from ei_bayes.errors import InputError, first_few
from ei_bayes.names.lookup import CONFLICT, FLAGS, Match, match_names, match_places
from ei_bayes.names.probabilities import RECORD
from ei_bayes.names.tables import Table, load_table

MAX_PROBABILITIES = 1_000_000_000
_BLOCK = 16_384
# Two tables count the same people if the geographies hold up to this many times the people of the names.
_SAME_PEOPLE = 1.25

type Column = tuple[str | None, Source | None]


class Evidence:
    """A frame's columns looked up in their tables.

    ``factors[role]`` is (value, group), known up to a constant in each row: P(group | surname), and
    P(value | group) for the other roles. ``matches[role].codes`` gives each person's row in it.
    """

    def __init__(
        self,
        frame: Source,
        population: Mapping[str, float] | None,
        *,
        surname: Column,
        first_name: Column,
        middle_name: Column,
        geography: Column = (None, None),
    ) -> None:
        given = {"surname": surname, "first_name": first_name, "middle_name": middle_name}
        given |= {"geography": geography}
        for role, (name, _) in given.items():
            if pd.api.types.is_list_like(name):
                raise InputError(f"{role} takes the name of one column. Join several into one first.")
        frame = read_table(frame, dict.fromkeys(name for name, _ in given.values() if name is not None))
        self.tables: dict[str, Table] = {}
        self.matches: dict[str, Match] = {}
        for role, (name, source) in given.items():
            argument = "geographies" if role == "geography" else f"{role}s"
            if name is None and source is None and role != "surname":
                continue
            if name is None or source is None:
                raise InputError(f"Give both {role}, the column, and {argument}, its table.")
            groups = self.groups if self.tables else None
            table = self.tables[role] = load_table(source, argument, key=name, groups=groups)
            if len(frame) * len(table.groups) > MAX_PROBABILITIES:
                raise InputError(f"Rows x groups passes the limit of {MAX_PROBABILITIES:,}. Work in parts.")
            match = match_places if role == "geography" else match_names
            self.matches[role] = match(frame[str(name)], table)
        self.index = frame.index
        if self.tables["surname"].form == "likelihoods":
            raise InputError("Each column of surnames sums to one. Give counts, or each name's group shares.")
        self.population, self.population_source = self._population(population)
        self.factors = {role: self._factor(role) for role in self.tables}
        self.flags = {role: match.flags[match.codes] for role, match in self.matches.items()}

    @property
    def groups(self) -> tuple[str, ...]:
        return self.tables["surname"].groups

    def _population(self, given: Mapping[str, float] | None) -> tuple[np.ndarray, str]:
        """The group shares of the people whom the surname table describes, and where they were taken from."""
        names, places = self.tables["surname"], self.tables.get("geography")
        if given is not None:
            totals = pd.Series(given, dtype=float).reindex(self.groups).to_numpy()
            if len(given) != len(totals) or not (np.isfinite(totals) & (totals > 0)).all():
                raise InputError(
                    f"population needs a positive number for each of {first_few(self.groups, 20)}."
                )
            return totals / totals.sum(), "given"
        if places is not None and places.form == "counts":
            ratio = places.totals.sum() / names.totals.sum()
            as_wide = ratio >= 1 and (names.remainder is None or ratio <= _SAME_PEOPLE)
            if names.form != "counts" or (as_wide and places.totals.all()):
                return places.totals / places.totals.sum(), "geographies"
        if names.form != "counts" and any(table.form == "shares" for table in [*self.tables.values()][1:]):
            raise InputError(
                "The tables hold shares alone, so the size of each group is unknown. "
                "Add a column named count to the surnames, or give population={group: people, ...}."
            )
        return names.totals / names.totals.sum(), "surnames"

    def _factor(self, role: str) -> np.ndarray:
        table, match, ones = self.tables[role], self.matches[role], np.ones(len(self.groups))
        if role == "surname":
            return match.factor(ones, self.population)
        if table.form == "likelihoods":
            return match.factor(ones, 1.0)
        own_totals = table.form == "counts" and role != "geography"
        return match.factor(table.totals if own_totals else self.population, 1.0)

    def posterior(self, *, without: str | None = None) -> np.ndarray:
        """The (person, group) product of the factors, scaled to sum to one.

        A factor that would leave a person no group at all is passed over, and flagged as a conflict.
        """
        values = np.empty((len(self.index), len(self.groups)))
        for start in range(0, len(values), _BLOCK):
            rows = slice(start, start + _BLOCK)
            block = self.factors["surname"].take(self.matches["surname"].codes[rows], axis=0)
            for role in self.factors:
                if role not in ("surname", without):
                    product = block * self.factors[role].take(self.matches[role].codes[rows], axis=0)
                    total = product.sum(axis=1, keepdims=True)
                    np.divide(product, total, out=block, where=total > 0)
                    self.flags[role][rows][total[:, 0] == 0] = CONFLICT
            values[rows] = block
        return values

    def result(self, values: np.ndarray, method: str, **notes: Any) -> pd.DataFrame:
        """Probabilities as users get them: with each row's flags, and a record of the tables."""
        result = pd.DataFrame(values, index=self.index, columns=list(self.groups), copy=False)
        matched = {}
        for role, flags in self.flags.items():
            result[f"{role}_match"] = pd.Categorical.from_codes(flags, list(FLAGS))
            counts = np.bincount(flags, minlength=len(FLAGS)).tolist()
            matched[role] = {flag: count for flag, count in zip(FLAGS, counts, strict=True) if count}
        result.attrs[RECORD] = {
            "method": method,
            "tables": {role: table.record for role, table in self.tables.items()},
            "population": dict(zip(self.groups, self.population.tolist(), strict=True)),
            "population_source": self.population_source,
            "matches": matched,
            **notes,
        }
        return result
