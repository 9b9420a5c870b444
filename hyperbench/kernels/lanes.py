"""SIMD lanes: eight doubles as one value inside a kernel, so that one source compiles to scalar and to vector code.

`load(a, i)` gives a float from an (n,) array and a vector from an (n, WIDTH) array. Arithmetic is the same
IEEE operation in every lane, so a lane's result equals the scalar result bit for bit.

The operations are numba intrinsics, which emit LLVM instructions in place and so cost no call. They are listed, with
what each does, at the end of the file.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hyperbench.arrays import Array

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INT = ir.IntType(32)
_X86 = platform.machine().lower() in ("x86_64", "amd64")


def zeros(n: int, width: int) -> Array:
    """(n,) zeros for width 1, otherwise (n, WIDTH) with each row on a cache line of its own."""
    if width == 1:
        return np.zeros(n)
    raw = np.zeros((n + 1) * WIDTH)
    skip = -raw.ctypes.data % 64 // 8
    return raw[skip : skip + n * WIDTH].reshape(n, WIDTH)


def columns(values: Array) -> Array:
    """An (n, width) view, whichever the width."""
    return values[:, None] if values.ndim == 1 else values


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _element(array: Any) -> Any:
    if array.layout != "C" or array.dtype != types.float64:
        raise TypeError("lanes live in contiguous float64 arrays")
    return _LANES if array.ndim == 2 else types.float64


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = builder.bitcast(data, context.get_value_type(_element(signature.args[0])).as_pointer())
    return builder.gep(pointer, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _widen(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    if kind == _LANES:
        return value
    value = context.cast(builder, value, kind, types.float64)
    if target != _LANES:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, WIDTH), None))


def _load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _element(array)(array, index), emit


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide = _widen(context, builder, args[2], value, _element(array))
        builder.store(wide, _address(context, builder, signature, args), align=8)

    return types.void(array, index, value), emit


def _like(_: Any, array: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(context, builder, args[1], value, _element(array))

    return _element(array)(array, value), emit


def _elementwise(kinds: tuple[Any, ...], instruction: Callable[..., Any]) -> Any:
    result = _LANES if _LANES in kinds else types.float64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = [_widen(context, builder, arg, kind, result) for arg, kind in zip(args, kinds, strict=True)]
        return instruction(builder, *wide)

    return result(*kinds), emit


def _llvm_function(name: str) -> Callable[..., Any]:
    def call(builder: Any, *args: Any) -> Any:
        kind = args[0].type
        symbol = f"llvm.{name}." + (f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64")
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(args)), symbol)
        return builder.call(function, args)

    return call


def _if_above(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), then, otherwise)


def _xlogy(builder: Any, x: Any, y: Any) -> Any:
    zero, one = (ir.Constant(x.type, value) for value in (0.0, 1.0))
    return builder.fmul(x, _llvm_function("log")(builder, _if_above(builder, x, zero, y, one)))


def _across(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], WIDTH // 2
        while half:
            parts = (ir.Constant(ir.VectorType(_INT, half), list(range(first, first + half))) for first in (0, half))
            value, half = builder.fadd(*(builder.shuffle_vector(value, value, part) for part in parts)), half // 2
        return builder.extract_element(value, _INT(0))

    return types.float64(vector), emit


def _add_to_pair(_: Any, array: Any, index: Any, factor: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def joined(low: Any, high: Any) -> Any:
            if array.ndim == 2:
                return builder.shuffle_vector(low, high, ir.VectorType(_INT, 2 * WIDTH)(list(range(2 * WIDTH))))
            half = builder.insert_element(ir.VectorType(ir.DoubleType(), 2)(ir.Undefined), low, _INT(0))
            return builder.insert_element(half, high, _INT(1))

        factors, values = joined(args[2], args[2]), joined(*args[3:])
        pair = builder.bitcast(_address(context, builder, signature, args), values.type.as_pointer())
        builder.store(_llvm_function("fmuladd")(builder, values, factors, builder.load(pair, align=8)), pair, align=8)

    return types.void(array, index, factor, first, second), emit


def _any_below(_: Any, x: Any, y: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        below, bits = builder.fcmp_ordered("<", *args), ir.IntType(WIDTH if x == _LANES else 1)
        return builder.icmp_unsigned("!=", builder.bitcast(below, bits), bits(0))

    return types.boolean(x, y), emit


def _define_operator(operators: tuple[Any, ...], name: str) -> None:
    """numba's `overload` would compile a function for each operator and pair of types."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _elementwise(signature.args, lambda b, u, v: getattr(b, name)(u, v))[1](
            context, builder, signature, args
        )

    for operation in operators:
        type_callable(operation)(lambda _: lambda x, y: _LANES if _LANES in (x, y) else None)
        for kinds in ((_LanesType, _LanesType), (_LanesType, types.Any), (types.Any, _LanesType)):
            lower_builtin(operation, *kinds)(emit)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _swap_float_mode(_: Any, mode: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _X86:  # other processors do not stall on denormals
            return args[0]
        cells = [cgutils.alloca_once(builder, _INT), cgutils.alloca_once_value(builder, args[0])]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        for name, cell in zip(("stmxcsr", "ldmxcsr"), cells, strict=True):
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}")
            builder.call(function, [builder.bitcast(cell, cgutils.voidptr_t)])
        return builder.load(cells[0])

    return types.int32(types.int32), emit


def _exchange(bit: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), [lane ^ bit for lane in range(WIDTH)])
        return builder.shuffle_vector(args[0], args[0], order)

    return intrinsic(lambda _, lanes: (lanes(lanes), emit))


load = intrinsic(_load)  # (a, i): a[i]
store = intrinsic(_store)  # (a, i, x): a[i] = x
like = intrinsic(_like)  # like(a, x): the number x in the width of a
across = intrinsic(_across)  # the sum of a vector's lanes
add_to_pair = intrinsic(_add_to_pair)  # (a, i, c, x, y): a[i] += c · x and a[i + 1] += c · y, in one instruction
any_below = intrinsic(_any_below)  # whether x < y in some lane
absolute = intrinsic(lambda _, x: _elementwise((x,), _llvm_function("fabs")))
square_root = intrinsic(lambda _, x: _elementwise((x,), _llvm_function("sqrt")))
log = intrinsic(lambda _, x: _elementwise((x,), _llvm_function("log")))
xlogy = intrinsic(lambda _, x, y: _elementwise((x, y), _xlogy))  # x · log y, and 0 where x is 0
fused = intrinsic(lambda _, a, b, c: _elementwise((a, b, c), _llvm_function("fmuladd")))  # a · b + c
# if_above(x, y, a, b): a in the lanes where x > y, otherwise b
if_above = intrinsic(lambda _, x, y, a, b: _elementwise((x, y, a, b), _if_above))
larger = intrinsic(lambda _, x, y: _elementwise((x, y), lambda b, u, v: _if_above(b, u, v, u, v)))
exchange_1, exchange_2, exchange_4 = map(_exchange, (1, 2, 4))  # each lane swaps with the one whose number differs so
swap_float_mode = intrinsic(_swap_float_mode)  # sets this thread's mode and returns the old one
NO_DENORMALS = 0x9FC0  # x86's default MXCSR with flush-to-zero and denormals-are-zero
