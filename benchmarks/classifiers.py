"""The classifiers that are trained on a suite's base set. Each trainer gives a function from inputs to logits."""

import numpy as np
import torch
from torch import nn

_BATCH_SIZE = 100


def two_convolutions():
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def pretrained_resnet():
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=10)
    return nn.Sequential(nn.Upsample(64, mode="bilinear"), nn.BatchNorm2d(1, affine=False), network)


def mirrored_and_moved(images):
    images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(-1), images)
    return images.roll(torch.randint(-1, 2, (2,)).tolist(), (-2, -1))


def train_on_images(make_network, augment, epochs, images, labels, weights_file):
    """Train on grey images, or load the weights of an earlier run."""
    torch.manual_seed(0)
    network = make_network()
    if not weights_file.exists():
        optimizer = torch.optim.Adam(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=epochs * len(images) // _BATCH_SIZE)
        for _ in range(epochs):
            for rows in torch.randperm(len(images)).split(_BATCH_SIZE):
                optimizer.zero_grad()
                logits = network(augment(_as_tensor(images[rows])))
                nn.functional.cross_entropy(logits, torch.tensor(labels[rows])).backward()
                optimizer.step()
                schedule.step()
        torch.save(network.state_dict(), weights_file)
    network.load_state_dict(torch.load(weights_file))

    @torch.no_grad()
    def logits(images):
        return torch.cat([network.eval()(batch) for batch in _as_tensor(images).split(_BATCH_SIZE)]).numpy()

    return logits


def _as_tensor(images):
    return torch.tensor(np.asarray(images))[:, None] / 255


def train_on_texts(texts, labels):
    """Fit a logistic regression on TF-IDF features. Its classes are in sorted order."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return make_pipeline(words, LogisticRegression(alpha=0.01, max_iter=300)).fit(texts, labels).decision_function
