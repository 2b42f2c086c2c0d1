"""The options of LanceDB's own searches that a ``Searcher`` passes on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lpmt_plugin import InputError
from lpmt_plugin.extension import MAX_K, checked_count

_COUNTS = ("nprobes", "minimum_nprobes", "maximum_nprobes", "refine_factor", "ef")


class SearchOptions(NamedTuple):
    """Each is named as in LanceDB."""

    nprobes: int | None = None
    minimum_nprobes: int | None = None
    maximum_nprobes: int | None = None
    refine_factor: int | None = None
    ef: int | None = None
    bypass_vector_index: bool = False
    fts_columns: str | Sequence[str] | None = None

    @staticmethod
    def checked(options: Mapping[str, Any]) -> "SearchOptions":
        if unknown := [name for name in options if name not in SearchOptions._fields]:
            raise InputError(
                f"There is no argument {unknown[0]!r}. LanceDB's options are: {', '.join(SearchOptions._fields)}."
            )
        counts = {
            name: checked_count(name, options[name], int(name != "maximum_nprobes"), MAX_K)
            for name in _COUNTS
            if options.get(name) is not None
        }
        return SearchOptions(**{**options, **counts})

    def applied(self, search: Any) -> Any:
        """A vector search with these options.

        Unless an option limits them, further partitions of an IVF index are probed until the page is full.
        """
        fewest, most = self.minimum_nprobes or self.nprobes, self.maximum_nprobes or self.nprobes or 0
        if most:
            fewest = min(fewest or most, most)
        search = (search.minimum_nprobes(fewest) if fewest else search).maximum_nprobes(most)
        search = search.refine_factor(self.refine_factor) if self.refine_factor else search
        if self.ef:
            # LanceDB refuses a beam that is narrower than the limit, and the limit is not the caller's own k.
            search = search.ef(max(self.ef, search._limit * (self.refine_factor or 1)))
        return search.bypass_vector_index() if self.bypass_vector_index else search
