"""Read and write objects in S3, or in a store that speaks its protocol. Credentials come only from the environment."""

import functools
import io
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

from ...errors import InputError, UnavailableError, first_line

# Together they turn a store that is down or unresponsive into an error within half a minute.
_MAX_ATTEMPTS, _TIMEOUT_SECONDS = 3, 6
_READ_AHEAD_BYTES = 1 << 20
# How Arrow and Lance quote a store that answered, and refused the bucket or the credentials.
_REFUSAL = re.compile(
    r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH_BUCKET|Bucket '.*' not found|"
    r"Invalid|status(?: code)?:? 40[0134]"
)
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class StoreError(InputError):
    """The object store refused a request or failed, which says nothing about any one object."""


class StoreOutageError(StoreError, UnavailableError):
    """The object store is down, unresponsive or overloaded."""


@dataclass(frozen=True, slots=True)
class S3Path:
    """An S3 object or prefix, `BUCKET/KEY`, with as much of `pathlib.Path` as sources and indexes need."""

    path: str

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def __truediv__(self, name: str) -> S3Path:
        return S3Path(f"{self.path}/{name}".rstrip("/"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1]

    @property
    def parent(self) -> S3Path:
        return S3Path(posixpath.dirname(self.path) or self.path)

    def resolve(self) -> Self:
        return self

    absolute = resolve

    @property
    def store(self) -> Any:
        """Arrow's `S3FileSystem` for this bucket and the current environment."""
        return _connect(self.path.partition("/")[0], *(os.environ.get(name) for name in _SECRETS), _endpoint())

    def info(self) -> Any:
        """Request Arrow's `FileInfo` for this path."""
        with self.translate_errors():
            return self.store.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type.name != "NotFound")

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def is_dir(self) -> bool:
        return bool(self.info().type.name == "Directory")

    def listing(self, *, recursive: bool = False) -> list[Any]:
        """List what lies under this prefix, as Arrow's `FileInfo` objects."""
        from pyarrow.fs import FileSelector

        with self.translate_errors():
            return list(self.store.get_file_info(FileSelector(self.path, allow_not_found=True, recursive=recursive)))

    def iterdir(self) -> Iterator[S3Path]:
        return (S3Path(entry.path) for entry in self.listing())

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        """Open the object for buffered reading. `mode` is there only to match `Path.open`."""
        with self.translate_errors(), self.store.open_input_file(self.path) as file:
            yield io.BufferedReader(file, _READ_AHEAD_BYTES)

    def read_bytes(self) -> bytes:
        with self.translate_errors(), self.store.open_input_file(self.path) as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes) -> None:
        with self.translate_errors(), self.store.open_output_stream(self.path, compression=None) as file:
            file.write(content)

    def touch(self) -> None:
        self.write_bytes(b"")

    def unlink(self) -> None:
        with self.translate_errors():
            self.store.delete_file(self.path)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn Arrow's errors into a plain `FileNotFoundError` or a `StoreError`."""
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(2, os.strerror(2), str(self)) from None
        except OSError as error:
            raise self.failure(error) from None  # the cause may quote a credential

    def failure(self, error: Exception) -> StoreError:
        """Build the error for a failed request, with credentials masked: a refusal, or else an outage."""
        cause = str(error)
        for secret in filter(None, map(os.environ.get, _SECRETS)):
            cause = cause.replace(secret, "***")
        return (StoreError if _REFUSAL.search(cause) else StoreOutageError)(
            f"Cannot use {self}: {first_line(OSError(cause))}. Check the bucket, that the store can be reached "
            "(AWS_ENDPOINT_URL), and the credentials. Finished work is kept, and the same command goes on from it."
        )

    def lance_options(self, *, uploading: bool = False) -> dict[str, str]:
        """Build the storage options that point Lance, which has its own client, at the same store.

        Its `timeout` covers a whole request, however healthy. Its `read_timeout` is for silence, but counts an upload
        as that too, so only `run_while_reachable` limits those.
        """
        with self.translate_errors():
            options = {"aws_region": self.store.region}
        if endpoint := _endpoint():
            options |= {"aws_endpoint": endpoint, "allow_http": str(endpoint.startswith("http://")).lower()}
        return options | {
            "connect_timeout": f"{_TIMEOUT_SECONDS}s",
            "read_timeout": "24h" if uploading else f"{_TIMEOUT_SECONDS}s",
            "timeout": "24h",
            "client_max_retries": str(_MAX_ATTEMPTS - 1),
            "client_retry_timeout": str(2 * _TIMEOUT_SECONDS),
            "download_retry_count": "1",
        }

    def run_while_reachable[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work` in a thread, and wait for its result as long as the store answers other requests."""
        outcome = Future[Result]()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:  # raised again in the caller's thread
                outcome.set_exception(error)

        # A daemon, since Lance's calls cannot be cancelled.
        threading.Thread(target=run, daemon=True).start()
        while not wait([outcome], _TIMEOUT_SECONDS).done:
            self.info()
        return outcome.result()


def s3_environment() -> dict[str, str]:
    """Collect the S3 endpoint and region variables that a cluster's workers need. None is a secret."""
    _endpoint()
    names = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
    return {name: os.environ[name] for name in names if name in os.environ}


def _endpoint() -> str | None:
    """Read and check the custom endpoint in the environment, if there is one."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and ("@" in endpoint or not endpoint.startswith(("http://", "https://"))):
        raise InputError("AWS_ENDPOINT_URL must begin with http:// or https://, and hold no credentials.")
    return endpoint and endpoint.rstrip("/")


@functools.lru_cache(maxsize=8)
def _connect(bucket: str, *settings: str | None) -> Any:
    """Create and cache the client for a bucket.

    `settings` only make the cache miss when the environment changes: the client finds its credentials itself.
    """
    from pyarrow import fs

    endpoint = _endpoint()
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=(region or "us-east-1") if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=_TIMEOUT_SECONDS,
        request_timeout=_TIMEOUT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(_MAX_ATTEMPTS),
    )
