"""Keeps compiled kernels in the user's cache folder.

Numba's own cache lives inside the package, where it outlasts ``pip uninstall``, and it does not notice an edit to
a kernel that another one calls. This one has a folder for each state of all the kernels' source.
"""

import logging
import os
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numba
from numba.core import caching
from platformdirs import user_cache_path
from xxhash import xxh3_64

KERNEL_SOURCES = (
    "constants.py",
    "kernels/*.py",
    "ann/*.py",
    "graph/*.py",
    "ranking/*.py",
    "contents/comparison.py",
    "contents/id_table.py",
    "contents/space.py",
)
"""The files that define kernels, or constants that are compiled into them."""

_log = logging.getLogger("lpmt_plugin")


@cache
def cache_folder() -> Path:
    """The folder for this source and this numba, below ``LPMT_CACHE_DIR``, ``NUMBA_CACHE_DIR`` or the user's cache."""
    package, digest = Path(__file__).parent.parent, xxh3_64(numba.__version__.encode())
    for pattern in KERNEL_SOURCES:
        for file in sorted(package.glob(pattern)):
            digest.update(file.name.encode() + file.read_bytes())
    root = os.environ.get("LPMT_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("lpmt")
    return Path(root).absolute() / f"kernels-{digest.hexdigest()}"


@cache
def _warn_once() -> None:
    _log.warning(
        "Kernels are compiled in memory, because %s lacks them for this processor and cannot be written. This "
        "repeats in every process. Run `lpmt warmup`, or set LPMT_CACHE_DIR to a folder that can be written.",
        cache_folder().parent,
    )


class _Locator(caching._CacheLocator):
    """Unlike numba's locators, this one also accepts a folder that can only be read."""

    def __init__(self, function: Any) -> None:
        self._line, self._py_file = function.__code__.co_firstlineno, function.__code__.co_filename

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "_Locator":
        return cls(py_func)

    def get_cache_path(self) -> str:
        return str(cache_folder())

    def get_source_stamp(self) -> str:
        return cache_folder().name

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Serializer(caching.CompileResultCacheImpl):
    _locator_classes: ClassVar[Any] = [_Locator]  # type: ignore[misc]


class _FilePerSignature:
    """Numba lists a function's signatures in one file, which two processes that compile at once can garble."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _file(self, key: Any) -> Any:
        name = f"{self._name}-{xxh3_64(repr(key).encode()).hexdigest()}"
        return caching.IndexDataCacheFile(str(cache_folder()), name, cache_folder().name)

    def load(self, key: Any) -> Any:
        return self._file(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        self._file(key).save(key, data)


class KernelCache(caching.FunctionCache):
    """The cache of one kernel. If it cannot be read or written, the kernel is compiled in memory."""

    _impl_class = _Serializer

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _FilePerSignature(self._impl.filename_base)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except OSError:
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            _warn_once()
