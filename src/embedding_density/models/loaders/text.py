"""Loading text models: sentence-transformers embedders, and Hugging Face sequence classifiers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ...arrays import Floats
from ...errors import InputError, require_extra
from ..batching import to_device
from ..canary import CANARY_TEXT, differs
from ..model import Network, Role
from ..text_windows import Windows, as_inputs
from .hub import names_in_config, other_task_in_config, read_json
from .transformers import LOCAL, load_trained, quiet

# In tokens. Chosen by benchmarks/long_texts.py; stored indexes depend on them.
WINDOW, STRIDE = 32, 32


def load(folder: Path, role: Role, prompt: str | None) -> Network:
    return _load_embedder(folder, prompt) if role == "embedder" else _load_classifier(folder)


def _load_embedder(folder: Path, prompt: str | None) -> Network:
    """Load a sentence-transformers model. A text past its limit gets the mean embedding of short windows."""
    with require_extra("text", "Embedding text"):
        from sentence_transformers import SentenceTransformer

    with quiet():
        module = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32}, **LOCAL)
    for part in module:
        # sentence-transformers keeps quiet about weights that it had to make up.
        if isinstance(inner := getattr(part, "auto_model", None), transformers.PreTrainedModel):
            load_trained(type(inner), Path(inner.name_or_path), "embedder", config=inner.config)
    prompt = module.prompts.get(module.default_prompt_name) or "" if prompt is None else prompt
    windows = Windows(module.tokenizer, module.max_seq_length, WINDOW, STRIDE, prompt)
    pad = module.tokenizer.pad_token_id or 0

    def forward(module: Any, tokens: torch.Tensor) -> torch.Tensor:
        return module(as_inputs(tokens, pad))["sentence_embedding"]

    description = windows.description + (prompt and f", after the prompt {prompt!r}")
    network = Network(module, windows, description, forward, "its own; windows by their mean", combine=mean_vector)
    return _verify(network, lambda text: module.encode([text], prompt=prompt, show_progress_bar=False))


def _load_classifier(folder: Path) -> Network:
    """Load a sequence classifier. A text past its limit gets the mean logits of full-length windows."""
    module, _ = load_trained(transformers.AutoModelForSequenceClassification, folder, "classifier")
    with quiet():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    # RoBERTa's kind counts its positions from the padding token's number.
    skipped = getattr(getattr(module.base_model, "embeddings", None), "padding_idx", -1) + 1
    stated = (tokenizer.model_max_length, getattr(module.config, "max_position_embeddings", 0) - skipped)
    # A model with no limit of its own says so with a number below 1, or a huge one.
    limit = min((each for each in stated if 0 < each < 1 << 20), default=512)
    windows, pad = Windows(tokenizer, limit, limit, limit), module.config.pad_token_id
    if pad is None:  # a decoder finds a text's last token by it
        pad = module.config.pad_token_id = tokenizer.pad_token_id or tokenizer.eos_token_id or 0

    def forward(module: Any, tokens: torch.Tensor) -> torch.Tensor:
        return module(**as_inputs(tokens, pad)).logits

    config = read_json(folder / "config.json")
    network = Network(
        module,
        windows,
        windows.description,
        forward,
        class_names=names_in_config(config),
        other_task=other_task_in_config(config),
        combine=lambda rows: rows.mean(axis=0),
    )
    return _verify(network, lambda text: module(**tokenizer(text, return_tensors="pt")).logits.float().numpy())


def _verify(network: Network, run_with_library: Callable[[str], Floats]) -> Network:
    """Return the network if it gives what its own library gives, on two texts of which one is padded."""
    model, texts = to_device(network, torch.device("cpu")), [CANARY_TEXT, CANARY_TEXT.rpartition(" ")[0]]
    with torch.inference_mode():
        expected = np.concatenate(list(map(run_with_library, texts)))
    if differs(expected, model.run(list(map(model.prepare, texts))), 0.02):
        raise InputError("it prepares its texts in a way of its own. Pass a function that runs it, or its outputs")
    return network


def mean_vector(vectors: Floats) -> Floats:
    """Average embeddings, and rescale to their mean length. A plain mean is shorter, which Euclidean distance sees."""
    mean = vectors.mean(axis=0)
    return np.asarray(mean * np.linalg.norm(vectors, axis=1).mean() / np.linalg.norm(mean))
