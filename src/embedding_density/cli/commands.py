"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError, count, needing_extra
from . import steps
from .console import say, say_json, say_table
from .options import (
    Alpha,
    AuditRate,
    Device,
    GatePath,
    IndexPath,
    Json,
    MovedClassifier,
    MovedIndex,
    Predictions,
    Ray,
    Report,
    Source,
    TableOutput,
)

app = typer.Typer(
    help="May I trust this classifier's prediction? Start with demo, or with index, calibrate and predict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to put it all.")] = Path("demo"),
    device: Device = None,
) -> None:
    """Run the whole job on handwritten digits."""
    import shlex

    from ..demo import prepare

    commands = prepare(output)
    say(f"Wrote images of digits to {output}, and trained a small classifier on 0 to 6. 7, 8 and 9 are new to it.")
    for arguments in commands:
        arguments += ["--device", device] if device else []
        say(f"\n$ embedding-density {shlex.join(arguments)}")
        app(arguments, standalone_mode=False)
    say(f"\nOpen {output / 'report.html'} in a browser.")


@app.command()
def index(
    source: Source,
    output: Annotated[str, Option("--output", "-o", metavar="INDEX", help="The index to make or update.")],
    embedder: Annotated[
        str | None,
        Option(metavar="MODEL", help="[default: the index's own, or else dinov2-base; for texts all-MiniLM-L6-v2]"),
    ] = None,
    metric: Annotated[str | None, Option(metavar="cosine|euclidean", help="[default: cosine]")] = None,
    add: Annotated[bool, Option("--add", help="Add a source that the index does not know yet.")] = False,
    prune: Annotated[bool, Option("--prune", help="Remove items that this source no longer has.")] = False,
    ray: Ray = None,
    device: Device = None,
) -> None:
    """Embed the base set, or bring its index up to date."""
    from ..index.index import Index

    with steps.spreading(ray, device):
        built = Index.build(source, output, embedder=embedder, metric=metric, add=add, prune=prune, device=device)
    changes = built.changes
    assert changes
    say(f"{output} holds {count(len(built), 'item')} in {count(len(built.classes), 'class', 'classes')}.")
    say(
        f"{changes.added:,} added, {changes.updated:,} updated, {changes.unchanged:,} unchanged, "
        f"{changes.gone * changes.pruned:,} removed, {len(changes.unreadable):,} unreadable, "
        f"{changes.passed_over:,} passed over."
    )


@app.command()
def info(
    path: Annotated[str, Argument(metavar="INDEX|GATE")],
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    as_json: Json = False,
) -> None:
    """Describe an index or a gate."""
    if Path(path).is_file():
        from ..gate.spec import read_spec
        from ..report import words

        spec = read_spec(Path(path))
        facts, sentences = spec.info(), ["", *words.rule(spec)]
    else:
        from ..index.index import Index

        facts, sentences = Index.open(path).info(), []
    if as_json:
        return say_json(facts)
    for name, value in facts.items():
        shown = (", ".join(value) or None) if isinstance(value, list) else value
        say(f"{name}: {'-' if shown is None else shown}")
    for sentence in sentences:
        say(sentence)


@app.command()
def score(
    index: IndexPath,
    source: Source,
    output: TableOutput,
    neighbors: Annotated[int | None, Option(metavar="N", help="How many to measure by.  [default: 10]")] = None,
    device: Device = None,
) -> None:
    """Measure how far items lie from the base set."""
    from ..index.index import Index, Scores

    Scores.check_output(output)
    steps.check_distinct(output, source)
    base = Index.open(index, device=device)
    scores = base.score(steps.read(base, source), neighbors=neighbors)
    scores.save(output)
    steps.warn_of_unread(scores, base)
    say(f"Scored {count(len(scores), 'item')}; {(scores.familiarity < 0.01).sum():,} have a familiarity under 0.01.")
    say(f"Wrote {output}.")


@app.command()
def calibrate(
    index: IndexPath,
    source: Source,
    output: Annotated[Path, Option("--output", "-o", metavar="GATE", help="The JSON file to write.")],
    classifier: Annotated[str | None, Option(metavar="MODEL", help="The classifier to run.")] = None,
    predictions: Predictions = None,
    max_error: Annotated[
        float | None, Option(metavar="E", help="The error to certify among accepted items.  [default: 0.05]")
    ] = None,
    coverage: Annotated[float | None, Option(metavar="C", help="Accept this share instead, with no guarantee.")] = None,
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
        int | None, Option(metavar="K", help="The largest N to try for density.  [default: 100]")
    ] = None,
    also_index: Annotated[
        list[str] | None, Option(metavar="INDEX", help="The base set by another embedder. May be repeated.")
    ] = None,
    search: Annotated[str, Option(metavar="exact|chroma|URL", help="How the gate finds neighbors.")] = "exact",
    device: Device = None,
) -> None:
    """Make a gate from labeled, held-out items."""
    from ..gate.gate import Gate
    from ..gate.spec import check_gate_output
    from ..index.index import Index
    from ..report import words

    check_gate_output(output)
    base = Index.open(index, device=device)
    gate = Gate.calibrate(
        base,
        steps.read(base, source),
        classifier=classifier,
        predictions=predictions,
        method=method,
        max_error=max_error,
        coverage=coverage,
        confidence_level=confidence_level,
        always_review=always_review or (),
        class_names=class_names,
        only_base_classes=only_base_classes,
        max_neighbors=max_neighbors,
        also_index=also_index,
        search=search,
    )
    gate.save(output)
    say_table(words.methods(gate.spec))
    steps.say_classes(gate, gate.calibration, "predict --report lists them all")
    for sentence in (words.outcome(gate.calibration, "calibration items"), *words.rule(gate.spec)):
        say(sentence)
    say(f"Wrote {output} (gate {gate.id}).")


@app.command()
def predict(
    gate: GatePath,
    source: Source,
    output: TableOutput,
    predictions: Predictions = None,
    audit_rate: AuditRate = 0.0,
    ray: Ray = None,
    report: Report = None,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    device: Device = None,
) -> None:
    """Accept or abstain on each item, with the reason."""
    from ..gate.decisions import Decisions
    from ..report import words

    Decisions.check_output(output)
    steps.check_distinct(output, source, predictions, report)
    loaded = steps.load_gate(gate, index, classifier, device, report)
    with steps.spreading(ray, device):
        decisions = loaded.predict(steps.read(loaded.index, source), predictions=predictions, audit_rate=audit_rate)
    decisions.save(output)
    steps.warn_of_unread(decisions, loaded.index)
    say(words.decisions(decisions))
    say(f"Wrote {output}.")
    steps.report_if_asked(loaded, decisions, report)


@app.command()
def evaluate(
    gate: GatePath,
    source: Source,
    predictions: Predictions = None,
    ood: Annotated[str | None, Option(metavar="SOURCE", help="Out-of-distribution items to tell from these.")] = None,
    ood_predictions: Annotated[
        str | None, Option(metavar="TABLE", help="The classifier's outputs for the --ood items.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    device: Device = None,
) -> None:
    """Measure a gate on labeled items."""
    from ..report import words

    loaded = steps.load_gate(gate, index, classifier, device, report)
    evaluation = loaded.evaluate(
        steps.read(loaded.index, source), predictions=predictions, ood=ood, ood_predictions=ood_predictions
    )
    steps.report_if_asked(loaded, evaluation, report)
    if as_json:
        return say_json(evaluation.to_dict())
    say_table(words.baselines(loaded.spec, evaluation))
    steps.say_classes(loaded, evaluation, "--json and --report list them all")
    if evaluation.ood:
        sentence, figures = words.ood(evaluation.ood)
        say_table(figures)
        say(f"\n{sentence}")
    say(words.outcome(evaluation))
    if loaded.certificate:
        say(f"The certificate: {loaded.certificate.statement}")


@app.command()
def drift(
    gate: GatePath,
    source: Source,
    predictions: Predictions = None,
    alpha: Alpha = 0.01,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Watch a stream: add these items to the earlier ones.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="First clear the stream's alarm and its evidence.")] = False,
    report: Report = None,
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    device: Device = None,
) -> None:
    """Test new items for drift; exit 3 if there is some."""
    from ..report import words

    if reset and state is None:
        raise InputError("--reset clears a stream's state. Name its file with --state.")
    steps.check_distinct(state, report)
    loaded = steps.load_gate(gate, index, classifier, device, report)
    items = steps.read(loaded.index, source)
    if state is None:
        result = loaded.drift(items, predictions=predictions, alpha=alpha)
    else:
        result = loaded.monitor(alpha=alpha, state=state).update(items, predictions=predictions, reset=reset)
    steps.report_if_asked(loaded, result, report)
    steps.conclude(result.to_dict() if as_json else words.drift(result), alarm=result.drifted)


@app.command()
def audit(
    gate: GatePath,
    table: Annotated[Path, Argument(metavar="TABLE", help="From predict --audit-rate, with a label column added.")],
    as_json: Json = False,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
) -> None:
    """Check the certificate with labels; exit 3 if violated."""
    from ..gate.audit import audit
    from ..gate.spec import read_spec
    from ..report import words

    result = audit(read_spec(gate), table, None)
    steps.conclude(result.to_dict() if as_json else words.audit(result), alarm=result.verdict == "violated")


@app.command()
def study(
    file: Annotated[Path, Argument(metavar="STUDY.toml", help="The data sets and models; see examples/.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="For the report, the tables and the cache.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="The data folder, in place of the file's own.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check every path and model, and estimate the time.")] = False,
    device: Device = None,
) -> None:
    """Make the paper's tables and figures for your data and models."""
    from ..study.run import estimate_time, run_study
    from ..study.setup import set_up

    checked = set_up(file, output, data, device)
    if dry_run:
        say_table(estimate_time(checked))
        say("Every path and model is in order. The times are estimates for what is not cached yet.")
    else:
        say(f"Wrote {run_study(checked)}, with a CSV file for each table and figure beside it, and results.json.")


@app.command()
def serve(
    gate: GatePath,
    host: Annotated[str, Option(help="Beyond loopback, set EMBEDDING_DENSITY_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    state: Annotated[Path | None, Option(metavar="FILE", help="Keep the drift monitor's state here.")] = None,
    alpha: Alpha = 0.01,
    audit_rate: AuditRate = 0.0,
    max_megabytes: Annotated[int, Option(metavar="N", help="The largest request.")] = 64,
    max_items: Annotated[int, Option(metavar="N", help="The most items in a request.")] = 1000,
    max_characters: Annotated[int, Option(metavar="N", help="The most text in a request.")] = 200_000,
    max_queue: Annotated[int, Option(metavar="N", help="The most requests that may wait.")] = 64,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    device: Device = None,
) -> None:
    """Put a gate behind HTTP, with a page to try it."""
    from ..serve.settings import TOKEN_VARIABLE, Settings

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    settings = Settings(
        host, port, token, state, alpha, audit_rate, max_megabytes, max_items, max_characters, max_queue
    )
    with needing_extra("serve", "The server"):
        from ..serve.listening import serve

    loaded = steps.load_gate(gate, index, classifier, device, None)
    serve(loaded, settings, lambda line: say(line, sys.stderr))


@app.command()
def refill(
    path: Annotated[str, Argument(metavar="INDEX|GATE")],
    search: Annotated[str | None, Option(metavar="chroma|URL", help="[default: the gate's own, or chroma]")] = None,
    index: MovedIndex = None,
) -> None:
    """Fill Chroma anew from the index."""
    from ..index.index import Index

    gate = steps.load_gate(Path(path), index, None, None, None) if Path(path).is_file() else None
    search = search or (gate.spec.search if gate else "chroma")
    if search == "exact":
        raise InputError(
            "Exact search reads the index itself, so there is nothing to fill. Pass --search chroma or a URL."
        )
    for each in gate.indexes if gate else [Index.open(path)]:
        each.searcher(search, refill=True)
        say(f"Filled {search} with {count(len(each), 'vector')}.")
