import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import integrate, stats

from benchmarks.king import exact_log_mass
from ei_bayes.models import truncated
from ei_bayes.models.king_cube import truncate
from ei_bayes.models.truncated import centres_of, draw_in_cube
from ei_bayes.numerics.lanes import WIDTH, filled, total


@njit
def interval(lower, upper):
    log_mass, mean, variance = truncated.interval(filled(lower), filled(upper))
    return total(log_mass) / WIDTH, total(mean) / WIDTH, total(variance) / WIDTH


@njit
def quantile(lower, upper, u):
    z, log_mass = truncated.quantile(filled(lower), filled(upper), filled(u))
    return total(z) / WIDTH, total(log_mass) / WIDTH


@njit
def level(lower, upper, z):
    return total(truncated.level(filled(lower), filled(upper), filled(z))) / WIDTH


lowers = st.one_of(st.floats(-8, 8), st.floats(-300, 300))
widths = st.floats(-9, 3).map(lambda power: 10.0**power)


@given(lowers, widths)
def test_interval_matches_quadrature(lower, width):
    upper = lower + width
    peak = float(np.clip(0, lower, upper))
    reach = 40 / max(abs(peak), 4)
    limits = max(lower - peak, -reach), min(upper - peak, reach)
    mass, first, second = (
        integrate.fixed_quad(lambda d, k=k: d**k * np.exp(-d * (peak + d / 2)), *limits, n=80)[0]
        for k in range(3)
    )
    log_mass, mean, variance = interval(lower, upper)
    assert log_mass == pytest.approx(np.log(mass) + stats.norm.logpdf(peak), abs=1e-8)
    assert mean == pytest.approx(peak + first / mass, abs=1e-8)
    assert variance == pytest.approx(second / mass - (first / mass) ** 2, rel=2e-2)


@given(lowers, st.floats(0.01, 100), st.floats(0.001, 0.999))
def test_quantile_matches_scipy_and_level_inverts_it(lower, width, u):
    z, log_mass = quantile(lower, lower + width, u)
    assert z == pytest.approx(stats.truncnorm.ppf(u, lower, lower + width), abs=1e-8)
    assert log_mass == pytest.approx(interval(lower, lower + width)[0], abs=1e-9)
    assert level(lower, lower + width, z) == pytest.approx(u, abs=1e-7)


def covariance_of(scale, rho):
    return (rho + (1 - rho) * np.eye(len(scale))) * np.outer(scale, scale)


@pytest.mark.parametrize(("rho", "error"), [(0.0, 1e-8), (0.3, 1e-4), (-0.3, 1e-4), (0.7, 1e-3)])
@pytest.mark.parametrize("mean", [(0.5, 0.1, 0.9), (-0.6, 0.4, 1.1)])
def test_the_cube_has_nearly_its_exact_mass(mean, rho, error):
    mean, covariance = np.array(mean), covariance_of([0.15, 0.2, 0.3], rho)
    nodes, weights = np.polynomial.legendre.leggauss(50)
    grid = np.stack(np.meshgrid(*[(nodes + 1) / 2] * 3), axis=-1)
    exact = stats.multivariate_normal(mean, covariance).pdf(grid) @ weights @ weights @ weights / 8
    assert truncate(mean[None], covariance)[0] == pytest.approx(np.log(exact), abs=error)


@pytest.mark.parametrize("rho", [0.99, -0.99])
def test_the_mass_holds_where_two_groups_move_together_at_a_face(rho):
    """Expectation propagation alone is off by 0.01 or more here."""
    correlation = np.array([[1, rho, 0.2], [rho, 1, 0.2 * rho], [0.2, 0.2 * rho, 1]])
    mean, covariance = np.array([0.02, 0.01, 0.6]), correlation * np.outer([0.2, 0.1, 0.1], [0.2, 0.1, 0.1])
    assert truncate(mean[None], covariance)[0] == pytest.approx(exact_log_mass(mean, covariance), abs=1e-4)


def test_a_tiny_scale_loses_no_digits():
    two, three = covariance_of([0.2, 0.3], 0.0), covariance_of([0.2, 0.3, 1e-10], 0.0)
    mean = np.array([[0.1, 0.9, 0.7]])
    assert truncate(mean, three)[0] == pytest.approx(truncate(mean[:, :2].copy(), two)[0], abs=1e-9)


@pytest.mark.parametrize("mean", [(0.3, 0.9), (-0.8, 0.5)], ids=["rejection", "gibbs"])
def test_draws_in_the_cube_have_the_truncated_means(mean):
    covariance, middles = covariance_of([0.1, 0.2], 0.5), (np.arange(1000) + 0.5) / 1000
    grid = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 2)
    exact = np.average(grid, axis=0, weights=stats.multivariate_normal(mean, covariance).pdf(grid))
    draws = draw_in_cube(np.tile(mean, (20_000, 1)), covariance, np.random.default_rng(0))
    assert ((draws >= 0) & (draws <= 1)).all()
    assert (abs(draws.mean(axis=0) - exact) < 4 * stats.sem(draws)).all()


@given(st.floats(-2, 3), st.floats(-2, 3), st.floats(0.01, 1), st.floats(-0.9, 0.9))
def test_centres_solve_their_equation(first, second, scale, rho):
    covariance = covariance_of([scale, 0.2], rho)
    (centre,) = centres_of(np.array([[first, second]]), covariance[None])
    assert centre - covariance @ (1 / centre - 1 / (1 - centre)) == pytest.approx([first, second], abs=1e-6)
