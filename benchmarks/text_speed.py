"""CLINC150's texts to a stored index, beside the back ends of sentence-transformers, which only embed them.

Its ONNX and OpenVINO back ends need optimum, which needs an older transformers. So they are run here directly, as it
would: on the model's published ONNX graph, in batches of texts of a like length.
"""

import functools
import sys
import tempfile

import numpy as np
import onnxruntime
import torch
from common import heading, machine, row, scaled, timed
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from suites import clinc_texts

from embedding_density import Index
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded

sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing
import openvino  # noqa: E402

NAME, TEXTS, ROUNDS = DEFAULT_EMBEDDERS["text"], scaled(2000, 8), scaled(2, 1)


def encode_with(run, tokenizer, texts, batch_size):
    order, vectors = np.argsort(list(map(len, texts))), np.empty((len(texts), 384), np.float32)
    for start in range(0, len(texts), batch_size):
        rows = order[start : start + batch_size]
        tokens = dict(tokenizer([texts[at] for at in rows], padding=True, return_tensors="np"))
        vectors[rows] = (run(tokens)[0] * tokens["attention_mask"][..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def peers():
    model, graph = (
        SentenceTransformer(NAME, device="cpu"),
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    )
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph)
    found = {
        "torch": model.encode,
        "ONNX Runtime": functools.partial(encode_with, functools.partial(session.run, None), model.tokenizer),
        "OpenVINO": functools.partial(encode_with, openvino.compile_model(graph, "CPU"), model.tokenizer),
    }
    if torch.cpu.get_capabilities().get("avx512_bf16"):
        found["torch in bfloat16"] = SentenceTransformer(NAME, device="cpu").bfloat16().encode
    return found


def main(scratch):
    print(machine())
    texts, loaded, sides = next(clinc_texts("train"))[::3][:TEXTS], load_recorded(NAME, "embedder", "cpu"), peers()
    ours, theirs = [], {name: [] for name in sides}
    for turn in range(ROUNDS):
        ours.append(timed(Index.build, texts, f"{scratch}/{turn}", embedder=loaded))
        for name, encode in sides.items():
            theirs[name].append(timed(encode, texts, batch_size=32 << turn))
    heading(f"{len(texts):,} texts", "a second", "ours is", "lowest cosine to ours")
    fastest = min(seconds for seconds, _ in ours)
    row("ours, to a stored index", f"{len(texts) / fastest:.0f}", "", "")
    for name, runs in theirs.items():
        seconds, cosine = min(seconds for seconds, _ in runs), (runs[0][1] * ours[0][1].vectors).sum(axis=1).min()
        row(name, f"{len(texts) / seconds:.0f}", f"{seconds / fastest:.2f}x", f"{cosine:.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
