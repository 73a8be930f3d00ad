"""Running one network once for each image, where it is both an index's embedder and the gate's classifier."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from . import head
from .batching import to_device
from .canary import differs
from .fingerprint import ModelRecord
from .loaders.load_model import run_canary
from .model import Model, SharedNetwork


def find_shared(classifier: Model, embedder: ModelRecord) -> SharedNetwork | None:
    """Find an index's embedding among a classifier's logits or in its head's input, by the canary, or give None.

    Names do not matter, so it also finds a copy of the module without its head. The embedder is not loaded.
    """
    if classifier.modality != "image" or embedder.modality != "image" or embedder.int8:
        return None
    width, network = len(classifier.canary), classifier.network
    if not differs(embedder.probe, list(classifier.canary)):
        return SharedNetwork(classifier, slice(None), slice(None))
    with suppress(Exception), classifier.lock:  # the caller's own code, or a model with no head
        if network and len(embedder.probe) in (layer.weight.shape[1] for layer in head.possible_heads(network.module)):
            joint = with_features(classifier)
            if not differs(embedder.probe, run_canary(joint)[width:]):
                return SharedNetwork(joint, slice(width), slice(width, None))
    return None


def with_features(classifier: Model) -> Model:
    """Wrap a torch classifier so that each row has its logits and then its head's input, also on a cluster."""
    network = classifier.network
    if network is None:
        raise TypeError("Only a torch module shows its features.")
    run = to_device(head.with_features(network), next(network.module.parameters()).device).run
    return replace(classifier, run=run, load_on=classifier.load_on and partial(_load_on_worker, classifier.load_on))


def _load_on_worker(load_on: Callable[[str], Model], device: str) -> Model:
    return with_features(load_on(device))
