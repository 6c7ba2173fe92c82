"""The parts of the joint move. A Metropolis test would hide a wrong gradient, at the cost of speed."""

import itertools

import numpy as np
import pytest
from numba import njit
from scipy import special, stats

from ei_bayes.data.simulation import simulate
from ei_bayes.models._greiner_quinn import greiner_quinn
from ei_bayes.models.family import declaration_of
from ei_bayes.numerics.lanes import WIDTH, new_stream
from ei_bayes.sampling.greiner_quinn import GreinerQuinnChain, redraw, smooth


def warmed_up(data, tune, **options):
    family = declaration_of(greiner_quinn(data, **options)).family
    chain = GreinerQuinnChain(family, np.random.default_rng(0), tune)
    for _ in range(tune):
        chain.advance()
    return chain


@njit
def evaluate(surface, point, gradient):
    for _ in range(3):
        smooth.set_gradient(surface, point, gradient, False)
    return smooth.log_density(surface, point)


def test_the_gradient_is_the_slope_of_the_surface():
    rng = np.random.default_rng(0)
    data = simulate(40, 3, 4, size=25, random_seed=rng).data
    data = data.replace(covariates=data.covariates.assign(x=rng.normal(size=40)))
    group, outcome = data.group_counts[0].argmax(), data.outcome_counts[0].argmax()
    poll = np.zeros((3, 4), dtype=int)
    poll[group, outcome] = 2
    joint = warmed_up(data, 8, exit_poll={data.units[0]: poll}).joint
    point, gradient, speed = joint.path.point, joint.path.gradient, joint.path.speed
    assert (data.outcome_counts == 0).any()
    for part, movable in (
        ("scores", speed.scores > 0),
        ("coefficients", 1),
        ("bartlett", speed.bartlett > 0),
    ):
        values = getattr(point, part)
        step = 1e-5 * rng.normal(size=values.shape) * movable
        evaluate(joint.surface, point, gradient)
        expected = np.sum(getattr(gradient, part) * step)
        values += step
        above = evaluate(joint.surface, point, gradient)
        values -= 2 * step
        assert (above - evaluate(joint.surface, point, gradient)) / 2 == pytest.approx(expected, rel=1e-3)


@njit
def redraws(network, times, with_kept, stream, rng):
    sums, tables = np.empty(times), np.empty((times, network.cells.shape[1]))
    for time in range(times):
        sums[time] = redraw.redraw_table(network, with_kept, stream, rng)
        tables[time] = network.cells[redraw.KEPT] = network.cells[redraw.CHOSEN]
    return sums, tables


@pytest.mark.parametrize(
    ("people", "counts", "batches"),
    [([3, 5, 2], [4, 1, 5], 1), ([0, 6, 4], [3, 0, 7], 2), ([90, 70], [60, 55, 45], 1)],
    ids=["small", "empty margins", "large"],
)
def test_tables_and_their_sum_match_enumeration(people, counts, batches):
    rng, shape = np.random.default_rng(0), (len(people), len(counts))
    logits = rng.normal(size=shape)
    rows = [[t for t in itertools.product(range(n + 1), repeat=shape[1]) if sum(t) == n] for n in people[1:]]
    rest = np.array(list(itertools.product(*rows)))
    tables = np.concatenate([counts - rest.sum(axis=1, keepdims=True), rest], axis=1)
    tables = tables[(tables >= 0).all(axis=(1, 2))]
    terms = (tables * logits - special.gammaln(tables + 1)).sum(axis=(1, 2))
    exact = special.softmax(terms) @ tables.reshape(len(tables), -1)

    network = redraw.new_network(*shape, batches)
    network.margins[:] = people + counts
    network.cells[redraw.LOGIT], network.cells[redraw.MEAN] = logits.ravel(), exact
    sums, _ = redraws(network, 4_000, False, new_stream(rng), rng)
    ratios = np.exp(sums - special.logsumexp(terms)) / (WIDTH * batches)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) + 1e-4
    assert ratios.std() < 0.15
    _, drawn = redraws(network, 4_000, True, new_stream(rng), rng)
    assert (np.abs(drawn.mean(axis=0) - exact) <= 4.5 * stats.sem(drawn) + 1e-9).all()


def test_warm_up_keeps_the_joint_move_only_where_sweeps_are_slow():
    assert warmed_up(simulate(60, 2, 2, segregation=0.8, random_seed=0).data, 80).joint is None
    assert warmed_up(simulate(60, 4, 4, size=5_000, segregation=0.05, random_seed=0).data, 80).joint


def test_most_trajectories_are_accepted_on_a_usual_election():
    joint = warmed_up(simulate(60, 4, 3, random_seed=0).data, 60).joint
    assert np.mean(joint.accepted[20:]) > 0.5
