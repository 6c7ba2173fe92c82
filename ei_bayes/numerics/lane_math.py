"""Elementary functions of lanes, accurate to 1e-13 or better, and small linear algebra."""

import math

import numpy as np

from ei_bayes.numerics.elementary import log, series
from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lanes import Lanes, absolute, filled, floor, sqrt, total, uniform, where

_ATANH = tuple(1 / (2 * k + 1) for k in range(10))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(9))
_NODES = np.array([1.0, 2, 3, 4, 5, 7, 11, 25])
_REMAINDERS = [x * (math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2) for x in _NODES]
_STIRLING = tuple(np.linalg.solve(np.vander(_NODES**-2, increasing=True), _REMAINDERS).tolist())


@lane_inlined
def minimum(x: Lanes, y: Lanes) -> Lanes:
    """The smaller of two values."""
    return where(x < y, x, y)


@lane_inlined
def maximum(x: Lanes, y: Lanes) -> Lanes:
    """The larger of two values."""
    return where(x > y, x, y)


@lane_inlined
def clip(x: Lanes, lowest: Lanes, highest: Lanes) -> Lanes:
    """The nearest value in a range."""
    return minimum(maximum(x, lowest), highest)


@lane_inlined
def log_factorial(n: Lanes) -> Lanes:
    """The log factorial of whole numbers: Stirling's formula, with an interpolated remainder."""
    x = n + 1
    inverse = 1 / x
    return (
        (x - 0.5) * log(x) - x + (math.log(2 * math.pi) / 2 + inverse * series(inverse * inverse, _STIRLING))
    )


@lane_inlined
def cos_sin(angle: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and the sine, by doubling a quarter of the angle twice."""
    quarter = (angle - floor(angle * (0.5 / math.pi) + 0.5) * (2 * math.pi)) * 0.25
    cosine, sine = series(quarter * quarter, _COSINE), quarter * series(quarter * quarter, _SINE)
    for _ in range(2):
        cosine, sine = 1 - 2 * sine * sine, 2 * sine * cosine
    return cosine, sine


@lane_inlined
def angle_of(x: Lanes, y: Lanes) -> Lanes:
    """The angle of the point (x, y), by halving it three times."""
    across = absolute(x) + sqrt(x * x + y * y)
    for _ in range(2):
        across += sqrt(across * across + y * y)
    tangent = y / across
    angle = 8 * tangent * series(0 - tangent * tangent, _ATANH)
    return where(x < 0, math.pi - angle, angle)


@lane_inlined
def normal_pair(stream: np.ndarray) -> tuple[Lanes, Lanes]:
    """Two independent standard normal draws, by Box and Muller's method."""
    radius = sqrt(-2 * log(uniform(stream)))
    cosine, sine = cos_sin(uniform(stream) * (2 * math.pi))
    return radius * cosine, radius * sine


@lane_routine
def cholesky(matrix: np.ndarray, size: int) -> None:
    """Factor a leading block in place, with the reciprocals of the pivots on the diagonal."""
    for i in range(size):
        for j in range(i + 1):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = 1 / sqrt(where(value > 1e-9, value, 1e-9)) if i == j else value * matrix[j, j]


@lane_inlined
def forward(factor: np.ndarray, vector: np.ndarray, size: int) -> Lanes:
    """Divide a vector by the factor, and return the squared length of the result."""
    length = filled(0.0)
    for i in range(size):
        value = vector[i]
        for k in range(i):
            value -= factor[i, k] * vector[k]
        vector[i] = value = value * factor[i, i]
        length += value * value
    return length


@lane_inlined
def backward(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Divide a vector by the factor's transpose."""
    for i in range(size - 1, -1, -1):
        value = vector[i]
        for k in range(i + 1, size):
            value -= factor[k, i] * vector[k]
        vector[i] = value * factor[i, i]


@lane_inlined
def shortening(step: np.ndarray, size: int, limit: float) -> Lanes:
    """The factor that brings a step's longest entry within a limit."""
    longest = filled(limit)
    for i in range(size):
        longest = where(absolute(step[i]) > longest, absolute(step[i]), longest)
    return limit / longest


@lane_inlined
def all_below(values: Lanes, limit: float) -> bool:
    """Whether no lane passes a limit."""
    return total(where(values > limit, 1.0, 0.0)) == 0
