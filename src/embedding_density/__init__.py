"""May I trust this classifier's prediction?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .allocators import reserve_little_if_limited
from .errors import InputError, InputWarning, NotCertified, UnavailableError

if TYPE_CHECKING:
    from . import metrics
    from .cluster.ray_data import on_ray
    from .data.contents import Text
    from .gate.gate import Gate
    from .gate.snapshots import drop_snapshots, list_snapshots
    from .index.index import Index
    from .report.page import write_report

reserve_little_if_limited()

__version__ = "0.1.0"
__all__ = [
    "Gate",
    "Index",
    "InputError",
    "InputWarning",
    "NotCertified",
    "Text",
    "UnavailableError",
    "drop_snapshots",
    "list_snapshots",
    "metrics",
    "on_ray",
    "write_report",
]

_HOMES = {
    "Gate": ".gate.gate",
    "Index": ".index.index",
    "Text": ".data.contents",
    "drop_snapshots": ".gate.snapshots",
    "list_snapshots": ".gate.snapshots",
    "on_ray": ".cluster.ray_data",
    "write_report": ".report.page",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not wait for NumPy and Arrow.
    if name == "metrics":
        return import_module(".metrics", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
