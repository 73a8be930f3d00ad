"""The model that runs is the one that the user means."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file
from samples import IMAGES, outputs
from scipy.special import softmax
from worlds import COLORS, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError, InputWarning
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded
from embedding_density.models.loaders.hub import model_folder

MINILM = DEFAULT_EMBEDDERS["text"]


def test_a_cache_that_transformers_filled_is_completed(tmp_path, monkeypatch):
    whole, expected = model_folder(MINILM, "embedder"), load_recorded(MINILM, "embedder", "cpu").record
    copy = shutil.copytree(whole.parent.parent, tmp_path / whole.parent.parent.name, symlinks=True)
    folder = copy / "snapshots" / whole.name
    shutil.rmtree(folder / "1_Pooling")
    for name in ("modules.json", "sentence_bert_config.json"):
        (folder / name).unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match="Cannot find or download"):
            load_recorded(MINILM, "embedder", "cpu")
    assert load_recorded(MINILM, "embedder", "cpu").record == expected


def test_a_text_embedder_that_lacks_weights(tmp_path):
    folder = shutil.copytree(model_folder(MINILM, "embedder"), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    save_file({name: value for name, value in weights.items() if "layer.5." not in name}, folder / "other.safetensors")
    os.replace(folder / "other.safetensors", folder / "model.safetensors")
    with pytest.raises(InputError, match=r"no weights for .*layer\.5"):
        load_recorded(folder, "embedder", "cpu")


def test_vit_mae_sees_the_whole_image(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ViTMAEModel(transformers.ViTMAEConfig(initializer_range=0.2, **sizes)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    whole = transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    expected = whole(**transformers.ViTImageProcessor()(IMAGES, return_tensors="pt")).last_hidden_state[:, 0]
    assert torch.cosine_similarity(torch.tensor(outputs(tmp_path, "embedder")), expected).min() > 0.998


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    index = Index.build(paint_folder(folder / "base", 10, 0), folder / "index", embedder=pixels_as_embeddings)
    return index, paint_folder(folder / "val", 40, 1)


@pytest.mark.parametrize(("task", "words"), [("regression",) * 2, ("multi_label_classification", "several labels")])
def test_heads_for_other_tasks_are_refused(job, color_classifier, tmp_path, task, words):
    config = shutil.copytree(color_classifier, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"problem_type": task}))
    with pytest.raises(InputError, match=f"trained for {words}"):
        Gate.calibrate(*job, classifier=config.parent)


def by_color(images, bias):
    return np.array([np.mean(image, axis=(0, 1))[::-1] for image in images]) + bias


def of_one_size(images, bias):
    assert all(image.size == (40, 40) for image in images)
    return by_color(images, bias)


def of_its_own_pictures(images, bias):
    assert all(image.size == (40, 40) and np.std(image) > 20 and len(image.getcolors(2000)) > 1000 for image in images)
    return by_color(images, bias)


BLIND = {
    "takes one size": of_one_size,
    "takes only its own pictures": of_its_own_pictures,
    "saturates": lambda images, bias: softmax(by_color(images, bias) / 2, axis=1),
    "gives one-hot answers": lambda images, bias: np.eye(3)[by_color(images, bias).argmax(axis=1)],
}


@pytest.mark.parametrize("run", BLIND.values(), ids=BLIND)
def test_another_classifier_is_noticed_where_the_canary_image_is_blind(job, tmp_path, run):
    (index, val), path = job, tmp_path / "gate.json"
    original, other = (lambda images, bias=bias: run(images, bias) for bias in ([0, 0, 0], [25, 0, 0]))
    Gate.calibrate(index, val, classifier=original, class_names=COLORS).save(path)
    assert Gate.load(path, index=index, classifier=original).predict(val).accepted.mean() > 0.9
    with pytest.raises(InputError, match="original classifier"):
        Gate.load(path, index=index, classifier=other).predict(val)


def test_a_classifier_that_cannot_be_checked_says_so(job, tmp_path):
    index, val = job
    known = {image.tobytes() for image in map(torchvision.datasets.folder.pil_loader, val.glob("*/*"))}

    def cached(images):
        assert all(image.tobytes() in known for image in images)
        return by_color(images, 0)

    Gate.calibrate(index, val, classifier=cached, class_names=COLORS).save(tmp_path / "gate.json")
    with pytest.warns(InputWarning, match="cannot check"):
        Gate.load(tmp_path / "gate.json", index=index, classifier=cached).predict(val)


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401 if "gated" in self.path else 501)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "Down")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_gated_model_and_a_hub_that_is_down(tmp_path):
    script = """if True:
        from embedding_density.models.loaders.hub import model_folder
        for name in ("someone/gated", "someone/open"):
            try:
                model_folder(name)
            except ValueError as error:
                print(type(error).__name__, error)
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        settings["HF_HUB_ETAG_TIMEOUT"] = "1500000000"
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True)
        hub.shutdown()
    gated, down = printed.splitlines()
    assert (gated.split()[0], "is gated" in gated, "hf auth login" in gated) == ("InputError", True, True)
    assert down.startswith("UnavailableError")
