"""The Markov chain for King's model."""

import numpy as np
from scipy import special

from ei_bayes.models._king import King, rates_at, reach
from ei_bayes.models.family import Draw
from ei_bayes.models.truncated import centres_of
from ei_bayes.sampling.chain import Chain
from ei_bayes.sampling.king_density import log_likelihood, log_prior, unpack
from ei_bayes.sampling.king_modes import survey
from ei_bayes.sampling.king_steps import State, move
from ei_bayes.sampling.king_units import UnitRates

_TARGET_ACCEPT = 0.8
_REFITS = (0.15, 0.3, 0.5, 0.8)
"""The shares of warm-up after which the metric is fitted again."""
_QUARTER_TURN = 1.6
"""The time in which a path through a standard normal forgets its start."""
_MOST_LEAPS = 100


class KingChain(Chain):
    """Hamiltonian steps and jumps between modes, with the unit rates integrated out.

    For two groups that integral is exact, and the rates are drawn afterwards. For more it is approximate, and
    ``UnitRates.follow`` corrects each move. Each comparison has its own parameters, metric and step size.
    """

    name = "hmc"
    default_tune = 300
    stats = ("acceptance_rate", "n_steps")
    family: King

    def __init__(self, family: King, rng: np.random.Generator, tune: int) -> None:
        super().__init__(family, rng, tune)
        if "survey" not in vars(family):  # the chains of one fit share it
            vars(family)["survey"] = survey(family)
        self.target, self.modes = vars(family)["survey"]
        self.size, self.done, count = len(family.parts), 0, len(family.votes)
        self.below = np.tril_indices(self.size, -1)
        self.pairs = slice(2 * self.size, 2 * self.size + len(self.below[0]))
        self.marks = [int(share * tune) for share in _REFITS]
        self.window: list[np.ndarray] = []
        chosen = np.arange(count), [rng.choice(len(weights), p=weights) for weights in self.modes.weight]
        self.metric = np.stack([self.modes.factor[chosen]] * 2, axis=1)
        self.step, self.time = np.full(count, 0.3), np.full(count, _QUARTER_TURN)
        self.units = UnitRates(family.people[0], family.votes, family.design, rng) if self.size > 2 else None
        centres = self.modes.centre[chosen]
        self._move_to(np.array([self._near(c, centre) for c, centre in enumerate(centres)]))
        if self.units is not None:
            for c in range(count):
                self.units.estimate(c, self.state.theta[c, None])

    def _near(self, c: int, centre: np.ndarray) -> np.ndarray:
        """A random start about a mode. Chains that start apart cannot seem to agree by standing still."""

        def log_posterior(theta: np.ndarray) -> float:
            logp = log_prior(theta, self.target[0])[0]
            return (
                logp + log_likelihood(theta, self.size, *self.target[1:], c)[0] if np.isfinite(logp) else logp
            )

        step, top = self.metric[c, 0] @ self.rng.standard_normal(len(centre)), log_posterior(centre)
        # A normal posterior would fall by a quarter of the limit, but a mode can lie beside a cliff.
        for _ in range(10):
            if abs(top - log_posterior(centre + step)) < 2 * len(centre):
                break
            step /= 2
        return centre + step

    def _move_to(self, theta: np.ndarray) -> None:
        found = [log_likelihood(row, self.size, *self.target[1:], c) for c, row in enumerate(theta)]
        self.state = State(theta, *map(np.array, zip(*found, strict=True)))

    def advance(self) -> dict[str, np.ndarray]:
        self.done += 1
        rng, count, before = self.rng, len(self.step), State(*map(np.copy, self.state))
        # Now and then a step is far shorter, which gets the chain out of a narrow place.
        step = self.step * np.exp(-0.5 * rng.standard_exponential(count))
        leaps = self.time * rng.uniform(0.5, 1.5, count) / np.maximum(step, self.step / 2)
        leaps = np.minimum(leaps + 1, _MOST_LEAPS).astype(np.int64)
        chances = move(self.state, self.metric, step, leaps, self.modes, *self.target, rng)
        kept = self._correct(before)
        if self.done <= self.tune:
            self._adapt(chances)
            return {}
        draw = self._parameters() | {"acceptance_rate": np.mean(chances * kept), "n_steps": leaps.sum()}
        if self.units is None:
            return draw | self.family.complete(draw, rng)
        return draw | {"unit_rate": self.family.table(self.family.on_plane(self.units.get()))}

    def _correct(self, before: State) -> np.ndarray:
        """Move any unit rates, and undo the moves since ``before`` that they refuse. Says which stand."""
        kept = np.ones(len(self.step), dtype=bool)
        if self.units is not None:
            for c, gain in enumerate(self.state.likelihood - before.likelihood):
                kept[c] = self.units.follow(c, before.theta[c], self.state.theta[c], gain)
            for now, then in zip(self.state, before, strict=True):
                now[~kept] = then[~kept]
        return kept

    def _adapt(self, chances: np.ndarray) -> None:
        since = self.done - max(mark for mark in (0, *self.marks) if mark < self.done)
        self.step *= np.exp((chances - _TARGET_ACCEPT) * 2 / (since + 3) ** 0.8)
        if self.done <= self.marks[-1]:
            by_prior = [log_prior(theta, self.target[0])[1] for theta in self.state.theta]
            self.window.append(np.array([self.state.theta, self.state.gradient + by_prior]))
        if self.done in self.marks and self.done >= 25:
            recent = np.array(self.window[self.done // 4 :])
            spreads, gradients = (recent - recent.mean(axis=0)).transpose(1, 2, 3, 0) / np.sqrt(len(recent))
            root = _fitted_metric(spreads, gradients)
            self.metric = np.array([[matrix, matrix.T] for matrix in root])
            # A normal posterior is left with unit variances. Others have larger ones, and need longer paths.
            widest = (np.linalg.solve(root, spreads) ** 2).sum(axis=2).max(axis=1)
            self.time = _QUARTER_TURN * widest.clip(1, 4)
            if self.units is not None:
                visited = recent[:: -len(recent) // 5, 0][::-1]  # ends at the present point
                for c in range(len(root)):
                    self.units.refine(c, visited[:, c].copy())

    def _parameters(self) -> dict[str, np.ndarray]:
        theta, (later, earlier) = self.state.theta, self.below
        location, slope, covariance = unpack(theta, self.size)
        scale, z = np.exp(theta[:, self.size : 2 * self.size]), theta[:, self.pairs]
        return {
            "location": location,
            "scale": scale,
            **({"fisher_z": z[:, 0].copy()} if self.size == 2 else {"partial": special.expit(2 * z)}),
            **({"slope": slope} if slope.size else {}),
            "correlation": covariance[:, later, earlier] / (scale[:, later] * scale[:, earlier]),
        }

    def get_values(self) -> dict[str, np.ndarray]:
        values = self._parameters()
        del values["correlation"]
        if self.units is None:
            return values
        people, left, rates = self.family.people, self.family.votes, self.units.get()
        position = np.empty_like(rates)
        for k in range(self.size):
            lower, upper = reach(people, left, k)
            position[..., k] = (rates[..., k] - lower) / np.maximum(upper - lower, 1e-300)
            left = left - people[..., k] * rates[..., k]
        return values | {"position": np.clip(position, 1e-12, 1 - 1e-12)}

    def set_values(self, values: Draw) -> None:
        z = values["fisher_z"] if self.units is None else special.logit(values["partial"]) / 2
        slopes = self.family.slopes(values).reshape(len(z), -1)
        theta = np.column_stack([0 * values["location"], np.log(values["scale"]), z, slopes])
        theta[:, : self.size] = special.logit(centres_of(values["location"], unpack(theta, self.size)[2]))
        self._move_to(theta)
        if self.units is not None:
            self.units.set(rates_at(values["position"], self.family.people, self.family.votes, self.size)[0])


def _fitted_metric(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The map from coordinates in which the draws and their gradients have the same covariance.

    Both are (comparison, parameter, draw), centred, and scaled so that their squares add up to variances.
    """
    scale = (((draws**2).sum(axis=2) + 1e-12) / ((gradients**2).sum(axis=2) + 1e-4))[..., None] ** 0.25
    draws, gradients = draws / scale, gradients * scale
    ridge = np.eye(draws.shape[1]) * 5 / draws.shape[2]
    root = _root(gradients @ gradients.mT + ridge)
    inverse = np.linalg.inv(root)
    return scale * _root(inverse @ _root(root @ (draws @ draws.mT + ridge) @ root) @ inverse)


def _root(matrices: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(np.maximum(values, 1e-12))[..., None, :] @ vectors.mT
