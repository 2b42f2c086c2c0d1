"""Every error that a user can cause. A message names the cause and the remedy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class LPMTError(Exception):
    """The base of all errors that this package raises on purpose."""


class InputError(LPMTError, ValueError):
    """An argument, a file or a row cannot be used as given."""


class ForeignIndexError(InputError):
    """An index was built from another collection than the one that it is used with."""


class NoKeywordsError(InputError):
    """A hybrid search was asked of an index with no text, and of a store that cannot search its texts either."""


class IndexFileError(LPMTError):
    """An index is missing, damaged, too new, or cannot be written."""


class NoIndexError(IndexFileError):
    """No index has been built at the given place."""


class IndexUnavailableError(IndexFileError):
    """The object storage that holds an index did not answer, or refused. The same call may succeed later."""


class IndexDeniedError(NoIndexError, IndexUnavailableError):
    """Object storage denied access. S3 also answers so for a missing index, to a role that may not list the bucket."""


class BusyError(LPMTError):
    """Another job is writing the same index, or has published it first."""


class StoreUnavailableError(LPMTError):
    """The store did not answer. The same call may succeed later."""


class MissingExtraError(LPMTError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This feature needs the '{extra}' extra ({error.name} is not installed). "
            f"Run: pip install 'lpmt-plugin[{extra}]'   (in a clone: pip install '.[{extra}]')"
        ) from error


def damaged(what: str) -> IndexFileError:
    """The error for an index whose files are not as they were written."""
    return IndexFileError(
        f"The index is damaged: {what}. Restore it from a copy, or rebuild it with `lpmt reindex --rebuild`."
    )


def reports_damage(function: Callable[P, T]) -> Callable[P, T]:
    """For code that reads an index's arrays and calls no store: a number out of range came from a damaged file."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except IndexError as error:
            raise altered_array() from error

    return guarded


def altered_array() -> IndexFileError:
    return damaged("one of its arrays was altered; `lpmt info` shows which")


@contextmanager
def store_errors() -> Iterator[None]:
    """For calls to a store: an ``OSError`` there is the store's, and must not be taken for one of the index's."""
    try:
        yield
    except OSError as error:
        raise StoreUnavailableError(f"The store could not be read: {error}") from error
