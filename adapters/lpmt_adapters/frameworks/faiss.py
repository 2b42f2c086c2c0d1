"""What the frameworks' FAISS stores have in common. FAISS holds only vectors, and a docstore holds the rest."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

from lpmt_adapters.frameworks.backend import Backend, Restrictions, T
from lpmt_plugin import InputError
from lpmt_plugin.extension import GroupBy
from lpmt_plugin.store import Store

Test: TypeAlias = Callable[[Mapping[str, Any]], Any]
"""Whether a row with this metadata passes."""


class FaissBackend(Backend[T]):
    is_unlocked = True

    def named_store(
        self, index: Any, names: Callable[[], Mapping[int, str]], stamp: Callable[[], Hashable]
    ) -> Store:
        """The FAISS index with the docstore's ids and texts. ``NamedFaissStore`` describes the arguments."""
        from lpmt_adapters.faiss.named import TEXT_COLUMN, NamedFaissStore

        self.text_column = TEXT_COLUMN
        return NamedFaissStore(index, names, stamp, self.text)

    @abstractmethod
    def text(self, id_: str) -> str: ...

    @abstractmethod
    def ids(self) -> Iterable[str]:
        """The id of every row."""

    @abstractmethod
    def metadata(self, id_: Any) -> Mapping[str, Any]: ...

    @abstractmethod
    def test(self, given: Restrictions) -> Test:
        """The test for all that is given but the ids."""

    def where(self, store: Store, given: Restrictions) -> Any:
        given.refuse_where_document()
        ids = None if given.ids is None else set(map(str, given.ids))
        if given._replace(ids=None).allow_everything:
            return ids
        test = self.test(given)
        return lambda id_: (ids is None or id_ in ids) and test(self.metadata(id_))

    def metadata_value(self, store: Store, key: str) -> GroupBy:
        rows = map(self.metadata, self.ids())
        if store.count() and not any(key in metadata for metadata in rows):
            warnings.warn(f"No row has a value for the key {key!r}. Check the name.", stacklevel=2)
        return lambda id_: self.metadata(id_).get(key)

    def lenient(self, test: Test) -> Test:
        """The same test, which a row fails if it lacks the key or has a value that cannot be compared.

        A test that can be applied to no row at all is a mistake, and is refused.
        """
        failure = None
        for id_ in self.ids():
            if (failure := _outcome(test, self.metadata(id_))[1]) is None:
                break
        if failure is not None:
            raise InputError(f"The filter raised {failure!r} for every row. Check its keys and values.")
        return lambda metadata: _outcome(test, metadata)[0]


def _outcome(test: Test, metadata: Mapping[str, Any]) -> tuple[bool, Exception | None]:
    try:
        return bool(test(metadata)), None
    except (KeyError, TypeError, AttributeError) as error:
        return False, error
