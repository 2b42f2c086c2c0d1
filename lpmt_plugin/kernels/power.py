"""x^p for 16 values at once. ``pow`` from the C library would be most of a walk's time."""

import numpy as np

from lpmt_plugin.kernels.jit import inlined_kernel
from lpmt_plugin.kernels.lanes import Lanes, as_floats, maximum, minimum, reinterpreted

_FRACTION_BITS = 23
_ROOT_OF_HALF = int(np.float32(0.5**0.5).view(np.int32))
_ROUNDER = 1.5 * 2**_FRACTION_BITS
"""Adding this rounds a float32 to a whole number, and leaves that number in the sum's lowest bits."""

_LN_2 = float(np.log(2))


@inlined_kernel
def power(values: Lanes, exponent: float) -> Lanes:
    """2^(p·log₂ x) for finite float32 x ≥ 0, kept within 2^±125, and right to a part in 10⁵.

    With x = 2^e·m and m near 1, ln m = 2·artanh((m − 1)/(m + 1)). Four terms of that series are used, and
    seven of the exponential's.
    """
    bits = reinterpreted(values) - _ROOT_OF_HALF
    m = reinterpreted((bits & (2**_FRACTION_BITS - 1)) + _ROOT_OF_HALF)
    t = (m - 1) / (m + 1)
    s = t * t
    logarithm = as_floats(bits >> _FRACTION_BITS) + t * (2 / _LN_2) * (
        1 + s * (1 / 3) + s * s * (1 / 5 + s * (1 / 7))
    )
    y = minimum(maximum(logarithm * exponent, -125), 125)
    rounded = y + _ROUNDER
    f = (y - (rounded - _ROUNDER)) * _LN_2
    g = f * f
    series = 1 + f + g * (1 / 2 + f * (1 / 6)) + g * g * (1 / 24 + f * (1 / 120) + g * (1 / 720))
    return reinterpreted(reinterpreted(series) + (reinterpreted(rounded) << _FRACTION_BITS))
