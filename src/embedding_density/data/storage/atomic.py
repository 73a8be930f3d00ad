"""Write files atomically, and check output paths, so that neither a crash nor a mistyped path loses data."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import InputError, write_error_type
from .paths import is_url

type PathLike = str | os.PathLike[str]


def check_output(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a path that cannot be written, or that holds something other than an earlier `kind`."""
    _check_local(path)
    if os.path.exists(path) and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
        raise InputError(
            f"{path} exists and is not {kind} as embedding-density wrote it, so it will not be replaced. "
            "Choose another output path, or move it away first."
        )
    parent = next(folder for folder in path.absolute().parents if os.path.exists(folder))
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another output path.")


def _check_local(path: Path) -> None:
    if is_url(path):
        raise InputError("Only an index can be written to an s3:// address. Choose a local output path.")


def header_contains(path: Path, mark: bytes, within: int = 1024) -> bool:
    """Tell whether `mark` occurs in the first `within` bytes of a file."""
    with path.open("rb") as file:
        return mark in file.read(within)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write, and rename it to `path` only if the `with` block succeeds."""
    path = Path(os.path.realpath(path))
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if os.path.exists(path):
            scratch.chmod(path.stat().st_mode)
        scratch.replace(path)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror or error}. It was left as it was."
        raise write_error_type(error)(message) from error
    finally:
        scratch.unlink(missing_ok=True)


def relative_to(target: PathLike, folder: PathLike) -> str:
    """Compute the path from `folder` to `target` with links resolved, so that both can move together."""
    return relative_path(Path(target).resolve(), Path(folder).resolve())


def relative_path(target: PathLike, folder: PathLike) -> str:
    """Compute the path from `folder` to `target`, with forward slashes. Across drives it is absolute."""
    try:
        return Path(os.path.relpath(target, folder)).as_posix()
    except ValueError:
        return Path(os.path.abspath(target)).as_posix()


def is_claimed(folder: Path, kind: str) -> bool:
    """Tell whether `claim_folder` marked a folder as a `kind`."""
    return (folder / f".embedding-density-{kind}").exists()


def check_folder(folder: Path, kind: str, option: str = "-o") -> None:
    """Refuse a folder that holds anything but an earlier `kind`. `option` is the flag that named it."""
    _check_local(folder)
    if folder.exists() and not is_claimed(folder, kind) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an earlier {kind}. Choose another folder with {option}.")


def claim_folder(folder: Path, kind: str, option: str = "-o") -> None:
    """Create an output folder and mark it as a `kind`, so that a later run may write there again."""
    check_folder(folder, kind, option)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f".embedding-density-{kind}").touch()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder with {option}.") from error
