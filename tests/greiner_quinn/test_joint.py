"""Geweke's test of the whole chain, and proof that it notices a missing term."""

import importlib
import inspect
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from numba import njit
from scipy import special

from ei_bayes.data.design import code_covariates
from ei_bayes.data.margins import Margins
from ei_bayes.models._greiner_quinn import GreinerQuinn
from ei_bayes.numerics import jit
from ei_bayes.sampling.greiner_quinn import GreinerQuinnChain
from ei_bayes.sampling.greiner_quinn.state import POLLED
from tests.geweke import LIMIT, geweke_z

# People by group, outcomes, whether there is a covariate, and the share of people polled.
DESIGNS = {
    "small": ([[3, 0, 5], [1, 4, 2], [9, 6, 1]], 3, True, 0.2),
    "large": ([[150, 300], [400, 90]], 2, False, 0.0),
    "two_blocks": ([[1 + i % 3, i % 2, i % 5, 2] for i in range(35)], 3, False, 0.05),
}
MOVES = {"move_tables", "move_log_means", "update_coefficients", "update_precision", "stretch"}


def joint_z(design, steps, chain_type=GreinerQuinnChain, *, batches=50, rounds=2, trajectories=0):
    people, outcomes, with_covariate, polled = DESIGNS[design]
    people, rng = np.array(people), np.random.default_rng(1)
    (units, groups), size = people.shape, people.shape[1] * (outcomes - 1)
    prior = {"mu": -0.3, "kappa": 0.8, "nu": size + 4.0, "psi": 2.0, "slope_sd": 0.6}
    covariates = pd.DataFrame({"x": np.arange(units) ** 2.0} if with_covariate else {}, index=range(units))
    standard = ((covariates - covariates.mean()) / covariates.std(ddof=0)).to_numpy()

    def with_new_data(values):
        logits = np.pad(values["omega"].reshape(units, groups, -1), ((0, 0), (0, 0), (0, 1)))
        table = rng.multinomial(people, special.softmax(logits, axis=2))
        return values | {"table": table, "poll": rng.binomial(table, polled)}

    def from_prior():
        root = rng.normal(0, prior["psi"] ** -0.5, (int(prior["nu"]), size))
        precision = root.T @ root
        mu = rng.normal(prior["mu"], np.sqrt(prior["kappa"]), size)
        slope = rng.normal(0, prior["slope_sd"], (standard.shape[1], size))
        noise = np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal((size, units))).T
        return with_new_data(
            {"mu": mu, "slope": slope, "precision": precision, "omega": mu + standard @ slope + noise}
        )

    counts = from_prior()["table"].sum(axis=1)
    data = Margins(people, counts, groups=range(groups), outcomes=range(outcomes), covariates=covariates)
    chain = chain_type(GreinerQuinn(data, prior, {"coding": code_covariates(covariates)}), rng, 10)
    for _ in range(10):
        chain.advance()
    chain.plan = chain.plan._replace(stretched=np.arange(groups * outcomes), stretch_every=4)

    def successor(state):
        chain._write(POLLED, state["poll"])
        chain.set_values(
            state
            | {
                name: state[name].reshape(*state[name].shape[:-1], groups, outcomes - 1)
                for name in ("mu", "slope")
            }
        )
        chain._sweep(rounds)
        if trajectories:
            joint = chain._new_joint()
            joint.enter(chain.population)
            joint.run(chain.population, trajectories, False, rng)
        moved = {name: np.reshape(value, state[name].shape) for name, value in chain.get_values().items()}
        return with_new_data(state | moved) | {"seen": moved["table"]}

    def statistics(state):
        mu, slope, precision = state["mu"], state["slope"], state["precision"]
        residual, table = state["omega"] - mu - standard @ slope, state.get("seen", state["table"])
        logits = np.pad(state["omega"].reshape(units, groups, -1), ((0, 0), (0, 0), (0, 1)))
        expected = people[:, :, None] * special.softmax(logits, axis=2)
        misfit = np.abs(table - expected) / np.sqrt(expected + 1)
        return np.concatenate(
            [
                mu,
                (mu - prior["mu"]) ** 2,
                slope.ravel() ** 2,
                precision[0, 1:],
                np.log(precision.diagonal()),
                np.log(precision.diagonal() * prior["psi"] / prior["nu"]) ** 2,
                [np.linalg.slogdet(precision)[1], np.sum(residual @ precision * residual), misfit.sum()],
                np.log1p(table).mean(axis=0).ravel(),
                [np.mean(table == 0), np.abs(mu - prior["mu"]).sum()],
            ]
        )

    return geweke_z(from_prior, successor, statistics, steps=steps, batches=batches)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("moves", [{"rounds": 2}, {"rounds": 0, "trajectories": 1}], ids=["sweeps", "joint"])
@pytest.mark.parametrize("steps", [4_000, pytest.param(40_000, marks=pytest.mark.slow)])
def test_the_chain_keeps_the_joint_distribution(design, moves, steps):
    assert joint_z(design, steps, **moves) < LIMIT


def chain_with_only(move, monkeypatch, module, term, without):
    """A copy of the chain that makes one move alone, with a term of its source rewritten."""
    package = "ei_bayes.sampling.greiner_quinn"
    monkeypatch.setattr(jit, "lane_kernel", njit(error_model="numpy", _nrt=False))  # not cached on disk
    for name in dict.fromkeys([module, "sweeps", "trajectory", "joint", "chain"]):
        source = inspect.getsource(importlib.import_module(f"{package}.{name}"))
        if name == module:
            assert source.count(term) == 1
            source = source.replace(term, without)
        copy = ModuleType(f"{package}.{name}")
        monkeypatch.setitem(sys.modules, copy.__name__, copy)
        exec(source, vars(copy))
        if name == "sweeps":
            vars(copy).update(dict.fromkeys(MOVES - {move}, njit(lambda *arguments: False)))
    return copy.GreinerQuinnChain


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [True, False])
@pytest.mark.parametrize(
    ("design", "module", "move", "term", "without"),
    [
        ("large", "local", "move_tables", " + jacobian", ""),
        ("large", "gibbs", "update_precision", " + hastings", ""),
        ("two_blocks", "trajectory", "joint", " + new_error - error", ""),
        ("large", "stretch", "stretch", " - log(free)", ""),
        ("large", "stretch", "stretch", "here[0] + hastings", "here[0]"),
    ],
)
def test_each_move_passes_alone_and_fails_without_a_hastings_or_jacobian_term(
    design, module, move, term, without, dropped, monkeypatch
):
    chain_type = chain_with_only(move, monkeypatch, module, term, without if dropped else term)
    moves = {"rounds": 0, "trajectories": 6} if move == "joint" else {"rounds": 12}
    assert (joint_z(design, 3_000, chain_type, batches=3_000, **moves) > LIMIT) == dropped
