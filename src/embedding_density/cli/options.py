"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Source = Annotated[
    Path,
    Argument(metavar="SOURCE", help="A folder, an image, a table with a path column, an .npy or .npz, or an index."),
]
IndexPath = Annotated[Path, Argument(metavar="INDEX", help="Made by the index command.")]
GatePath = Annotated[Path, Argument(metavar="GATE", help="Made by the calibrate command.")]
TableOutput = Annotated[Path, Option("--output", "-o", metavar="TABLE", help="A .csv, .tsv, .jsonl or .parquet file.")]
Device = Annotated[str | None, Option(metavar="DEVICE", help="cpu, cuda, cuda:1 or mps.  [default: the fastest]")]
Predictions = Annotated[Path | None, Option(metavar="TABLE", help="The classifier's outputs, in place of running it.")]
MovedIndex = Annotated[
    list[Path] | None, Option("--index", metavar="INDEX", help="The gate's index, if it has moved; once for each.")
]
MovedClassifier = Annotated[
    str | None, Option("--classifier", metavar="MODEL", help="The gate's classifier, if it has moved.")
]
Report = Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a page with plots and pictures.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
