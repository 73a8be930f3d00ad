"""The `drift` and `audit` commands, which check a gate in use. Each exits with 3 on an alarm."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ..errors import InputError, collecting_warnings
from . import common
from .console import echo, echo_json
from .options import (
    Alpha,
    DecisionTables,
    Device,
    GatePath,
    Groups,
    Json,
    MovedClassifier,
    MovedEmbedder,
    MovedIndex,
    Predictions,
    Report,
    Source,
)

_ALARM_EXIT_CODE = 3


@collecting_warnings()
def drift(
    gate: GatePath,
    source: Source,
    predictions: Predictions = None,
    groups: Groups = None,
    alpha: Alpha = 0.01,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Watch a stream: add these items to the earlier ones.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="First clear the stream's alarm and its evidence.")] = False,
    report: Report = None,
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    embedder: MovedEmbedder = None,
    device: Device = None,
) -> None:
    """Test new items for drift; exit 3 if there is some."""
    from ..report import text

    if reset and state is None:
        raise InputError("--reset clears a stream's state. Name its file with --state.")
    common.check_distinct(state, report)
    loaded = common.load_gate(gate, index, classifier, embedder, device, report)
    items = common.read_items(loaded.index, source).given(None, groups=groups)
    if state is None:
        result = loaded.drift(items, predictions=predictions, alpha=alpha)
    else:
        result = loaded.monitor(alpha=alpha, state=state).update(items, predictions=predictions, reset=reset)
    common.report_if_asked(loaded, result, report)
    _echo_and_exit(result.to_dict() if as_json else text.describe_drift(result), alarm=result.drifted)


def audit(
    gate: GatePath,
    tables: DecisionTables,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table with id and label, or Label Studio's JSON.  [default: the label column]"),
    ] = None,
    groups: Groups = None,
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
) -> None:
    """Check the certificate with labels; exit 3 if violated."""
    from ..gate.evaluation.audit import audit
    from ..gate.spec import read_spec
    from ..report import text

    result = audit(read_spec(gate), tables, labels, groups)
    _echo_and_exit(result.to_dict() if as_json else text.describe_audit(result), alarm=result.verdict == "violated")


def _echo_and_exit(result: dict[str, Any] | list[str], *, alarm: bool) -> None:
    """Print a dictionary as JSON or a list as lines, and exit with 3 if there is an alarm."""
    if isinstance(result, dict):
        echo_json(result)
    else:
        echo("\n".join(result))
    if alarm:
        raise typer.Exit(_ALARM_EXIT_CODE)
