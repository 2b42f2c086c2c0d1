"""Sums over every pair from two small groups of rows, written in LLVM's vector types.

Left to itself, the compiler multiplies int8 in half-width registers, and adds up each sum's lanes on their own.
"""

from collections.abc import Iterable
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lpmt_plugin._util.jit import Kernel

_LANES, _WORD = 8, ir.IntType(32)
_FUSED = ("contract",)
_WITHIN_HALVES, _ACROSS_HALVES = ((0, 2, 8, 10, 4, 6, 12, 14), 1), ((0, 1, 2, 3, 8, 9, 10, 11), 4)
"""Moving a lane to the other half of a register is slow, so that is done once, last."""


class _Sums:
    """Emits the instructions for one type of value. A step takes 16 int8, or 8 float32."""

    def __init__(self, builder: Any, is_integer: bool) -> None:
        self._builder, self._is_integer = builder, is_integer
        self.total, self.step = (_WORD, 2 * _LANES) if is_integer else (ir.FloatType(), _LANES)

    def load(self, row: Any, position: Any, count: int) -> Any:
        builder, stored = self._builder, row.type.pointee
        kind, wide = (ir.VectorType(each, count) if count > 1 else each for each in (stored, self.total))
        value = builder.load(builder.bitcast(builder.gep(row, [position]), kind.as_pointer()), align=1)
        if stored == self.total:
            return value
        return builder.sext(value, wide) if self._is_integer else builder.sitofp(value, wide)

    def term(self, a: Any, b: Any) -> Any:
        builder = self._builder
        if self._is_integer:
            # Adding neighbouring products is one instruction with the multiplication: pmaddwd on x86.
            products = builder.mul(a, b)
            return (
                self._folded(products, products, range(0, 2 * _LANES, 2), 1)
                if isinstance(a.type, ir.VectorType)
                else products
            )
        difference = builder.fsub(a, b)
        return builder.fmul(difference, difference, flags=_FUSED)

    def add(self, a: Any, b: Any) -> Any:
        return self._builder.add(a, b) if self._is_integer else self._builder.fadd(a, b, flags=_FUSED)

    def _folded(self, a: Any, b: Any, lanes: Iterable[int], apart: int) -> Any:
        """The given lanes of ``a`` followed by ``b``, each added to the lane that is ``apart`` further on."""
        masks = (ir.VectorType(_WORD, _LANES)([lane + shift for lane in lanes]) for shift in (0, apart))
        return self.add(*(self._builder.shuffle_vector(a, b, mask) for mask in masks))

    def totals(self, vectors: list[Any]) -> list[Any]:
        """The sum of the lanes of each of one, two, four or eight vectors."""
        count = len(vectors)
        for lanes, apart in (_WITHIN_HALVES, _WITHIN_HALVES, _ACROSS_HALVES):
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            vectors = [self._folded(a, b, lanes, apart) for a, b in pairs]
        return [self._builder.extract_element(vectors[0], _WORD(lane)) for lane in range(count)]


def _pair_sums(typing_context: Any, left: Any, right: Any) -> Any:
    """For each row a of the tuple ``left``, and then each b of ``right``: Σ a·b if all are int8, or else Σ (a − b)².

    The rows are contiguous, and have one length. There are one, two, four or eight pairs.
    """
    is_integer = all(isinstance(row.dtype, types.Integer) for row in (*left, *right))
    result = types.UniTuple(types.int32 if is_integer else types.float32, len(left) * len(right))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _Sums(builder, is_integer)
        groups = [
            [
                context.make_array(kind)(context, builder, builder.extract_value(rows, i))
                for i, kind in enumerate(kinds)
            ]
            for kinds, rows in zip(signature.args, arguments, strict=True)
        ]
        length = builder.extract_value(groups[0][0].shape, 0)
        whole = builder.and_(length, length.type(-sums.step))

        def accumulated(initial: list[Any], start: Any, stop: Any, step: int) -> list[Any]:
            cells = [cgutils.alloca_once_value(builder, value) for value in initial]
            with cgutils.for_range_slice(builder, start, stop, length.type(step)) as (position, _):
                values = ([sums.load(row.data, position, step) for row in group] for group in groups)
                for cell, pair in zip(cells, product(*values), strict=True):
                    builder.store(sums.add(builder.load(cell), sums.term(*pair)), cell)
            return [builder.load(cell) for cell in cells]

        zeros = [ir.VectorType(sums.total, _LANES)(None)] * len(result)
        totals = sums.totals(accumulated(zeros, length.type(0), whole, sums.step))
        return context.make_tuple(builder, result, accumulated(totals, whole, length, 1))

    return result(left, right), generate


pair_sums: Kernel = intrinsic(_pair_sums)
