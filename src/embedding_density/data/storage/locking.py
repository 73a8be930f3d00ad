"""The write lock of an index: a file lock on a disk, and a lease in an object store."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...errors import InputError
from .paths import PathOrS3
from .s3 import S3Path, StoreError

LOCK = "writer.lock"
# A writer that has not renewed its lease for this long was killed.
LEASE_SECONDS = 15.0


def locked(path: PathOrS3) -> AbstractContextManager[Callable[[], None]]:
    """Hold the index's write lock, or raise if another writer has it.

    The context gives a function to call before each commit, which raises if the lock was lost.
    """
    return _lease(path) if isinstance(path, S3Path) else _file_lock(path)


def _busy_error(path: PathOrS3) -> InputError:
    return InputError(f"Another process is writing to {path}. Run this again when it has finished.")


@contextmanager
def _file_lock(path: Path) -> Iterator[Callable[[], None]]:
    """Lock an index on a disk. A folder that was made for it is removed again if nothing was written."""
    is_new = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / LOCK, timeout=0):
            yield lambda: None
    except Timeout:
        is_new = False
        raise _busy_error(path) from None
    finally:
        if is_new and path.is_dir() and set(os.listdir(path)) <= {LOCK}:
            (path / LOCK).unlink(missing_ok=True)
            path.rmdir()


@contextmanager
def _lease(index: S3Path) -> Iterator[Callable[[], None]]:
    """Lock an index in an object store, by a lease file that a thread keeps renewing.

    Each writer first writes its own lease, and then looks for others. So of two, at least one sees the other.
    """
    own, done = index / f"{LOCK}.{uuid.uuid4().hex}", threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 5):
            with suppress(StoreError):
                if own.exists():
                    own.touch()
        with suppress(StoreError, FileNotFoundError):
            own.unlink()
            if [file.name for file in index.iterdir()] == [LOCK]:
                (index / LOCK).unlink()

    def check() -> None:
        if not own.exists():
            raise _busy_error(index)

    (index / LOCK).touch()  # as on a disk, it marks the folder as an index before the first commit
    own.touch()
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        _wait_for_other_leases(index, own)
        yield check
    finally:
        done.set()
        renewing.join(LEASE_SECONDS / 5)  # a short wait, since the store may be gone


def _wait_for_other_leases(index: S3Path, own: S3Path) -> None:
    """Wait for other writers' leases to expire and delete them, or raise if one is renewed.

    Times are the store's own, so the writers' clocks need not agree.
    """
    first_seen: dict[str, int] = {}
    while True:
        leases = {entry.path: entry.mtime_ns for entry in index.listing() if entry.base_name.startswith(LOCK + ".")}
        now = leases.pop(own.path, 0)
        if not now or any(first_seen.setdefault(path, renewed) != renewed for path, renewed in leases.items()):
            raise _busy_error(index)
        if all(now - renewed > LEASE_SECONDS * 1e9 for renewed in leases.values()):
            for path in leases:
                with suppress(FileNotFoundError):
                    S3Path(path).unlink()
            return
        time.sleep(LEASE_SECONDS / 15)
