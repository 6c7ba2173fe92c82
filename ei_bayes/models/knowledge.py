"""What users know beyond the margins: a poll, loyalty, and cells that must be empty.

A poll and loyalty speak of the true rates, which are the rates after the aggregation-bias adjustment. So
their likelihood goes through the units' tables, and informs the bias as well as the rates across units.
"""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ei_bayes.data.labels import label
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, first_few
from ei_bayes.models.unit_tables import UnitTables, clear_cells, expected_tables
from ei_bayes.numerics.jit import reordered

USUAL_LOYALTY = 0.8

type Poll = pd.DataFrame | Mapping[str, Mapping[str, float]]
type Loyalty = Mapping[str, str | tuple[str, float]]


def read_poll(poll: Poll | None, data: Margins) -> dict[str, dict[str, float]]:
    """Respondents by group and outcome, checked. A group's missing outcomes were not asked about."""
    if poll is None:
        return {}
    if isinstance(poll, pd.DataFrame):
        if poll.index.has_duplicates or poll.columns.has_duplicates:
            raise InputError(
                "The poll lists a group or an outcome twice. Add those rows or columns together."
            )
        poll = {group: row.to_dict() for group, row in poll.iterrows()}
    if not isinstance(poll, Mapping) or not all(isinstance(row, Mapping) for row in poll.values()):
        raise InputError(
            "poll must be a data frame of respondents, with a row per group and a column per outcome."
        )
    table: dict[str, dict[str, float]] = {}
    for group, row in poll.items():
        answers = table[label("group in the poll's rows:", group, data.groups)] = {}
        for outcome, count in row.items():
            if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
                raise InputError(
                    f"The poll needs a number of respondents for {group!r}, {outcome!r}; got {count!r}."
                )
            answers[label("outcome in the poll's columns:", outcome, data.outcomes)] = float(count)
        if len(answers) < 2:
            raise InputError(f"The poll needs at least two outcomes for {group!r}.")
    if table and max(sum(row.values()) for row in table.values()) < 1.05:
        raise InputError("The poll holds shares. Give numbers of respondents: their number sets its weight.")
    return table


def read_loyalty(loyalty: Loyalty | None, data: Margins) -> dict[str, tuple[str, float]]:
    """Each loyal group's outcome, and the share expected to keep to it."""
    if not isinstance(loyalty, Mapping | None):
        raise InputError(
            'loyalty must map groups to outcomes: {"group": "outcome"} or {"group": ("outcome", 0.9)}.'
        )
    found: dict[str, tuple[str, float]] = {}
    for group, given in (loyalty or {}).items():
        outcome, share = (
            given if isinstance(given, tuple | list) and len(given) == 2 else (given, USUAL_LOYALTY)
        )
        if not isinstance(share, Real) or not 0 < float(share) < 1:
            raise InputError(f"The loyalty of {group!r} must lie between 0 and 1; got {share!r}.")
        found[label("group", group, data.groups)] = (label("outcome", outcome, data.outcomes), float(share))
    return found


def read_zeros(zeros: Iterable[tuple[str, str]] | None, data: Margins) -> list[tuple[str, str]]:
    """The (group, outcome) cells that must be empty, checked against every unit's margins."""
    pairs = list(zeros) if isinstance(zeros, Iterable) else [] if zeros is None else [zeros]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError('zeros must be a list of pairs, such as [("group", "outcome")].')
    cells = [(label("group", r, data.groups), label("outcome", c, data.outcomes)) for r, c in pairs]
    if cells:
        allowed = allowed_cells(cells, data)
        tables = UnitTables(data.group_counts, data.outcome_counts, np.zeros_like(data.totals), allowed)
        stuck = clear_cells(tables.draw(np.ones((1, *allowed.shape)), 0.0, np.random.default_rng(0)), allowed)
        if stuck.any():
            raise InputError(
                f"The margins of unit(s) {first_few(np.array(data.units)[stuck])} put someone in a cell "
                "listed in zeros. Correct those units, or use loyalty for a cell that is only nearly empty."
            )
    return cells


def allowed_cells(zeros: Iterable[tuple[str, str]], data: Margins) -> np.ndarray:
    """The (group, outcome) mask of cells that may hold people."""
    allowed = np.ones(data.shape[1:], dtype=bool)
    for group, outcome in zeros:
        allowed[data.groups.index(group), data.outcomes.index(outcome)] = False
    return allowed


def statements(
    data: Margins, options: Mapping[str, Any], poll_design_effect: float, loyalty_weight: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The poll and loyalty as factors of a likelihood: a group's rate over some outcomes, to a power.

    Returns each factor's group, its 0/1 row of outcomes, and its power.
    """
    allowed, factors = allowed_cells(options["zeros"], data), []

    def add(group: str, outcomes: Iterable[str], power: float) -> None:
        row = data.groups.index(group)
        chosen = np.isin(data.outcomes, list(outcomes))
        if power and not (chosen & allowed[row]).any():
            raise InputError(
                f"The poll or loyalty puts people of {group!r} in a cell that is listed in zeros."
            )
        factors.append((row, chosen.astype(float), power))

    for group, answers in options["poll"].items():
        for outcome, count in answers.items():
            add(group, [outcome], count / poll_design_effect)
        add(group, answers, -sum(answers.values()) / poll_design_effect)
    for group, (outcome, share) in options["loyalty"].items():
        add(group, [outcome], loyalty_weight * share)
        add(group, set(data.outcomes) - {outcome}, loyalty_weight * (1 - share))
    rows, masks, powers = map(np.array, zip(*factors, strict=True))
    return rows, masks, powers


@reordered
def log_statements(
    weights: np.ndarray,
    pattern: np.ndarray,
    group_counts: np.ndarray,
    outcome_counts: np.ndarray,
    rows: np.ndarray,
    masks: np.ndarray,
    powers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The log likelihood of :func:`statements` and its gradient, given the odds ratios of ``weights``.

    A fitted table is the gradient of a convex function of the log weights, so its Jacobian is symmetric. The
    product of that Jacobian with a vector is then a directional derivative, and costs one more fit.
    """
    cells = expected_tables(weights, pattern, group_counts, outcome_counts, 1e-8)
    table, pull, value, largest = np.zeros(weights.shape[1:]), np.zeros(weights.shape[1:]), 0.0, 1e-100
    for unit, r, c in np.ndindex(cells.shape):
        table[r, c] += cells[unit, r, c]
    for k in range(len(rows)):
        people = 0.5  # Half a person, for a cell that the margins empty.
        for c in range(table.shape[1]):
            people += masks[k, c] * table[rows[k], c]
        value += powers[k] * math.log(people)
        for c in range(table.shape[1]):
            pull[rows[k], c] += powers[k] * masks[k, c] / people
    for r, c in np.ndindex(pull.shape):
        largest = max(largest, math.fabs(pull[r, c]))
    step, nudged, gradient = 1e-3 / largest, np.empty(weights.shape), np.zeros(weights.shape)
    for p, r, c in np.ndindex(weights.shape):
        nudged[p, r, c] = weights[p, r, c] * (1 + step * pull[r, c])
    moved = expected_tables(nudged, pattern, group_counts, outcome_counts, 1e-8)
    for unit, r, c in np.ndindex(cells.shape):
        p = pattern[unit]
        gradient[p, r, c] += (moved[unit, r, c] - cells[unit, r, c]) / (step * weights[p, r, c] + 1e-100)
    return np.array(value), gradient
