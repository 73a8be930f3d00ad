"""Models as people save them, each run as its owner runs it."""

import argparse
import json
import os
import pathlib
import re
import zipfile

import numpy as np
import pytest
import timm
import torch
import torchvision
from own_models import PHOTOS, TRANSFORM, logits_of, settled, write_config
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms
from torchvision.models.resnet import BasicBlock

from embedding_density import InputError
from embedding_density.models.fingerprint import ModelRecord, load_recorded, load_verified


def ours(name, role="classifier"):
    model = load_recorded(str(name), role, "cpu").model
    return model.run(list(map(model.prepare, PHOTOS)))


def assert_runs_as(name, module, transform=TRANSFORM):
    expected = logits_of(module, transform=transform)
    assert expected.std(axis=0).min() > 0
    np.testing.assert_allclose(ours(name), expected, atol=1e-3 * np.abs(expected).max())


@pytest.fixture(autouse=True)
def in_a_folder_with_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(write_config(tmp_path))
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def resnet():
    return settled(torchvision.models.resnet18(num_classes=3))


class AttributeDict(dict):
    pass


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


FORMS = {
    "plain": lambda state: state,
    "parallel": lambda state: prefixed("module.", state),
    "compiled": lambda state: {"model_state_dict": prefixed("module._orig_mod.", state), "epoch": 3},
    "a script's": lambda state: {
        "model": state,
        "args": argparse.Namespace(data=pathlib.Path("x")),
        "best": np.float64(0.9),
        "history": np.arange(3.0),
    },
    "Lightning's": lambda state: {
        "state_dict": prefixed("model.backbone.", state) | {"loss.weight": torch.ones(3)},
        "hyper_parameters": AttributeDict(lr=0.1, size=96),
    },
    "dropout in the head": lambda state: {key.replace("fc.", "fc.1."): value for key, value in state.items()},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_forms_of_a_checkpoint(resnet, form):
    torch.save(form(resnet.state_dict()), "own.ckpt")
    assert_runs_as("torchvision/resnet18:own.ckpt", resnet)
    assert ours("torchvision/resnet18:own.ckpt", "embedder").shape == (4, 512)


def test_a_training_runs_own_config_does_not_change_the_preprocessing(resnet):
    torch.save(resnet.state_dict(), "own.pth")
    pathlib.Path("config.json").write_text(json.dumps({"model_type": "resnet", "optimizer_type": "adam"}))
    assert_runs_as("torchvision/resnet18:own.pth", resnet)


def test_a_vit_at_another_size_with_its_published_keys(monkeypatch):
    def build(image_size):
        return torchvision.models.VisionTransformer(image_size, 16, 1, 2, 8, 8, num_classes=3)

    nn.init.normal_((module := build(32)).heads.head.weight)
    state = module.state_dict()
    torch.save(
        {key.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): state[key] for key in state}, "w"
    )
    monkeypatch.setattr(torchvision.models, "get_model", lambda name, **options: build(**options))
    assert_runs_as("torchvision/vit_b_16:w", module)


def test_safetensors_and_saved_class_names(resnet):
    save_file(resnet.state_dict(), "own.safetensors")
    assert_runs_as("torchvision/resnet18:own.safetensors", resnet)
    torch.save({"model": resnet.state_dict(), "class_to_idx": {"b": 1, "c": 0, "a": 2}}, "own.pth")
    assert load_recorded("torchvision/resnet18:own.pth", "classifier", "cpu").model.class_names == ["c", "b", "a"]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


REFUSED = {
    "whole pickled module": lambda net: net,
    "a whole pickled module": lambda net: {"model": net, "epoch": 3},
    "several such models": lambda net: prefixed("teacher.", net.state_dict()) | prefixed("student.", net.state_dict()),
    "also has 'head.weight'": lambda net: prefixed("net.", net.state_dict()) | {"head.weight": torch.ones(2, 3)},
    "conv1.weight has the shape": lambda net: net.state_dict() | {"conv1.weight": torch.ones(64, 3, 3, 3)},
    "also has 'layer1.2": lambda net: torchvision.models.resnet34().state_dict(),
    "two sets of weights": lambda net: {
        "model": net.state_dict(),
        "ema": type(net)(BasicBlock, [2] * 4, 3).state_dict(),
    },
    "has no state_dict": lambda net: {"weights": net.state_dict()},
    "would run": lambda net: {"model": Trap()},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_checkpoint_that_cannot_be_run_rightly_is_refused(resnet, cause):
    torch.save(REFUSED[cause](resnet), "own.pth")
    with pytest.raises(InputError, match=cause) as refusal:
        ours("torchvision/resnet18:own.pth")
    assert ("\x1b" in str(refusal.value), os.path.exists("ran")) == (False, False)


def test_with_no_preprocessing_the_refusal_has_an_example_that_works(resnet):
    torch.save(resnet.state_dict(), "own.pth")
    os.remove("preprocessor_config.json")
    with pytest.raises(InputError, match=r"torchvision/resnet18\.IMAGENET1K_V1:own\.pth") as refusal:
        ours("torchvision/resnet18:own.pth")
    pathlib.Path("preprocessor_config.json").write_text(re.search(r"^\{.*\}", str(refusal.value), re.M | re.S)[0])
    for name in ("resnet18", "resnet18.IMAGENET1K_V1"):
        assert_runs_as(f"torchvision/{name}:own.pth", resnet, torchvision.models.ResNet18_Weights.DEFAULT.transforms())


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("resnet18.IMAGENET1K_V1", {}, "stated twice"),
        ("resnet18", {"size": 37}, "two meanings"),
        ("resnet18", {"size": {"height": 37}}, "lacks 'width'"),
    ],
)
def test_an_ambiguous_preprocessing_is_refused(resnet, tmp_path, name, changes, cause):
    torch.save(resnet.state_dict(), write_config(tmp_path, **changes) / "own.pth")
    with pytest.raises(InputError, match=cause):
        ours(f"torchvision/{name}:own.pth")


def test_a_format_1_record_keeps_the_published_preprocessing_that_it_assumed(resnet, tmp_path):
    torch.save(resnet.state_dict(), "own.pth")
    preset = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    canary = load_recorded((resnet, preset), "classifier", "cpu").record.probe
    described = " ".join(repr(preset).split())
    record = ModelRecord(name=f"torchvision/resnet18:{tmp_path / 'own.pth'}", preprocessing=described, probe=canary)
    model = load_verified(record, None, "classifier", "cpu").model
    assert model.load_on("cpu").prepare(PHOTOS[0]).shape == (3, 224, 224)


@pytest.mark.parametrize("architecture", ["googlenet", "inception_v3"])
@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_googlenet_and_inception_rescale_their_input_only_if_fine_tuned(architecture, is_fine_tuned, tmp_path):
    module = torchvision.models.get_model(architecture, init_weights=False, transform_input=is_fine_tuned)
    module.fc, module.aux_logits = nn.Linear(module.fc.in_features, 3), False
    auxiliary = {key: value for key, value in module.state_dict().items() if key.startswith("Aux")}
    module.AuxLogits = module.aux1 = module.aux2 = None
    transform = transforms.Compose([transforms.Resize((96, 96)), *TRANSFORM.transforms[2:]])
    torch.save(settled(module, transform).state_dict() | auxiliary, "own.pth")
    square = {"size": {"height": 96, "width": 96}, "do_center_crop": False}
    write_config(tmp_path, **square)
    with pytest.raises(InputError, match="transform_input"):
        ours(f"torchvision/{architecture}:own.pth")
    write_config(tmp_path, **square, transform_input=is_fine_tuned)
    assert_runs_as(f"torchvision/{architecture}:own.pth", module, transform)


def test_densenets_published_keys():
    module = settled(torchvision.models.densenet121(num_classes=3))
    state = {key: value for key, value in module.state_dict().items() if "tracked" not in key}
    torch.save({re.sub(r"(layer\d+\.(norm|conv))(\d)", r"\1.\3", key): each for key, each in state.items()}, "own.pth")
    assert_runs_as("torchvision/densenet121:own.pth", module)


@pytest.mark.parametrize(("name", "options"), [("resnet10t", {}), ("vit_tiny_patch16_224", {"img_size": 32})])
def test_a_timm_checkpoint(name, options):
    module = settled(timm.create_model(name, num_classes=3, **options))
    torch.save({"state_dict": module.state_dict(), "args": argparse.Namespace()}, "own.pth.tar")
    assert_runs_as(f"timm/{name}:own.pth.tar", module)


def test_a_timm_tag_names_the_preprocessing():
    module = settled(timm.create_model("resnet10t.c3_in1k", num_classes=3))
    torch.save(module.state_dict(), "own.pth")
    os.remove("preprocessor_config.json")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    assert_runs_as("timm/resnet10t.c3_in1k:own.pth", module, transform)
    with pytest.raises(InputError, match=r"never guessed.*resnet10t\.c3_in1k"):
        ours("timm/resnet10t:own.pth")


def test_one_channel_models(tmp_path):
    module = torchvision.models.resnet18(num_classes=3)
    module.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    steps = [*TRANSFORM.transforms[:3], transforms.Normalize([0.5], [0.2])]
    grey = transforms.Compose([transforms.Grayscale(), *steps])
    torch.save(settled(module, grey).state_dict(), "own.pth")
    with pytest.raises(InputError, match="one image_mean"):
        ours("torchvision/resnet18:own.pth")
    write_config(tmp_path, image_mean=[0.5], image_std=[0.2])
    assert_runs_as("torchvision/resnet18:own.pth", module, grey)
    for transform in (grey, transforms.Compose(steps)):
        model = load_recorded((module, transform), "classifier", "cpu").model
        np.testing.assert_allclose(
            model.run(list(map(model.prepare, PHOTOS))), logits_of(module, PHOTOS, grey), 0, 1e-3
        )


def export(module, is_dynamic=True):
    dynamic = ({0: torch.export.Dim.DYNAMIC},) if is_dynamic else None
    torch.export.save(torch.export.export(module, (torch.zeros(3, 3, 32, 32),), dynamic_shapes=dynamic), "own.pt2")


@pytest.mark.parametrize(
    ("build", "is_dynamic"),
    [
        (lambda: torchvision.models.resnet18(num_classes=3), False),
        (lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=3), True),
        (lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, depth=2, img_size=32), True),
    ],
)
def test_an_exported_program(build, is_dynamic):
    export(module := settled(build()), is_dynamic)
    assert_runs_as("own.pt2", module)


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def rewrite(suffix, old, new):
    with zipfile.ZipFile("own.pt2") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("own.pt2", "w") as archive:
        for name, content in members.items():
            assert not name.endswith(suffix) or old in content
            archive.writestr(name, content.replace(old, new) if name.endswith(suffix) else content)


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "is pickled"),
        ("model.json", b"torch.ops.aten.relu.default", b"torch.save", "not a plain ATen operator"),
        ("model.json", b"aten.relu.default", b"aten.from_file.default", "not a plain ATen operator"),
        ("model.json", b'{"as_bool": false}', b'{"as_bool": true}', "training mode"),
    ],
)
def test_an_exported_program_that_is_more_than_arithmetic_is_refused(suffix, old, new, cause):
    export(small().eval())
    rewrite(suffix, old, new)
    with pytest.raises(InputError, match=cause):
        ours("own.pt2")


def test_the_expressions_in_an_exported_program_are_never_evaluated():
    export(module := small().eval())
    rewrite("model.json", b"Symbol(", b"open('ran', 'w') and Symbol(")
    assert_runs_as("own.pt2", module)
    assert not os.path.exists("ran")


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_files_own_class_names(with_onnxruntime):
    import onnx

    torch.onnx.export(module := small().eval(), torch.zeros(1, 3, 32, 32), "own.onnx", dynamo=False)
    graph = onnx.load("own.onnx")
    onnx.helper.set_model_props(graph, {"names": str({1: "b", 0: "it's", 2: "c", 3: "d"}), "task": "classify"})
    onnx.save(graph, "own.onnx")
    assert_runs_as("own.onnx", module)
    assert load_recorded("own.onnx", "classifier", "cpu").model.class_names == ["it's", "b", "c", "d"]
    pathlib.Path("config.json").write_text(json.dumps({"id2label": dict(enumerate("wxyz"))}))
    assert load_recorded("own.onnx", "classifier", "cpu").model.class_names == list("wxyz")
