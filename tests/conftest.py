import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub.constants
import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from servers import S3
from worlds import COLORS, paint

from embedding_density.cli import main

# As in models/loaders/hub.py, for the tests and benchmarks that download a peer's model themselves.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"
    huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT = 86_400

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=30_000)


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="Count a skipped test as a failure, unless it needs a GPU."
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report


def _needs_library(module):
    return pytest.importorskip(module, reason=f"{module} is not installed; it needs Python 3.14")


@pytest.fixture(scope="session")
def with_ray():
    _needs_library("ray")


@pytest.fixture(scope="session")
def with_onnxruntime():
    _needs_library("onnxruntime")


@pytest.fixture(scope="session")
def with_embedded_chroma():
    _needs_library("chromadb_rust_bindings")


@pytest.fixture(scope="session")
def real_data():
    if "EMBEDDING_DENSITY_DATA" not in os.environ:
        pytest.skip("EMBEDDING_DENSITY_DATA names no data folder")
    return Path(os.environ["EMBEDDING_DENSITY_DATA"])


@pytest.fixture(scope="session")
def small_embedder(tmp_path_factory):
    """DINOv2's architecture with a few random weights: real code, quick to run."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("embedder")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56, initializer_range=0.1
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 32}, crop_size=28).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def color_classifier(tmp_path_factory):
    """A transformers model that has learned to tell the colors apart."""
    import numpy as np
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("classifier")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", id2label=dict(enumerate(COLORS))
    )
    model = transformers.ResNetForImageClassification(config)
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    random = np.random.default_rng(0)
    pixels = processor([paint(color, random) for color in COLORS * 20], return_tensors="pt")["pixel_values"]
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        model(pixel_values=pixels, labels=torch.arange(60) % 3).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def open_page(browser):
    """Opens an address in a new tab. A script's error, a call to another host or sideways scrolling fails the test."""
    pages, faults = [], []

    def open_page(url, width=1280):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        page.goto(url)
        return page

    yield open_page
    assert not faults
    assert all(page.evaluate("document.documentElement.scrollWidth <= innerWidth") for page in pages)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not installed")
    server = S3(tmp_path_factory.mktemp("s3")).start()
    yield server
    server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def refused(self, *words, code=2):
        """That exit code, nothing on stdout, and one message that holds these words."""
        assert (self.code, self.out) == (code, "")
        assert self.err.count("error: ") == 1
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err
        return True


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code, *capsys.readouterr())

    return run
