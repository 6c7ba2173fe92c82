"""King's sampler, against the prior, PyMC's density, quadrature and NUTS."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numba import njit
from scipy import stats

import ei_bayes as ei
from ei_bayes.models.family import declaration_of, each_draw
from ei_bayes.models.king_line import lines_of
from ei_bayes.models.king_plane import planes_of, with_cubes
from ei_bayes.models.king_walk import empty_route, in_order, plan
from ei_bayes.models.truncated import draw_in_cube, factorise
from ei_bayes.numerics import lanes
from ei_bayes.sampling import king_density, king_steps
from ei_bayes.sampling.king import KingChain
from ei_bayes.sampling.king_density import log_likelihood, log_prior
from ei_bayes.sampling.king_units import UnitRates, slice_on_plane
from tests.geweke import LIMIT, geweke_z

PEOPLE = np.array([[2.0, 9, 4], [0, 3, 30], [40, 1, 0]])
COVARIATE = pd.DataFrame({"z": [0.0, 1.0, 3.0]})
# Narrower than the defaults, so that rejection gives the test its exact draws of the rates.
PRIORS = {"location_tail_variance": 0.01, "scale_sd": 0.3, "slope_sd": 0.03}
QUIET = {"random_seed": 1, "progressbar": False}


def small_model(groups, covariates=None, votes=(1, 2, 20), priors=None):
    people = PEOPLE[:, :groups]
    counts = np.column_stack([votes, people.sum(axis=1) - votes])
    data = ei.Margins(people, counts, groups=range(groups), outcomes="yn", covariates=covariates)
    return ei.models.king(data, priors)


def joint_z(groups, covariates, steps):
    rng, model = np.random.default_rng(0), small_model(groups, covariates, priors=PRIORS)
    family, people = declaration_of(model).family, PEOPLE[:, :groups]
    names = [rv.name for rv in model.unobserved_RVs if rv.name != "position"]
    stock = pm.draw([model[name] for name in names], 2 * steps, random_seed=1, mode="FAST_COMPILE")
    priors = each_draw(dict(zip(names, stock, strict=True)))
    chain = KingChain(family, rng, tune=0)
    chain.time[:] = 0.6
    _, lines, planes = chain.target
    if planes is not None:
        planes.tilt[0, :6] = [0.3, -0.3, 0.3, 1.0, 1.0, 1.0]  # an error for the second test to take out

    def with_data(draw):
        (means,), (covariance,) = family.normals(draw)
        return draw, draw_in_cube(means, covariance, rng)

    def successor(state):
        draw, rates = state
        exact = (rates * people).sum(axis=1)
        votes = family.votes[0] = np.rint(exact)
        if planes is None:
            lines[0] = lines_of(people, np.where(votes % people.sum(axis=1), exact, votes), family.design)
            chain.set_values(draw)
        else:
            planes.blocks[0] = with_cubes(people, votes, family.design)
            chain.units.planes[0] = planes_of(people, votes, family.design)
            chain.set_values(draw | {"position": np.full((1, 3, 3), 0.5)})
            chain.units.set(rates[None])
        draw = chain.advance()
        # Half the time the chain's own rates go on, so that they are tested too.
        return (draw, chain.units.get()[0]) if planes and rng.random() < 0.5 else with_data(draw)

    def statistics(state):
        draw, rates = state
        values = np.concatenate([*(draw[name].ravel() for name in names), rates.ravel()])
        return np.concatenate([values, values**2, ((rates - draw["location"]) ** 2).ravel()])

    return geweke_z(lambda: with_data(next(priors)), successor, statistics, steps=steps, batches=200)


@pytest.mark.parametrize("steps", [4000, pytest.param(60_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("covariates", [None, COVARIATE], ids=["plain", "covariate"])
@pytest.mark.parametrize("groups", [2, 3])
def test_joint_distribution(groups, covariates, steps):
    assert joint_z(groups, covariates, steps) < LIMIT


@pytest.fixture
def interpreted(monkeypatch):
    """Runs the moves as Python, so that a test can replace what they call."""
    monkeypatch.setattr("ei_bayes.sampling.king.move", king_steps.move.py_func)
    for name in ("_hamiltonian", "_jump", "log_prior"):
        monkeypatch.setattr(king_steps, name, getattr(king_steps, name).py_func)


def test_joint_distribution_test_fails_without_the_jacobian(interpreted, monkeypatch):
    def scales_only(theta, covariance, gradient, by_covariance):
        gradient[2:4] += 1
        return theta[2:4].sum()

    monkeypatch.setattr(king_density, "log_jacobian", scales_only)
    assert joint_z(2, None, 10_000) > LIMIT


def test_joint_distribution_test_fails_without_the_hastings_ratio(interpreted, monkeypatch):
    monkeypatch.setattr(king_steps, "_log_mixture", lambda *_: 0.0)
    assert joint_z(2, None, 2000) > LIMIT


def test_joint_distribution_test_fails_without_the_second_test(monkeypatch):
    follow = UnitRates.follow
    monkeypatch.setattr(UnitRates, "follow", lambda *arguments: follow(*arguments[:-1], -np.inf))
    assert joint_z(3, None, 4000) > LIMIT


def test_the_two_group_density_is_that_of_the_model():
    model, rng = small_model(2, COVARIATE, votes=(0, 2, 20)), np.random.default_rng(0)
    chain, logp = KingChain(declaration_of(model).family, rng, 0), model.compile_logp(mode="FAST_COMPILE")
    gaps = []
    for theta in rng.normal(-0.5, 0.7, (5, 7)):
        point = {
            "location_centred__": theta[None, :2],
            "scale_log__": theta[None, 2:4],
            "fisher_z": theta[4:5],
        }
        own = log_prior(theta, chain.target[0])[0] + log_likelihood(theta, 2, *chain.target[1:], 0)[0]
        gaps.append(logp(point | {"slope": theta[5:].reshape(1, 2, 1)}) - own)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize("groups", [2, 3, 4])
def test_the_gradients_match_differences(groups):
    rng, data = np.random.default_rng(0), ei.simulate(40, groups, 2, random_seed=0).data
    data = data.replace(covariates=pd.DataFrame({"z": rng.normal(size=40)}))
    chain = KingChain(declaration_of(ei.models.king(data)).family, rng, 0)
    prior, *blocks = chain.target
    theta = chain.state.theta[0] + rng.normal(0, 0.02, len(chain.state.theta[0]))
    # Expectation propagation is stopped early, so the planes' gradient is a little off.
    for density, error in [
        (lambda x: log_prior(x, prior), 1e-6),
        (lambda x: log_likelihood(x, groups, *blocks, 0), 1e-6 if groups == 2 else 0.02),
    ]:
        differences = [
            (density(theta + h)[0] - density(theta - h)[0]) / 2e-6 for h in 1e-6 * np.eye(len(theta))
        ]
        assert np.linalg.norm(density(theta)[1] - differences) < error * np.linalg.norm(differences)


@pytest.mark.parametrize("groups", [2, 3])
def test_no_wild_point_passes_for_a_likely_one(groups):
    """A jump could land on one, and the chain would never leave it."""
    rng, data = np.random.default_rng(0), ei.simulate(30, groups, 2, random_seed=0).data
    chain = KingChain(declaration_of(ei.models.king(data)).family, rng, 0)
    (prior, *blocks), (mode,) = chain.target, chain.state.theta
    points = mode + rng.normal(0, rng.choice([0.3, 3, 12], (100_000, len(mode))))
    logp = [log_prior(theta, prior)[0] for theta in points]
    logp = [
        p + log_likelihood(x, groups, *blocks, 0)[0] for p, x in zip(logp, points, strict=True) if p > -1000
    ]
    assert np.nanmax(logp) < log_prior(mode, prior)[0] + chain.state.likelihood[0] + 10


@njit
def slice_steps(parameters, factor, precision, units, route, rates, stream):
    for b in range(len(rates)):
        plan(parameters, precision, units.planes[b], units.order[b], route)
        for _ in range(100):
            fields, block = lanes.as_lanes(units.planes)[b], lanes.as_lanes(rates)[b]
            slice_on_plane(factor, precision, fields, route, block, stream)


@pytest.mark.parametrize("mean", [(0.3, 0.6, 0.5), (-0.9, 0.6, 1.2)])
def test_the_slice_step_alone_finds_the_distribution_on_the_plane(mean):
    count, people = 4000, np.array([20.0, 30.0, 50.0])
    covariance = (0.4 + 0.6 * np.eye(3)) * np.outer([0.2, 0.3, 0.25], [0.2, 0.3, 0.25])
    design, blocks = np.empty((count, 0)), lanes.pack(np.full((count, 3), 0.55))
    units = in_order(planes_of(np.tile(people, (count, 1)), np.full(count, 55), design), design, np.ones(3))
    parameters, stream = (
        (np.array(mean), np.empty((3, 0)), covariance),
        lanes.new_stream(np.random.default_rng(0)),
    )
    slice_steps(parameters, *factorise(covariance)[:2], units, empty_route(3), blocks, stream)
    rates = lanes.unpack(blocks, count)
    grid = np.stack(np.meshgrid(*[(np.arange(600) + 0.5) / 600] * 2), axis=-1).reshape(-1, 2)
    grid = np.column_stack([grid, (55 - grid @ people[:2]) / 50])
    weights = stats.multivariate_normal(mean, covariance).pdf(grid) * (abs(grid[:, 2] - 0.5) <= 0.5)
    assert rates @ people == pytest.approx(55)
    for power in (1, 2):
        exact = np.average(grid**power, axis=0, weights=weights)
        assert (abs((rates**power).mean(axis=0) - exact) < 4 * stats.sem(rates**power)).all()


@pytest.mark.parametrize("groups", [2, 3])
def test_values_survive_a_round_trip(groups):
    family = declaration_of(small_model(groups, COVARIATE, votes=(0, 2, 41))).family
    first, second = (KingChain(family, np.random.default_rng(seed), tune=5) for seed in (0, 1))
    first.advance()
    second.set_values(first.get_values())
    assert second.state.theta == pytest.approx(first.state.theta, abs=1e-6)
    if groups > 2:
        assert second.units.get() == pytest.approx(first.units.get(), abs=1e-9)


def test_the_jumps_density_holds_for_hundreds_of_parameters():
    rng, size, weights, scales = np.random.default_rng(0), 400, np.array([0.7, 0.3]), np.array([1.0, 1.02])
    centres, roots = rng.normal(0, 0.1, (2, size)), scales[:, None, None] * np.eye(size)
    parts = weights, centres, roots, np.linalg.inv(roots), np.log(weights) - size * np.log(scales)
    modes, points = king_steps.Modes(*(part[None] for part in parts)), rng.normal(size=(2, size))
    each = [stats.multivariate_t(c, r @ r, df=5).logpdf(points) for c, r in zip(centres, roots, strict=True)]
    expected = np.logaddexp(*(np.log(weights)[:, None] + each))
    found = [king_steps._log_mixture(modes, 0, point) for point in points]
    assert np.diff(found) == pytest.approx(np.diff(expected))


@pytest.mark.parametrize("groups", [2, 3])
def test_chains_start_apart(groups):
    family = declaration_of(small_model(groups)).family
    starts = [KingChain(family, np.random.default_rng(seed), 0).state.theta for seed in range(6)]
    assert len(np.unique(starts)) == np.size(starts)


def test_two_modes_that_mirror_each_other_get_equal_shares():
    """The spread of the outcome belongs to one group or to the other, and the data cannot say which."""
    rng = np.random.default_rng(0)
    first = rng.integers(495, 500, 150)
    votes = np.rint(20 * rng.standard_gamma(1, 150) + 100)
    people = np.column_stack([np.r_[first, 1000 - first], np.r_[1000 - first, first]])
    counts = np.column_stack([np.r_[votes, votes], 1000 - np.r_[votes, votes]])
    fit = ei.fit(ei.Margins(people, counts, groups="ab", outcomes="yn"), "king", **QUIET)
    ratio = np.log(fit["posterior"]["scale"].values[:, :, 0]) @ [1, -1]
    assert (ratio > 0).mean(axis=1) == pytest.approx(0.5, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("units", "groups"), [(30, 2), (8, 3)])
def test_the_chain_agrees_with_nuts(units, groups):
    data = ei.simulate(units, groups, 2, size=30, concentration=8, random_seed=0).data
    own = ei.summary(ei.fit(data, "king", draws=4000, **QUIET))
    nuts = ei.summary(ei.fit(data, "king", draws=4000, nuts={"target_accept": 0.97}, **QUIET))
    error = np.hypot(*(table["sd"] / np.sqrt(table["ess_bulk"]) for table in (own, nuts)))
    assert (abs(own["mean"] - nuts["mean"]) < 4 * error).all()
    assert own["sd"].to_numpy() == pytest.approx(nuts["sd"].to_numpy(), rel=0.1)
