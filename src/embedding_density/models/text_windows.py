"""Running a model on texts of any length: split a long text into windows of tokens, and combine their outputs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..arrays import Floats, Ints
from ..errors import preview, warn

# Marks padding in a batch of token ids, until `as_inputs` puts the model's own token there.
PADDING = -1
type Combine = Callable[[Floats], Floats]


class Windows:
    """Tokenizes a text into one or more windows, each with the model's special tokens and the `prompt`.

    A text of up to `limit` tokens is one window. A longer one gets windows of `size`, at most `stride` apart.
    """

    def __init__(self, tokenizer: Any, limit: int, size: int, stride: int, prompt: str = "") -> None:
        # A copy whose settings never change, so that threads can share it.
        self._tokenizer = copy.deepcopy(tokenizer.backend_tokenizer)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        marked = self._tokenizer.encode("a")
        inner = np.flatnonzero(np.equal(marked.special_tokens_mask, 0))
        self._opening = np.array([*marked.ids[: inner[0]], *self._tokens(prompt.rstrip())], np.int32)
        self._closing = np.array(marked.ids[inner[-1] + 1 :], np.int32)
        unknown = tokenizer.unk_token_id
        # Some tokenizers use one token for both, and know every character.
        self._unknown = None if unknown == tokenizer.eos_token_id else unknown
        self._gap = prompt[len(prompt.rstrip()) :]
        around = len(self._opening) + len(self._closing)
        self._limit, self._size = limit - around, min(size, limit) - around
        self._stride = max(1, self._size * stride // size)
        self.description = f"{limit} tokens whole, else windows of {min(size, limit)} at {stride / size:.0%} strides"

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def __call__(self, text: str) -> list[Ints]:
        """Give each window's token ids. It warns once if most of a text's tokens are unknown to the model."""
        tokens = np.array(self._tokens(self._gap + text), np.int32)
        if self._unknown is not None and 2 * (tokens == self._unknown).sum() > len(tokens):
            self._unknown = None
            warn(
                f"The model does not know the characters of some texts, such as {preview([text[:30]])}, so they all "
                "look alike to it, and a drift test takes them for one group. A multilingual model may know them."
            )
        parts = [tokens]
        if len(tokens) > self._limit:
            # Evenly spaced, so that the last window is as full as the others.
            spare = len(tokens) - self._size
            starts = np.linspace(0, spare, 1 + -(-spare // self._stride)).round().astype(int)
            parts = [tokens[start : start + self._size] for start in starts]
        return [np.concatenate([self._opening, part, self._closing]) for part in parts]


def as_inputs(tokens: torch.Tensor, pad: int) -> dict[str, torch.Tensor]:
    """Turn a batch of token ids into a transformer's `input_ids` and `attention_mask`, with `pad` for `PADDING`."""
    return {"input_ids": tokens.masked_fill(tokens == PADDING, pad), "attention_mask": (tokens != PADDING).long()}


def run_windows(
    forward: Callable[[torch.Tensor], Floats], combine: Combine, tokens_per_batch: int, texts: Sequence[list[Ints]]
) -> Floats:
    """Run a model on all windows of some texts, and return one row for each text.

    Windows of similar length are batched together, so that little is padded.
    """
    windows = [window for text in texts for window in text]
    # BART and T5 refuse a batch whose texts differ in how often they hold the closing token.
    closings = [int((window == window[-1:]).sum()) for window in windows]
    order = np.lexsort(([-len(window) for window in windows], closings))
    parts, start = [], 0
    while start < len(order):
        longest, closing = len(windows[order[start]]), closings[order[start]]
        coming = order[start : start + max(1, tokens_per_batch // max(longest, 1))]
        taken = [windows[at] for at in coming if closings[at] == closing and 4 * len(windows[at]) >= 3 * longest - 8]
        batch = np.full((len(taken), longest), PADDING, np.int64)
        for row, window in zip(batch, taken, strict=True):
            row[: len(window)] = window
        parts.append(forward(torch.from_numpy(batch)))
        start += len(taken)
    outputs = np.concatenate(parts)[np.argsort(order)]
    if len(windows) == len(texts):
        return outputs
    each = np.split(outputs, np.cumsum([len(text) for text in texts])[:-1])
    return np.stack([rows[0] if len(rows) == 1 else combine(rows) for rows in each])
