import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ei_bayes as ei
from ei_bayes.data.simulation import simulate
from ei_bayes.models.family import declaration_of
from ei_bayes.sampling.calibrated import CalibratedChain
from ei_bayes.sampling.calibrated.density import log_density, pack, target_of, unpack
from ei_bayes.sampling.calibrated.metric import laplace, pull, push
from tests.geweke import LIMIT, geweke_z

FLAT = {"weight": 1.0, "share_weight": 0.0, "dispersion": 0.01, "dispersion_spread": 0.7}
POLL = {"group_1": {"outcome_1": 30, "outcome_2": 10}}


def everything(**options):
    """A model with covariates, regions and a zero."""
    election = simulate(24, 2, 3, rates=[[0.6, 0.4, 0], [0.2, 0.3, 0.5]], regions=3, size=200, random_seed=1)
    data = election.data.replace(covariates=pd.DataFrame({"z": np.random.default_rng(0).normal(size=24)}))
    return ei.models.calibrated(data, zeros=[("group_1", "outcome_3")], **options)


def near_the_mode(target, rng):
    mode, metric = laplace(target)
    return mode + push(metric, rng.normal(size=len(mode)))


def jacobian(function, point, step=1e-6):
    return np.array([function(point + e) - function(point - e) for e in step * np.eye(len(point))]) / (
        2 * step
    )


@pytest.mark.parametrize(
    "options", [{}, {"poll": POLL, "loyalty": {"group_2": "outcome_3"}}], ids=["plain", "poll"]
)
def test_the_kernel_is_the_declared_models_density(options):
    model, rng = everything(**options), np.random.default_rng(0)
    target = target_of(declaration_of(model).family)
    declared = model.compile_logp(jacobian=False, mode="FAST_COMPILE")

    def free(point):
        """What the rates leave free: each group's mean score, and the empty cell's score."""
        return [point[:2].mean(), point[2], point[3:6].mean()]

    def coordinates(point):
        values = unpack(target, point)
        rates = values.pop("across_rate")
        return np.concatenate([rates[0, :1], rates[1, :2], free(point), *map(np.ravel, values.values())])

    gaps = []
    for point in (near_the_mode(target, rng) for _ in range(3)):
        values, start = unpack(target, point), {}
        # The declared model ignores the weight of the empty cell.
        values["across_rate"][0] = values["across_rate"][0] / 2 + [0, 0, 0.5]
        for rv in model.free_RVs:
            transform, value = model.rvs_to_transforms[rv], values[rv.name]
            start[model.rvs_to_values[rv].name] = (
                transform.forward(value).eval(mode="FAST_COMPILE") if transform else value
            )
        volume = np.linalg.slogdet(jacobian(coordinates, point))[1]
        means = stats.norm.logpdf(free(point)).sum()
        value, gradient = log_density(target, point)
        gaps.append(value - declared(start) - volume - means)
        np.testing.assert_allclose(
            gradient, jacobian(lambda x: log_density(target, x)[0], point, 1e-4), atol=0.02, rtol=1e-3
        )
    assert np.ptp(gaps) < 1e-4


def test_packing_undoes_unpacking():
    target, rng = target_of(declaration_of(everything(poll=POLL)).family), np.random.default_rng(0)
    values = unpack(target, near_the_mode(target, rng))
    for name, value in unpack(target, pack(target, values, rng)).items():
        np.testing.assert_allclose(value, values[name])


def test_the_metric_whitens_the_curvature_at_the_mode():
    target = target_of(
        declaration_of(ei.models.calibrated(simulate(200, regions=4, random_seed=2).data)).family
    )
    mode, metric = laplace(target)
    identity = np.eye(len(mode))
    forward = np.array([push(metric, row) for row in identity])
    np.testing.assert_allclose(np.array([pull(metric, row) for row in identity]), forward.T, atol=1e-12)
    hessian = -jacobian(lambda z: pull(metric, log_density(target, mode + push(metric, z))[1]), 0 * mode)
    free = np.delete(np.arange(len(mode)), [5, 6])  # The region scales are held fixed.
    np.testing.assert_allclose(hessian[np.ix_(free, free)], identity[np.ix_(free, free)], atol=0.02)


@pytest.mark.parametrize(("extra_weight", "passes"), [(0, True), (1, False)], ids=["exact", "wrong Jacobian"])
def test_the_chain_keeps_the_joint_distribution(extra_weight, passes):
    rng, data = np.random.default_rng(3), simulate(4, 2, 3, size=8, random_seed=0).data
    family = declaration_of(ei.models.calibrated(data, FLAT, "none")).family
    chain = CalibratedChain(family, rng, tune=0)
    chain.target, chain.step = chain.target._replace(alpha=chain.target.alpha + extra_weight), 0.25

    def from_prior():
        values = {"across_rate": rng.dirichlet(np.ones(3), 2), "dispersion": rng.lognormal(np.log(0.01), 0.7)}
        return values, family.new_counts(values, rng)

    def successor(state):
        chain.target.outcome_counts[:] = state[1]
        chain.set_values(state[0])
        values = chain.advance()
        return chain.get_values(), family.new_counts(values, rng)

    def statistics(state):
        rates, log_dispersion = state[0]["across_rate"].ravel(), np.log(state[0]["dispersion"])
        return np.r_[rates, rates**2, log_dispersion, log_dispersion**2, rates[:3] * state[1][0]]

    assert (geweke_z(from_prior, successor, statistics, steps=4000) < LIMIT) == passes


@pytest.mark.slow
def test_simulation_based_calibration_without_bias():
    """People vote by Dirichlet-multinomials, which the likelihood and the tables only approximate."""
    rng, ranks = np.random.default_rng(4), []
    people = simulate(60, 3, 3, size=400, random_seed=0).data.group_counts
    for seed in range(300):
        rates, dispersion = rng.dirichlet(np.ones(3), 3), rng.lognormal(np.log(0.01), 0.7)
        weights = (
            rng.gamma((people / people.sum(axis=1, keepdims=True))[..., None] * rates / dispersion) + 1e-300
        )
        cells = rng.multinomial(people, weights / weights.sum(axis=2, keepdims=True))
        data = ei.Margins(people, cells.sum(axis=1), groups="abc", outcomes="xyz")
        family = declaration_of(ei.models.calibrated(data, FLAT, "none")).family
        chain = CalibratedChain(family, np.random.default_rng(seed), tune=100)
        draws = [chain.advance() for _ in range(100 + 198)][100::2]
        truths = {"across_rate": rates, "rate_unadjusted": cells.sum(axis=0) / people.sum(axis=0)[:, None]}
        ranks.append([sum(draw[name] < truth for draw in draws).diagonal() for name, truth in truths.items()])
    for column in np.reshape(ranks, (300, -1)).T:
        assert stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"poll": POLL}], ids=["plain", "poll"])
def test_the_chain_agrees_with_nutpie_on_the_declared_model(options):
    ours, theirs = (
        ei.summary(
            ei.sample(everything(**options), sampler=sampler, draws=1500, random_seed=1, progressbar=False)
        )
        for sampler in (None, "nuts")
    )
    error = np.sqrt(ours["sd"] ** 2 / ours["ess_bulk"] + theirs["sd"] ** 2 / theirs["ess_bulk"])
    assert ((ours["mean"] - theirs["mean"]).abs() / error).max() < 4
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.12, atol=1e-9)
