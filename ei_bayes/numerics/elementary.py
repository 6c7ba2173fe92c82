"""Elementary functions that LLVM can vectorise, for kernels whose inner loop runs over units.

A call to the C library's ``exp`` or ``log`` stops a loop from using SIMD instructions. These versions are
branch-free polynomials, accurate to a few units in the last place.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ei_bayes.numerics.jit import inlined, kernel, reordered

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@intrinsic
def _bits(context: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda ctx, ir, sig, args: ir.bitcast(
        args[0], ctx.get_value_type(types.int64)
    )


@intrinsic
def _from_bits(context: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda ctx, ir, sig, args: ir.bitcast(
        args[0], ctx.get_value_type(types.float64)
    )


@inlined
def exp(x: float) -> float:
    """e to the x, with x held within -700 to 700, so the result is never zero or infinite."""
    x = -700.0 if x < -700.0 else x
    x = 700.0 if x > 700.0 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    r2 = r * r
    even = 1 / 24 + r2 * (1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800 + r2 * (1 / 479001600))))
    odd = 1 / 6 + r2 * (1 / 120 + r2 * (1 / 5040 + r2 * (1 / 362880 + r2 * (1 / 39916800))))
    series = 1.0 + (r + r2 * (0.5 + r * (odd + r * even)))
    return series * _from_bits((_bits(rounded) + 1023) << 52)


@inlined
def log(x: float) -> float:
    """The logarithm of a positive, finite, normal number. Anything else gives a finite, wrong value."""
    bits = _bits(x)
    k = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = _from_bits(bits - (k << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    first = 2 / 3 + s4 * (2 / 7 + s4 * (2 / 11 + s4 * (2 / 15 + s4 * (2 / 19))))
    second = 2 / 5 + s4 * (2 / 9 + s4 * (2 / 13 + s4 * (2 / 17)))
    power = _from_bits(_bits(_ROUNDER) + k) - _ROUNDER
    return power * math.log(2) + s * (2.0 + s2 * (first + s2 * second))


@inlined
def lgamma_digamma(x: float) -> tuple[float, float]:
    """log Gamma(x) and its derivative for 0 < x < 1e30, by recurrence and Stirling's series."""
    product, slope = x, 1.0
    for step in (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0):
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
