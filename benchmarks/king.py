"""King's model: ``python -m benchmarks.king [reference] [speed] [large] [mass]``."""

import sys
import time
import warnings

import numpy as np
from scipy import optimize, special, stats

import ei_bayes as ei
from benchmarks.cases import louisiana, new_zealand
from benchmarks.classic_cases import corona, two_by_two
from ei_bayes.models.family import declaration_of, each_draw
from ei_bayes.models.king_cube import truncate
from ei_bayes.models.king_line import line_logp
from ei_bayes.results.draws import family_of, select_draws, stacked

# The two rates and their standard errors from R's ei 1.3-3.
R_VALUES = {
    "south_registration": ([0.5687, 0.8185], [0.0232, 0.0066]),
    "louisiana_turnout": ([0.6246, 0.7049], [0.0010, 0.0004]),
}
SETTINGS = {"random_seed": 1, "progressbar": False, "cores": 1}


def rates_at_mode(data: ei.Margins) -> np.ndarray:
    """The two rates with the parameters fixed at the posterior mode, in the coordinates that R's ei uses."""
    family, rng = declaration_of(ei.models.king(data)).family, np.random.default_rng(0)

    def unpack(phi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scale = np.exp(phi[None, 2:4])
        return phi[:2] * (0.25 + scale**2) + 0.5, scale, np.tanh(phi[4:])

    def loss(phi: np.ndarray) -> float:
        location, scale, rho = unpack(phi)
        logp = line_logp(location, np.zeros((1, 2, 0)), scale, rho, family.lines)[0]
        return (
            2 * (scale**2).sum() + 2 * phi[4] ** 2 + ((location - location.clip(0, 1)) ** 2).sum() - logp[0]
        )

    location, scale, rho = unpack(optimize.minimize(loss, [0, 0, -1.2, -1.2, 0]).x)
    mode = {"location": location, "scale": scale, "correlation": rho[None]}
    rates = np.mean([family.complete(mode, rng)["unit_rate"][..., 0] for _ in range(5000)], axis=0)
    return np.average(rates, axis=0, weights=data.group_counts)


def reference() -> None:
    for name, (values, errors) in R_VALUES.items():
        data = two_by_two(name)
        table = ei.summary(ei.fit(data, "king", **SETTINGS)).xs("yes", level="outcome")
        print(f"{name}: R {values} (se {errors}); at our mode {rates_at_mode(data).round(4)}; ", end="")
        print(f"posterior {table['mean'].to_numpy().round(4)} (sd {table['sd'].to_numpy().round(4)})")


def timed(name: str, data: ei.Margins, model: str, **options: object) -> None:
    """Print the CPU seconds of a default fit, once a short one has compiled it."""
    with warnings.catch_warnings(action="ignore", category=ei.ConvergenceWarning):
        ei.fit(data, model, **SETTINGS | options | {"draws": 1, "tune": 1, "chains": 1})
    start = time.process_time()
    verdict = ei.record_of(ei.fit(data, model, **SETTINGS | options))["convergence"]
    print(f"{name}: {time.process_time() - start:.1f} CPU s. {verdict['sentence']}", flush=True)


def speed() -> None:
    timed("south_registration", two_by_two("south_registration"), "king")
    timed("louisiana_turnout", two_by_two("louisiana_turnout"), "king")
    timed("corona, 2x4", corona(), "king")
    timed("Caddo, 3x3", louisiana("Caddo").data, "king")
    timed("Caddo, iterative", louisiana("Caddo").data, "king", iterative=True)
    timed("Louisiana, iterative", louisiana().data, "king", iterative=True)
    timed("NZ_2014-01, iterative", new_zealand("NZ_2014-01").data, "king", iterative=True)


def large() -> None:
    timed("Louisiana, 3x3", louisiana().data, "king", max_draws=4000)
    timed("NZ_2014-01", new_zealand("NZ_2014-01").data, "king", max_draws=4000)


def exact_log_mass(mean: np.ndarray, covariance: np.ndarray, nodes: int = 600) -> float:
    """The log mass of a trivariate normal on the unit cube, by quadrature over its first two coordinates."""
    points, weights = special.roots_sh_legendre(nodes)
    grid, head = np.stack(np.meshgrid(points, points), axis=-1), covariance[:2, :2]
    slope = np.linalg.solve(head, covariance[:2, 2])
    last, sd = mean[2] + (grid - mean[:2]) @ slope, np.sqrt(covariance[2, 2] - slope @ covariance[:2, 2])
    last = np.minimum(last, 1 - last)
    near, far = special.log_ndtr(last / sd), special.log_ndtr((last - 1) / sd)
    terms = stats.multivariate_normal(mean[:2], head).logpdf(grid) + near + np.log1p(-np.exp(far - near))
    return special.logsumexp(terms, b=np.outer(weights, weights))


def mass() -> None:
    """The error in the cube's log mass, times the units, over the posterior. Only its spread moves a rate."""
    for case in (louisiana("Caddo"), louisiana()):
        with warnings.catch_warnings(action="ignore", category=ei.ConvergenceWarning):
            fit = ei.fit(case.data, "king", draws=200, chains=1, **SETTINGS)
        family, errors = family_of(fit), []
        for draw in each_draw(stacked(select_draws(fit, 40, 1))):
            each = zip(draw["location"], family.normals(draw)[1], strict=True)
            errors.append([truncate(mean[None], cov)[0][0] - exact_log_mass(mean, cov) for mean, cov in each])
        spread = len(case.data.units) * np.std(errors, axis=0).max()
        print(f"{case.name}: largest error {np.abs(errors).max():.1e}; sd in the log posterior {spread:.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reference, speed, large, mass)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
