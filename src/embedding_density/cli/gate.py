"""The `calibrate`, `predict`, `evaluate` and `export` commands, which make, use, measure and ship a gate."""

from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from ..errors import InputError, collecting_warnings
from . import common
from .console import echo, echo_json, echo_table, with_flags
from .options import (
    AuditRate,
    Device,
    GatePath,
    Groups,
    IndexPath,
    Json,
    MovedClassifier,
    MovedEmbedder,
    MovedIndex,
    Predictions,
    Ray,
    Report,
    Source,
    TableOutput,
)


def calibrate(
    index: IndexPath,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Labeled items, from one source or several.")],
    output: Annotated[Path, Option("--output", "-o", metavar="GATE", help="The JSON file to write.")],
    classifier: Annotated[str | None, Option(metavar="MODEL", help="The classifier to run.")] = None,
    predictions: Annotated[
        list[str] | None, Option(metavar="TABLE", help="The classifier's outputs; once, or once for each source.")
    ] = None,
    groups: Groups = None,
    max_error: Annotated[
        float | None, Option(metavar="E", help="The error to certify among accepted items.  [default: 0.05]")
    ] = None,
    mistake_cost: Annotated[
        float | None, Option(metavar="K", help="How many reviews an accepted mistake costs.  [default: 2]")
    ] = None,
    max_miss: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=RATE", help="Certify that at most this share of CLASS passes as another. May be repeated."
        ),
    ] = None,
    corrections: Annotated[
        bool, Option("--corrections", help="Answer with the class that the classifier and the base set find likeliest.")
    ] = False,
    coverage: Annotated[
        float | None, Option(metavar="C", help="Accept this share instead, and state the error that it certifies.")
    ] = None,
    confidence_level: Annotated[float, Option(metavar="P", help="How sure the certificate is.")] = 0.95,
    method: Annotated[
        str, Option("--method", metavar="METHOD", help="auto, fused, softmax, margin or density.")
    ] = "auto",
    always_review: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Never accept this prediction. May be repeated.")
    ] = None,
    only_base_classes: Annotated[
        bool, Option("--only-base-classes", help="Ignore the outputs for classes that the base set lacks.")
    ] = False,
    class_names: Annotated[
        Path | None, Option(metavar="FILE", help="The names of the classifier's outputs, in their order.")
    ] = None,
    max_neighbors: Annotated[
        int | None, Option(metavar="N", help="The largest N to try for density.  [default: 100]")
    ] = None,
    also_index: Annotated[
        list[str] | None, Option(metavar="INDEX", help="The base set by another embedder. May be repeated.")
    ] = None,
    search: Annotated[
        str, Option(metavar="exact|approximate|chroma|URL", help="How the gate finds neighbors.")
    ] = "exact",
    embedder: MovedEmbedder = None,
    device: Device = None,
) -> None:
    """Make a gate from labeled, held-out items."""
    from ..gate.gate import Gate, MethodName
    from ..gate.spec import check_gate_output
    from ..index.index import Index
    from ..report import gate_text, text

    check_gate_output(output)
    miss_rates = _parse_miss_rates(max_miss or [])
    paths, embedders = [index, *(also_index or ())], embedder or []
    if len(embedders) > len(paths):
        raise InputError("Give --embedder at most once for each index.")
    base, *others = (Index.open(path, embedder=model, device=device) for path, model in zip_longest(paths, embedders))
    items = [common.read_items(base, source) for source in sources]
    gate = Gate.calibrate(
        base,
        items[0] if len(items) == 1 and len(predictions or ()) < 2 else items,
        classifier=classifier,
        predictions=predictions[0] if predictions and len(predictions) == 1 else predictions or None,
        groups=groups,
        method=cast(MethodName, method),
        max_error=max_error,
        mistake_cost=mistake_cost,
        max_miss=miss_rates,
        corrections=corrections,
        coverage=coverage,
        confidence_level=confidence_level,
        always_review=always_review or (),
        class_names=class_names,
        only_base_classes=only_base_classes,
        max_neighbors=max_neighbors,
        also_index=others,
        search=search,
    )
    gate.save(output)
    result = gate.calibration
    common.echo_warnings(gate, result)
    echo_table(gate_text.methods_table(gate.spec))
    common.echo_classes(result, "predict --report lists them all")
    echo(gate_text.OPERATING_POINTS)
    echo_table(gate_text.operating_points_table(gate.spec))
    echo()
    for sentence in (
        text.describe_outcome(result, "calibration items"),
        *text.describe_misses(result),
        *map(with_flags, gate_text.describe_corrections(gate.spec)),
        text.describe_groups(result),
        *gate_text.describe_rule(gate.spec),
        *gate_text.describe_classifier(gate.spec),
    ):
        echo(sentence)
    echo(f"Wrote {output} (gate {gate.id}).")


def _parse_miss_rates(pairs: list[str]) -> dict[str, float]:
    """Parse the values of --max-miss. A class's name may itself hold an equals sign."""
    rates = {}
    for pair in pairs:
        name, _, rate = (part.strip() for part in pair.rpartition("="))
        if name in rates:
            raise InputError(f"--max-miss names {name!r} twice. Give one rate for each class.")
        with suppress(ValueError):
            rates[name] = float(rate)
        if not name or name not in rates:
            raise InputError(f"--max-miss takes a class and a fraction, such as defect=0.05, but it is {pair!r}.")
    return rates


@collecting_warnings()
def predict(
    gate: GatePath,
    source: Source,
    output: TableOutput,
    predictions: Predictions = None,
    groups: Groups = None,
    audit_rate: AuditRate = 0.0,
    ray: Ray = None,
    report: Report = None,
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    embedder: MovedEmbedder = None,
    device: Device = None,
) -> None:
    """Accept or reject each prediction, and give the reason."""
    from ..data.tables.results import check_table_output
    from ..gate.decisions import Decisions
    from ..gate.gate import pipeline_of
    from ..report import text

    check_table_output(Decisions, output)
    common.check_distinct(output, source, predictions, report)
    loaded = common.load_gate(gate, index, classifier, embedder, device, report)
    with common.ray_if_asked(ray, device):
        items = common.read_items(loaded.index, source)
        pipeline = pipeline_of(loaded)
        extractor = pipeline.extractor(items, {"predictions": predictions}, groups=groups)
        decisions = pipeline.decide(extractor, audit_rate, keep_features=False)
    decisions.save(output)
    common.warn_of_unreadable(decisions, loaded.index)
    if as_json:
        echo_json(decisions.summary())
    else:
        for sentence in (text.describe_decisions(decisions), *text.describe_estimate(decisions, loaded.error_bound)):
            echo(sentence)
        echo(f"Wrote {output}.")
    common.report_if_asked(loaded, decisions, report)


@collecting_warnings()
def evaluate(
    gate: GatePath,
    source: Source,
    predictions: Predictions = None,
    groups: Groups = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also give coverage and error for each value of this column.")
    ] = None,
    ood: Annotated[str | None, Option(metavar="SOURCE", help="Out-of-distribution items to tell from these.")] = None,
    ood_predictions: Annotated[
        str | None, Option(metavar="TABLE", help="The classifier's outputs for the --ood items.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    embedder: MovedEmbedder = None,
    device: Device = None,
) -> None:
    """Measure a gate on labeled items."""
    from ..report import text

    loaded = common.load_gate(gate, index, classifier, embedder, device, report)
    items = common.read_items(loaded.index, source)
    evaluation = loaded.evaluate(
        items, predictions=predictions, groups=groups, by=by, ood=ood, ood_predictions=ood_predictions
    )
    common.report_if_asked(loaded, evaluation, report)
    if as_json:
        return echo_json(evaluation.to_dict())
    common.echo_warnings(loaded, evaluation)
    echo_table(text.baselines_table(loaded.spec, evaluation))
    common.echo_classes(evaluation, "--json and --report list them all")
    if by:
        echo_table(text.coverage_table(evaluation.by, by))
        echo()
    if evaluation.ood:
        echo_table(text.ood_table(evaluation.ood))
        echo(f"\n{text.describe_ood(evaluation.ood)}")
    for sentence in (
        text.describe_groups(evaluation),
        text.describe_outcome(evaluation),
        *text.describe_misses(evaluation),
        text.describe_verdict(evaluation),
    ):
        echo(sentence)


def export(
    gate: GatePath,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    no_pictures: Annotated[
        bool, Option("--no-pictures", help="Leave out the base items' thumbnails and texts, which are training data.")
    ] = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    embedder: MovedEmbedder = None,
) -> None:
    """Write a gate, its index and its models into one folder."""
    from ..gate.export import GATE_FILE

    loaded = common.load_gate(gate, index, classifier, embedder, "cpu")
    loaded.export(output, pictures=not no_pictures)
    echo(f"Wrote {output / GATE_FILE} (gate {loaded.id}), with its index and its models beside it.")
    if loaded.index.modality and not no_pictures:
        shown = "texts" if loaded.index.modality == "text" else "images as thumbnails"
        echo(f"It holds the base set's {shown}. To leave those out, pass --no-pictures.")
