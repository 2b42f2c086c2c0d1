"""Explicit vector (SIMD) values for kernels, where the compiler would leave a short loop scalar.

A value has 16 lanes, or 8 if they are 64 bits wide. LLVM splits it over the registers that the processor has, so one
source serves them all. ``+ - * / & << >>`` work lane by lane, and a number beside lanes is repeated in each. ``<`` and
``>`` give an integer with a bit for each lane. ``lanes[j]`` reads one lane, and ``len(lanes)`` is a constant.

Nothing here checks bounds, or runs outside a kernel. Each function below emits its operation, and its docstring shows
how a kernel calls it.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types

from lpmt_plugin.kernels.lanes_type import (
    FUSED,
    WORD,
    Call,
    LanesType,
    lanes_among,
    loaded,
    operation,
    repeated,
)

Lanes: TypeAlias = Any


def _arithmetic(function: Any, floats: str, signed: str, unsigned: str | None = None) -> None:
    @operation(lanes_among, function)
    def emit(call: Call) -> Any:
        name = call.by_kind(floats, signed, unsigned)
        return getattr(call.builder, name)(*call.operands(), flags=FUSED if name == floats else ())


def _comparison(function: Any, relation: str) -> None:
    @operation(lambda *_: types.int64, function)
    def emit(call: Call) -> Any:
        mask = call.compare(relation, *call.operands())
        return call.builder.zext(call.builder.bitcast(mask, ir.IntType(mask.type.count)), call.result)


_arithmetic(operator.add, "fadd", "add")
_arithmetic(operator.sub, "fsub", "sub")
_arithmetic(operator.mul, "fmul", "mul")
_arithmetic(operator.truediv, "fdiv", "sdiv", "udiv")
_arithmetic(operator.and_, "", "and_")
_arithmetic(operator.lshift, "", "shl")
_arithmetic(operator.rshift, "", "ashr", "lshr")
_comparison(operator.lt, "<")
_comparison(operator.gt, ">")


@operation(lambda *_: types.intp, len)
def _length(call: Call) -> Any:
    return call.result(call.values[0].type.count)


@operation(lambda lanes, _: lanes.dtype, operator.getitem)
def _lane(call: Call) -> Any:
    return call.builder.extract_element(*call.values)


@operation(lambda _: types.int64)
def first_lane(call: Call) -> Any:
    """``first_lane(bits)``: the first lane in which a comparison held. There must be one."""
    return call.builder.cttz(call.values[0], cgutils.true_bit)


@operation(lambda number: LanesType(types.unliteral(number)))
def broadcast(call: Call) -> Any:
    """``broadcast(number)``: the number in every lane."""
    return repeated(call.builder, call.values[0], call.result.count)


@operation(lambda array, *_: LanesType(array.dtype))
def load(call: Call) -> Any:
    """``load(array, position[, count])``: values from ``array.flat[position]`` on; zeros after ``count``."""
    present = call.number(2) if len(call.values) > 2 else None
    return loaded(call.builder, call.builder.gep(call.start(), [call.number(1)]), call.result.count, present)


@operation(lambda *_: types.int64)
def store(call: Call) -> Any:
    """``store(array, position, lanes)``: write every lane, from ``array.flat[position]`` on."""
    address, lanes = call.builder.gep(call.start(), [call.number(1)]), call.values[2]
    call.builder.store(lanes, call.builder.bitcast(address, lanes.type.as_pointer()), align=1)
    return call.result(0)


@operation(lambda array, _: LanesType(array.dtype))
def gather(call: Call) -> Any:
    """``gather(array, positions)``: ``array[positions[j]]`` in lane j."""
    builder, start, out = call.builder, call.start(), call.result(ir.Undefined)
    for lane in map(WORD, range(call.result.count)):
        position = builder.extract_element(call.values[1], lane)
        out = builder.insert_element(out, builder.load(builder.gep(start, [position])), lane)
    return out


@operation(lanes_among)
def minimum(call: Call) -> Any:
    """``minimum(a, b)``, lane by lane. If either is NaN it gives b."""
    a, b = call.operands()
    return call.builder.select(call.compare("<", a, b), a, b)


@operation(lanes_among)
def maximum(call: Call) -> Any:
    """``maximum(a, b)``, lane by lane. If either is NaN it gives b."""
    a, b = call.operands()
    return call.builder.select(call.compare(">", a, b), a, b)


@operation(lambda lanes: lanes.dtype)
def least(call: Call) -> Any:
    """``least(lanes)``: the smallest lane."""
    builder, lanes = call.builder, call.values[0]
    while half := lanes.type.count // 2:
        masks = (ir.VectorType(WORD, half)(list(range(first, first + half))) for first in (0, half))
        a, b = (builder.shuffle_vector(lanes, lanes, mask) for mask in masks)
        lanes = builder.select(call.compare("<", a, b), a, b)
    return builder.extract_element(lanes, WORD(0))


@operation(lanes_among)
def shifted(call: Call) -> Any:
    """``shifted(earlier, lanes)``: the last lane of ``earlier``, then all but the last of ``lanes``."""
    count = call.result.count
    mask = ir.VectorType(WORD, count)(list(range(count - 1, 2 * count - 1)))
    return call.builder.shuffle_vector(*call.values, mask)


@operation(lambda _: LanesType(types.float32))
def as_floats(call: Call) -> Any:
    """``as_floats(lanes)``: signed integers, or float32, as the nearest float32."""
    lanes = call.values[0]
    return lanes if lanes.type == call.result else call.builder.sitofp(lanes, call.result)


@operation(lambda lanes: LanesType(types.int32 if lanes.dtype == types.float32 else types.float32))
def reinterpreted(call: Call) -> Any:
    """``reinterpreted(lanes)``: the bits of float32 as int32, or the reverse."""
    return call.builder.bitcast(call.values[0], call.result)
