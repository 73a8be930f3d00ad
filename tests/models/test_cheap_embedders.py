"""`embedder_size`, the fast embedder, and the DINOv2 that both run on."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from samples import IMAGES, PICTURE
from worlds import paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError
from embedding_density.models import quantize
from embedding_density.models.fingerprint import load_recorded
from embedding_density.models.loaders import dinov2
from embedding_density.models.model import LoadOptions

SMALL = "facebook/dinov2-small"


def load(name, size=None):
    return load_recorded(str(name), "embedder", "cpu", LoadOptions(size=size)).model


def embed(model, images=IMAGES):
    return torch.tensor(model.run(list(map(model.prepare, images))))


@pytest.mark.parametrize("size", [None, 56, 75])
def test_our_dinov2_is_that_of_transformers(small_embedder, size):
    network, theirs = dinov2.load(Path(small_embedder), size), transformers.AutoModel.from_pretrained(small_embedder)
    sizes = {"size": {"shortest_edge": round(size * 32 / 28)}, "crop_size": size} if size else {}
    processor = transformers.AutoImageProcessor.from_pretrained(small_embedder, **sizes)
    images = [*IMAGES, PICTURE.resize((13, 171)), PICTURE.resize((33, 32))]
    pixels = processor(images, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(torch.stack(list(map(network.transform, images))), pixels, atol=1e-6, rtol=0)
    torch.testing.assert_close(network.module(pixels), theirs(pixels).pooler_output, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("change", [{"use_swiglu_ffn": True}, {"qkv_bias": False}, {"hidden_act": "relu"}], ids=str)
def test_another_kind_of_dinov2_is_left_to_transformers(small_embedder, tmp_path, change):
    module = transformers.Dinov2Model(transformers.AutoConfig.from_pretrained(small_embedder, **change)).eval()
    module.save_pretrained(shutil.copytree(small_embedder, tmp_path / "model"))
    model = load(tmp_path / "model", 42)
    expected = module(torch.stack(list(map(model.prepare, IMAGES)))).pooler_output
    assert torch.cosine_similarity(embed(model), expected).min() > 0.998


def test_dinov2_needs_neither_transformers_nor_torchvision(small_embedder):
    script = f"""if True:
        import sys
        from embedding_density.models.fingerprint import load_recorded
        load_recorded({small_embedder!r}, "embedder", "cpu")
        print(sorted({{"transformers", "torchvision", "torch._dynamo"}} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_size_of_other_architectures(tmp_path):
    config = transformers.ViTConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    transformers.ViTModel(config).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "vit")
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), tmp_path / "timm", safe_serialization=True)
    for name in (tmp_path / "vit", tmp_path / "timm", "timm/resnet18.a1_in1k"):
        model = load(name, 96)
        assert (model.prepare(IMAGES[0]).shape, len(embed(model))) == ((3, 96, 96), 3)
        assert "96 x 96" in model.preprocessing


def test_fast_is_close_to_its_model_and_the_same_in_any_batch_and_without_a_kernel(monkeypatch):
    fast = load("fast")
    found = embed(fast)
    assert 0.97 < torch.cosine_similarity(found, embed(load(SMALL, 168))).min() < 0.9999
    assert torch.cosine_similarity(found, torch.cat([embed(fast, [image]) for image in IMAGES])).min() > 0.99999
    monkeypatch.setattr(quantize, "largest_weight", lambda: 0)
    assert torch.cosine_similarity(found, embed(load("fast"))).min() > 0.997


@pytest.mark.parametrize("has_kernel", [True, False])
def test_an_int8_layer_is_exact_where_nothing_needs_rounding(has_kernel):
    random, layer = torch.Generator().manual_seed(0), torch.nn.Linear(64, 8).requires_grad_(False)
    layer.weight[:] = torch.randint(-63, 64, (8, 64), generator=random) * 0.01
    inputs = torch.randint(0, 256, (2, 5, 64), generator=random) * 0.1 - 3
    layer.weight[:, 0], inputs[..., 1], inputs[..., 2], inputs[0, 0] = 0.63, -3, 22.5, 7
    quantized = quantize.Int8Linear(layer, has_kernel=has_kernel and quantize.largest_weight() > 0)
    torch.testing.assert_close(quantized(inputs), layer(inputs), atol=1e-3, rtol=1e-5)


def test_an_index_records_what_fast_stood_for(cli):
    base, val = paint_folder(Path("base"), 2, 0), paint_folder(Path("val"), 2, 1)
    assert cli("index", base, "-o", "index", "--embedder", "fast").code == 0
    facts = json.loads(cli("info", "index", "--json").out)
    assert (facts["embedder"], facts["embedder_size"], facts["embedder_int8"]) == (SMALL, 168, True)
    index, labels = Index.open("index"), np.repeat(range(3), 2)
    assert index.search(base, 1).distances.max() < 1e-4
    assert cli("index", base, "-o", "index", "--embedder", "fast").code == 0
    assert cli("index", base, "-o", "index", "--embedder-size", 224).refused("at 168 pixels in int8", "new index")
    assert cli("index", base, "-o", "plain", "--embedder", SMALL, "--embedder-size", 168).code == 0
    assert cli("index", base, "-o", "plain", "--embedder", "fast").refused("in int8 gives other outputs")
    assert cli("score", "index", "plain", "-o", "scores.csv").refused("same embedder")
    outputs = {"predictions": index.labels, "confidence": labels / 3}
    with pytest.warns(UserWarning, match="calibration items"):
        gate = Gate.calibrate(index, val, coverage=0.5, **outputs)
    gate.export("shipped")
    assert (Gate.load("shipped/gate.json").index.embed(val) == index.embed(val)).all()


def test_an_index_keeps_its_size(small_embedder, tmp_path):
    base = paint_folder(tmp_path / "base", 2, 0)
    own, larger = (
        Index.build(base, tmp_path / f"{size}", embedder=small_embedder, embedder_size=size) for size in (None, 56)
    )
    assert own.search(larger.vectors, 1).distances.min() > 1e-3
    assert Index.open(larger.path).search(base, 1).distances.max() < 1e-3
    assert Index.build(base, own.path, embedder_size=28).changes.unchanged == 6


@pytest.mark.parametrize(
    ("embedder", "size", "cause"),
    [
        *(("fast", size, "from 28 to 1,024") for size in (0, -154, 5000, 154.5, "154")),
        *((name, 112, "only for an image model") for name in (pixels_as_embeddings, "features:timm/resnet18.a1_in1k")),
    ],
)
def test_sizes_that_cannot_be(embedder, size, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Index.build(IMAGES, tmp_path / "index", embedder=embedder, embedder_size=size)
