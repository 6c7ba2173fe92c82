import numpy as np
import pandas as pd
import pytest

from ei_bayes import InputError, popsize

FUNCTIONS = ["double_residualize", "penalized_gam", "gam", "compare_methods", "local_slopes", "window_curve"]


@pytest.fixture
def frame():
    return popsize.simulate_effect(60, random_seed=0).rename(index=lambda i: f"county {i}")


def spoil(frame, column, value):
    return frame.assign(**{column: frame[column].astype(type(value)).mask(frame.index == "county 7", value)})


FAULTS = {
    "'y' is missing in unit.*'county 7'": lambda f: spoil(f, "y", np.nan),
    "'x' is missing in unit.*'county 7'": lambda f: spoil(f, "x", np.nan).convert_dtypes(),
    "'x' is infinite in unit.*'county 7'": lambda f: spoil(f, "x", np.inf),
    "'x', 'many' is not a number.*'county 7'": lambda f: spoil(f, "x", "many"),
    "'x' holds no numbers.*get_dummies": lambda f: f.assign(x=["north", "south"] * 30),
    "'size' is zero or negative in unit.*'county 7'": lambda f: spoil(f, "size", 0.0),
    "'size' is zero or negative": lambda f: spoil(f, "size", -3.0),
    "Too few units.*at least 20.*has 19": lambda f: f.head(19),
    "'x' is constant": lambda f: f.assign(x=0.1),
    "'size' is constant": lambda f: f.assign(size=5),
    "Unknown column 'x'": lambda f: f.drop(columns="x"),
    "More than one column could be 'x'": lambda f: pd.concat([f, f["x"]], axis=1),
    "'all' is the total of the others": lambda f: pd.concat([f, f.sum().to_frame("all").T]),
    "pandas DataFrame": lambda f: f.to_numpy(),
}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("message", FAULTS)
def test_bad_data_gets_a_message_that_names_it(frame, function, message):
    with pytest.raises(InputError, match=message):
        getattr(popsize, function)(FAULTS[message](frame), y="y", x=["x"], size="size")


@pytest.mark.parametrize("function", FUNCTIONS[:4])
@pytest.mark.parametrize(
    ("z", "message"),
    [
        ("2 * x + 1", "'x', 'z' are collinear"),
        ("size - x", "Size alone determines 'x', 'z'"),
        ("size / 1000", "Size alone determines 'z'"),
        ("size ** 2", "Size alone determines 'z'"),
    ],
)
def test_predictors_with_no_variation_of_their_own_are_refused(frame, function, z, message):
    with pytest.raises(InputError, match=message):
        getattr(popsize, function)(frame.assign(z=frame.eval(z)), "y", ["x", "z"], "size")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("double_residualize", {"scale": "logs"}, "Did you mean 'log'"),
        ("double_residualize", {"errors": "hc3"}, "Unknown errors"),
        ("double_residualize", {"ci_prob": 95}, "ci_prob"),
        ("double_residualize", {"x": []}, "from 1 to 100 predictors"),
        ("double_residualize", {"x": ["x", "size"]}, "'size' is named more than once"),
        ("double_residualize", {"x": "Y"}, "'y' and 'Y' are one column"),
        ("double_residualize", {"x": "SIZE"}, "'SIZE' and 'size' are one column"),
        ("double_residualize", {"x": "centred", "scale": "both"}, "'centred' is negative"),
        ("penalized_gam", {"family": "poisson"}, "'y' is not a count"),
        ("gam", {"family": "binomial"}, "Unknown family"),
        ("gam", {"priors": {"alpha_median": 1}}, "Unknown prior"),
        ("compare_methods", {"methods": ["ratios"]}, "Did you mean 'ratio'"),
        ("local_slopes", {"window": 2}, "from 3 to 60"),
        ("window_curve", {"windows": [10, 61]}, "from 3 to 60"),
    ],
)
def test_bad_options_are_refused(frame, function, options, message):
    frame["centred"] = frame["x"] - frame["x"].mean()
    with pytest.raises(InputError, match=message):
        getattr(popsize, function)(frame, **{"y": "y", "x": "x", "size": "size"} | options)


def test_numbers_stored_as_text_give_the_same_result(frame):
    frame["size"] = (frame["size"] * 5000).round()
    typed = frame.assign(size=frame["size"].map("{:,.0f}".format))
    first, second = (popsize.double_residualize(f, "y", "x", "size") for f in (frame, typed))
    pd.testing.assert_frame_equal(first, second)


def test_columns_match_whatever_their_case_and_may_be_the_index(frame):
    typed = frame.rename(columns=str.title).set_index("Size")
    first, second = (popsize.double_residualize(f, "y", "x", "size") for f in (frame, typed))
    pd.testing.assert_frame_equal(first, second)


def test_input_past_the_limits_is_refused():
    with pytest.raises(InputError, match="limit of 1,000,000"):
        popsize.double_residualize(pd.DataFrame(index=range(1_000_001)), "y", "x", "size")
    wide = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (2100, 101)))
    with pytest.raises(InputError, match="fewer predictors"):
        popsize.local_slopes(wide, 0, list(range(2, 101)), 1)


@pytest.mark.parametrize(
    ("simulator", "options"),
    [
        (popsize.simulate_null, {"sizes": [3, 0, 5]}),
        (popsize.simulate_effect, {"x_exponent": 0}),
        (popsize.simulate_counts, {"mean": 1}),
    ],
)
def test_simulators_refuse_impossible_settings(simulator, options):
    with pytest.raises(InputError):
        simulator(**options)
