import io
import itertools
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.collections import LineCollection, PolyCollection

import ei_bayes as ei
from ei_bayes.plots import style
from tests.report.handmade import blurred

GROUPS, OUTCOMES = [r"$\nope$", "<script>", "_b"], ["$x$", "=1+1"]
G, X = GROUPS[0], OUTCOMES[0]
PLOTS = {
    "tomography": lambda fit, truth, **ax: ei.plots.tomography(fit, G, X, **ax),
    "densities": lambda fit, truth, **ax: ei.plots.densities(fit, X, **ax),
    "intervals": lambda fit, truth, **ax: ei.plots.intervals(fit, **ax),
    "methods": lambda fit, truth, **ax: ei.plots.methods({"$m$": fit, "_n": fit}, **ax),
    "polarization": lambda fit, truth, **ax: ei.plots.polarization(fit, G, "_b", threshold=0.1, **ax),
    "unit_estimates": lambda fit, truth, **ax: ei.plots.unit_estimates(fit, G, X, **ax),
    "against_truth": lambda fit, truth, **ax: ei.plots.against_truth(fit, truth, **ax),
    "heatmap": lambda fit, truth, **ax: ei.plots.heatmap(fit, **ax),
    "sankey": lambda fit, truth, **ax: ei.plots.sankey(fit, **ax),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def election():
    return ei.simulate(25, GROUPS, OUTCOMES, random_seed=1)


@pytest.fixture(scope="module")
def fit(election):
    return blurred(election)


def shown(ax):
    """The text of the drawn figure."""
    image = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image, format="svg")
    texts = ElementTree.fromstring(image.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return " ".join("".join(text.itertext()) for text in texts)


def first(ax, kind):
    return next(part for part in ax.collections if type(part) is kind)


@pytest.mark.parametrize("name", PLOTS)
def test_labels_stay_text_and_the_verdict_shows(name, election):
    _, ax = plt.subplots()
    assert PLOTS[name](blurred(election, converged=False), election.truth(), ax=ax) is ax
    text = shown(ax)
    assert "Not converged" in text
    assert name == "against_truth" or (G in text and X in text)


def test_intervals_draw_the_summary(fit):
    ax, table = ei.plots.intervals(fit, ci_prob=0.8), ei.summary(fit, 0.8)
    np.testing.assert_allclose(
        np.array(first(ax, LineCollection).get_segments())[..., 0], table[["lower", "upper"]]
    )
    bars = [path.vertices[:2, 0] for path in first(ax, PolyCollection).get_paths()]
    np.testing.assert_allclose(bars, table[["bound_lower", "bound_upper"]])
    assert ax.get_yticklabels()[3].get_text() == "<script>: =1+1"
    assert "Not converged" not in shown(ax)


def test_the_line_is_least_squares(election):
    data = election.data
    slope, intercept = np.polyfit(data.group_shares[:, 0], data.outcome_shares[:, 1], 1)
    ax = ei.plots.scatter(data, G, "=1+1")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [intercept, intercept + slope])
    assert G in shown(ax)


def test_tomography_lines_obey_the_accounting_identity():
    data = ei.Margins(
        [[3, 7], [10, 0], [0, 10], [8, 2]], [[5, 5], [4, 6], [9, 1], [10, 0]], groups="ab", outcomes="xy"
    )
    ends = np.array(first(ei.plots.tomography(data, "a", "x"), LineCollection).get_segments())
    expected = [[[0, 5 / 7], [1, 2 / 7]], [[0.4, 1], [0.4, 0]], [[0, 0.9], [1, 0.9]], [[1, 1], [1, 1]]]
    np.testing.assert_allclose(ends, expected)


def test_an_area_is_drawn_from_its_own_units(election, fit):
    area, cells = ei.area(fit, ["2", "5", "7"]), election.cells[[1, 4, 6]]
    assert len(ei.plots.scatter(area, G, X).collections[0].get_offsets()) == 3
    ax = ei.plots.tomography(area, G, X)
    assert len(first(ax, LineCollection).get_segments()) == 3
    people = cells.sum(axis=(0, 2))
    inside, rest = ax.lines[0].get_xydata()[0]
    assert inside * people[0] + rest * people[1:].sum() == pytest.approx(cells[..., 0].sum())


def test_a_sorted_or_filtered_table_of_methods_keeps_its_labels(election, fit):
    table = ei.side_by_side({"a": fit, "b": ei.regression.neighbourhood(election.data)})
    table = table.sort_values("mean").iloc[1:]
    ax = ei.plots.methods(table)
    rows = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    for method, line in zip(table.index.unique("method"), ax.lines[-2:], strict=True):
        drawn = {row: x for row, x in zip(rows, line.get_xdata(), strict=True) if np.isfinite(x)}
        assert drawn == {": ".join(cell): x for cell, x in table["mean"].xs(method, level="method").items()}
    with pytest.raises(ei.InputError, match="side_by_side"):
        ei.plots.methods(ei.summary(fit))


def test_candidates_of_choice_are_named(fit):
    table = ei.candidate_of_choice(fit)
    assert f"_b: {table.loc['_b', 'candidate']}" in shown(ei.plots.intervals(table))


def test_sankey_bands_are_as_wide_as_the_flows(fit):
    paths = first(ei.plots.sankey(fit, colours={"_b": "red"}), PolyCollection).get_paths()
    widths = [np.ptp(path.vertices[path.vertices[:, 0] == 1, 1]) for path in paths]
    flows = ei.transitions(fit)["mean"]
    np.testing.assert_allclose(np.sort(widths) / sum(widths), sorted(flows / flows.sum()))


def test_plots_take_a_regression(election):
    goodman = ei.regression.goodman(election.data)
    for name in ("intervals", "methods", "heatmap", "tomography", "unit_estimates"):
        assert PLOTS[name](goodman, None).has_data()
    table = election.cells.sum(axis=0)
    counts = election.truth().unstack().loc[GROUPS, OUTCOMES] * 0 + table
    drawn = np.concatenate([line.get_xdata() for line in ei.plots.against_truth(goodman, counts).lines[1:]])
    np.testing.assert_allclose(sorted(drawn), sorted(election.truth()))


@pytest.mark.parametrize("name", ["intervals", "heatmap", "sankey"])
def test_long_labels_of_a_large_table_fit_and_do_not_collide(name):
    groups = [
        f"The Democratic and Republican Party for Social Credit and Renewal, list {i}" for i in range(20)
    ]
    outcomes = [f"FEATHERSTONEHAUGH, Alexandra Wilhelmina {i}" for i in range(15)]
    shares = 0.75 ** np.arange(20)
    election = ei.simulate(
        60, groups, outcomes, group_shares=shares / shares.sum(), segregation=0.001, random_seed=1
    )
    ax = PLOTS[name](blurred(election, draws=8), None)
    ax.figure.draw_without_rendering()
    labels = list(ax.texts) if name == "sankey" else ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == len(labels) >= 20
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@given(st.text("ab $\\", max_size=120), st.integers(8, 40), st.integers(1, 3))
def test_wrapped_text_keeps_its_limits(label, width, lines):
    wrapped = style.text(label, width, lines)
    assert wrapped.count("$") == wrapped.count(r"\$")
    rows = wrapped.replace(r"\$", "$").split("\n")
    assert len(rows) <= lines
    assert max(map(len, rows)) <= width
