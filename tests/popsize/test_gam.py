import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import ei_bayes as ei
from ei_bayes import popsize
from ei_bayes.popsize import bayesian
from ei_bayes.popsize.penalized import _solve
from ei_bayes.popsize.splines import SizeBasis

COLUMNS = {"y": "y", "x": "x", "size": "size"}


def overdispersed(units, seed):
    rng = np.random.default_rng(seed)
    size = 10 ** rng.uniform(2, 6, units)
    x = rng.poisson(size**0.3 / 10)
    mean = np.exp(0.2 * x + np.tanh(np.log(size) - 9))
    return pd.DataFrame({"size": size, "x": x, "y": rng.negative_binomial(2, 2 / (2 + mean))})


def test_the_constrained_solution_is_a_general_optimisers():
    rng = np.random.default_rng(0)
    size, linear, weights = rng.uniform(1, 50, 80), rng.normal(size=(80, 1)), rng.uniform(0.5, 2, 80)
    basis, y = SizeBasis.cubic(size, 6), np.sin(size / 6) + size / 30 + linear[:, 0]
    design = np.column_stack([linear, basis.at(size)])

    def loss(c):
        return weights @ (y - design @ c) ** 2 + 0.01 * np.sum(np.diff(np.diff(c[1:]) / basis.spacing) ** 2)

    rising = {"type": "ineq", "fun": lambda c: np.diff(c[1:])}
    expected = optimize.minimize(loss, np.zeros(design.shape[1]), constraints=rising, tol=1e-12).x
    found = _solve(basis, linear, weights, y, True, 0.01)[0]
    assert (np.diff(found[1:]) == 0).any()
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_count_regressions_maximise_scipys_likelihoods():
    frame = overdispersed(400, 1)
    design = np.column_stack([frame["x"], frame["size"] / 1e6, np.ones(400)])
    losses = {
        "poisson control": lambda mean, _: -stats.poisson.logpmf(frame["y"], mean).sum(),
        "negative binomial control": lambda mean, a: (
            -stats.nbinom.logpmf(frame["y"], a, a / (a + mean)).sum()
        ),
    }
    table = popsize.compare_methods(frame, **COLUMNS, errors="classical").table
    for method, loss in losses.items():
        best = optimize.minimize(lambda p, loss=loss: loss(np.exp(design @ p[:3]), np.exp(p[3])), np.zeros(4))
        assert table.loc[(method, "x"), "estimate"] == pytest.approx(best.x[0], abs=1e-4)


@pytest.mark.parametrize(
    ("family", "errors"),
    [("poisson", "robust"), ("negative_binomial", "robust"), ("negative_binomial", "classical")],
)
def test_errors_measure_the_spread_of_estimates_for_overdispersed_counts(family, errors):
    tables = [
        popsize.penalized_gam(overdispersed(500, s), **COLUMNS, family=family, errors=errors)
        for s in range(80)
    ]
    z = np.array([(table.loc["x", "estimate"] - 0.2) / table.loc["x", "se"] for table in tables])
    assert abs(z.mean()) < 0.35 and 0.76 < z.std() < 1.24  # three standard errors
    if family == "negative_binomial":
        assert np.mean([table.attrs["alpha"] for table in tables]) == pytest.approx(2, rel=0.1)


def test_the_poisson_gam_beats_residualization_on_low_counts():
    gam, double = [], []
    for seed in range(30):
        frame = popsize.simulate_counts(mean=2, random_seed=seed)
        effect, logged = frame.attrs["effects"]["x"], frame.assign(y=np.log1p(frame["y"]))
        gam.append(
            popsize.penalized_gam(frame, **COLUMNS, family="poisson").loc["x", "estimate"] / effect - 1
        )
        double.append(popsize.double_residualize(logged, **COLUMNS).loc["x", "estimate"] / effect - 1)
    assert abs(np.mean(gam)) < 0.06
    assert np.abs(gam).mean() < 0.7 * np.abs(double).mean()


def test_rare_events_in_large_units_alone_still_fit():
    rng = np.random.default_rng(2)
    size = 10 ** rng.uniform(2, 6, 500)
    x = rng.normal(size=500)
    frame = pd.DataFrame({"size": size, "x": x, "y": rng.poisson(5 * np.exp(0.3 * x) * (size > 1e5))})
    row = popsize.penalized_gam(frame, **COLUMNS, family="poisson").loc["x"]
    assert abs(row["estimate"] - 0.3) < 3 * row["se"] < 0.2


@pytest.fixture(scope="module")
def fitted():
    frame = popsize.simulate_counts(400, mean=4, random_seed=3)
    model = popsize.gam(frame, **COLUMNS, family="poisson")
    return frame, model, ei.sample(model, random_seed=1, cores=1, progressbar=False)


def test_the_posterior_agrees_with_the_point_fit(fitted):
    frame, _, idata = fitted
    row = popsize.penalized_gam(frame, **COLUMNS, family="poisson", errors="classical").loc["x"]
    slope = idata["posterior"]["slope"].sel(term="x")
    assert abs(slope.mean() - row["estimate"]) < 0.5 * row["se"]
    assert float(slope.std()) == pytest.approx(row["se"], rel=0.15)
    assert (idata["posterior"]["curve"].diff("grid_size") >= 0).all()


def test_a_fit_saves_loads_and_works_with_arviz(fitted, tmp_path):
    import arviz as az
    import matplotlib.pyplot as plt
    import pymc as pm

    frame, model, idata = fitted
    idata = idata.copy()
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    ei.save(idata, tmp_path / "gam.nc")
    loaded = ei.load(tmp_path / "gam.nc")
    assert az.summary(loaded, var_names="slope").index.tolist() == ["slope[x]"]
    assert az.loo(loaded).elpd > stats.poisson.logpmf(frame["y"], frame["y"].mean()).sum() + 100
    ax = ei.plots.size_curve(loaded)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), idata["posterior"]["curve"].median(("chain", "draw")))
    plt.close(ax.figure)


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_the_declared_likelihood_is_the_stated_one(family):
    frame = overdispersed(60, 4).sort_values("size")
    model = popsize.gam(frame, **COLUMNS, family=family, priors={"slope_sd": 1})
    rng = np.random.default_rng(4)
    point = {name: rng.normal(value, 0.3) for name, value in model.initial_point().items()}
    outputs = [
        *model.replace_rvs_by_values([model["slope"], model["curve"]]),
        model.logp(model["y"], sum=False)[0],
    ]
    slope, curve, logp = model.compile_fn(
        outputs, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )(point)
    # The curve's grid starts and ends at the smallest and largest units.
    ends = frame.iloc[[0, -1]]
    shift = slope * (ends["x"] - frame["x"].mean())
    if family == "gaussian":
        scaled = stats.zscore(np.log(frame["size"].to_numpy()))[[0, -1]]
        noise = frame["y"].std(ddof=0) * np.exp(point["sigma_log__"] + point["sigma_growth"] * scaled)
        expected = stats.norm.logpdf(ends["y"], curve[[0, -1]] + shift, noise)
    else:
        alpha = np.exp(point["alpha_log__"])
        expected = stats.nbinom.logpmf(ends["y"], alpha, alpha / (alpha + curve[[0, -1]] * np.exp(shift)))
    np.testing.assert_allclose(logp[[0, -1]], expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
@pytest.mark.parametrize("shape", ["increasing", "free"])
def test_the_posterior_finds_the_true_slope(family, shape):
    if family == "gaussian":
        frame, effect = popsize.simulate_effect(1000, x_exponent=2, random_seed=5), 1
    else:
        frame, effect = overdispersed(1000, 5), 0.2
    model = popsize.gam(frame, **COLUMNS, family=family, shape=shape)
    slope = ei.sample(model, random_seed=1, cores=1, progressbar=False)["posterior"]["slope"]
    assert abs(slope.mean() - effect) < 3 * slope.std() < effect / 2


def flat(units, seed):
    frame = popsize.simulate_counts(units, random_seed=seed)
    return frame.assign(y=np.random.default_rng(seed).poisson(2, units))


def test_a_flat_response_gets_the_same_model_in_non_centred_form(monkeypatch):
    frame = flat(200, 7)
    assert "shock" not in popsize.gam(overdispersed(200, 7), **COLUMNS, family="poisson").named_vars
    non_centred = popsize.gam(frame, **COLUMNS, family="poisson", shape="increasing")
    monkeypatch.setattr(bayesian, "_FLAT", -1)
    centred = popsize.gam(frame, **COLUMNS, family="poisson", shape="increasing")
    shock = np.random.default_rng(7).normal(size=len(centred.coords["step"]))
    scales = np.append(2, np.full(len(shock) - 1, np.exp(-0.4)))
    point = {"level": 0.1, "beta": [0.05], "roughness_log__": -0.4}
    first = non_centred.compile_logp(mode="FAST_COMPILE")(point | {"shock": shock})
    second = centred.compile_logp(mode="FAST_COMPILE")(
        point | {"log_gradient": np.cumsum(scales * shock) - 1}
    )
    assert first == pytest.approx(second + np.log(scales).sum(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_flat_response_converges_well_within_the_budget(seed):
    model = popsize.gam(flat(3000, seed), **COLUMNS, family="poisson")
    fit = ei.sample(model, max_draws=2000, random_seed=seed, cores=1, progressbar=False)
    assert ei.record_of(fit)["convergence"]["converged"]


def test_a_predictor_close_to_size_does_not_pick_up_the_curve():
    rng, p_values = np.random.default_rng(6), []
    size = rng.lognormal(10, 1.1, 1000)
    for _ in range(100):
        frame = pd.DataFrame({"size": size, "y": rng.poisson(size**0.7 / 20), "x": rng.poisson(size / 500)})
        p_values.append(popsize.penalized_gam(frame, **COLUMNS).loc["x", "p_value"])
    assert np.mean(np.array(p_values) < 0.05) < 0.12  # three binomial standard errors
