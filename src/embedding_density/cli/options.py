"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Source = Annotated[
    str,
    Argument(
        metavar="SOURCE", help="A folder, an image, a table of paths or texts, shards, an .npy or .npz, or an index."
    ),
]
IndexPath = Annotated[str, Argument(metavar="INDEX", help="Made by the index command.")]
GatePath = Annotated[Path, Argument(metavar="GATE", help="Made by the calibrate command.")]
DecisionTables = Annotated[
    list[Path], Argument(metavar="TABLE...", help="Tables from predict, or folders from serve --log.")
]
TableOutput = Annotated[Path, Option("--output", "-o", metavar="TABLE", help="A .csv, .tsv, .jsonl or .parquet file.")]
Device = Annotated[str | None, Option(metavar="DEVICE", help="cpu, cuda, cuda:1 or mps.  [default: the fastest]")]
Predictions = Annotated[str | None, Option(metavar="TABLE", help="The classifier's outputs, in place of running it.")]
MovedIndex = Annotated[
    list[str] | None, Option("--index", metavar="INDEX", help="The gate's index, if it has moved; once for each.")
]
MovedClassifier = Annotated[
    str | None,
    Option("--classifier", metavar="MODEL", help="The gate's classifier, if moved or FILE.py:NAME."),
]
MovedEmbedder = Annotated[
    list[str] | None,
    Option("--embedder", metavar="MODEL", help="The index's embedder, if it has moved or is FILE.py:NAME."),
]
Report = Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a page with plots and pictures.")]
Ray = Annotated[
    str | None,
    Option(
        "--ray", metavar="[ADDRESS]", help="Run the models on this Ray cluster or, with no address, on a local one."
    ),
]
Alpha = Annotated[float, Option(metavar="A", help="The chance of a false alarm.")]
AuditRate = Annotated[float, Option(metavar="R", help="Mark this share of the accepted rows for audit.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Groups = Annotated[
    str | None, Option(metavar="REGEX", help="Items whose ids have the same match, such as a patient, form a group.")
]
Port = Annotated[int, Option(help="0 takes a free one.")]
