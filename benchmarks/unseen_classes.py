"""`tiny`'s test split against its unseen classes, and whether the OOD score should decide `unfamiliar`."""

import numpy as np
from common import heading, row
from suites import base_index, split

from embedding_density import Gate, metrics
from embedding_density.gate.drift.samples import extract_readable, read_signals
from embedding_density.gate.gate import pipeline_of
from embedding_density.gate.signals import negative_ood_score

val, test, unseen, textures = (split("tiny", name) for name in ("val", "test", "unseen", "textures"))
index = base_index("tiny")
gate = Gate.calibrate(index, val.embeddings, labels=val.labels, logits=val.logits)

heading("AUROC", "the gate's OOD score", "familiarity", "Mahalanobis++", "energy, T = 2", "softmax", "density")
# The score's weights were chosen with the even rows.
for title, outside in (("odd rows, held out", unseen[1::2]), ("all 1,000", unseen)):
    found = gate.evaluate(
        test.embeddings, labels=test.labels, logits=test.logits, ood=outside.embeddings, ood_logits=outside.logits
    ).ood
    density = metrics.ood(*(1 - index.score(part.embeddings).density for part in (test, outside)))
    row(title, *(f"{each.auroc:.4f}" for each in (found, *found.baselines.values(), density)))

reference = gate.spec.reference.signals
lowest = np.quantile(negative_ood_score(reference, reference, with_logits=True), 0.01)
heading("accepted, if unfamiliar is the lowest 1% by", "familiarity", "the OOD score")
for title, part in (("test", test), ("unseen, odd rows", unseen[1::2]), ("textures", textures)):
    (features,) = extract_readable(gate.spec, pipeline_of(gate).extractor(part.embeddings, {"logits": part.logits}))
    signals = read_signals(gate.spec, pipeline_of(gate).evidence_builder, features)
    otherwise = (signals["confidence"] >= gate.threshold) & (
        negative_ood_score(signals, reference, with_logits=True) >= lowest
    )
    row(title, float(signals["accepted"].mean()), float(otherwise.mean()))
