"""Calling the user's own function, named as `FILE.py:NAME`, to get their model."""

import importlib.util
import inspect
import sys
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from ...errors import InputError, first_line, is_out_of_memory, preview

# The modules that the users' files have imported from their own folders.
_imported_siblings: dict[str, Path] = {}


def call_function(file: Path, name: str) -> Any:
    """Import a Python file, and return what its function `name` gives. The file may import those beside it."""
    if not file.is_file():
        raise InputError(f"{file} does not exist")
    spec = importlib.util.spec_from_file_location(f"{file.stem}_{uuid.uuid4().hex[:8]}", file)
    if not (name and spec and spec.loader):
        raise InputError(f"name the function that returns the model, as in {file}:load")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with _importing_from(file.resolve().parent), redirect_stdout(sys.stderr):  # stdout may be a command's JSON
            spec.loader.exec_module(module)
            return _function_of(module, name)()
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        where = f" in line {lines[-1]}" if lines else ""
        raise InputError(f"it raised {type(error).__name__}{where}: {first_line(error)}") from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a file import those beside it, and not those of the same names that another model's file imported."""
    for name in [name for name, home in _imported_siblings.items() if home != folder]:
        sys.modules.pop(name, None)
        del _imported_siblings[name]
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    before = set(sys.modules)
    try:
        yield
    finally:
        siblings = {entry.stem for entry in folder.iterdir() if entry.suffix == ".py" or entry.is_dir()}
        for name in [name for name in set(sys.modules) - before if name.partition(".")[0] in siblings]:
            if Path(getattr(sys.modules[name], "__file__", None) or folder).is_relative_to(folder):
                _imported_siblings[name] = folder


def _function_of(module: Any, name: str) -> Any:
    """Get a module's function, and refuse it unless it can be called with no arguments."""
    function = getattr(module, name, None)
    if function is None:
        own = [key for key, each in vars(module).items() if getattr(each, "__module__", None) == module.__name__]
        raise InputError(f"the file has no function {name!r}" + (f", only {preview(own)}" if own else ""))
    try:
        inspect.signature(getattr(function, "forward", function) if not inspect.isclass(function) else function).bind()
    except TypeError:
        raise InputError(
            f"{name} must be a function of no arguments that returns the model, such as (module, transform)"
        ) from None
    return function
