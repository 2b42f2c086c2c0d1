"""``Index``: reranking with no store, for candidates from any engine."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.inputs.ids import ids_for
from lpmt_plugin.inputs.texts import query_texts
from lpmt_plugin.inputs.vectors import as_matrix, as_queries, as_vector
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.batch import in_blocks
from lpmt_plugin.query.examples import checked_examples
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Source, excluded_ids, rerank_request
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings, QuerySettings, check_kinds
from lpmt_plugin.store import Metric, checked_metric

if TYPE_CHECKING:
    from lpmt_plugin.ilia.estimator import ILIA


class Index:
    """A neighbour graph with a state for each row. It is immutable, and safe to share between threads.

    Make one with ``Index.build`` or ``Index.load``. ``contents`` and ``walker`` are for this package's own use.
    """

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.walker = Walker(contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, index_format.flatten(self.contents)

    @classmethod
    def build(
        cls,
        vectors: Any,
        ids: Any = None,
        metric: str = "cosine",
        *,
        settings: BuildSettings | None = None,
        query_settings: QuerySettings | None = None,
        text: Any = None,
        labels: Any = None,
        label_separator: str | None = None,
        keep_minus_one: bool = False,
        ilia: "ILIA | None" = None,
        threads: int | None = None,
    ) -> "Index":
        """Index vectors in memory. Null vectors, and zero vectors under cosine, are skipped with a warning.

        Args:
            vectors: (n, d), as NumPy, lists, an Arrow column or a pandas column. They are not changed.
            ids: unique integers or strings; 0…n−1 by default.
            metric: ``"cosine"``, ``"l2"``, or ``"dot"`` for unit vectors.
            text: the rows' texts, for hybrid search: one for each vector, or a mapping from id to text.
            labels: tags to learn from, as in ``reindex``, with ``label_separator``, ``keep_minus_one`` and ``ilia``.
            threads: every core by default.
        """
        from lpmt_plugin.build.base import build_contents
        from lpmt_plugin.build.plan import Plan
        from lpmt_plugin.build.snapshot import read_matrix_rows
        from lpmt_plugin.build.texts import texts_for

        check_kinds(settings, query_settings)
        plan = Plan.checked(
            settings, query_settings, labels, label_separator, ilia, keep_minus_one=keep_minus_one
        )
        if plan.labels is not None and plan.labels.columns:
            raise InputError(
                f"labels={labels!r} names a column, but there is no table. Pass the labels themselves."
            )
        checked = checked_metric(metric)
        matrix, nulls = as_matrix(vectors)
        ids = ids_for(ids, len(matrix))
        texts = None if text is None else texts_for(text, ids)
        snapshot = read_matrix_rows(ids, matrix, nulls, checked, texts)
        if any(skipped := snapshot.collection.skipped):
            warnings.warn(
                f"Skipped {skipped.null_vectors} null and {skipped.zero_vectors} zero vectors.", stacklevel=2
            )
        executor = Executor(threads)
        tags = plan.tags_for(snapshot)
        if tags is not None and (objection := plan.objection_to(tags, snapshot.collection, executor)):
            warnings.warn(objection, stacklevel=2)
            tags = None
        learned, query_settings = plan.model_for(snapshot.collection, tags, executor)
        settings = settings or BuildSettings()
        contents = build_contents(snapshot.collection, settings, query_settings, Workspace(executor), learned)
        return cls(replace(contents, keywords=snapshot.keywords))

    @classmethod
    def load(cls, path: StrPath, *, verify: bool = False) -> "Index":
        """Open the current generation by memory-mapping it.

        Every byte is checked. For a large index that goes on in the background, unless ``verify`` asks to wait.
        """
        return cls(index_format.load(index_location(path), verify)[0])

    def save(self, path: StrPath) -> None:
        """Publish this index as the next generation of the folder or address ``path``, in one atomic step."""
        with index_location(path).writing() as writer:
            index_format.publish(self.contents, writer)

    def __len__(self) -> int:
        return len(self.contents)

    def __repr__(self) -> str:
        return f"Index(rows={len(self)}, dimension={self.dimension}, metric={self.metric!r}, ilia={self.uses_ilia})"

    @property
    def dimension(self) -> int:
        """The length of the indexed vectors. Queries must match it."""
        return self.contents.collection.space.dimension

    @property
    def metric(self) -> Metric:
        return self.contents.collection.space.metric

    @property
    def id_type(self) -> str:
        """``"int64"``, ``"uint64"`` or ``"utf8"``."""
        return self.contents.collection.ids.kind

    @property
    def uses_ilia(self) -> bool:
        return self.contents.learned is not None

    @property
    def has_text(self) -> bool:
        """Whether it holds the rows' keywords, so that a query which is a text is a hybrid search."""
        return self.contents.keywords is not None

    @property
    def settings(self) -> BuildSettings:
        return self.contents.settings

    @property
    def query_settings(self) -> QuerySettings:
        """The settings of every query that does not bring its own."""
        return self.contents.query_settings

    def with_query_settings(self, settings: QuerySettings) -> "Index":
        """The same arrays under other default query settings."""
        check_kinds(None, settings)
        return Index(replace(self.contents, query_settings=settings))

    def encode(self, vectors: Any) -> Array:
        """The learned vector of a query (d,), or of queries (m, d), for searching a written column under l2."""
        if (learned := self.contents.learned) is None:
            raise InputError("This index has no learned transform. Reindex with labels first.")
        self.contents.integrity.check()
        single = np.ndim(vectors) == 1 and np.ndim(vectors[0]) == 0
        given = (as_vector if single else as_queries)(vectors, self.dimension)
        encoder, prepared = learned.encoder, self.contents.collection.space.prepare_queries(given)
        encoded = np.array([encoder.encode(row[None])[0] for row in prepared], np.float32)
        return encoded[0] if single else encoded.reshape(-1, encoder.dimension)

    def rerank(
        self,
        query: Any,
        candidate_ids: Any,
        k: int | None = None,
        *,
        expand: bool = False,
        candidate_vectors: Any = None,
        **options: Any,
    ) -> Hits:
        """Order candidates by their closest matches and their cheapest chains of transitions from the query.

        Args:
            query: one vector (d,), or None beside ``like``.
            candidate_ids: ids in any order. A repeated id counts once.
            k: how many rows to return; as many as there are candidates by default.
            expand: also return rows that the walk reaches. These come from the index, which does not know
                whether the store still holds them; ``Searcher.rerank`` does.
            candidate_vectors: a vector for each candidate. A candidate that is new or has changed needs one, and
                then keeps the place that its plain distance gives it.
            options: those of ``Searcher.search`` that need no store, which are all but ``where`` and ``columns``.
                ``group_by``, ``scorer_text`` and a boost take a mapping or a function of the id.
        """
        prepared = self.walker.query_for(query)
        request = rerank_request(
            self.contents,
            query,
            candidate_ids,
            k,
            expand=expand,
            candidate_vectors=candidate_vectors,
            **options,
        )
        return answer(request, Source(self.walker), prepared)

    def rerank_batch(
        self,
        queries: Any,
        candidate_ids: Iterable[Any],
        k: int | None = None,
        *,
        candidate_vectors: Iterable[Any] | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> list[Hits]:
        """``rerank`` for each of ``queries`` (m, d) and its list of candidates, on every core by default.

        ``text`` may be a list, with a text for each query.
        """
        prepared = self.walker.prepare(as_queries(queries, self.dimension))
        count = len(prepared.given)
        id_lists = list(islice(candidate_ids, count + 1))
        vector_lists = (
            [None] * count if candidate_vectors is None else list(islice(candidate_vectors, count + 1))
        )
        if not len(id_lists) == len(vector_lists) == count:
            raise InputError(
                f"There are {count:,} queries, so give {count:,} lists of candidates, one for each."
            )
        if options.get("exclude") is not None:
            options["exclude"] = excluded_ids(options["exclude"])  # it may be an iterator
        for name in {"like", "unlike"} & options.keys():
            options[name] = checked_examples(name, options[name])  # likewise
        texts: list[Any] = query_texts(options.get("text")) or [options.get("text")] * count
        if len(texts) != count:
            raise InputError(f"There are {len(texts):,} texts for {count:,} queries. Give one for each.")

        def one(i: int) -> Hits:
            own: dict[str, Any] = options | {"candidate_vectors": vector_lists[i], "text": texts[i]}
            request = rerank_request(self.contents, None, id_lists[i], k, **own)
            return answer(request, Source(self.walker), prepared.at(i))

        return in_blocks(lambda start, stop: list(map(one, range(start, stop))), count, threads)


def _unpickled(description: dict[str, Any], arrays: dict[str, Array]) -> Index:
    return Index(index_format.restore(description, arrays))
