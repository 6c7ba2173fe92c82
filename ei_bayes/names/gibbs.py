"""Fully Bayesian BISG, in which the Census counts of each place may be wrong.

    mix[place]     ~ Dirichlet(alpha)
    census[place]  ~ Multinomial(mix[place])
    group[i]       ~ Categorical(mix[place[i]])
    names[i]       ~ P(names | group[i])

Imai, Olivella and Rosenman (2022), "Addressing census data problems in race imputation via fully Bayesian
Improved Surname Geocoding and name supplements", Science Advances 8(49).
"""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ei_bayes.data.tables import Source
from ei_bayes.errors import ConvergenceWarning, InputError, check_count
from ei_bayes.names.evidence import Evidence
from ei_bayes.names.lookup import EMPTY, LISTED
from ei_bayes.numerics.jit import kernel

TOLERANCE = 0.05


def fbisg(
    frame: Source,
    surname: str,
    geography: str,
    *,
    surnames: Source,
    geographies: Source,
    first_name: str | None = None,
    first_names: Source | None = None,
    middle_name: str | None = None,
    middle_names: Source | None = None,
    population: Mapping[str, float] | None = None,
    alpha: float = 1.0,
    draws: int = 250,
    tune: int = 100,
    chains: int = 2,
    random_seed: int | None = 0,
) -> pd.DataFrame:
    """Fully Bayesian BISG, by a collapsed Gibbs sampler. A Census count of zero no longer rules a group out.

    Each person's group is drawn in turn with probability proportional to

        (census[place, group] + others[place, group] + alpha) P(names | group)

    where ``others`` counts the frame's other people there. So, unlike in BISG, neighbours' rows inform each
    other. The result is the mean of these probabilities over ``draws`` sweeps of each chain, after ``tune``.
    A place with no people in the table spreads its ``alpha`` like the population. People in no listed place
    keep the probabilities of their names. The other arguments and the result are those of :func:`bisg`.

    The record has ``chain_gap``: the widest disagreement between chains on a group's share of a place.
    Past 0.05 there is a ``ConvergenceWarning``.
    """
    if not 0 < alpha < np.inf:
        raise InputError(f"alpha must be a positive number; got {alpha!r}.")
    check_count("draws", draws)
    check_count("tune", tune, least=0)
    check_count("chains", chains, least=2)
    if random_seed is not None:
        check_count("random_seed", random_seed, least=0)  # It goes into the record, as a generator could not.
    evidence = Evidence(
        frame,
        population,
        surname=(surname, surnames),
        first_name=(first_name, first_names),
        middle_name=(middle_name, middle_names),
        geography=(geography, geographies),
    )
    if evidence.tables["geography"].form != "counts":
        raise InputError("fBISG weighs the people counted in each place, so geographies must hold counts.")
    places, shares = evidence.matches["geography"], evidence.population
    values = evidence.posterior(without="geography")
    if values[:, shares == 0].any():
        raise InputError("A group has nobody in any place, so its size is unknown. Give population=.")

    people = np.flatnonzero(np.isin(evidence.flags["geography"], (LISTED, EMPTY)))
    people = people[np.argsort(places.codes[people], kind="stable")]
    used, starts, sizes = np.unique(places.codes[people], return_index=True, return_counts=True)
    empty = (places.flags[used] == EMPTY)[:, None]
    prior = places.values[used] + alpha * np.where(empty, len(shares) * shares, 1.0)
    likelihood = values[people] / np.where(shares > 0, shares, np.inf)

    total, by_place = np.zeros_like(likelihood), []
    for rng in np.random.default_rng(random_seed).spawn(chains):
        by_place.append(_sample(likelihood, starts, sizes, prior, tune, draws, rng, total))
    values[people] = total / total.sum(axis=1, keepdims=True)
    gap = float(np.ptp(by_place, axis=0).max(initial=0))
    if gap > TOLERANCE:
        message = f"fBISG's chains differ by {gap:.2f} on a group's share of a place. Raise draws and tune."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    settings = {"alpha": alpha, "draws": draws, "tune": tune, "chains": chains, "random_seed": random_seed}
    return evidence.result(values, "fbisg", **settings, chain_gap=gap)


@kernel
def _sample(
    likelihood: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    prior: np.ndarray,
    tune: int,
    draws: int,
    rng: np.random.Generator,
    total: np.ndarray,
) -> np.ndarray:
    """Run one chain, adding each conditional to ``total``. Returns the mean (place, group) shares.

    Places are independent, so each is run to the end while its people are in the processor's cache.
    """
    groups = likelihood.shape[1]
    weight, shares = np.empty(groups), np.zeros(prior.shape)
    for place in range(len(starts)):
        start, size = starts[place], sizes[place]
        group, others = np.full(size, -1), np.zeros(groups)
        for sweep in range(tune + draws):
            for person in range(size):
                if group[person] >= 0:
                    others[group[person]] -= 1
                mass = 0.0
                for k in range(groups):
                    weight[k] = (prior[place, k] + others[k]) * likelihood[start + person, k]
                    mass += weight[k]
                point, running, chosen = rng.random() * mass, 0.0, 0
                for k in range(groups - 1):
                    running += weight[k]
                    chosen += running <= point
                group[person] = chosen
                others[chosen] += 1
                if sweep >= tune:
                    scale = 1 / mass
                    for k in range(groups):
                        total[start + person, k] += weight[k] * scale
                        shares[place, k] += weight[k] * scale
        shares[place] /= size * draws
    return shares
