"""The sums behind the distances from one vector to a few rows, written in LLVM's vector types.

Left to itself, the compiler multiplies int8 in half-width registers, and adds up each sum's lanes on their own.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lpmt_plugin.kernels.jit import Kernel
from lpmt_plugin.kernels.lanes_type import FUSED, LANES, WORD, lane_mask, loaded, repeated, require_contiguous

_WITHIN_FOURS = [first + lane for first in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
"""The even lanes of two vectors, each kept in its group of four. Moving a lane further is slow, and is done last."""


class _Sums:
    """Emits the instructions for one type of value. A step takes 32 int8, or 16 float32."""

    def __init__(self, builder: Any, is_integer: bool) -> None:
        self._builder, self._is_integer = builder, is_integer
        self.total, self.step = (WORD, 2 * LANES) if is_integer else (ir.FloatType(), LANES)

    def load(self, row: Any, position: Any, present: Any, scale: Any = None) -> Any:
        builder, wide = self._builder, ir.VectorType(self.total, self.step)
        values = loaded(builder, builder.gep(row.data, [position]), self.step, present)
        if values.type == wide:
            return values
        if self._is_integer:
            return builder.sext(values, wide)
        return builder.fmul(builder.sitofp(values, wide), repeated(builder, scale, LANES), flags=FUSED)

    def term(self, a: Any, b: Any, already_added: Any) -> Any:
        """The lanes in the mask ``already_added`` give zero."""
        builder = self._builder
        if self._is_integer:
            # Adding neighbouring products is one instruction with the multiplication: pmaddwd on x86.
            products = builder.mul(builder.select(already_added, a.type(None), a), b)
            return self._folded(products, products, range(0, 2 * LANES, 2), 1)
        difference = builder.select(already_added, a.type(None), builder.fsub(a, b, flags=FUSED))
        return builder.fmul(difference, difference, flags=FUSED)

    def add(self, a: Any, b: Any) -> Any:
        return self._builder.add(a, b) if self._is_integer else self._builder.fadd(a, b, flags=FUSED)

    def _folded(self, a: Any, b: Any, lanes: Iterable[int], apart: int) -> Any:
        """The given lanes of ``a`` followed by ``b``, each added to the lane that is ``apart`` further on."""
        masks = ([lane + shift for lane in lanes] for shift in (0, apart))
        return self.add(*(self._builder.shuffle_vector(a, b, ir.VectorType(WORD, len(m))(m)) for m in masks))

    def totals(self, vectors: list[Any]) -> list[Any]:
        """The sum of the lanes of each of one or four vectors, in the same order of addition either way."""
        count = len(vectors)
        for _ in range(2):
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            vectors = [self._folded(a, b, _WITHIN_FOURS, 1) for a, b in pairs]
        sums = vectors[0]
        for half in (8, 4):
            sums = self._folded(sums, sums, range(half), half)
        return [self._builder.extract_element(sums, WORD(lane)) for lane in range(count)]


def _row_sums(typing_context: Any, vector: Any, rows: Any, scales: Any) -> Any:
    """For each b of the tuple ``rows``: Σ a·b if the vector a is int8, or else Σ (a − scale·b)².

    There are one or four rows, which are at least as long as the vector. Only int8 rows are scaled.
    """
    require_contiguous(vector, *rows)
    is_integer = isinstance(vector.dtype, types.Integer) and isinstance(rows[0].dtype, types.Integer)
    result = types.UniTuple(types.int32 if is_integer else types.float32, len(rows))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, own = _Sums(builder, is_integer), context.make_array(vector)(context, builder, arguments[0])
        values, factors = (cgutils.unpack_tuple(builder, each) for each in arguments[1:])
        others = [context.make_array(rows[0])(context, builder, value) for value in values]
        cells = [cgutils.alloca_once_value(builder, ir.VectorType(sums.total, LANES)(None)) for _ in others]

        length = builder.extract_value(own.shape, 0)
        zero, step = length.type(0), length.type(sums.step)

        def add_terms(position: Any, present: Any = None, overlap: Any = zero) -> None:
            a = sums.load(own, position, present, ir.FloatType()(1))
            already_added = lane_mask(builder, overlap, sums.step)
            for cell, row, scale in zip(cells, others, factors, strict=True):
                term = sums.term(a, sums.load(row, position, present, scale), already_added)
                builder.store(sums.add(builder.load(cell), term), cell)

        whole = builder.and_(length, builder.neg(step))
        with cgutils.for_range_slice(builder, zero, whole, step) as (position, _):
            add_terms(position)
        # Without AVX-512 a partial load is slow, so the last step overlaps the one before it if there is one.
        with (
            builder.if_then(builder.icmp_signed("<", whole, length)),
            builder.if_else(builder.icmp_signed(">", length, step)) as (long, short),
        ):
            with long:
                add_terms(last := builder.sub(length, step), overlap=builder.sub(whole, last))
            with short:
                add_terms(zero, length)
        return context.make_tuple(builder, result, sums.totals([builder.load(cell) for cell in cells]))

    return result(vector, rows, scales), generate


row_sums: Kernel = intrinsic(_row_sums)
