"""The no-U-turn sampler (Hoffman and Gelman 2014), with multinomial sampling (Betancourt 2017).

nutpie would compile the model in every process and for every table shape, which takes far longer than a usual
fit. These kernels are cached on disk, and use a metric that suits regions.
"""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ei_bayes.models.family import Draw, Family
from ei_bayes.numerics.jit import reordered
from ei_bayes.sampling.calibrated.density import Target, log_density, pack, target_of, unpack
from ei_bayes.sampling.calibrated.metric import Metric, laplace, pull, push
from ei_bayes.sampling.chain import Chain

if TYPE_CHECKING:
    from ei_bayes.models._calibrated import Calibrated

_MAX_DEPTH = 9
_TARGET_ACCEPT = 0.85
_DIVERGENCE = 1000.0


@reordered
def _turned(first: np.ndarray, last: np.ndarray, total: np.ndarray) -> bool:
    """Whether a stretch with these end momenta and this sum of momenta has begun to double back."""
    from_first, from_last = 0.0, 0.0
    for k in range(len(total)):
        span = total[k] - (first[k] + last[k]) / 2
        from_first, from_last = from_first + span * first[k], from_last + span * last[k]
    return from_first <= 0 or from_last <= 0


@reordered
def _transition(
    target: Target,
    metric: Metric,
    origin: np.ndarray,
    state: np.ndarray,
    logp: float,
    step: float,
    rng: np.random.Generator,
) -> tuple[float, float, int, int, float, bool]:
    """Replace ``state``, which holds a standard position and its gradient, by the next.

    Returns the log density, the energy, the tree's depth, the steps taken, their mean acceptance, and whether
    one diverged.
    """
    size = state.shape[1]
    momentum = rng.standard_normal((size,))
    start = energy = (momentum * momentum).sum() / 2 - logp
    ends, end_momenta = np.empty((2, 2, size)), np.empty((2, size))
    for side in range(2):
        for k in range(size):
            ends[side, 0, k], ends[side, 1, k], end_momenta[side, k] = state[0, k], state[1, k], momentum[k]
    total, weight, steps, accepted = momentum, 1.0, 0, 0.0
    # For each level of the growing subtree: the momentum at its first leaf, and the sum of those before it.
    firsts, sums_before = np.empty((_MAX_DEPTH, size)), np.empty((_MAX_DEPTH, size))

    for depth in range(_MAX_DEPTH):
        side = 1 if rng.random() < 0.5 else 0
        signed, end, momentum = step if side else -step, ends[side], end_momenta[side]
        new_total, new_weight, chosen, chosen_logp, chosen_energy = np.zeros(size), 0.0, state, logp, energy
        for leaf in range(2**depth):
            for k in range(size):
                momentum[k] += signed / 2 * end[1, k]
                end[0, k] += signed * momentum[k]
            leaf_logp, gradient = log_density(target, origin + push(metric, end[0]))
            gradient, leaf_energy = pull(metric, gradient), -leaf_logp
            for k in range(size):
                end[1, k] = gradient[k]
                momentum[k] += signed / 2 * gradient[k]
                leaf_energy += momentum[k] * momentum[k] / 2
            steps += 1
            if not leaf_energy - start < _DIVERGENCE:
                return logp, energy, depth, steps, accepted / steps, True
            leaf_weight = math.exp(min(start - leaf_energy, 600.0))
            accepted, new_weight = accepted + min(leaf_weight, 1.0), new_weight + leaf_weight
            if rng.random() * new_weight < leaf_weight:
                chosen, chosen_logp, chosen_energy = end.copy(), leaf_logp, leaf_energy
            for level in range(1, depth + 1):
                if leaf % 2**level == 0:
                    for k in range(size):
                        firsts[level, k], sums_before[level, k] = momentum[k], new_total[k]
            new_total += momentum
            for level in range(1, depth + 1):
                if (leaf + 1) % 2**level == 0 and _turned(
                    firsts[level], momentum, new_total - sums_before[level]
                ):
                    return logp, energy, depth, steps, accepted / steps, False
        if rng.random() * weight < new_weight:
            logp, energy = chosen_logp, chosen_energy
            for k in range(size):
                state[0, k], state[1, k] = chosen[0, k], chosen[1, k]
        weight += new_weight
        total += new_total
        if _turned(end_momenta[0], end_momenta[1], total):
            break
    return logp, energy, depth + 1, steps, accepted / steps, False


class CalibratedChain(Chain):
    """NUTS in the coordinates of the Laplace approximation, with adapted scales and step size."""

    name = "nuts (built in)"
    default_tune = 150
    stats = ("lp", "energy", "tree_depth", "n_steps", "acceptance_rate", "diverging", "step_size")

    def __init__(self, family: Family, rng: np.random.Generator, tune: int) -> None:
        super().__init__(family, rng, tune)
        self.target = target_of(cast("Calibrated", family))
        # The chains of one fit share the search for the mode.
        if "laplace" not in vars(family):
            vars(family)["laplace"] = laplace(self.target)
        mode, self.metric = vars(family)["laplace"]
        self.step, self.seen = 0.4, 0
        self.window: list[np.ndarray] = []
        self._move_to(mode + push(self.metric, rng.standard_normal(len(mode))))

    def _move_to(self, point: np.ndarray) -> None:
        self.logp, gradient = log_density(self.target, point)
        self.origin, self.state = point, np.array([np.zeros(len(point)), pull(self.metric, gradient)])

    @property
    def point(self) -> np.ndarray:
        """The unconstrained vector."""
        return self.origin + push(self.metric, self.state[0])

    def advance(self) -> dict[str, np.ndarray]:
        step = self.step * self.rng.uniform(0.85, 1.15)
        found = _transition(self.target, self.metric, self.origin, self.state, self.logp, step, self.rng)
        stats: dict[str, Any] = dict(zip(self.stats, (*found, step), strict=True))
        self.logp, self.seen = stats["lp"], self.seen + 1
        if self.seen <= self.tune:
            self._adapt(stats["acceptance_rate"])
            return {}
        values = unpack(self.target, self.point)
        return values | self.family.complete(values, self.rng) | stats

    def _adapt(self, acceptance: float) -> None:
        """Steer the step size, and twice rescale each coordinate so that it and its gradient vary alike."""
        marks = [int(share * self.tune) for share in (0.1, 0.35, 0.7)]
        since = self.seen - max(mark for mark in (0, *marks) if mark < self.seen)
        self.step *= math.exp((acceptance - _TARGET_ACCEPT) * 3 / (since + 2))
        if marks[0] < self.seen <= marks[-1]:
            self.window.append(self.state.copy())
        if self.seen in marks[1:] and len(self.window) >= 10:
            position, gradient = np.var(self.window, axis=0) + 1e-3
            point, self.window = self.point, []
            self.metric = self.metric._replace(scale=self.metric.scale * (position / gradient) ** 0.25)
            self._move_to(point)

    def get_values(self) -> dict[str, np.ndarray]:
        values, allowed, alpha = unpack(self.target, self.point), self.target.allowed, self.target.alpha
        if not allowed.all():
            # The declared Dirichlet also has the empty cells, whose weights are independent of all else.
            weights = self.rng.gamma(np.broadcast_to(alpha, allowed.shape)) + 1e-300
            kept = weights.sum(axis=1, keepdims=True, where=allowed) * values["across_rate"]
            values["across_rate"] = np.where(allowed, kept, weights) / weights.sum(axis=1, keepdims=True)
        return values

    def set_values(self, values: Draw) -> None:
        self._move_to(pack(self.target, values, self.rng))
