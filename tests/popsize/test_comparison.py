import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from ei_bayes import InputError, plots, popsize

TERMS = ["x1", "x2", "x3"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_each_conventional_method_is_the_textbook_regression():
    frame = popsize.simulate_null(200, random_seed=0)
    y, x, n = frame["y"].to_numpy(), frame[TERMS].to_numpy(), frame["size"].to_numpy()
    y_star, ratios = popsize.residualize(frame, "y", "size")["y"].to_numpy(), x / n[:, None]
    regressions = {
        "naive": (y, x),
        "ratio": (y / n, ratios),
        "ratio + 1/n": (y / n, ratios, 1 / n),
        "ratio + n": (y / n, ratios, n),
        "control": (y, x, n),
        "single": (y_star, x),
        "single + n": (y_star, x, n),
    }
    classical, robust = (
        popsize.compare_methods(frame, "y", TERMS, "size", errors=e).table for e in ("classical", "robust")
    )
    for method, (response, *parts) in regressions.items():
        design = np.column_stack([*parts, np.ones(200)])
        spread = np.linalg.norm(design, axis=0)
        solver = np.linalg.pinv(design / spread) / spread[:, None]
        slopes, df = solver @ response, 200 - design.shape[1]
        residuals, leverage = response - design @ slopes, np.diag(design @ solver)
        se = np.sqrt(residuals @ residuals / df * np.sum(solver**2, axis=1))
        expected = np.column_stack([slopes, se, 2 * stats.t.sf(np.abs(slopes / se), df)])[:3]
        np.testing.assert_allclose(classical.loc[method, ["estimate", "se", "p_value"]], expected, rtol=1e-5)
        squares = residuals**2 / (1 - 1 / 200) / (1 - leverage + 1 / 200) ** 2
        np.testing.assert_allclose(robust.loc[method, "se"], np.sqrt(solver**2 @ squares)[:3], rtol=1e-5)


def test_table_2_has_the_papers_false_findings():
    rng, methods = np.random.default_rng(1), ["naive", "ratio", "control", "ratio + 1/n", "double"]
    frames = (popsize.simulate_null(random_seed=rng) for _ in range(40))
    checks = [
        popsize.compare_methods(f, "y", TERMS, "size", methods=methods, errors="classical") for f in frames
    ]
    signs = sum(np.sign(c.table["estimate"]) * (c.table["p_value"] < 0.05) for c in checks) / 40
    np.testing.assert_allclose(signs["naive"], [1, 0, 1], atol=0.25)
    np.testing.assert_allclose(signs["control"], [0, -1, 1], atol=0.25)
    np.testing.assert_allclose(signs["double"], 0, atol=0.15)
    assert signs["ratio", "x3"] > 0.9 and signs["ratio + 1/n", "x3"] > 0.9
    assert checks[0].verdict == "pass" and "unlike 'naive'" in checks[0].sentence


def test_low_counts_are_flagged_and_get_the_count_models():
    frame = popsize.simulate_counts(mean=2, random_seed=2)
    check = popsize.compare_methods(frame, "y", "x", "size")
    assert check.verdict == "caution" and "residualization unsuitable" in check.sentence
    assert "'poisson gam' finds a positive slope" in check.sentence
    assert (check.table["link"] == "log").sum() == 4
    alone = popsize.penalized_gam(frame, "y", "x", "size", family="poisson")
    assert check.table.loc[("poisson gam", "x"), "estimate"] == alone.loc["x", "estimate"]
    assert popsize.compare_methods(frame.assign(y=frame["y"] + 50), "y", "x", "size").verdict == "pass"


def test_a_method_that_cannot_be_fitted_does_not_stop_the_others():
    frame = popsize.simulate_counts(200, random_seed=3)
    frame["closed"] = np.arange(200) % 5 == 0
    frame.loc[frame["closed"], "y"] = 0
    check = popsize.compare_methods(frame, "y", ["x", "closed"], "size")
    assert check.table.loc["poisson gam", "estimate"].isna().all()
    assert check.table.loc[("double", "closed"), "estimate"] < 0
    assert "'poisson gam' has no estimate" in check.sentence


def test_figures_draw_their_tables_and_keep_labels_as_text():
    name = r"$\cost$ <b>"
    frame = popsize.simulate_counts(200, random_seed=4).rename(columns={"x": name})
    slopes = popsize.local_slopes(frame, "y", name, "size")
    curve = popsize.window_curve(frame, "y", name, "size")
    exponents = popsize.scaling_exponents(frame, name, "size")
    check = popsize.compare_methods(frame, "y", name, "size")
    figures = [
        plots.local_slopes(slopes),
        plots.window_curve(curve, show="share_positive"),
        plots.scaling(exponents, frame.astype(str), name, "size"),
        plots.method_comparison(check, link="log"),
    ]
    for ax in figures:
        ax.figure.canvas.draw()  # an unescaped label would fail here as bad mathematics
    np.testing.assert_array_equal(figures[0].lines[0].get_ydata(), slopes[name])
    np.testing.assert_array_equal(figures[1].lines[0].get_ydata(), curve["share_positive"])
    assert f"{(frame[name] == 0).sum()} zeros not shown" in figures[2].get_ylabel()
    np.testing.assert_array_equal(figures[3].collections[1].get_offsets()[:, 0], check.table["estimate"][-4:])
    assert "<b>" not in check._repr_html_().split("</b>", 1)[1]
    with pytest.raises(InputError, match="Unknown term 'z'"):
        plots.window_curve(curve, term="z")
