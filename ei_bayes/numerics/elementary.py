"""Elementary functions in a form that the processor can compute on many units at once.

A call to the C library's ``exp`` or ``log`` stops LLVM from vectorising a loop. These versions are
branch-free polynomials, accurate to a few units in the last place. ``exp``, ``log`` and ``lgamma_digamma``
take a float or :mod:`lanes <ei_bayes.numerics.lanes>`, and give NaN for NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ei_bayes.numerics.jit import inlined, kernel, reordered

_EXP = tuple(1 / math.factorial(k) for k in range(13))
_TWICE_ATANH = tuple(2 / (2 * k + 1) for k in range(10))
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
# Adding this rounds a float to a whole number, and leaves that number's biased exponent in the low bits.
_SHIFTER = 2.0**52 + 1023


def _on_floats_or_lanes(emit: Callable) -> Any:
    """A numba function from ``emit(builder, x, integers)``. ``integers`` is the type of the bits of x."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (x,), integer = values, ir.IntType(64)
        many = isinstance(x.type, ir.VectorType)
        return emit(builder, x, ir.VectorType(integer, x.type.count) if many else integer)

    return intrinsic(lambda context, x: (x(x), lower))


@_on_floats_or_lanes
def _within_700(builder: Any, x: Any, integers: Any) -> Any:
    for beyond, limit in (("<", x.type(-700.0)), (">", x.type(700.0))):
        x = builder.select(builder.fcmp_ordered(beyond, x, limit), limit, x)
    return x


@_on_floats_or_lanes
def _power_of_two(builder: Any, shifted: Any, integers: Any) -> Any:
    """2 to the n, from ``n + _SHIFTER``."""
    return builder.bitcast(builder.shl(builder.bitcast(shifted, integers), integers(52)), shifted.type)


@_on_floats_or_lanes
def _exponent(builder: Any, x: Any, integers: Any) -> Any:
    """``n + _SHIFTER``, where 2 to the n is the largest power of two up to a positive x."""
    biased = builder.lshr(builder.bitcast(x, integers), integers(52))
    return builder.bitcast(builder.or_(biased, integers(0x433 << 52)), x.type)


@inlined
def series(x: Any, coefficients: tuple[float, ...]) -> Any:
    """The polynomial with these coefficients, the constant first, at a float or at lanes."""
    value = coefficients[-1] * x + coefficients[-2]
    for power in range(len(coefficients) - 3, -1, -1):
        value = value * x + coefficients[power]
    return value


@inlined
def exp(x: Any) -> Any:
    """e to the x, with x held within -700 to 700, so the result is never zero or infinite."""
    x = _within_700(x)
    shifted = x * (1 / math.log(2)) + _SHIFTER
    n = shifted - _SHIFTER
    return series((x - n * _LN2_HIGH) - n * _LN2_LOW, _EXP) * _power_of_two(shifted)


@inlined
def log(x: Any) -> Any:
    """The logarithm of a number from 1e-307 to 1e307. Zero gives about -713."""
    n = _exponent(x * math.sqrt(2)) - _SHIFTER
    mantissa = x * _power_of_two(_SHIFTER - n)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return n * math.log(2) + ratio * series(ratio * ratio, _TWICE_ATANH)


@inlined
def lgamma_digamma(x: Any) -> tuple[Any, Any]:
    """log Gamma(x) and its derivative for 0 < x < 1e30, by recurrence and Stirling's series."""
    product, slope = x * (x + 1.0), 2.0 * x + 1.0
    for step in (2.0, 3.0, 4.0, 5.0, 6.0, 7.0):
        slope = slope * (x + step) + product
        product *= x + step
    z = x + 8.0
    inverse, log_z = 1.0 / z, log(z)
    w = inverse * inverse
    tail = inverse * (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w * (1 / 1188)))))
    lgamma = (z - 0.5) * log_z - z + 0.5 * math.log(2 * math.pi) + tail - log(product)
    digamma = log_z - 0.5 * inverse - w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240))))
    return lgamma, digamma - slope / product


@reordered
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product of two vectors, which are too short to be worth a call to BLAS."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def log_gamma_draw(shape: float, rng: np.random.Generator) -> float:
    """The log of a Gamma(shape) draw, without underflow."""
    if shape >= 1.0:
        return math.log(rng.standard_gamma(shape))
    return math.log(rng.standard_gamma(shape + 1.0)) - rng.standard_exponential() / shape
