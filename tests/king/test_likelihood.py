import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import ei_bayes as ei
from ei_bayes.models._king import PRIORS, King
from ei_bayes.models.king_cube import cube_logp
from ei_bayes.models.king_line import draw_on_lines, line_logp, lines_of, square_score
from ei_bayes.numerics.lanes import pack

NORMALS = [
    ((0.6, 0.3), (0.2, 0.1), 0.4),
    ((1.3, 0.2), (0.3, 0.5), -0.7),
    ((-0.9, 0.4), (0.1, 0.2), 0.3),  # the square holds 1e-19 of the mass
    ((0.2, 0.8), (0.3, 0.3), 0.97),
]


def covariance_of(scale, rho):
    return (rho + (1 - rho) * np.eye(len(scale))) * np.outer(scale, scale)


def every_count(people, location, scale, rho):
    """The log likelihood of each count that a unit with these people could have."""
    total, size = sum(people), len(people)
    votes = np.append(np.arange(total + 1), 0)
    # In one more unit, absent groups are the largest, which is the hardest order for the integration.
    by_group = np.vstack([np.tile(people, (total + 1, 1)), np.where(people, 1, 10_000)])
    by_outcome = np.column_stack([votes, by_group.sum(axis=1) - votes])
    data = ei.Margins(by_group, by_outcome, groups=range(size), outcomes="ab")
    family = King(data, PRIORS, {"coding": [], "iterative": False, "outcomes_against_rest": False})
    draws = {"location": location, "scale": scale, "correlation": [rho] * (size * (size - 1) // 2)}
    draws = {name: np.array([[value]], dtype=float) for name, value in draws.items()}
    return family.log_likelihood(draws, np.random.default_rng(0))[0, :-1]


def by_grid(people, location, scale, rho, points):
    """The same probabilities: a grid over all the rates but the last, and that one's normal distribution."""
    size, middles = len(people), (np.arange(points) + 0.5) / points
    grid = np.stack(np.meshgrid(*[middles] * (size - 1)), axis=-1).reshape(-1, size - 1)
    covariance = covariance_of(scale, rho)
    slope = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
    sd = np.sqrt(covariance[-1, -1] - slope @ covariance[:-1, -1])
    edges = np.clip((np.arange(sum(people) + 2)[:, None] - 0.5 - grid @ people[:-1]) / people[-1], 0, 1)
    below = special.ndtr((edges - location[-1] - (grid - location[:-1]) @ slope) / sd)
    mass = np.diff(below, axis=0) @ stats.multivariate_normal(location[:-1], covariance[:-1, :-1]).pdf(grid)
    return mass / mass.sum()


@pytest.mark.parametrize("people", [(3, 5), (4, 4), (0, 6), (1, 40)])
@pytest.mark.parametrize("normal", NORMALS)
def test_two_groups_match_quadrature_and_sum_to_one(people, normal):
    probability = np.exp(every_count(people, *normal))
    assert probability.sum() == pytest.approx(1, abs=1e-4)
    assert probability == pytest.approx(by_grid(people, *normal, 20_000), rel=2e-4, abs=1e-7)


@pytest.mark.parametrize("people", [(3, 2, 5), (0, 4, 3), (0, 0, 5), (30, 2, 12)])
@pytest.mark.parametrize("location", [(0.6, 0.3, 0.4), (-0.7, 1.1, 0.5)])
def test_three_groups_match_quadrature_and_sum_to_one(people, location):
    normal = (location, (0.15, 0.3, 0.2), 0.3)
    probability = np.exp(every_count(people, *normal))
    assert probability.sum() == pytest.approx(1, abs=2e-3)
    assert probability == pytest.approx(by_grid(people, *normal, 400), rel=1e-2, abs=1e-6)


@given(st.floats(-1, 2), st.floats(-1, 2), st.floats(0.02, 1), st.floats(0.02, 1), st.floats(-0.97, 0.97))
def test_two_groups_sum_to_one_anywhere(mean1, mean2, sd1, sd2, rho):
    assert special.logsumexp(every_count((7, 12), (mean1, mean2), (sd1, sd2), rho)) == pytest.approx(
        0, abs=1e-3
    )


def arguments(normal, people, votes, terms=0):
    rng = np.random.default_rng(1)
    location, scale, rho = (np.array([value]) for value in normal)
    slope, design = rng.normal(0, 0.05, (1, 2, terms)), rng.normal(size=(len(votes), terms))
    return [location, slope, scale, rho, lines_of(np.array(people), np.array(votes), design)[None]]


@pytest.mark.parametrize("normal", NORMALS)
def test_the_fitted_density_is_the_line_integral(normal):
    location, scale, rho = normal
    pdf = stats.multivariate_normal(location, covariance_of(scale, rho)).pdf
    nodes, weights = np.polynomial.legendre.leggauss(200)
    square = pdf(np.stack(np.meshgrid(*[(nodes + 1) / 2] * 2), axis=-1)) @ weights @ weights / 4
    line = integrate.fixed_quad(lambda b: pdf(np.column_stack([b, (0.2 - 0.3 * b) / 0.7])), 0, 2 / 3, n=200)[
        0
    ]
    assert line_logp(*arguments(normal, [(30, 70)], [20]))[0] == pytest.approx(
        np.log(line / 0.7 / square), abs=1e-6
    )


@pytest.mark.parametrize("rho", [0.9, 0.97, 0.999, 0.9999, -0.9999])
def test_the_square_has_its_mass_at_extreme_correlations(rho):
    """With both means at a corner and the far edges out of reach, the mass is an orthant's."""
    exact = 0.25 + np.arcsin(rho) / (2 * np.pi)
    assert square_score(0.0, 0.0, 0.1, 0.05, rho)[0] == pytest.approx(np.log(exact), abs=1e-5)
    # Here the second rate's edge cuts through the middle, and the first one's are out of reach.
    assert square_score(0.5, 0.03, 0.05, 0.1, rho)[0] == pytest.approx(stats.norm.logcdf(0.3), abs=1e-5)


def test_the_square_has_its_mass_at_a_tiny_scale():
    assert square_score(0.8, 0.5, 2e-11, 0.05, -0.96)[0] == pytest.approx(0, abs=1e-4)


def check_gradients(kernel, given, count, symmetric=None):
    rng = np.random.default_rng(2)
    for position, gradient in enumerate(kernel(*given)[1 : count + 1]):
        step = rng.normal(size=gradient.shape) * 1e-6
        if position == symmetric:
            step = step + step.swapaxes(1, 2)
        up, down = ([*given[:position], given[position] + s, *given[position + 1 :]] for s in (step, -step))
        assert (kernel(*up)[0] - kernel(*down)[0]) / 2 == pytest.approx((gradient * step).sum(), rel=1e-3)


@pytest.mark.parametrize("normal", NORMALS)
def test_gradients_with_one_group_and_unanimous_units(normal):
    people, votes = [(30, 70), (0, 9), (12, 0), (5, 8), (40, 2), (0, 7)], [20, 4, 1, 0, 42, 7]
    check_gradients(line_logp, arguments(normal, people, votes, terms=2), 4)


@pytest.mark.parametrize("spread", [0, 0.5])
def test_gradients_of_the_cube_density(spread):
    rng = np.random.default_rng(3)
    given = [
        rng.normal(0.5, spread, (1, 4, 3)),
        covariance_of([0.2, 0.3, 0.1], 0.4)[None],
        rng.random((1, 4, 3)),
    ]
    check_gradients(cube_logp, given, 3, symmetric=1)


@pytest.mark.parametrize("normal", NORMALS)
def test_unit_draws_follow_the_density_along_the_line(normal):
    location, scale, rho = normal
    count, first = 4000, (np.arange(20_000) + 0.5) / 30_000
    given = arguments(normal, [(30, 70)] * count, [20] * count)
    (rates,) = drawn = np.empty((1, count, 2))
    draw_on_lines(*given, pack(np.tile((np.arange(count)[:, None] + 0.5) / count, 2))[None], drawn)
    line = np.column_stack([first, (0.2 - 0.3 * first) / 0.7])
    weights = stats.multivariate_normal(location, covariance_of(scale, rho)).pdf(line)
    assert rates @ [30, 70] == pytest.approx(20)
    assert rates.mean(axis=0) == pytest.approx(np.average(line, axis=0, weights=weights), abs=1e-4)
