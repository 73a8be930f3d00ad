"""CLINC150 with a TF-IDF logistic classifier: calibrated on `val`, measured on `test`. Then the speed of indexing it.

Usage: text_quality.py [val]. With `val`, half of that split calibrates and the other half measures, for making choices.
"""

import json
import sys
import tempfile

import numpy as np
from classifiers import train_on_texts
from common import heading, machine, row, scaled, timed
from sentence_transformers import SentenceTransformer
from suites import data_folder

from embedding_density import Gate, Index, metrics
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded

ROUNDS = scaled(2, 1)


def main(choosing):
    print(machine())
    splits = json.loads((data_folder() / "clinc/data_full.json").read_text())
    if choosing:
        splits |= {"val": splits["val"][::2], "test": splits["val"][1::2], "oos_test": splits["oos_val"]}
    texts, labels = ({name: [pair[at] for pair in pairs] for name, pairs in splits.items()} for at in (0, 1))
    loaded = load_recorded(DEFAULT_EMBEDDERS["text"], "embedder", "cpu")
    peer = SentenceTransformer(DEFAULT_EMBEDDERS["text"], device="cpu")
    with tempfile.TemporaryDirectory() as scratch:

        def build(turn):
            return Index.build(texts["train"], f"{scratch}/{turn}", labels=labels["train"], embedder=loaded)

        ours = [timed(build, turn) for turn in range(ROUNDS)]
        quality(ours[0][1], texts, labels)
        heading(f"{len(texts['train']):,} texts", "seconds", "ours is", "lowest cosine to ours")
        fastest = min(seconds for seconds, _ in ours)
        row("to a stored index", f"{fastest:.1f}", "", "")
        for size in (32, 128):
            seconds, vectors = timed(peer.encode, texts["train"], batch_size=size)
            cosine = (vectors * ours[0][1].vectors).sum(axis=1).min()
            row(f"encode, batches of {size}", f"{seconds:.1f}", f"{seconds / fastest:.2f}x", f"{cosine:.4f}")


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
