import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ei_bayes as ei
from ei_bayes.data.joining import join
from ei_bayes.regression import Means, dml, goodman, ridge


@pytest.fixture(scope="module")
def towns():
    rng = np.random.default_rng(3)
    rent = rng.normal(size=300)
    owners = rng.binomial(400, 1 / (1 + np.exp(-0.6 * rent - rng.normal(size=300))))
    people = np.column_stack([owners, 400 - owners])
    incomes = (np.array([60.0, 15.0]) + 10 * rent[:, None] + rng.normal(0, 2, (300, 2))).clip(0)
    columns = {
        "owners": people[:, 0],
        "renters": people[:, 1],
        "income": (people * incomes).sum(axis=1) / 400,
    }
    return pd.DataFrame(columns | {"rent": rent}), (people * incomes).sum(axis=0) / people.sum(axis=0)


def means_of(frame, **keywords):
    return Means.from_frame(
        frame, groups=["owners", "renters"], outcomes="income", covariates="rent", **keywords
    )


def test_a_second_table_is_refused_with_the_way_out(towns):
    with pytest.raises(ei.InputError, match="Merge the demographics"):
        Means.from_frame(towns[0][["income"]], ["owners", "renters"], "income", demographics=towns[0])


def test_continuous_outcomes(towns):
    frame, truth = towns
    data = means_of(frame)
    table = ei.summary(dml(data))
    assert (np.abs(table["mean"] - truth) < 3 * table["sd"]).all()
    assert (np.abs(ei.summary(goodman(data))["mean"] - truth) > 5 * table["sd"]).all()
    assert (table["bound_upper"] == np.inf).all()
    shifted = ei.summary(dml(means_of(frame.assign(income=1000 * frame["income"] + 5e6))))
    assert_allclose(shifted[["mean", "sd"]], 1000 * table[["mean", "sd"]] + [5e6, 0])
    assert ei.regression.diagnose(data)["bounds"].verdict == "caution"


@pytest.mark.parametrize("limits", [(-np.inf, np.inf), (0, np.inf), (0, 95)])
def test_continuous_unit_estimates_keep_the_identity_and_the_limits(towns, limits):
    frame = towns[0]
    table = ei.summary(dml(means_of(frame, limits=limits)), by="unit")
    rates = table["mean"].to_numpy().reshape(300, 2)
    assert_allclose((rates * frame[["owners", "renters"]]).sum(axis=1) / 400, frame["income"])
    assert table["lower"].min() >= limits[0]
    assert table["upper"].max() <= limits[1]
    assert (table["lower"].min() < 0) == np.isinf(limits[0])


def test_bounded_continuous_outcomes(towns):
    assert ridge(means_of(towns[0])).rates.min() < 0
    assert ridge(means_of(towns[0], limits=(0, np.inf)), bounded=True).rates.min() == pytest.approx(0)
    with pytest.raises(ei.InputError, match="needs limits"):
        ridge(means_of(towns[0]), bounded=True)


def test_means_record_empty_units_and_name_bad_ones(towns):
    frame = towns[0].assign(town=[f"t{i}" for i in range(300)])
    frame.loc[4, ["owners", "renters", "income"]] = 0, 0, np.nan
    data = means_of(frame, unit="town")
    assert data.people.adjustments[-1].units == ("t4",)
    assert_allclose(data.values[:, 0], frame["income"].dropna())
    frame.loc[7, "income"] = -1
    with pytest.raises(ei.InputError, match=r"'income' is not a number from 0 to inf in unit\(s\) 't7'"):
        means_of(frame, unit="town", limits=(0, np.inf))


def test_means_refuse_a_column_named_twice(towns):
    """The second copy's place among the outcomes would go to a covariate."""
    with pytest.raises(ei.InputError, match="'income' is named twice"):
        Means.from_frame(towns[0], ["owners", "renters"], ["income", "income"], covariates="rent")


def test_means_take_the_keywords_of_read_and_record_only_what_happened(towns):
    frame = towns[0].assign(town=range(300), owners=towns[0]["owners"] / 400, n=400)
    both = join(frame[["town", "income"]], frame[["town", "owners", "n"]][1:], "town").frame
    data = Means.from_frame(both, "owners", "income", total="n", mismatch="other_group")
    assert_allclose(data.people.group_counts, towns[0][["owners", "renters"]][1:])
    assert data.people.adjustments[0].kind == "only_votes"
    assert "outcomes" not in " ".join(change.description for change in data.people.adjustments)


def test_means_of_shares_agree_with_margins(numeric):
    frame = numeric.to_frame().assign(x=numeric.outcome_shares[:, 0])
    frame[["a", "b", "c"]], frame["n"] = numeric.group_shares, numeric.totals
    data = Means.from_frame(frame, groups=["a", "b", "c"], outcomes="x", total="n", limits=(0, 1))
    pd.testing.assert_frame_equal(ei.summary(goodman(data)), ei.summary(goodman(numeric)).iloc[::3])
