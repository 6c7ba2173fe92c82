import numpy as np
from numba import njit
from scipy import special, stats

from ei_bayes.numerics import elementary, lane_math, lanes


@njit
def evaluate(x, y, counts, stream, out):
    x, y, counts, out = lanes.as_lanes(x), lanes.as_lanes(y), lanes.as_lanes(counts), lanes.as_lanes(out)
    for block in range(len(x)):
        out[block, 0] = elementary.exp(x[block])
        out[block, 1] = elementary.log(out[block, 0])
        out[block, 2] = lane_math.log_factorial(counts[block])
        out[block, 3], out[block, 4] = lane_math.cos_sin(x[block])
        out[block, 5] = lane_math.angle_of(x[block], y[block])
        out[block, 6], out[block, 7] = lane_math.normal_pair(stream)


def test_functions_agree_with_numpy_and_draws_are_normal():
    rng, size = np.random.default_rng(0), 50_001
    x, y = rng.uniform(-1, 1, (2, size)) * 10 ** rng.uniform(-3, 2.8, (2, size))
    counts = np.floor(10 ** rng.uniform(-1, 10, size))
    out = lanes.pack(np.zeros((size, 8)))
    evaluate(lanes.pack(x), lanes.pack(y), lanes.pack(counts), lanes.new_stream(rng), out)
    exp, log, log_factorial, cos, sin, angle, first, second = lanes.unpack(out, size).T

    np.testing.assert_allclose(exp, np.exp(x), rtol=1e-13)
    np.testing.assert_allclose(log, np.log(exp), rtol=1e-14)
    np.testing.assert_allclose(log_factorial, special.gammaln(counts + 1), rtol=1e-14, atol=1e-13)
    np.testing.assert_allclose(cos + 1j * sin, np.exp(1j * x), atol=1e-13)
    np.testing.assert_allclose(np.exp(1j * angle), (x + 1j * y) / np.hypot(x, y), atol=1e-14)
    for draws in (first, second, (first + second) / np.sqrt(2), (first[1:] + first[:-1]) / np.sqrt(2)):
        assert stats.kstest(draws, "norm").pvalue > 1e-4
