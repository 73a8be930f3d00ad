"""The terms that a page defines, each where it first uses it."""

import re
from collections.abc import Iterable

# Each term's definition. A page uses a term if it has a word that begins with it.
TERMS = {
    "base set": "the items that the classifier was trained on, which the gate compares each input with",
    "calibration set": "the held-out labeled items on which the gate's cut-off was chosen",
    "confidence": "the gate's score for a prediction; higher is more trustworthy",
    "familiarity": "the share of calibration items that fit the base set no better; near 0 is unlike anything known",
    "uncertain": "rejected because the prediction is doubtful, or is of a class that needs a person",
    "unfamiliar": "rejected because the item lies far from the base set",
    "neighbors' vote": "the share of the nearest base items, weighted by distance, that have the predicted class",
    "candidates": "a shortlist that holds the true class for 95% of items",
    "certified": "guaranteed, with a stated confidence level, for data drawn like the calibration set",
    "coverage": "the share of items that the gate accepts",
    "groups": "sets of dependent items, such as one video's frames, which each count once",
    "softmax": "the classifier's own probability for its prediction",
    "top probability": "the classifier's own probability for its prediction",
    "logits": "the classifier's raw outputs, before they become probabilities",
    "corrections": "answering with the class that the classifier and the base set together find likeliest",
    "density": "the paper's score: how near the N-th nearest base item is",
    "N*": "the N at which density ranks mistakes best",
    "alpha": "the allowed chance of a false alarm",
    "p-value": "how often chance alone would give so large a change; at or under alpha it counts as real",
    "NCG": "normalized confidence gain: the accuracy that rejecting gains, of the most it could; 0 is chance",
    "AURC": "area under the risk-coverage curve: the mean error over all coverages; lower is better",
    "AUGRC": "the same for accepted mistakes as a share of all items; lower is better",
    "OOD": "out of distribution: unlike the data that the classifier was trained on",
    "AUROC": "the chance that a score ranks an unlike item beyond an ordinary one; 0.5 is chance",
    "AUPR": "area under the precision-recall curve, with ordinary (in) or unlike (out) items as the positives",
    "FPR95": "the share of ordinary items that are flagged when 95% of the unlike ones are",
}


def find_terms(passages: Iterable[str]) -> dict[str, str]:
    """Give the definitions of the terms that these passages use."""
    text = " ".join(passages)
    return {term: meaning for term, meaning in TERMS.items() if re.search(rf"\b{re.escape(term)}", text, re.IGNORECASE)}
