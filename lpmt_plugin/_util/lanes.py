"""Explicit vector (SIMD) values for kernels, where the compiler would leave a short loop scalar.

A value has 16 lanes, or 8 if they are 64 bits wide. LLVM splits it over the registers that the processor has, so one
source serves AVX-512, AVX2 and NEON. ``+ - * / & << >> < >`` work lane by lane, and a number beside lanes is repeated
in each. ``lanes[j]`` reads one, and ``len(lanes)`` is a constant. Nothing here checks bounds, or runs outside a kernel.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from lpmt_plugin._util.jit import Kernel

LANES = 16
Lanes: TypeAlias = Any

_WORD = ir.IntType(32)
_FUSED = ("contract",)


class LanesType(types.Type):
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype, self.count = dtype, count or (LANES if dtype.bitwidth <= 32 else LANES // 2)
        super().__init__(f"lanes({self.count} x {dtype})")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.count))


def repeated(builder: Any, value: Any, count: int) -> Any:
    """The LLVM vector with ``value`` in each of ``count`` lanes."""
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, count)(None))


def lane_mask(builder: Any, number: Any, count: int) -> Any:
    """The LLVM mask of the first ``number`` of ``count`` lanes."""
    places = ir.VectorType(_WORD, count)(list(range(count)))
    return builder.icmp_signed("<", places, repeated(builder, builder.trunc(number, _WORD), count))


def loaded(builder: Any, address: Any, count: int, present: Any = None) -> Any:
    """The LLVM vector of ``count`` values at an address. Lanes from ``present`` on are zero, and are not read."""
    kind = ir.VectorType(address.type.pointee, count)
    address = builder.bitcast(address, kind.as_pointer())
    if present is None:
        return builder.load(address, align=1)
    mask = lane_mask(builder, present, count)
    return _call(builder, f"masked.load.{_name(kind)}.p0", kind, address, _WORD(1), mask, kind(None))


def _name(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}"), values)


class _Call:
    """One use of an operation, for which instructions are being emitted."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder, self._context, self._kinds, self.values = builder, context, signature.args, values
        self.result = context.get_value_type(signature.return_type)

    def operands(self) -> list[Any]:
        """Every argument as lanes."""
        kind, builder = _lanes_among(*self._kinds), self.builder
        return [
            value
            if own == kind
            else repeated(builder, self._context.cast(builder, value, own, kind.dtype), kind.count)
            for own, value in zip(self._kinds, self.values, strict=True)
        ]

    def by_kind(self, floats: Any, signed: Any, unsigned: Any = None) -> Any:
        dtype = _lanes_among(*self._kinds).dtype
        return floats if isinstance(dtype, types.Float) else signed if dtype.signed else unsigned or signed

    def number(self, place: int) -> Any:
        return self._context.cast(self.builder, self.values[place], self._kinds[place], types.intp)

    def start(self) -> Any:
        """The address of the array that is the first argument."""
        return self._context.make_array(self._kinds[0])(self._context, self.builder, self.values[0]).data

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        builder = self.builder
        return self.by_kind(builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)(relation, a, b)


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def _operation(
    result: Callable[..., Any], function: Any = None
) -> Callable[[Callable[[_Call], Any]], Kernel]:
    """Make an operation from the function that emits it. ``result`` gives its type from those of its arguments.

    With ``function``, such as ``operator.add``, that gains the operation for lanes.
    """

    def define(emit: Callable[[_Call], Any]) -> Kernel:
        class Template(templates.AbstractTemplate):
            key = staticmethod(function or emit)

            def generic(self, args: Any, kws: Any) -> Any:
                return result(*args)(*args) if function is None or _lanes_among(*args) else None

        def lower(*state: Any) -> Any:
            return emit(_Call(*state))

        templates.infer_global(function or emit, types.Function(Template))
        anything = [(types.VarArg(types.Any),)]
        with_lanes = [
            (LanesType,),
            (LanesType, LanesType),
            (LanesType, types.Number),
            (types.Number, LanesType),
        ]
        for kinds in anything if function is None else with_lanes:
            lower_builtin(function or emit, *kinds)(lower)
        return emit

    return define


def _arithmetic(function: Any, floats: str, signed: str, unsigned: str | None = None) -> None:
    @_operation(_lanes_among, function)
    def emit(call: _Call) -> Any:
        name = call.by_kind(floats, signed, unsigned)
        return getattr(call.builder, name)(*call.operands(), flags=_FUSED if name == floats else ())


def _comparison(function: Any, relation: str) -> None:
    @_operation(lambda *_: types.int64, function)
    def emit(call: _Call) -> Any:
        """An integer whose bit j says whether the relation holds in lane j."""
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


@_operation(lambda *_: types.intp, len)
def _length(call: _Call) -> Any:
    return call.result(call.values[0].type.count)


@_operation(lambda lanes, _: lanes.dtype, operator.getitem)
def _lane(call: _Call) -> Any:
    return call.builder.extract_element(*call.values)


@_operation(lambda _: types.int64)
def first_lane(call: _Call) -> Any:
    """``first_lane(bits)``: the first lane in which a comparison held. There must be one."""
    return call.builder.cttz(call.values[0], cgutils.true_bit)


@_operation(lambda number: LanesType(types.unliteral(number)))
def broadcast(call: _Call) -> Any:
    """``broadcast(number)``: the number in every lane."""
    return repeated(call.builder, call.values[0], call.result.count)


@_operation(lambda array, *_: LanesType(array.dtype))
def load(call: _Call) -> Any:
    """``load(array, position[, count])``: values from ``array.flat[position]`` on; zeros after ``count``."""
    present = call.number(2) if len(call.values) > 2 else None
    return loaded(call.builder, call.builder.gep(call.start(), [call.number(1)]), call.result.count, present)


@_operation(lambda *_: types.int64)
def store(call: _Call) -> Any:
    """``store(array, position, lanes)``: write every lane, from ``array.flat[position]`` on."""
    address, lanes = call.builder.gep(call.start(), [call.number(1)]), call.values[2]
    call.builder.store(lanes, call.builder.bitcast(address, lanes.type.as_pointer()), align=1)
    return call.result(0)


@_operation(lambda array, _: LanesType(array.dtype))
def gather(call: _Call) -> Any:
    """``gather(array, positions)``: ``array[positions[j]]`` in lane j."""
    builder, start, out = call.builder, call.start(), call.result(ir.Undefined)
    for lane in map(_WORD, range(call.result.count)):
        position = builder.extract_element(call.values[1], lane)
        out = builder.insert_element(out, builder.load(builder.gep(start, [position])), lane)
    return out


@_operation(_lanes_among)
def minimum(call: _Call) -> Any:
    """``minimum(a, b)``, lane by lane. If either is NaN it gives b."""
    a, b = call.operands()
    return call.builder.select(call.compare("<", a, b), a, b)


@_operation(_lanes_among)
def maximum(call: _Call) -> Any:
    """``maximum(a, b)``, lane by lane. If either is NaN it gives b."""
    a, b = call.operands()
    return call.builder.select(call.compare(">", a, b), a, b)


@_operation(lambda lanes: lanes.dtype)
def least(call: _Call) -> Any:
    """``least(lanes)``: the smallest lane."""
    builder, lanes = call.builder, call.values[0]
    while half := lanes.type.count // 2:
        masks = (ir.VectorType(_WORD, half)(list(range(first, first + half))) for first in (0, half))
        a, b = (builder.shuffle_vector(lanes, lanes, mask) for mask in masks)
        lanes = builder.select(call.compare("<", a, b), a, b)
    return builder.extract_element(lanes, _WORD(0))


@_operation(_lanes_among)
def shifted(call: _Call) -> Any:
    """``shifted(earlier, lanes)``: the last lane of ``earlier``, then all but the last of ``lanes``."""
    count = call.result.count
    mask = ir.VectorType(_WORD, count)(list(range(count - 1, 2 * count - 1)))
    return call.builder.shuffle_vector(*call.values, mask)


@_operation(lambda _: LanesType(types.float32))
def as_floats(call: _Call) -> Any:
    """``as_floats(lanes)``: signed integers, or float32, as the nearest float32."""
    lanes = call.values[0]
    return lanes if lanes.type == call.result else call.builder.sitofp(lanes, call.result)


@_operation(lambda lanes: LanesType(types.int32 if lanes.dtype == types.float32 else types.float32))
def reinterpreted(call: _Call) -> Any:
    """``reinterpreted(lanes)``: the bits of float32 as int32, or the reverse."""
    return call.builder.bitcast(call.values[0], call.result)
