"""The joint move: the passage between the chain's state and a trajectory's coordinates, and its tuning."""

import numpy as np

from ei_bayes.numerics.lanes import WIDTH, new_stream, zeros
from ei_bayes.sampling.greiner_quinn.redraw import new_network
from ei_bayes.sampling.greiner_quinn.smooth import ADJOINT, DEVIATION, SLOPE, new_point, new_surface
from ei_bayes.sampling.greiner_quinn.state import LOG_MEAN, Population, Prior, Units
from ei_bayes.sampling.greiner_quinn.trajectory import HOPELESS, Trajectory, travel

# Time is counted so that a standard normal score has a speed of one.
_DURATION = 8.0
_SMALLEST_STEP = 0.02
_ACCEPTED = 0.75
"""The share of trajectories that the surface alone should accept."""
_COEFFICIENT_SPEED, _BARTLETT_SPEED = 4.2, 0.8
"""In standard deviations given the scores. The coefficients have far further to go than that."""
_BALLAST = 25
"""The mass of so many units is added in every direction, as a mostly empty cell is stiff when it fills."""


class JointMove:
    """Moves the population, the logits and the tables together, along Hamiltonian trajectories."""

    def __init__(self, units: Units, prior: Prior, unpolled: np.ndarray, poll: np.ndarray) -> None:
        """``unpolled`` is any (unit, group, outcome) table with the margins of those not in the ``poll``."""
        (size, groups, outcomes), (blocks, terms, _) = poll.shape, units.design.shape
        free, logits = outcomes - 1, groups * (outcomes - 1)
        self.units, self.size, self.surface = units, size, new_surface(units.design, prior, unpolled, poll)
        self.basis = np.kron(self.surface.rotation, np.eye(free))
        point, gradient, momentum, speed = (new_point(blocks, terms, logits) for _ in range(4))
        speed.scores[:, free:] = units.design[:, :1]
        # The variance of the tables' weights grows about as this does, and more candidates bring it down.
        noise = size * (logits - free) ** 1.5 / 3_000
        self.path = Trajectory(
            point=point,
            gradient=gradient,
            momentum=momentum,
            speed=speed,
            root=np.zeros((terms, logits, logits)),
            start=zeros(2, len(point.flat)),
            heights=np.full(2, np.nan),
            shift=zeros(free),
            proposal=zeros(blocks, LOG_MEAN + 1, groups * outcomes),
            network=new_network(groups, outcomes, batches=int(np.clip(np.sqrt(noise) + 0.5, 1, 8))),
        )
        self.coefficient_information = np.tile(size * np.eye(logits), (terms, 1, 1))
        self.bartlett_information = np.full((logits, logits), float(size))
        self.step = 0.15
        self.accepted: list[float] = []
        """The share accepted in each run of the warm-up."""
        self._set_speeds()

    def run(self, population: Population, trajectories: int, tuning: bool, rng: np.random.Generator) -> None:
        """Try some trajectories from where the last ones ended, and learn from them while ``tuning``."""
        step_sizes = self.step * rng.uniform(0.6, 1, trajectories)
        steps = 1 + (_DURATION * rng.uniform(0.5, 1.5, trajectories) / step_sizes).astype(np.int64)
        gains = np.full((trajectories, 2), np.nan)
        travel(self.path, self.surface, self.units.blocks, step_sizes, steps, gains, new_stream(rng), rng)
        self._leave(population)
        if tuning:
            self._learn(gains)

    def enter(self, population: Population) -> None:
        """Take up the chain's state, as is needed after any other move."""
        self.path.heights[:] = np.nan
        point, design, coefficients = self.path.point, self.units.design, population.coefficients
        groups, free = len(self.surface.rotation), len(self.surface.precision)
        log_mean = self.units.blocks[:, LOG_MEAN].reshape(len(design), groups, -1, WIDTH)
        logits = (log_mean[:, :, :-1] - log_mean[:, :, -1:]).reshape(point.scores.shape)
        factor = np.linalg.cholesky(self.basis.T @ population.precision @ self.basis)
        residuals = logits * design[:, :1] - coefficients.T @ design
        point.scores[:, free:] = (self.basis @ factor[:, free:]).T @ residuals
        point.coefficients[:], point.bartlett[:] = coefficients @ self.basis, factor
        np.fill_diagonal(point.bartlett, np.log(factor.diagonal()))

    def _leave(self, population: Population) -> None:
        factor = self.path.point.bartlett.copy()
        np.fill_diagonal(factor, np.exp(factor.diagonal()))
        factor = self.basis @ factor
        population.coefficients[:] = self.path.point.coefficients @ self.basis.T
        population.precision[:] = factor @ factor.T

    def _learn(self, gains: np.ndarray) -> None:
        """Fit the step to the acceptance, and the masses to the squares of the units' slopes."""
        on_surface, exact = np.nan_to_num(np.exp(np.minimum(gains, 0))).mean(axis=0)
        self.accepted.append(exact)
        self.step *= np.exp((on_surface - _ACCEPTED) / np.sqrt(len(self.accepted) + 3))
        self.step = max(self.step, _SMALLEST_STEP)
        if abs(gains[-1, 0]) < HOPELESS:
            fields, weight = np.concatenate(self.surface.fields, axis=2), 2 / (len(self.accepted) + 2)
            slopes = np.concatenate(self.units.design, axis=1)[:, None] * fields[SLOPE]
            self.coefficient_information += weight * (slopes @ slopes.mT - self.coefficient_information)
            squares = fields[DEVIATION] ** 2 @ fields[ADJOINT].T ** 2
            self.bartlett_information += weight * (squares - self.bartlett_information)
            self._set_speeds()

    def _set_speeds(self) -> None:
        prior, logits = self.surface.prior, len(self.basis)
        mass = self.coefficient_information + np.multiply.outer(prior.precision, np.eye(logits))
        mass += np.multiply.outer(_BALLAST * np.linalg.trace(mass) / (logits * self.size), np.eye(logits))
        self.path.root[:] = _COEFFICIENT_SPEED * np.linalg.inv(np.linalg.cholesky(mass)).mT
        mass = self.bartlett_information + prior.psi
        np.fill_diagonal(mass, 2 * prior.nu + self.size)
        self.path.speed.bartlett[:] = np.tril(_BARTLETT_SPEED / np.sqrt(mass))
