"""Builds a searcher a new base in memory, if the saved one has too few rows to take a delta.

An application often starts with a handful of texts. The store's own search would find its later rows by their vectors,
but nothing would find them by their words.
"""

from dataclasses import replace

from lpmt_plugin.build.base import build_contents
from lpmt_plugin.build.snapshot import read_store, reported_scan
from lpmt_plugin.build.texts import indexed_source
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.store import Store, StoreView


def regrown(contents: Contents, store: Store, view: StoreView, progress: Progress) -> Contents:
    """All the rows of the view, with the settings and the judgements of ``contents``, whose texts are in columns."""
    texts = indexed_source(contents)
    assert texts is not None
    snapshot = read_store(store, reported_scan(view, texts.columns, progress), None, None, texts, ())
    built = build_contents(
        snapshot.collection, contents.settings, contents.query_settings, Workspace(Executor(1, progress))
    )
    return replace(
        built, keywords=snapshot.keywords, judgements=contents.judgements, integrity=contents.integrity
    )
