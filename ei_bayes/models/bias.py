"""The prior on aggregation bias: how the odds ratios within units differ from those across units.

With ``across`` the log of each group's rate over the average person's, as the variation across units
implies::

    log odds within units  =  kappa * gate[group, outcome] * across[group, outcome]  +  delta[group, outcome]

``kappa`` is log-normal. Its median falls as the groups are more segregated, and as more of the variation
between units is left unexplained, because both are signs that place itself shapes the outcome.

``gate`` is near 1, but closes for a group that is spread far more evenly than the outcome and the other
groups. A small difference in that group's share cannot be what makes places differ, so its slope mostly
measures something else. It also closes for a rare outcome that does not rise and fall with the group. The
margins would let a small group hold all of such an outcome, and that would draw on the group's other rates.

``delta`` is normal, with a scale that is larger for small groups and outcomes and is itself uncertain. Its
mean follows the correlation of the group's and the outcome's probits across units, which in Thomsen's (1987)
latent-factor model is also their correlation within units.

Much of the dispersion moves all groups of a unit together, and leaves its odds ratios alone. ``unit_spread``
is the share that scatters each unit's table, beyond kappa, delta and the chance of single people.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_choice

EMPIRICAL = {
    "kappa": 0.628,
    "kappa_sd": 0.179,
    "kappa_by_dispersion": -0.127,
    "kappa_by_segregation": -0.026,
    "gate": 0.219,
    "delta_by_correlation": 0.179,
    "delta_sd": 0.194,
    "delta_sd_by_group": -0.319,
    "delta_sd_by_outcome": -0.18,
    "delta_sd_by_segregation": -0.134,
    "delta_sd_spread": 0.129,
    "gate_correlation": 0.4,
    "unit_spread": 0.075,
}
"""Fitted by ``python -m benchmarks.bias_prior`` to the true tables of party vote by candidate vote in New
Zealand (2002, 2008, 2014 and 2020) and of race by party registration in Louisiana's parishes (2025)."""
NONE = dict.fromkeys(EMPIRICAL, 0.0) | {"kappa": 1.0, "unit_spread": 1.0}
_NAMED = {"empirical": EMPIRICAL, "none": NONE}
_CLOSED_GATE, _RARE = 0.15, 0.015
LEAST_DISPERSION, MOST_DISPERSION = 0.0003, 0.03
"""Outside this range, the dispersion has little further effect on kappa."""
STEEPNESS = 2.5
"""How fast the correlation comes to count as the groups differ more, measured by Pearson's phi."""


def bias_prior(choice: str | Mapping[str, float]) -> dict[str, float]:
    """The constants of a named prior, or a user's own. What the user leaves out is as in ``"none"``."""
    if not isinstance(choice, Mapping):
        check_choice("aggregation_bias", choice, _NAMED)
        return dict(_NAMED[choice])
    for key, value in choice.items():
        check_choice("aggregation_bias setting", key, NONE)
        low, high = (-1, 1) if "_by_" in key else (0, 1) if key.endswith(("kappa_sd", "spread")) else (0, 5)
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise InputError(
                f"aggregation_bias[{key!r}] must be a number from {low} to {high}; got {value!r}."
            )
    return NONE | {key: float(value) for key, value in choice.items()}


def segregation(counts: np.ndarray) -> np.ndarray:
    """Each column's variance-ratio index: 0 if it has the same share of every unit, 1 if it lives apart."""
    totals, shares = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    variance = np.average((counts / totals[:, None] - shares) ** 2, axis=0, weights=totals)
    return variance / np.maximum(shares * (1 - shares), 1e-12)


def _standard_probits(counts: np.ndarray) -> np.ndarray:
    """The probits of each column's shares, scaled so that products of columns are correlations."""
    totals = counts.sum(axis=1, keepdims=True)
    probits, weights = ndtri((counts + 0.5) / (totals + 1)), totals / totals.sum()
    centred = (probits - (weights * probits).sum(axis=0)) * np.sqrt(weights)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)


@dataclass(frozen=True)
class Signs:
    """What the prior reads from the margins. None of it depends on labels, or on the table's shape."""

    group_shares: np.ndarray
    outcome_shares: np.ndarray
    segregation: float
    unevenness: np.ndarray
    """Each outcome's segregation over each group's."""
    correlation: np.ndarray

    @classmethod
    def of(cls, data: Margins) -> Self:
        """Measure some margins."""
        by_group, by_outcome = data.group_counts, data.outcome_counts
        groups, outcomes = by_group.sum(axis=0) / by_group.sum(), by_outcome.sum(axis=0) / by_group.sum()
        apart = segregation(by_group) + 1e-6
        return cls(
            groups,
            outcomes,
            float(np.average(apart, weights=groups * (1 - groups))),
            segregation(by_outcome) / apart[:, None],
            _standard_probits(by_group).T @ _standard_probits(by_outcome),
        )


def score_count(groups: int, outcomes: int) -> int:
    """How many standard normals :func:`realise` takes: for kappa, for delta's scale, and for each cell."""
    return 2 + groups * outcomes


class Terms(NamedTuple):
    """A prior, made concrete for some margins. All but the shares and the scalars are (group, outcome)."""

    group_shares: np.ndarray
    kappa: float
    kappa_sd: float
    kappa_by_dispersion: float
    gate: np.ndarray
    delta_mean: np.ndarray
    delta_sd: np.ndarray
    delta_sd_spread: float


def terms_of(prior: Mapping[str, float], signs: Signs) -> Terms:
    """Apply a prior's constants to the signs. Each has a floor, so that the prior stays moderate."""
    apart = (signs.segregation + 0.005) / 0.1
    kappa = prior["kappa"] * apart ** prior["kappa_by_segregation"]
    by_group = ((signs.group_shares + 0.01) / 0.2) ** prior["delta_sd_by_group"]
    by_outcome = ((signs.outcome_shares + 0.01) / 0.2) ** prior["delta_sd_by_outcome"]
    varied = 1 / (1 + (prior["gate"] * signs.unevenness * apart**0.5) ** 4)
    rare, needed = 1 / (1 + (signs.outcome_shares / _RARE) ** 4), prior["gate_correlation"] ** 4
    supported = 1 - rare * needed / (needed + signs.correlation**4 + 1e-100)
    return Terms(
        signs.group_shares,
        kappa * 7 ** prior["kappa_by_dispersion"],  # So that "kappa" is the median at a dispersion of 0.005.
        prior["kappa_sd"],
        prior["kappa_by_dispersion"],
        _CLOSED_GATE + (1 - _CLOSED_GATE) * varied * supported,
        prior["delta_by_correlation"] * signs.correlation,
        prior["delta_sd"] * apart ** prior["delta_sd_by_segregation"] * np.outer(by_group, by_outcome),
        prior["delta_sd_spread"],
    )


def realise(
    terms: Terms, rates: Any, dispersion: Any, scores: Any, xp: ModuleType = np
) -> tuple[Any, Any, Any]:
    """kappa, kappa times the gate, and delta, from standard normal ``scores``.

    ``rates`` is (..., group, outcome), and the other arguments have its leading axes. ``xp`` is NumPy or
    ``pytensor.tensor``.
    """
    unexplained = (dispersion + LEAST_DISPERSION) / (dispersion + MOST_DISPERSION)
    kappa = terms.kappa * unexplained**terms.kappa_by_dispersion * xp.exp(terms.kappa_sd * scores[..., 0])
    # A correlation can be high where the groups hardly differ, so it counts only as far as they do differ.
    groups = terms.group_shares[:, None]
    average = (groups * rates).sum(axis=-2, keepdims=True) + 1e-9
    squares = (groups * (rates - average) ** 2 / average).sum(axis=(-2, -1), keepdims=True)
    mean = terms.delta_mean * xp.tanh(STEEPNESS * xp.sqrt(squares + 1e-12))
    noise = xp.exp(terms.delta_sd_spread * scores[..., 1:2]) * scores[..., 2:]
    return kappa, kappa[..., None, None] * terms.gate, mean + terms.delta_sd * noise.reshape(rates.shape)


def within_weights(
    rates: Any, group_shares: np.ndarray, cell_kappa: Any, delta: Any, xp: ModuleType = np
) -> Any:
    """Weights with the odds ratios that hold within units, from (..., group, outcome) rates across units."""
    average = (group_shares[:, None] * rates).sum(axis=-2, keepdims=True)
    return xp.exp(cell_kappa * xp.log((rates + 1e-12) / (average + 1e-12)) + delta)
