import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from samples import IMAGES, outputs
from worlds import paint, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError
from embedding_density.data import contents
from embedding_density.models import optimize
from embedding_density.models.batching import to_device
from embedding_density.models.fingerprint import load_recorded
from embedding_density.models.loaders import dinov2, load_model
from embedding_density.models.loaders.hub import model_folder
from embedding_density.models.model import Network


def lowest_cosine(ours, theirs):
    return torch.cosine_similarity(torch.tensor(ours), theirs.detach().flatten(1)).min()


def with_transformers(kind, name):
    folder = model_folder(name)
    return kind.from_pretrained(folder)(
        **transformers.AutoImageProcessor.from_pretrained(folder)(IMAGES, return_tensors="pt")
    )


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_transformers_embedders(name):
    assert (
        lowest_cosine(outputs(name, "embedder"), with_transformers(transformers.AutoModel, name).pooler_output) > 0.998
    )


def test_transformers_classifier():
    expected = with_transformers(transformers.AutoModelForImageClassification, "microsoft/resnet-50").logits
    np.testing.assert_allclose(outputs("microsoft/resnet-50", "classifier"), expected.detach(), atol=1e-3)


def test_a_vit_gives_its_class_token_not_an_untrained_pooler(tmp_path):
    config = transformers.ViTConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    expected = with_transformers(transformers.AutoModel, str(tmp_path)).last_hidden_state[:, 0]
    assert lowest_cosine(outputs(tmp_path, "embedder"), expected) > 0.998


def test_timm():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    pixels = torch.stack(list(map(timm.data.create_transform(**timm.data.resolve_model_data_config(model)), IMAGES)))
    np.testing.assert_allclose(outputs("timm/resnet18.a1_in1k", "classifier"), model(pixels).detach(), atol=1e-3)
    model.reset_classifier(0)
    assert lowest_cosine(outputs("timm/resnet18.a1_in1k", "embedder"), model(pixels)) > 0.998


def test_torchvision_with_a_local_file_and_as_a_module(tmp_path):
    model = torchvision.models.resnet18(num_classes=7)
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    torch.save(model.state_dict(), tmp_path / "own.pth")
    from_module = outputs((model, transform), "classifier")
    assert model.training
    pixels, name = (
        torch.stack(list(map(transform, IMAGES))),
        f"torchvision/resnet18.IMAGENET1K_V1:{tmp_path / 'own.pth'}",
    )
    for ours in (from_module, outputs(name, "classifier")):
        np.testing.assert_allclose(ours, model.eval()(pixels).detach(), atol=1e-3)
    model.fc = torch.nn.Identity()
    assert lowest_cosine(outputs(name, "embedder"), model(pixels)) > 0.998


def test_torchvision_by_name_takes_the_published_weights_from_torchs_cache(tmp_path, monkeypatch):
    weights = torchvision.models.ShuffleNet_V2_X1_0_Weights.DEFAULT
    model = torchvision.models.shufflenet_v2_x1_0().eval()
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    expected = model(torch.stack(list(map(weights.transforms(), IMAGES)))).detach()
    np.testing.assert_allclose(outputs("torchvision/shufflenet_v2_x1_0", "classifier"), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("names_its_processor", [True, False])
def test_onnx_with_a_fixed_batch(with_onnxruntime, tmp_path, color_classifier, names_its_processor):
    model = transformers.AutoModelForImageClassification.from_pretrained(color_classifier)
    torch.onnx.export(model, torch.zeros(2, 3, 16, 16), tmp_path / "model.onnx", dynamo=False)
    with pytest.raises(InputError, match="never guessed"):
        outputs(tmp_path / "model.onnx", "classifier")
    with open(f"{color_classifier}/preprocessor_config.json") as file:
        settings = {key: value for key, value in json.load(file).items() if names_its_processor or "_type" not in key}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    expected = outputs(color_classifier, "classifier")
    np.testing.assert_allclose(
        outputs(tmp_path / "model.onnx", "classifier"), expected, atol=1e-4 if names_its_processor else 0.05
    )


@pytest.mark.parametrize(
    ("model", "role", "cause"),
    [
        ("not a model!", "embedder", "Cannot find or download"),
        ("./nowhere", "embedder", "no model folder"),
        ("torchvision/resnet19", "classifier", "no classifier 'resnet19'"),
        ("torchvision/resnet50:own.pth", "classifier", "never guessed"),
        ("facebook/dinov2-small", "classifier", "not a trained classifier"),
        (torch.nn.Identity(), "classifier", "its own preprocessing"),
    ],
)
def test_unusable_models(model, role, cause):
    with pytest.raises(InputError, match=cause):
        load_recorded(model, role, "cpu")


def test_an_unknown_device(small_embedder):
    with pytest.raises(InputError, match="device 'abacus'"):
        load_recorded(small_embedder, "embedder", "abacus")


def test_a_cached_model_loads_with_no_network():
    for name in ("facebook/dinov2-small", "timm/resnet18.a1_in1k"):
        model_folder(name)
    script = """if True:
        import sys
        attempts = []
        def refuse(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo"):
                attempts.append(arguments)
                raise OSError("no network")
        sys.addaudithook(refuse)
        from embedding_density.models.fingerprint import load_recorded
        load_recorded("facebook/dinov2-small", "embedder", "cpu")
        load_recorded("timm/resnet18.a1_in1k", "classifier", "cpu")
        print(attempts)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_packed_weights_leave_the_outputs_as_they_are(small_embedder):
    resnet = torchvision.models.resnet18().eval()
    for plain in (dinov2.load(Path(small_embedder), None).module, resnet):
        packed, pixels = (
            optimize.Variant(None, is_packed=True).of(plain, torch.device("cpu")),
            torch.randn(3, 3, 28, 42),
        )
        with torch.inference_mode(), torch.profiler.profile() as profile:
            found = packed(pixels)
        assert not {"aten::linear", "aten::conv2d"} & {event.key for event in profile.key_averages()}
        torch.testing.assert_close(found, plain(pixels), atol=1e-4, rtol=1e-4)
        assert plain(pixels.requires_grad_()).requires_grad


def test_reduced_precision_is_kept_only_if_it_leaves_the_embeddings_alone(small_embedder, monkeypatch):
    monkeypatch.setattr(optimize, "fastest_dtype", lambda device: torch.float32)
    full = outputs(small_embedder, "embedder")
    monkeypatch.setattr(optimize, "fastest_dtype", lambda device: torch.bfloat16)
    reduced = outputs(small_embedder, "embedder")
    assert (reduced != full).any()
    assert lowest_cosine(reduced, torch.tensor(full)) > 0.998
    monkeypatch.setattr(optimize, "_REDUCED_PRECISION_TOLERANCE", 1e-6)
    np.testing.assert_allclose(outputs(small_embedder, "embedder"), full, atol=1e-5)


def test_an_image_is_decoded_once_and_in_full_for_the_classifier(tmp_path, small_embedder, monkeypatch):
    index = Index.build(paint_folder(tmp_path / "base", 5, 0), tmp_path / "index", embedder=small_embedder)
    files = [tmp_path / f"{number}.jpg" for number in range(6)]
    for number, file in enumerate(files):
        paint("red", np.random.default_rng(number), 800).save(file)
    decoded, seen, decode = [], [], contents.decode
    monkeypatch.setattr(contents, "decode", lambda picture, *rest: decoded.append(picture) or decode(picture, *rest))

    def classifier(images):
        seen.extend((image.size, threading.current_thread()) for image in images)
        return [[0, 0, 5]] * len(images)

    threads = torch.get_num_threads()
    with pytest.warns(UserWarning, match="6 calibration items"):
        Gate.calibrate(
            index, files, labels=["red"] * 6, classifier=classifier, class_names=["blue", "green", "red"], coverage=1
        )
    assert sorted(decoded) == list(map(str, files))
    assert seen[1:] == [((800, 800), threading.main_thread())] * 6
    assert torch.get_num_threads() == threads


def test_weights_that_changed_under_the_same_name(tmp_path, small_embedder):
    own = shutil.copytree(small_embedder, tmp_path / "model")
    Index.build(paint_folder(tmp_path / "base", 2, 0), tmp_path / "index", embedder=own)
    other = transformers.Dinov2Model(transformers.AutoConfig.from_pretrained(own))
    os.remove(own / "model.safetensors")
    other.save_pretrained(own)
    with pytest.raises(InputError, match="have changed since this index was made"):
        Index.open(tmp_path / "index").score(IMAGES)


def test_a_batch_that_does_not_fit_the_device_is_halved():
    class Cramped(torch.nn.Module):
        room = 3

        def forward(self, pixels):
            if len(pixels) > self.room:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return pixels.flatten(1) * 2

    module = Cramped()
    model, inputs = to_device(Network(module, None, ""), torch.device("cpu")), torch.rand(11, 3, 2, 2)
    assert (model.run(inputs) == 2 * inputs.flatten(1).numpy()).all()
    module.room = 0
    with pytest.raises(InputError, match="does not fit"):
        model.run(inputs)


def test_an_index_keeps_the_embedder_that_built_it(small_embedder, tmp_path, monkeypatch):
    index = Index.build(IMAGES, tmp_path / "index", embedder=small_embedder)
    monkeypatch.delattr(load_model, "load_model")
    assert index.score(IMAGES).nearest.tolist() == ["0", "1", "2"]


def test_small_images_run_in_larger_batches():
    def batch_size(side):
        pair = (torch.nn.Flatten(), lambda image: torch.zeros(3, side, side))
        return load_recorded(pair, "embedder", "cpu").model.batch_size

    assert list(map(batch_size, (448, 224, 112, 16))) == [2, 2, 8, 32]


def test_a_callers_embedder_that_changes_after_the_build_is_noticed(tmp_path):
    weights = np.eye(48)
    index = Index.build(IMAGES, tmp_path / "index", embedder=lambda images: pixels_as_embeddings(images) @ weights)
    weights[:] = weights[::-1].copy()
    with pytest.raises(InputError, match="have changed"):
        index.score(IMAGES)


def test_a_lazily_opened_image_that_is_corrupt_fails_alone(tmp_path):
    IMAGES[0].save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    (tmp_path / "a.png").write_bytes(content[:33] + (100).to_bytes(4) + content[37:])
    with pytest.warns(UserWarning, match="1 image could not be read"):
        index = Index.build(
            [*IMAGES, Image.open(tmp_path / "a.png")], tmp_path / "index", embedder=pixels_as_embeddings
        )
    problems = index.score([Image.open(tmp_path / "a.png"), IMAGES[1]]).problem
    assert ("broken PNG" in problems[0], problems[1]) == (True, None)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_large_image_is_halved_for_the_embedder_down_to_four_times_its_size(suffix, small_embedder, tmp_path):
    loaded, seen = load_recorded(small_embedder, "embedder", "cpu"), []
    prepare = loaded.model.prepare
    loaded.model.prepare = lambda image: seen.append(image.size) or prepare(image)
    for side in (254, 256, 1000, 1001, 1002):
        paint("red", np.random.default_rng(0), side).save(tmp_path / f"{side}.{suffix}")
        Index.build(tmp_path / f"{side}.{suffix}", tmp_path / f"{side}.index", embedder=loaded)
    assert (loaded.model.resizes_to, seen) == (32, [(side, side) for side in (254, 128, 250, 1001, 501)])
