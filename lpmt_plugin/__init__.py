"""Better results from the vector database you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lpmt_plugin.errors import (
    BusyError,
    IndexFileError,
    InputError,
    LPMTError,
    MissingExtraError,
    StoreUnavailableError,
)
from lpmt_plugin.settings import BuildSettings, QuerySettings

if TYPE_CHECKING:
    from lpmt_plugin.build.job import reindex
    from lpmt_plugin.evaluation.compare import compare
    from lpmt_plugin.evaluation.evaluate import evaluate
    from lpmt_plugin.evaluation.report import html_report  # noqa: F401 - not in __all__, since it needs an extra
    from lpmt_plugin.evaluation.tune import tune
    from lpmt_plugin.hits import Hit, Hits
    from lpmt_plugin.ilia.estimator import ILIA
    from lpmt_plugin.ilia.voting import BRKNN, MLKNN, TagSuggester, label_measures
    from lpmt_plugin.index import Index
    from lpmt_plugin.searcher import Searcher
    from lpmt_plugin.store import Condition, Store, StoreView

# Imported on first use, so that a process that only searches never pays for scikit-learn. lazy_loader would list
# html_report in __all__, and `from lpmt_plugin import *` would then fail without the report extra.
_MODULES = {
    "BRKNN": "ilia.voting",
    "Condition": "store",
    "Hit": "hits",
    "Hits": "hits",
    "ILIA": "ilia.estimator",
    "Index": "index",
    "MLKNN": "ilia.voting",
    "Searcher": "searcher",
    "Store": "store",
    "StoreView": "store",
    "TagSuggester": "ilia.voting",
    "compare": "evaluation.compare",
    "evaluate": "evaluation.evaluate",
    "html_report": "evaluation.report",
    "label_measures": "ilia.voting",
    "reindex": "build.job",
    "tune": "evaluation.tune",
}

__all__ = [
    "BRKNN",
    "ILIA",
    "MLKNN",
    "BuildSettings",
    "BusyError",
    "Condition",
    "Hit",
    "Hits",
    "Index",
    "IndexFileError",
    "InputError",
    "LPMTError",
    "MissingExtraError",
    "QuerySettings",
    "Searcher",
    "Store",
    "StoreUnavailableError",
    "StoreView",
    "TagSuggester",
    "compare",
    "evaluate",
    "label_measures",
    "reindex",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
