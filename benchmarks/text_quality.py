"""CLINC150 with a TF-IDF logistic classifier: calibrated on `val`, measured on `test`.

Usage: text_quality.py [val]. With `val`, half of that split calibrates and the other half measures, for making choices.
"""

import json
import sys
import tempfile

import numpy as np
from classifiers import train_on_texts
from common import heading, row
from suites import data_folder

from embedding_density import Gate, Index, metrics


def main(choosing):
    splits = json.loads((data_folder() / "clinc/data_full.json").read_text())
    if choosing:
        splits |= {"val": splits["val"][::2], "test": splits["val"][1::2], "oos_test": splits["oos_val"]}
    texts, labels = ({name: [pair[at] for pair in pairs] for name, pairs in splits.items()} for at in (0, 1))
    with tempfile.TemporaryDirectory() as scratch:
        quality(Index.build(texts["train"], f"{scratch}/index", labels=labels["train"]), texts, labels)


def quality(index, texts, labels):
    classifier, names = train_on_texts(texts["train"], labels["train"]), sorted(set(labels["train"]))
    gate = Gate.calibrate(index, texts["val"], labels=labels["val"], classifier=classifier, class_names=names)
    result = gate.evaluate(texts["test"], labels=labels["test"], ood=texts["oos_test"])
    outcomes = result.outcomes
    ours, softmax = (
        metrics.excess_aurc(each, outcomes.correct) for each in (outcomes.confidence, outcomes.top_probability)
    )
    heading("", "the gate", "softmax")
    row(f"excess AURC (accuracy {result.accuracy:.3f})", f"{ours:.4f} ({ours / softmax:.2f} of it)", f"{softmax:.4f}")
    row("out-of-scope AUROC", f"{result.ood.auroc:.4f}", f"{result.ood.baselines['softmax'].auroc:.4f}")
    row("certified at 5%: coverage, error", f"{result.coverage:.3f}, {result.error:.3f}", "")
    row("out-of-scope queries rejected", result.ood.rejected, "")
    print({name: np.round(found.auroc, 4) for name, found in result.ood.baselines.items()})


if __name__ == "__main__":
    main(sys.argv[1:] == ["val"])
