"""Window, stride and pooling for texts longer than the embedder's window, by what the neighbors' vote then gets right.

Usage: long_texts.py CORPORA, NLTK's `corpora` folder. Every text here has more than 256 tokens.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from common import heading, row, scaled
from suites import data_folder
from transformers import AutoTokenizer

from embedding_density import Index
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded
from embedding_density.models.text_windows import Windows
from embedding_density.scores.vote import vote

TEXTS, LIMIT, NEIGHBORS = scaled(300, 10), 256, scaled(20, 3)
SETTINGS = scaled([(256, 256), (256, 128), (128, 128), (128, 64), (64, 64), (32, 32), (16, 16)], [(256, 256)])
POOLS = {"mean": np.mean, "maximum": np.max}


def news(corpora, is_long, topics=()):
    """Reuters-21578 articles with one of the ten commonest topics."""
    listed = [line.split() for line in (corpora / "reuters/cats.txt").read_text().splitlines()]
    pairs = [((corpora / "reuters" / name).read_text("latin-1"), rest[0]) for name, *rest in listed if len(rest) == 1]
    pairs = [pair for pair in pairs if is_long(pair[0])]
    topics = list(topics) or [topic for topic, _ in Counter(topic for _, topic in pairs).most_common(10)]
    return [pair for topic in topics for pair in [each for each in pairs if each[1] == topic][: TEXTS // 10]]


def reviews(corpora, is_long):
    """Pang and Lee's film reviews, by their verdict."""
    files = [
        file for verdict in ("pos", "neg") for file in sorted(corpora.glob(f"movie_reviews/{verdict}/*"))[: TEXTS // 2]
    ]
    return [(file.read_text(), file.parent.name) for file in files if is_long(file.read_text())]


def tickets(corpora, is_long):
    """Made from CLINC150's training split: eight requests of one intent, somewhere among 35 out-of-scope ones."""
    splits, random = json.loads((data_folder() / "clinc/data_full.json").read_text()), np.random.default_rng(0)
    pairs = []
    for start in range(0, scaled(15_000, 500), 500):
        for requests in np.array(splits["train"][start : start + 80]).reshape(10, 8, 2):
            lines = [splits["oos_train"][at][0] for at in random.choice(100, 35, replace=False)]
            at = random.integers(36)
            pairs.append((". ".join([*lines[:at], *requests[:, 0], *lines[at:]]), requests[0, 1]))
    return [pair for pair in pairs if is_long(pair[0])]


SUITES = (news, reviews, tickets)


def accuracy(vectors, labels):
    """Each text is left out in turn."""
    found = Index.from_embeddings(vectors).search(vectors, NEIGHBORS + 1)
    return float((vote(2 * found.distances[:, 1:], labels[found.rows[:, 1:]]).top_class()[0] == labels).mean())


def among_short(vectors, labels, short):
    """With a base set of texts that are read whole."""
    found = Index.from_embeddings(short[0]).search(vectors, NEIGHBORS)
    return float((vote(2 * found.distances, short[1][found.rows]).top_class()[0] == labels).mean())


def main(corpora):
    model = load_recorded(DEFAULT_EMBEDDERS["text"], "embedder", None).model
    tokenizer, results = AutoTokenizer.from_pretrained(DEFAULT_EMBEDDERS["text"], model_max_length=10**6), {}
    for suite in SUITES:
        texts, labels = zip(*suite(corpora, lambda text: len(tokenizer(text).input_ids) > LIMIT), strict=True)
        names, labels = np.unique(labels, return_inverse=True)
        if suite is news:
            pairs = news(corpora, lambda text: len(tokenizer(text).input_ids) <= LIMIT, names)
            short = (
                model.run([model.prepare(text) for text, _ in pairs]),
                names.searchsorted([pair[1] for pair in pairs]),
            )
        print(suite.__name__, len(texts), "texts", flush=True)
        for size, stride in SETTINGS:
            windows = list(map(Windows(tokenizer, LIMIT, size, stride), texts))
            vectors = model.run([[window] for text in windows for window in text])
            each = np.split(vectors, np.cumsum(list(map(len, windows)))[:-1])
            pools = {"the first alone": lambda rows, axis: rows[0]} if (size, stride) == SETTINGS[0] else {}
            for name, pool in (pools | POOLS).items():
                pooled = np.stack([pool(rows, axis=0) for rows in each])
                results.setdefault((size, stride, name), []).append(accuracy(pooled, labels))
                if suite is news:
                    results[size, stride, name].append(among_short(pooled, labels, short))
    heading("window", "stride", "joined by", "news", "news, among short ones", "reviews", "tickets", "mean")
    for setting, accuracies in results.items():
        row(*setting, *accuracies, float(np.mean(accuracies)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
