"""A numba number type that holds ``WIDTH`` floats and computes on all of them at once.

Code written for one unit, with :class:`Lanes` in place of floats, handles ``WIDTH`` units in the processor's
vector registers, whatever its loops look like; numba's own vectoriser only takes simple innermost loops.
Arithmetic mixes lanes with plain numbers. A comparison gives a mask, which :func:`where` takes in place of
a branch. The functions here run only inside numba.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

WIDTH = 32

type Lanes = Any

_FLOATS, _INTEGERS, _FLAGS = (
    ir.VectorType(t, WIDTH) for t in (ir.DoubleType(), ir.IntType(64), ir.IntType(1))
)


class _Vector(types.Type):
    pass


_lanes, _mask = _Vector("lanes"), _Vector("lane_mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _FLAGS)


def _repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, WIDTH)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, _Vector)
        else _repeat(builder, context.cast(builder, value, kind, types.float64))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _llvm(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), [value]
    )


def _define(function: Callable, result: _Vector, emit: Callable, operand: _Vector = _lanes) -> None:
    """Teach numba a function of two arguments, of which one may be a plain number."""

    @type_callable(function)
    def typing(context: Any) -> Callable:
        def typer(left: Any, right: Any) -> _Vector | None:
            fits = all(kind == operand or isinstance(kind, types.Number) for kind in (left, right))
            return result if fits and operand in (left, right) else None

        return typer

    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    lower_builtin(function, _Vector, _Vector)(lowering)
    lower_builtin(function, _Vector, types.Number)(lowering)
    lower_builtin(function, types.Number, _Vector)(lowering)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _prefix in ("", "i"):
        _define(
            getattr(operator, _prefix + _name),
            _lanes,
            partial(getattr(ir.IRBuilder, _instruction), flags=("contract",)),
        )
for _name, _symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
    _define(getattr(operator, _name), _mask, lambda ir, a, b, symbol=_symbol: ir.fcmp_ordered(symbol, a, b))
_define(operator.and_, _mask, ir.IRBuilder.and_, _mask)


def _elementwise(emit: Callable) -> Any:
    @intrinsic
    def function(context: Any, x: Any) -> Any:
        return _lanes(x), lambda c, builder, s, values: emit(builder, *_operands(c, builder, s, values))

    return function


filled = _elementwise(lambda builder, x: x)
sqrt = _elementwise(lambda builder, x: _llvm(builder, "sqrt", x))
floor = _elementwise(lambda builder, x: _llvm(builder, "floor", x))
absolute = _elementwise(lambda builder, x: _llvm(builder, "fabs", x))


@intrinsic
def where(context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """``chosen`` in the lanes where the mask holds, and ``other`` in the rest."""
    return _lanes(_mask, chosen, other), lambda c, builder, s, v: builder.select(*_operands(c, builder, s, v))


@intrinsic
def total(context: Any, x: Any) -> Any:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _FLOATS])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f64")
        return builder.call(add, [ir.DoubleType()(-0.0), values[0]], fastmath=("reassoc",))

    return types.float64(_lanes), emit


@intrinsic
def as_lanes(context: Any, array: Any) -> Any:
    """An array from :func:`zeros`, or a contiguous part of one, as an array of lanes with one axis fewer."""
    if array.layout != "C" or array.dtype != types.float64:
        return None
    kind = types.Array(_lanes, array.ndim - 1, "C", aligned=False)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, result = context.make_array(array)(context, builder, values[0]), context.make_array(kind)
        return populate_array(
            result(context, builder),
            data=builder.bitcast(source.data, _FLOATS.as_pointer()),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=8 * WIDTH,
            meminfo=None,
        )._getvalue()

    return kind(array), emit


@intrinsic
def uniform(context: Any, stream: Any) -> Any:
    """Uniform draws inside (0, 1) from a :func:`new_stream`, by SplitMix64 (Steele et al., 2014)."""
    gamma = 0x9E3779B97F4A7C15

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.make_array(stream)(context, builder, values[0]).data
        counter = builder.load(pointer)
        builder.store(builder.add(counter, counter.type(WIDTH * gamma % 2**64)), pointer)
        bits = builder.add(_repeat(builder, counter), _INTEGERS([i * gamma % 2**64 for i in range(WIDTH)]))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, _INTEGERS(shift))), _INTEGERS(factor))
        one_to_two = builder.or_(builder.lshr(bits, _INTEGERS(12)), _INTEGERS(0x3FF << 52))
        return builder.fsub(builder.bitcast(one_to_two, _FLOATS), _FLOATS(1 - 2.0**-53))

    return _lanes(stream), emit


def new_stream(rng: np.random.Generator) -> np.ndarray:
    """The state for :func:`uniform`, seeded from a generator."""
    return rng.integers(2**64, size=1, dtype=np.uint64)


def zeros(*shape: int) -> np.ndarray:
    """A float array of shape ``(*shape, WIDTH)`` that starts on a cache line."""
    size = math.prod(shape) * WIDTH
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size].reshape(*shape, WIDTH)


def pack(values: np.ndarray) -> np.ndarray:
    """An (item, ...) array as (block, ..., lane). Spare lanes repeat the last item."""
    blocks = -(-len(values) // WIDTH)
    items = np.minimum(np.arange(blocks * WIDTH), len(values) - 1).reshape(blocks, WIDTH)
    packed = zeros(blocks, *values.shape[1:])
    packed[...] = np.moveaxis(values[items], 1, -1)
    return packed


def unpack(packed: np.ndarray, items: int) -> np.ndarray:
    """The inverse of :func:`pack`."""
    return np.moveaxis(packed, -1, 1).reshape(-1, *packed.shape[1:-1])[:items]
