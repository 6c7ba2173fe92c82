"""One chain on the Rosen posterior: its state, its warm-up, and the cycle of its three moves."""

import math

import numpy as np

from ei_bayes.models.family import Draw, Family
from ei_bayes.numerics.jit import kernel
from ei_bayes.numerics.lanes import new_stream, pack, unpack, zeros
from ei_bayes.sampling.chain import Chain
from ei_bayes.sampling.rosen.blocks import Space, State, Units, arrange, new_space, refresh_alpha
from ei_bayes.sampling.rosen.joint import Cloud, Prior, Tuning, joint_move, lift, visit
from ei_bayes.sampling.rosen.within import across_planes, along_planes

_MAX_HYPERPARAMETERS = 2_000  # the mass matrix is dense
_CYCLES_PER_DRAW = 3
_TRAJECTORY_LENGTH = 3.0
_MAX_STEPS = 12
_TARGET_ACCEPTANCE = 0.8
_BOOST_BELOW = 0.2  # a cell is boosted if it makes less than this share of the variance of its outcome


@kernel
def _cycle(
    state: State,
    cloud: Cloud,
    units: Units,
    prior: Prior,
    tuning: Tuning,
    space: Space,
    stream: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """The moves from one draw to the next. Returns the joint move's mean acceptance rate."""
    across_planes(state, units, space, stream, rng)
    acceptance = 0.0
    for _ in range(_CYCLES_PER_DRAW):
        along_planes(state, units, space, stream, rng)
        acceptance += joint_move(state, cloud, units, prior, tuning, space, stream, rng)
    return acceptance / _CYCLES_PER_DRAW


def _prior(given: dict, outcomes: int) -> Prior:
    if given["kind"] == "gamma":
        return Prior(given["shape"], outcomes * given["shape"], given["rate"], given["slope_sd"])
    return Prior(
        given["mean_weight"], given["concentration_shape"], given["concentration_rate"], given["slope_sd"]
    )


class RosenChain(Chain):
    """An exact sampler of :func:`ei_bayes.models.rosen`."""

    default_tune = 100
    stats = ("acceptance_rate", "step_size")

    @classmethod
    def covers(cls, family: Family) -> bool:
        _, groups, outcomes = family.data.shape
        return (1 + family.design.shape[1]) * groups * outcomes <= _MAX_HYPERPARAMETERS

    def __init__(self, family: Family, rng: np.random.Generator, tune: int) -> None:
        super().__init__(family, rng, tune)
        data = family.data
        _, groups, outcomes = data.shape
        self.prior, self.units = _prior(family.priors, outcomes), arrange(data, family.design)
        self.space, self.stream = new_space(groups, outcomes), new_stream(rng)
        self.eta = np.zeros((1 + family.design.shape[1], groups, outcomes))
        self.eta[0] = rng.uniform(0, 1.5, (groups, outcomes))
        self.free = np.ones(self.eta.shape, dtype=bool)
        self.free[1:, :, -1] = False
        start = (data.outcome_counts + 0.5) / (data.totals[:, None] + 0.5 * outcomes)
        logs = pack(np.broadcast_to(np.log(start)[:, None, :], data.shape))
        self.state = State(logs, self.eta, zeros(len(self.units.patterns), groups, outcomes))
        refresh_alpha(self.state, self.units)
        blocks = len(logs)
        ell, depth, rates, score = zeros(4, blocks, groups, outcomes)
        self.cloud = Cloud(ell, depth, rates, zeros(blocks, outcomes), score)

        # Softness is the sampling variance of an outcome share. Its floor keeps the tilt well defined.
        people = np.minimum(data.totals, 1e5)[:, None]
        softness = pack((people * data.outcome_shares + 0.5) / people**2)
        self.tuning = Tuning(
            zeros(blocks, groups), softness, np.zeros((groups, outcomes)), np.empty((0, 0)), 0.5, 1
        )
        self.typical_alpha = np.zeros((groups, outcomes))
        self.information = np.zeros((self.free.sum(), self.free.sum()))
        self.done = 0

    def advance(self) -> dict[str, np.ndarray]:
        if self.done < max(1, self.tune):
            # Running means that forget the start of warm-up.
            freshness = 1.0 if self.done < 3 else max(0.04, 4 / (self.done + 2))
            self._adapt_tilt(freshness)
            self._adapt_basis(freshness)
        acceptance = _cycle(
            self.state, self.cloud, self.units, self.prior, self.tuning, self.space, self.stream, self.rng
        )
        if self.done < self.tune:
            gain = 0.1 + 0.9 * max(0.0, 1 - 1.5 * self.done / self.tune)
            step_size = min(1.2, self.tuning.step_size * math.exp(gain * (acceptance - _TARGET_ACCEPTANCE)))
            self.tuning = self.tuning._replace(step_size=step_size)
        self.tuning = self.tuning._replace(
            steps=min(_MAX_STEPS, round(_TRAJECTORY_LENGTH / self.tuning.step_size))
        )
        self.done += 1
        stats = {"acceptance_rate": np.array(acceptance), "step_size": np.array(self.tuning.step_size)}
        return {"unit_rate": self._unit_rates(), **self._hyperparameters(), **stats}

    def _adapt_tilt(self, freshness: float) -> None:
        """Let each group take a tilt as its prior would if it were normal, and boost the cells left loose."""
        units, tuning, alpha = self.units, self.tuning, self.typical_alpha
        alpha += freshness * (np.exp(self.eta[0]) - alpha)
        tuning.weights[:] = units.design[:, :1] * units.shares / (1 + alpha.sum(axis=1)[:, None])
        if self.done <= self.tune // 2:
            squares = self._by_unit(tuning.weights) ** 2
            variance = squares @ alpha + self._by_unit(tuning.softness)
            share = np.minimum(1, squares[:, :, None] * (1 + alpha) / variance[:, None])
            tuning.boost[:] = share.mean(axis=0) < _BOOST_BELOW

    def _adapt_basis(self, freshness: float) -> None:
        """Whiten by the Fisher information that the joint move meets: about the prior's, plus the units'."""
        lift(self.state, self.cloud, self.units, self.tuning.boost, self.stream)
        visit(
            self.cloud, self.eta, self.eta, self.eta.copy(), self.units, self.prior, self.tuning, self.space
        )
        by_term = self.units.design[:, :, None, None] * self.cloud.score[:, None]
        score = self._by_unit(by_term)[:, self.free]
        curvature = np.full(self.eta.shape, self.prior.slope_sd**-2)
        alpha = np.exp(self.eta[0])
        excess = self.prior.shape - self.prior.weight * alpha.shape[1]
        mean = alpha / alpha.sum(axis=1, keepdims=True)
        curvature[0] = 0.25 + self.prior.rate * alpha + max(0.0, -excess) * mean * (1 - mean)
        self.information += freshness * (score.T @ score + np.diag(curvature[self.free]) - self.information)
        basis = np.zeros((self.eta.size, len(self.information)))
        basis[self.free.ravel()] = np.linalg.inv(np.linalg.cholesky(self.information)).T
        self.tuning = self.tuning._replace(basis=basis)

    def _by_unit(self, blocks: np.ndarray) -> np.ndarray:
        return unpack(blocks, len(self.family.data.units))

    def _unit_rates(self) -> np.ndarray:
        return np.exp(np.maximum(self._by_unit(self.state.logs), -700))

    def _hyperparameters(self) -> dict[str, np.ndarray]:
        alpha = np.exp(self.eta[0])
        values = {"alpha": alpha}
        if self.family.priors["kind"] == "mean_concentration":
            values |= {"mean": alpha / alpha.sum(axis=1, keepdims=True), "concentration": alpha.sum(axis=1)}
        return values if len(self.eta) == 1 else values | {"slope": self.eta[1:, :, :-1].copy()}

    def get_values(self) -> dict[str, np.ndarray]:
        values = self._hyperparameters() | {"unit_rate": self._unit_rates()}
        return {name: value for name, value in values.items() if name != "alpha" or "mean" not in values}

    def set_values(self, values: Draw) -> None:
        alpha = values["concentration"][:, None] * values["mean"] if "mean" in values else values["alpha"]
        self.eta[0] = np.log(alpha)
        if "slope" in values:
            self.eta[1:, :, :-1] = values["slope"]
        self.state.logs[:] = pack(np.log(np.maximum(values["unit_rate"], np.finfo(float).tiny)))
        refresh_alpha(self.state, self.units)
