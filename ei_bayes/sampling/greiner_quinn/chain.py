"""The chain: its start, its warm-up, and the passage between the model's variables and the kernels' state.

It has two kinds of move. :mod:`.sweeps` moves one thing at a time, and works on any data. :mod:`.joint` moves
everything at once, and is far the quicker where the sweeps crawl. Warm-up tries them in that order.
"""

from typing import TYPE_CHECKING

import numpy as np

from ei_bayes.models.family import Draw
from ei_bayes.numerics.lanes import WIDTH, new_stream, pack, unpack, zeros
from ei_bayes.sampling.chain import Chain
from ei_bayes.sampling.greiner_quinn.cycles import new_forest, room_for
from ei_bayes.sampling.greiner_quinn.gibbs import Sums
from ei_bayes.sampling.greiner_quinn.joint import JointMove
from ei_bayes.sampling.greiner_quinn.state import (
    FIELDS,
    LOG_MEAN,
    POLLED,
    SCRATCH,
    UNPOLLED,
    Population,
    Prior,
    Units,
)
from ei_bayes.sampling.greiner_quinn.stretch import SLOTS
from ei_bayes.sampling.greiner_quinn.sweeps import Plan, Space, run

if TYPE_CHECKING:
    from ei_bayes.models._greiner_quinn import GreinerQuinn

_FEW_UNITS = 1024
"""Beyond this, the errors that the joint move corrects add up to too many refusals."""
_TRAJECTORIES = 2
_CRAWLING = 0.75
"""A squared jump over a variance. It is 2 for independent draws; below this, the joint move pays."""
_FEWEST_ACCEPTED = 0.05
"""Below this share in a window of the warm-up, as on very large tables, the joint move is given up."""
_SWEEP_EVERY = 8
"""Draws between sweeps, beside the joint move."""
_WINDOW = 20
"""Warm-up draws between decisions."""
_TRIAL = 2 * _WINDOW
"""Draws by sweeps alone: a window to settle, and one to judge. A short warm-up has no room for it."""


class GreinerQuinnChain(Chain):
    """An exact sampler of :func:`ei_bayes.models.greiner_quinn`."""

    family: "GreinerQuinn"
    default_tune = 100
    discrete = ("table",)

    def __init__(self, family: "GreinerQuinn", rng: np.random.Generator, tune: int) -> None:
        super().__init__(family, rng, tune)
        data, design, prior = family.data, family.terms, family.priors
        size, groups, outcomes = data.shape
        cells, logits = groups * outcomes, groups * (outcomes - 1)
        terms, blocks, self.few = design.shape[1], -(-size // WIDTH), size <= _FEW_UNITS
        self.order = _like_with_like(data.group_counts)
        self.places = np.argsort(self.order)

        self.units = Units(
            zeros(blocks, FIELDS, cells), pack(data.group_counts[self.order]), pack(design[self.order])
        )
        self.units.design[-1, :, (size - 1) % WIDTH + 1 :] = 0
        self.population = Population(
            np.zeros((terms, logits)), np.eye(logits), np.eye(cells), np.zeros((terms, cells))
        )
        self.prior = Prior(
            np.zeros((terms, logits)), np.full(terms, prior["slope_sd"] ** -2), prior["nu"], prior["psi"]
        )
        self.prior.mean[0], self.prior.precision[0] = prior["mu"], 1 / prior["kappa"]
        self.sums = Sums(
            gram=design.T @ design,
            cross=np.zeros((terms, logits)),
            squares=np.zeros((logits, logits)),
            partial=zeros(terms + logits + 1, logits),
            work=np.zeros((3, logits, logits)),
        )
        self.forest = new_forest(blocks, groups, outcomes, blur=4.0 if self.few else 2.0)
        self.space = Space(
            cycles=room_for(groups, outcomes, blocks, (groups - 1) * (outcomes - 1) + 1),
            work=zeros(SCRATCH, cells),
            slots=zeros(blocks, SLOTS),
        )

        table = family.random_tables(rng)
        self._write(POLLED, family.poll)
        self._write(UNPOLLED, table - family.poll)
        self._write(LOG_MEAN, np.log(table + 0.5))
        self.population.coefficients[0] = _contrasts(np.log(table + 0.5)).mean(axis=0).ravel()

        self.most_rounds = int(np.clip(16_000 // logits**2, 1, 32))
        self.rounds, self.made = min(4, self.most_rounds), 0
        self.joint = self._new_joint() if self.few else None
        self.first_joint = _TRIAL if tune >= 2 * _TRIAL else _SWEEP_EVERY
        self.recent = np.zeros((_WINDOW, cells + logits))
        self.typical, self.curvature = np.zeros((blocks, cells, WIDTH)), np.zeros((cells, 1))
        self._make_plan(1.0)

    def advance(self) -> dict[str, np.ndarray]:
        self.made += 1
        tuning = self.made <= self.tune
        if self.joint and (self.made > self.first_joint or self.made == 1):  # the first draw compiles it
            if self.made % _SWEEP_EVERY == 1:
                self._sweep(1)
                self.joint.enter(self.population)
            self.joint.run(self.population, 1 if tuning else _TRAJECTORIES, tuning, self.rng)
        else:
            self._sweep(self.rounds)
        tables = self._tables()
        if tuning:
            self._make_plan(2 / (self.made + 1))
            self._review(np.append(tables.sum(axis=0), self.population.coefficients[0]))
        return {
            "unit_rate": tables / np.maximum(self.family.data.group_counts, 1)[:, :, None],
            **self._coefficients(),
            "sigma": np.linalg.inv(self.population.precision),
        }

    def advance_discrete(self) -> None:
        self._sweep(2, everything=False)

    def get_values(self) -> dict[str, np.ndarray]:
        return {
            **self._coefficients(),
            "precision": self.population.precision.copy(),
            "omega": _contrasts(self._read(LOG_MEAN)).reshape(len(self.order), -1),
            "table": self._tables().astype(np.int64),
        }

    def set_values(self, values: Draw) -> None:
        self.population.coefficients[:] = self.family.coefficients(values)
        self.population.precision[:] = values["precision"]
        self._write(LOG_MEAN, self.family.with_reference(values["omega"]))
        self._write(UNPOLLED, values["table"] - self._read(POLLED))
        if self.joint:
            self.joint.enter(self.population)

    def _new_joint(self) -> JointMove:
        unpolled, poll = (self._read(field)[self.order] for field in (UNPOLLED, POLLED))
        return JointMove(self.units, self.prior, unpolled, poll)

    def _sweep(self, rounds: int, *, everything: bool = True) -> None:
        # Given a row's logits, the sum of its Poisson means is gamma. An absent group's level is arbitrary.
        people = self.units.by_group[:, :, None]
        log_mean = self.units.blocks[:, LOG_MEAN].reshape(*people.shape[:2], -1, WIDTH, copy=False)
        log_mean -= log_mean.max(axis=2, keepdims=True)
        level = self.rng.standard_gamma(np.maximum(people, 1))
        log_mean += np.log(level / np.exp(log_mean).sum(axis=2, keepdims=True))
        state = self.units, self.population, self.prior, self.sums, self.forest, self.space, self.plan
        run(*state, rounds, everything, new_stream(self.rng), self.rng)

    def _make_plan(self, weight: float) -> None:
        """Take the present state into the typical one, and fit the cycles and the moves to that."""
        self.typical += weight * (self.units.blocks[:, UNPOLLED] + 0.1 - self.typical)
        self.curvature += weight * (self.population.cell_precision.diagonal()[:, None] - self.curvature)
        self.forest.costs[:] = -np.log(self.typical + self.typical**2 / self.curvature).mean(axis=2)
        prior_share = (self.curvature / (self.curvature + self.typical)).mean(axis=(0, 2))
        self.plan = Plan(
            stretched=np.flatnonzero(prior_share > 0.25),
            stretch_every=32 if self.few else 2,
            precision_every=4 if self.few else 1,
        )

    def _review(self, watched: np.ndarray) -> None:
        """After each window, choose the moves. ``watched`` holds the cells' totals, then ``mu``."""
        self.recent[(self.made - 1) % _WINDOW] = watched
        if self.made % _WINDOW:
            return
        jumps, spread = (np.diff(self.recent, axis=0) ** 2).mean(axis=0), self.recent.var(axis=0)
        if self.joint is None:
            if (jumps < spread)[: self.curvature.size].any():
                self.rounds = min(2 * self.rounds, self.most_rounds)
        elif self.made == self.first_joint:
            self.joint = self.joint if (jumps < _CRAWLING * spread).any() else None
        elif self.made > self.first_joint and np.mean(self.joint.accepted[-_WINDOW:]) < _FEWEST_ACCEPTED:
            self.joint, self.rounds = None, self.most_rounds

    def _coefficients(self) -> dict[str, np.ndarray]:
        _, groups, outcomes = self.family.data.shape
        mu, *slope = self.population.coefficients.reshape(-1, groups, outcomes - 1).copy()
        return {"mu": mu, "slope": np.array(slope)} if slope else {"mu": mu}

    def _tables(self) -> np.ndarray:
        return self._read(UNPOLLED) + self._read(POLLED)

    def _read(self, field: int) -> np.ndarray:
        by_unit = unpack(self.units.blocks[:, field], len(self.order))[self.places]
        return by_unit.reshape(self.family.data.shape)

    def _write(self, field: int, values: np.ndarray) -> None:
        self.units.blocks[:, field] = pack(values[self.order].reshape(len(self.order), -1))


def _contrasts(log_means: np.ndarray) -> np.ndarray:
    return log_means[..., :-1] - log_means[..., -1:]


def _like_with_like(people: np.ndarray) -> np.ndarray:
    """An order of the units in which neighbours have the same largest groups, and so suit the same cycles."""
    ranked = np.argsort(-people, axis=1, kind="stable")
    first, second = np.take_along_axis(people, ranked[:, :2], axis=1).T
    return np.lexsort((second / first, ranked[:, 1], ranked[:, 0]))
