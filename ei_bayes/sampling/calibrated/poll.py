"""The likelihood of a poll and of loyalty, through the bias prior's formulas, with its gradient.

This restates ``bias.realise`` and ``bias.within_weights`` for the kernels. A test holds the two equal.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ei_bayes.models.bias import LEAST_DISPERSION, MOST_DISPERSION, STEEPNESS, Terms
from ei_bayes.models.knowledge import log_statements
from ei_bayes.numerics.jit import reordered

if TYPE_CHECKING:
    from ei_bayes.models._calibrated import Calibrated


class Poll(NamedTuple):
    """The arguments of ``log_statements`` after the weights, and the bias prior's terms."""

    arguments: tuple[np.ndarray, ...]
    allowed: np.ndarray
    terms: Terms


def poll_of(family: "Calibrated") -> Poll | None:
    """The arrays for :func:`add_poll`, if the family has a poll or loyalty."""
    if family.statements is None:
        return None
    margins = (np.array(family.data.group_counts), np.array(family.data.outcome_counts))
    return Poll((family.pattern, *margins, *family.statements), family.allowed, family.terms)


@reordered
def _averages(rates: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Each pattern's average person; and Pearson's phi of the mean pattern, with its gradient in any one."""
    patterns, groups, outcomes = rates.shape
    averages, typical = np.full((patterns, outcomes), 1e-12), np.zeros((groups, outcomes))
    overall, squares = np.full(outcomes, 1e-9), np.zeros(outcomes)
    for p, r, c in np.ndindex(rates.shape):
        averages[p, c] += shares[r] * rates[p, r, c]
        typical[r, c] += rates[p, r, c] / patterns
        overall[c] += shares[r] * rates[p, r, c] / patterns
    for r, c in np.ndindex(typical.shape):
        squares[c] += shares[r] * (typical[r, c] - overall[c]) ** 2 / overall[c]
    phi, gradient = math.sqrt(squares.sum() + 1e-12), np.empty(typical.shape)
    for r, c in np.ndindex(typical.shape):
        d_square = shares[r] * (2 * (typical[r, c] - overall[c]) - squares[c]) / overall[c]
        gradient[r, c] = d_square / (2 * phi * patterns)
    return averages, phi, gradient


@reordered
def add_poll(
    poll: Poll | None,
    rates: np.ndarray,
    dispersion: float,
    scores: np.ndarray,
    d_rates: np.ndarray,
    d_scores: np.ndarray,
) -> tuple[float, float]:
    """The log density of the poll and the bias scores, and its derivative in the dispersion.

    Adds its gradients to ``d_rates`` and ``d_scores``.
    """
    if poll is None:
        return 0.0, 0.0
    terms, (patterns, _, outcomes) = poll.terms, rates.shape
    shares = terms.group_shares
    low, high = dispersion + LEAST_DISPERSION, dispersion + MOST_DISPERSION
    kappa = terms.kappa * (low / high) ** terms.kappa_by_dispersion * math.exp(terms.kappa_sd * scores[0])
    averages, contingency, d_contingency = _averages(rates, shares)
    strength, spread = math.tanh(STEEPNESS * contingency), math.exp(terms.delta_sd_spread * scores[1])
    across, weights = np.empty(rates.shape), np.empty(rates.shape)
    for p, r, c in np.ndindex(rates.shape):
        across[p, r, c] = math.log((rates[p, r, c] + 1e-12) / averages[p, c])
        delta = (
            strength * terms.delta_mean[r, c] + spread * terms.delta_sd[r, c] * scores[2 + r * outcomes + c]
        )
        weights[p, r, c] = math.exp(kappa * terms.gate[r, c] * across[p, r, c] + delta) * poll.allowed[r, c]
    likelihood, d_weights = log_statements(weights, *poll.arguments)

    value, d_log_kappa, d_strength, d_averages = likelihood.item(), 0.0, 0.0, np.zeros((patterns, outcomes))
    for p, r, c in np.ndindex(rates.shape):
        d_odds, at = d_weights[p, r, c] * weights[p, r, c], 2 + r * outcomes + c
        d_across = d_odds * kappa * terms.gate[r, c]
        d_log_kappa += d_across * across[p, r, c]
        d_strength += d_odds * terms.delta_mean[r, c]
        d_scores[at] += d_odds * spread * terms.delta_sd[r, c]
        d_scores[1] += d_odds * spread * terms.delta_sd[r, c] * scores[at] * terms.delta_sd_spread
        d_rates[p, r, c] += d_across / (rates[p, r, c] + 1e-12)
        d_averages[p, c] -= d_across / averages[p, c]
    d_scores[0] += d_log_kappa * terms.kappa_sd
    for k in range(len(scores)):
        value, d_scores[k] = value - scores[k] ** 2 / 2, d_scores[k] - scores[k]
    for p, r, c in np.ndindex(rates.shape):
        through_strength = d_strength * STEEPNESS * (1 - strength**2) * d_contingency[r, c]
        d_rates[p, r, c] += shares[r] * d_averages[p, c] + through_strength
    return value, d_log_kappa * terms.kappa_by_dispersion * (1 / low - 1 / high)
