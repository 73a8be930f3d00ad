"""The `serve` command, which starts the HTTP server."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import require_extra
from . import common
from .console import echo
from .options import Alpha, AuditRate, Device, GatePath, MovedClassifier, MovedEmbedder, MovedIndex, Port


def serve(
    gate: GatePath,
    host: Annotated[str, Option(help="Beyond loopback, set EMBEDDING_DENSITY_TOKEN.")] = "127.0.0.1",
    port: Port = 8000,
    state: Annotated[Path | None, Option(metavar="FILE", help="Keep the drift monitor's state here.")] = None,
    alpha: Alpha = 0.01,
    audit_rate: AuditRate = 0.0,
    log: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the decisions here, with the inputs of rejected and audit rows.")
    ] = None,
    log_megabytes: Annotated[
        int, Option(metavar="N", help="The log's largest size. Its oldest rows are dropped.")
    ] = 1000,
    max_megabytes: Annotated[int, Option(metavar="N", help="The largest request.")] = 64,
    max_items: Annotated[int, Option(metavar="N", help="The most items in a request.")] = 1000,
    max_characters: Annotated[int, Option(metavar="N", help="The most text in a request.")] = 200_000,
    max_queue: Annotated[int, Option(metavar="N", help="The most requests that may wait.")] = 64,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    embedder: MovedEmbedder = None,
    device: Device = None,
) -> None:
    """Put a gate behind HTTP, with a page that shows its health."""
    from ..serve.settings import Settings

    limits = {
        "max_megabytes": max_megabytes,
        "max_items": max_items,
        "max_characters": max_characters,
        "max_queue": max_queue,
    }
    records = {"state": state, "alpha": alpha, "audit_rate": audit_rate, "log": log, "log_megabytes": log_megabytes}
    settings = Settings.with_token(host=host, port=port, **limits, **records)
    with require_extra("serve", "The server"):
        from ..serve.server import serve

    loaded = common.load_gate(gate, index, classifier, embedder, device)
    serve(loaded, settings, lambda line: echo(line, sys.stderr))
