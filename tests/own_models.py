"""A small model with a preprocessing of its own, as its owner would train and run it."""

import json

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from worlds import paint

CONFIG = {
    **{"do_resize": True, "size": {"shortest_edge": 37}, "do_center_crop": True, "crop_size": 32},
    **{"do_rescale": True, "do_normalize": True, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.25]},
}
TRANSFORM = transforms.Compose([
    transforms.Resize(37),
    transforms.CenterCrop(32),
    transforms.ToTensor(),
    transforms.Normalize(CONFIG["image_mean"], CONFIG["image_std"]),
])  # fmt: skip
PHOTOS = [paint(color, np.random.default_rng(0), 90).resize((90, 61)) for color in ("red", "green", "blue", "grey")]


def write_config(folder, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "preprocessor_config.json").write_text(json.dumps(CONFIG | changes))
    return folder


def logits_of(module, images=PHOTOS, transform=TRANSFORM):
    opened = (image if isinstance(image, Image.Image) else Image.open(image).convert("RGB") for image in images)
    with torch.no_grad():
        return module.eval()(torch.stack(list(map(transform, opened)))).numpy()


def settled(module, transform=TRANSFORM):
    """With its batch norms set, without which an untrained network's input hardly matters."""
    for layer in module.modules():
        layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.stack(list(map(transform, PHOTOS))))
    return module.eval()


CODE = """
import torch
from torchvision import transforms

print("a script's own output")
calls = []


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.fc = torch.nn.AdaptiveAvgPool2d(3), torch.nn.Linear(27, 3)
        noise = torch.randn(3, 27, generator=torch.Generator().manual_seed(SEED))
        self.fc.weight.data, self.fc.bias.data = torch.eye(3).flip(0).repeat_interleave(9, 1) + noise, torch.zeros(3)

    def forward(self, pixels):
        calls.append(len(pixels))
        return self.fc(self.pool(pixels).flatten(1))


def load():
    steps = transforms.Resize((12, 12)), transforms.ToTensor(), transforms.Normalize(0.5, 0.3)
    return Net(), transforms.Compose(steps)


def backbone():
    net, transform = load()
    net.fc = torch.nn.Identity()
    return net, transform


SEED = 0
"""


def from_code():
    """The names that `CODE` defines. Its classifier tells the colors apart, and minds where the blotches are."""
    exec(CODE, names := {})
    return names
