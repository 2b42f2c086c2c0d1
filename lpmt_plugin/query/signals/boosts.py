"""The signal of ``boost=``. The rows of a pool are sorted by

    place(i)/Π factor(i)

where the place counts from 1, by the earlier signals. Each row then takes the total that belonged to its new place.
So a factor means the same whichever signals came before, and equal factors change nothing.
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal

_TIE_BREAK = 1e-9


class BoostSignal(Signal):
    name = "boost"

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return bool(scope.request.boost)

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        scope = self.scope
        log_factors = np.zeros(len(so_far))
        for boost in scope.request.boost:
            log_factors += boost.log_factors(scope.values(boost.column, pool.ids))
        before = np.argsort(-so_far, kind="stable")
        places = np.arange(1, len(before) + 1)
        after = before[np.argsort(np.log(places) - log_factors[before], kind="stable")]
        totals = np.empty(len(after))
        totals[after] = so_far[before] - _TIE_BREAK * places
        return totals - so_far
