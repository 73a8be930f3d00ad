"""Models that read text: sentence-transformers embedders, and Hugging Face classifiers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..arrays import Floats
from ..errors import InputError, needing_extra
from .from_transformers import LOCAL, load_trained, quiet
from .hub import names_in_config, read_json
from .model import Network, Role
from .probe import PROBE_TEXT, differs
from .windows import Windows, as_inputs

# In tokens. Chosen by benchmarks/long_texts.py; stored indexes depend on them.
WINDOW, STRIDE = 128, 128


def load(folder: Path, role: Role) -> Network:
    return _embedder(folder) if role == "embedder" else _classifier(folder)


def _embedder(folder: Path) -> Network:
    with needing_extra("text", "Embedding text"):
        from sentence_transformers import SentenceTransformer

    with quiet():
        module = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32}, **LOCAL)
    prompt = module.prompts.get(module.default_prompt_name) or ""
    windows = Windows(module.tokenizer, module.max_seq_length, WINDOW, STRIDE, prompt)
    pad = module.tokenizer.pad_token_id or 0

    def forward(module: Any, tokens: torch.Tensor) -> torch.Tensor:
        return module(as_inputs(tokens, pad))["sentence_embedding"]

    with torch.inference_mode():
        ours = forward(module.eval(), torch.tensor(np.array(windows(PROBE_TEXT)[:1]), dtype=torch.long)).numpy()
    if differs(module.encode([PROBE_TEXT], show_progress_bar=False), ours):
        raise InputError("it prepares its texts in a way of its own. In Python, pass its encode method instead")
    return Network(module, windows, windows.description, forward, "its own; windows by their mean", combine=mean_vector)


def _classifier(folder: Path) -> Network:
    module, _ = load_trained(transformers.AutoModelForSequenceClassification, folder, "classifier")
    with quiet():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    # RoBERTa's kind counts its positions from the padding token's number.
    skipped = getattr(getattr(module.base_model, "embeddings", None), "padding_idx", -1) + 1
    limit = min(tokenizer.model_max_length, getattr(module.config, "max_position_embeddings", 512) - skipped)
    windows, pad = Windows(tokenizer, limit, limit, limit), module.config.pad_token_id
    if pad is None:  # a decoder finds a text's last token by it
        pad = module.config.pad_token_id = tokenizer.pad_token_id or tokenizer.eos_token_id or 0

    def forward(module: Any, tokens: torch.Tensor) -> torch.Tensor:
        return module(**as_inputs(tokens, pad)).logits

    names = names_in_config(read_json(folder / "config.json"))
    return Network(
        module, windows, windows.description, forward, class_names=names, combine=lambda logits: logits.mean(axis=0)
    )


def mean_vector(vectors: Floats) -> Floats:
    """As long as the windows' own, since a mean is shorter and Euclidean distance would notice."""
    mean = vectors.mean(axis=0)
    return np.asarray(mean * np.linalg.norm(vectors, axis=1).mean() / np.linalg.norm(mean))
