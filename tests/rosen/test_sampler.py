import numpy as np
import pandas as pd
import pytest
from numba import njit
from scipy import special, stats

import ei_bayes as ei
from ei_bayes.models.family import declaration_of
from ei_bayes.numerics import lanes
from ei_bayes.sampling.rosen import RosenChain, chain, joint
from ei_bayes.sampling.rosen.blocks import to_blocks
from ei_bayes.sampling.rosen.within import log_gamma_draws
from tests.geweke import LIMIT, geweke_z

PEOPLE = np.array([[9, 3, 1], [2, 6, 0], [30, 25, 4], [1, 1, 1]])


def small_family(priors=None, covariate=False):
    counts = np.array([[5, 8, 0], [1, 1, 6], [20, 9, 30], [0, 3, 0]])
    covariates = pd.DataFrame({"z": [-1.0, 0.2, 0.5, 2.0]}) if covariate else None
    data = ei.Margins(PEOPLE, counts, groups="abc", outcomes="xyz", covariates=covariates)
    return declaration_of(ei.models.rosen(data, priors)).family


def joint_distribution_z(family, steps):
    rng = np.random.default_rng(0)
    sampler = RosenChain(family, rng, tune=30)
    for _ in range(30):
        sampler.advance()
    sampler.tuning.boost[:] = np.indices((3, 3)).sum(axis=0) % 2
    data, prior = family.data, family.priors

    def with_counts(values):
        shares = np.einsum("ur,urc->uc", data.group_shares, values["unit_rate"])
        return values, rng.multinomial(data.totals, shares / shares.sum(axis=1, keepdims=True))

    def alpha_of(values):
        return values["alpha"] if "alpha" in values else values["concentration"][:, None] * values["mean"]

    def from_prior():
        if prior["kind"] == "gamma":
            values = {"alpha": rng.gamma(prior["shape"], 1 / prior["rate"], (3, 3))}
        else:
            values = {
                "mean": rng.dirichlet([prior["mean_weight"]] * 3, 3),
                "concentration": rng.gamma(prior["concentration_shape"], 1 / prior["concentration_rate"], 3),
            }
        if family.design.size:
            values["slope"] = rng.normal(0, prior["slope_sd"], (1, 3, 2))
        return with_counts(
            values | {"unit_rate": family.new_rates(values | {"alpha": alpha_of(values)}, rng)}
        )

    def successor(state):
        sampler.set_values(state[0])
        sampler.units.counts[:] = to_blocks(state[1])
        sampler.advance()
        return with_counts(sampler.get_values())

    def statistics(state):
        values, counts = state
        logs, rates = np.log(alpha_of(values)).ravel(), values["unit_rate"]
        slopes = values.get("slope", np.empty(0)).ravel()
        return np.concatenate(
            [logs, logs**2, rates[2].ravel() ** 2, rates[1, :, 0] * counts[1, 0], slopes**2]
        )

    return geweke_z(from_prior, successor, statistics, steps=steps)


@pytest.mark.parametrize(
    ("priors", "covariate"),
    [
        (None, False),
        ({"shape": 2, "rate": 3, "slope_sd": 0.5}, True),
        ({"kind": "mean_concentration", "mean_weight": 2}, False),
    ],
)
@pytest.mark.parametrize("steps", [4_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_joint_distribution(priors, covariate, steps):
    assert joint_distribution_z(small_family(priors, covariate), steps) < LIMIT


def test_joint_distribution_fails_without_the_jacobian(monkeypatch):
    visit = joint.visit
    monkeypatch.setattr(joint, "visit", lambda *arguments: (visit(*arguments)[0], 0.0))
    monkeypatch.setattr(chain, "joint_move", joint.joint_move.py_func)
    monkeypatch.setattr(chain, "_cycle", chain._cycle.py_func)
    assert joint_distribution_z(small_family(), 1_000) > LIMIT


@pytest.fixture
def carried():
    """A function that carries a warmed-up cloud to another eta, with the start's ell and eta."""
    rng = np.random.default_rng(1)
    sampler = RosenChain(small_family(covariate=True), rng, tune=10)
    for _ in range(10):
        sampler.advance()
    sampler.tuning.boost[:] = np.eye(3)
    fixed = sampler.units, sampler.prior, sampler.tuning, sampler.space
    joint.lift(sampler.state, sampler.cloud, sampler.units, sampler.tuning.boost, sampler.stream)

    def carry(ell, start, end):
        cloud, gradient = sampler.cloud._replace(ell=ell.copy()), np.empty_like(start)
        joint.visit(cloud, start, start, gradient, *fixed)
        return cloud.ell, *joint.visit(cloud, start, end, gradient, *fixed), gradient

    return carry, sampler.cloud.ell, sampler.eta


def test_transport_is_reversible_and_its_jacobian_matches_finite_differences(carried):
    carry, ell, eta = carried
    end = eta + np.random.default_rng(2).normal(0, 0.2, eta.shape)
    moved, _, log_jacobian, _ = carry(ell, eta, end)
    np.testing.assert_allclose(carry(moved, end, eta)[0], ell, atol=1e-6)
    columns = []
    for r, c in np.ndindex(3, 3):
        nudge = np.zeros_like(ell)
        nudge[0, r, c] = 1e-3
        columns.append((carry(ell + nudge, eta, end)[0] - carry(ell - nudge, eta, end)[0])[0] / 2e-3)
    matrices = np.array(columns).reshape(9, 9, -1).transpose(2, 0, 1)[: len(PEOPLE)]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(matrices)[1].sum(), abs=1e-3)


def test_gradient_matches_finite_differences(carried):
    carry, ell, eta = carried
    gradient = carry(ell, eta, eta)[3]
    for index in np.ndindex(eta.shape):
        nudge = np.zeros_like(eta)
        nudge[index] = 1e-3
        slope = (sum(carry(ell, eta, eta + nudge)[1:3]) - sum(carry(ell, eta, eta - nudge)[1:3])) / 2e-3
        assert gradient[index] == pytest.approx(slope, abs=2e-3)


@njit
def draw_logs(values, stream):
    values = lanes.as_lanes(values)
    for block in range(len(values)):
        values[block] = log_gamma_draws(values[block], stream)


def test_gamma_draws_have_their_distribution_in_every_lane():
    shapes = np.geomspace(1e-3, 1e9, lanes.WIDTH)
    logs = np.tile(shapes, (20_000, 1))
    draw_logs(logs, lanes.new_stream(np.random.default_rng(5)))
    for shape, draws in zip(shapes, logs.T, strict=True):
        assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > 1e-4


def test_posterior_matches_importance_sampling_from_the_prior():
    data = ei.Margins([[6, 2], [1, 7], [3, 3]], [[7, 1], [2, 6], [3, 3]], groups="ab", outcomes="xy")
    rng = np.random.default_rng(3)
    alpha = rng.gamma(4, 1 / 2, (400_000, 1, 2, 2))
    first = rng.beta(alpha[..., 0], alpha[..., 1], (400_000, 3, 2))
    share = (first * data.group_shares).sum(axis=2)
    weights = special.softmax(
        np.log(share) @ data.outcome_counts[:, 0] + np.log1p(-share) @ data.outcome_counts[:, 1]
    )
    expected = weights @ ((first * data.group_counts).sum(axis=1) / data.group_counts.sum(axis=0))
    table = ei.summary(ei.fit(data, "rosen", draws=1500, random_seed=1, progressbar=False)).xs("x", level=1)
    error = table["sd"] * np.sqrt(1 / table["ess_bulk"] + weights @ weights)
    assert (np.abs(table["mean"] - expected) < 4 * error).all()


def test_agrees_with_nuts():
    data = ei.simulate(8, 2, 3, size=25, random_seed=4).data
    own, nuts = (
        ei.summary(ei.fit(data, "rosen", sampler=sampler, draws=2000, random_seed=1, progressbar=False))
        for sampler in ("own", "nuts")
    )
    error = np.sqrt(own["sd"] ** 2 / own["ess_bulk"] + nuts["sd"] ** 2 / nuts["ess_bulk"])
    assert (np.abs(own["mean"] - nuts["mean"]) < 4 * error).all()
    np.testing.assert_allclose(own["sd"], nuts["sd"], rtol=0.1)
