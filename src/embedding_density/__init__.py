"""Accept or reject a classifier's predictions, by their embedding distance to a base set.

`Index` embeds and stores the base set. `Gate` is calibrated on labeled items, and decides on new ones.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, InputWarning, NotCertified, UnavailableError
from .process import limit_allocator_reserves
from .progress import show_progress

if TYPE_CHECKING:
    from . import metrics
    from .cluster.ray_data import on_ray
    from .data.contents import Text
    from .gate.decisions import Decisions
    from .gate.drift.monitor import Monitor
    from .gate.drift.result import Drift, Finding
    from .gate.evaluation.audit import Audit
    from .gate.evaluation.evaluate import Evaluation
    from .gate.gate import Gate
    from .gate.snapshots import drop_snapshots, list_snapshots
    from .gate.spec import Certificate, OperatingPoint
    from .index.base_set import Neighbors
    from .index.index import Index, Scores
    from .report.page import write_report

limit_allocator_reserves()

__version__ = "0.1.0"
__all__ = [
    "Audit",
    "Certificate",
    "Decisions",
    "Drift",
    "Evaluation",
    "Finding",
    "Gate",
    "Index",
    "InputError",
    "InputWarning",
    "Monitor",
    "Neighbors",
    "NotCertified",
    "OperatingPoint",
    "Scores",
    "Text",
    "UnavailableError",
    "drop_snapshots",
    "list_snapshots",
    "metrics",
    "on_ray",
    "show_progress",
    "write_report",
]

_LAZY_EXPORTS = {
    "Audit": ".gate.evaluation.audit",
    "Certificate": ".gate.spec",
    "Decisions": ".gate.decisions",
    "Drift": ".gate.drift.result",
    "Evaluation": ".gate.evaluation.evaluate",
    "Finding": ".gate.drift.result",
    "Gate": ".gate.gate",
    "Index": ".index.index",
    "Monitor": ".gate.drift.monitor",
    "Neighbors": ".index.base_set",
    "OperatingPoint": ".gate.spec",
    "Scores": ".index.index",
    "Text": ".data.contents",
    "drop_snapshots": ".gate.snapshots",
    "list_snapshots": ".gate.snapshots",
    "on_ray": ".cluster.ray_data",
    "write_report": ".report.page",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not wait for NumPy and Arrow.
    if name == "metrics":
        return import_module(".metrics", __name__)
    if name in _LAZY_EXPORTS:
        return getattr(import_module(_LAZY_EXPORTS[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
