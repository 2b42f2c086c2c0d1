"""An index in object storage. There is no lock: a job publishes only if the manifest is still the one it began with.

Each job uploads to a folder with a name of its own, so no file is ever overwritten.
"""

import errno
import logging
import re
import secrets
import shutil
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import obstore
from filelock import FileLock, Timeout
from obstore import exceptions
from xxhash import xxh3_64_hexdigest

from lpmt_plugin.errors import BusyError, IndexDeniedError, IndexFileError, IndexUnavailableError, InputError
from lpmt_plugin.index_files.file_cache import FileCache
from lpmt_plugin.index_files.location import Location, Writer, removed_if_the_disk_fails
from lpmt_plugin.index_files.manifest import (
    GENERATION_FOLDER,
    LARGEST_MANIFEST,
    MANIFEST_FILE,
    STAGES_FOLDER,
    Files,
    Manifest,
    decode_manifest,
    encode_manifest,
    folders_of,
    generation_name,
)
from lpmt_plugin.index_files.relay import RelayedStore
from lpmt_plugin.runtime.environment import number_from_environment
from lpmt_plugin.runtime.forking import ProcessBound

_RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=30)}
_RANGE_BYTES = 32 * 2**20
"""A file is downloaded in ranges of this size, since the client limits the time of each request."""

_WRONG_CREDENTIALS = re.compile(
    "InvalidAccessKeyId|SignatureDoesNotMatch|RequestTimeTooSkewed|AuthenticationFailed"
)
"""Error codes that also come with status 403, but say nothing of the index."""

_RUNTIME = ProcessBound()

_log = logging.getLogger("lpmt_plugin")


class Bucket(Location):
    """Credentials, the region and the endpoint come from the environment's usual variables."""

    is_remote = True

    def __init__(self, scheme: str, path: str) -> None:
        self._arguments, self._address = (scheme, path), f"{scheme}://{path.rstrip('/')}"
        if not re.fullmatch(r"[\w.-]+/[^/?#][^?#]*", path):
            # It is not quoted, since it may hold a password.
            raise InputError(
                f"Write an index's address as {scheme}://BUCKET/PATH. Credentials come from the environment."
            )
        self.cache = FileCache(self._address)
        try:
            self._objects = obstore.store.from_url(self._address, retry_config=_RETRIES)
        except (exceptions.BaseError, ValueError) as error:
            raise InputError(f"Cannot use the address {self}: {_first_line(error)}") from error

    @property
    def objects(self) -> Any:
        """obstore's client for the address."""
        return self._objects if _RUNTIME.claim() else RelayedStore(self._address, retry_config=_RETRIES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, self._arguments

    def __str__(self) -> str:
        return self._address

    @contextmanager
    def requests(self) -> Iterator[None]:
        """Turn the client's errors into ours."""
        try:
            yield
        except exceptions.BaseError as error:
            is_denied = isinstance(error, exceptions.PermissionDeniedError)
            if is_denied and not _WRONG_CREDENTIALS.search(str(error)):
                raise IndexDeniedError(
                    f"Access to {self} was denied. Either a permission is lacking, or the index is missing: S3 tells "
                    "these apart only for a role that has s3:ListBucket. A reader needs s3:GetObject, and a job also "
                    f"s3:ListBucket, s3:PutObject and s3:DeleteObject. {_first_line(error)}"
                ) from error
            raise IndexUnavailableError(
                f"Cannot reach the index at {self}. Check the bucket, the credentials and the network. "
                f"{_first_line(error)}"
            ) from error

    def versioned_manifest(self) -> tuple[bytes | None, Any]:
        """The manifest's text, and the condition under which a write replaces just this version of it."""
        with self.requests():
            try:
                found = self.objects.get(MANIFEST_FILE)
            except FileNotFoundError:
                return None, "create"
            version = {name: found.meta[name] for name in ("e_tag", "version") if found.meta[name]}
            return b"" if found.meta["size"] > LARGEST_MANIFEST else bytes(found.bytes()), version

    def _manifest_text(self) -> bytes | None:
        return self.versioned_manifest()[0]

    def stamp(self) -> Hashable:
        with self.requests(), suppress(FileNotFoundError, exceptions.PermissionDeniedError):
            return self.objects.head(MANIFEST_FILE)["e_tag"]
        return None

    def local_files(self, files: Files) -> AbstractContextManager[Mapping[str, Path]]:
        sizes = {file["path"]: file["bytes"] for file in files.values()}

        def download(path: str) -> Iterator[Any]:
            try:
                with self.requests():
                    size = min(self.objects.head(path)["size"], sizes[path] + 1)
                    for start in range(0, size, _RANGE_BYTES):
                        yield self.objects.get_range(path, start=start, end=min(start + _RANGE_BYTES, size))
            except FileNotFoundError as error:
                raise FileNotFoundError(errno.ENOENT, "missing", f"{self}/{path}") from error

        return self.cache.holding(files, download)

    def work_folder(self) -> Path:
        """Where a job writes its files. It may not exist yet."""
        return self.cache.folder / "jobs"

    def stages_folder(self) -> Path:
        return self.work_folder() / f"{STAGES_FOLDER}-{xxh3_64_hexdigest(self._address.encode())}"

    def names(self) -> list[str]:
        """The files and folders directly below the address."""
        with self.requests():
            try:
                listed = self.objects.list_with_delimiter()
            except FileNotFoundError as error:
                raise IndexFileError(f"The bucket of {self} does not exist. Create it first.") from error
        paths = [*listed["common_prefixes"], *(each["path"] for each in listed["objects"])]
        return [name for path in paths if (name := path.rstrip("/").rpartition("/")[2])]

    def file_names(self) -> set[str]:
        with self.requests():
            return {each["path"].rpartition("/")[2] for batch in self.objects.list() for each in batch}

    def _is_empty_or_marked(self) -> bool:
        names = self.names()
        return names != [MANIFEST_FILE] and all(
            name == MANIFEST_FILE or GENERATION_FOLDER.fullmatch(name) for name in names
        )

    def leftovers(self, manifest: Manifest) -> list[str]:
        """The folders that no reader needs any more, and that no job can still publish.

        A job whose number is not above the current generation's began with an older manifest, and so has lost.
        """
        kept = folders_of(manifest) | set(_still_kept(manifest))
        return [
            name
            for name in self.names()
            if (match := GENERATION_FOLDER.fullmatch(name))
            and int(match[1]) <= manifest["generation"]
            and name not in kept
        ]

    def remove(self, folder: str) -> None:
        with self.requests():
            for batch in self.objects.list(folder):
                self.objects.delete([each["path"] for each in batch])

    @contextmanager
    def _stages(self, job_folder: Path) -> Iterator[Path]:
        """The folder for a build's stages: this address's own, unless another job on this machine is using that."""
        folder = self.stages_folder()
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(lock := folder.with_suffix(".lock"), timeout=0))
                held.callback(lock.unlink, missing_ok=True)
            except Timeout:
                folder = job_folder / STAGES_FOLDER
            with removed_if_the_disk_fails(folder):
                yield folder

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        self.check_own()
        try:
            with _job_folder(self.work_folder()) as folder, self._stages(folder) as stages_folder:
                writer = _BucketWriter(self, folder, stages_folder)
                yield writer
        except OSError as error:
            raise IndexFileError(
                f"Cannot prepare the index for {self} in {self.work_folder()}: {error}. Set LPMT_INDEX_CACHE_DIR to "
                "a folder that can be written and has room. Any earlier generation is intact."
            ) from error
        try:
            for name in self.leftovers(writer.manifest) if writer.manifest else ():
                self.remove(name)
        except IndexFileError as error:
            _log.warning("Old files were left for the next job to remove. %s", error)


class _BucketWriter(Writer):
    def __init__(self, bucket: Bucket, job_folder: Path, stages_folder: Path) -> None:
        self._bucket = bucket
        self.stages_folder = stages_folder
        self.manifest = {}
        text, self._version = bucket.versioned_manifest()
        with suppress(IndexFileError):
            self.manifest = decode_manifest(text or b"", str(bucket))
        taken = [int(match[1]) for match in map(GENERATION_FOLDER.fullmatch, bucket.names()) if match]
        self.number = max([self.manifest.get("generation", 0), *taken]) + 1
        self.folder = job_folder / f"{generation_name(self.number)}-{secrets.token_hex(8)}"
        self.folder.mkdir()

    def _commit(self, manifest: Manifest, written: Files) -> None:
        unused = folders_of(self.manifest) - folders_of(manifest)
        retired = _still_kept(self.manifest) | dict.fromkeys(unused, int(time.time()))
        with self._bucket.requests():
            for name, file in written.items():
                part_bytes = max(8 * 2**20, file["bytes"] // 9000)  # an upload to S3 has at most 10,000 parts
                self._bucket.objects.put(file["path"], self.folder / name, chunk_size=part_bytes)
        if written:
            self._check_conditional_writes(min(written.values(), key=lambda file: file["bytes"])["path"])
        try:
            self._replace_manifest({**manifest, "retired": retired})
        except BusyError:
            # A write whose answer was lost may have been published, and then built upon by the other job.
            with suppress(IndexFileError):
                current = self._bucket.manifest()
                if self.folder.name not in folders_of(current) | set(_still_kept(current)):
                    self._bucket.remove(self.folder.name)
            raise
        with suppress(IndexFileError):
            self._bucket.cache.keep(self.folder, written)

    def _check_conditional_writes(self, uploaded: str) -> None:
        """Refuse a server that creates a file which exists. There, two jobs would remove each other's files."""
        with self._bucket.requests():
            try:
                self._bucket.objects.put(uploaded, self.folder.parent / uploaded, mode="create")
            except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
                return
        self._bucket.remove(self.folder.name)
        raise IndexFileError(
            f"The server of {self._bucket} ignores conditional writes, without which two jobs could destroy the "
            "index. Nothing was changed. Upgrade the server, or keep the index in a folder."
        )

    def _replace_manifest(self, manifest: Manifest) -> None:
        text, bucket = encode_manifest(manifest), self._bucket
        with bucket.requests():
            try:
                result = bucket.objects.put(MANIFEST_FILE, text, mode=self._version)
                self._version = {name: value for name, value in result.items() if value}
            except (exceptions.PreconditionError, exceptions.AlreadyExistsError) as error:
                # The client repeats a write whose answer is lost, and then meets its own first attempt.
                current, self._version = bucket.versioned_manifest()
                if current != text:
                    raise BusyError(
                        f"Another job published {bucket} first, so this one changed nothing. Run it again if need be."
                    ) from error
        self.manifest = manifest


def _still_kept(manifest: Manifest) -> dict[str, int]:
    """The folders that went out of use so recently that a reader may be downloading them, and when they did."""
    earliest = time.time() - number_from_environment("LPMT_KEEP_SECONDS", 3600)
    return {name: since for name, since in manifest.get("retired", {}).items() if since > earliest}


@contextmanager
def _job_folder(parent: Path) -> Iterator[Path]:
    """A new folder for the block. Those of dead jobs, whose locks the system has released, are removed."""
    parent.mkdir(parents=True, exist_ok=True)

    def remove(lock: Path) -> None:
        shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        lock.unlink(missing_ok=True)

    for other in parent.glob("job-*.lock"):
        with suppress(Timeout), FileLock(other, timeout=0):
            remove(other)
    with FileLock(own := parent / f"job-{secrets.token_hex(8)}.lock"):
        own.with_suffix("").mkdir()
        try:
            yield own.with_suffix("")
        finally:
            remove(own)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:500]
