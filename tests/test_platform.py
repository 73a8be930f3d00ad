"""What differs between versions of Python and of the libraries."""

import functools
import http.server
import os
import re
import subprocess
import sys
import threading

import chromadb
import numpy as np
import pillow_heif
import pytest
import torch
import torchvision
from worlds import World, paint, paint_folder, pixels_as_embeddings

from embedding_density import Index, InputWarning
from embedding_density.models import int8_kernel, optimize
from embedding_density.models.fingerprint import load_recorded
from embedding_density.search import matmul

PROGRESS = re.compile(r"[\w ]+: [\d,]+ of [\d,]+ .* left")


def run(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def test_a_commands_stderr_holds_only_its_own_lines(tmp_path, small_embedder):
    base, val = (paint_folder(tmp_path / name, 40, seed) for seed, name in enumerate(("base", "val")))
    command = functools.partial(run, "-m", "embedding_density", cwd=tmp_path)
    indexed = command("index", base, "-o", "index", "--embedder", small_embedder)
    assert (indexed.returncode, "120 added" in indexed.stdout) == (0, True)
    assert all(map(PROGRESS.fullmatch, indexed.stderr.splitlines())), indexed.stderr
    refused = command("calibrate", "index", val, "-o", "gate.json", "--classifier", "timm/resnet18.a1_in1k")
    assert refused.returncode == 2
    assert re.fullmatch("error: None of the labels.*\n", refused.stderr)


def test_a_torchvision_download_prints_nothing(tmp_path, monkeypatch, capfd):
    weights = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT
    torch.save(torchvision.models.shufflenet_v2_x0_5().state_dict(), tmp_path / "weights.pth")
    handler = type("Files", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setattr(weights.value, "url", f"http://127.0.0.1:{server.server_port}/weights.pth")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        load_recorded("torchvision/shufflenet_v2_x0_5", "classifier", "cpu")
    assert (tmp_path / "hub/checkpoints/weights.pth").exists()
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are read only on Linux")
@pytest.mark.parametrize(("limit", "pool"), [("resource.RLIM_INFINITY", "None"), (1 << 40, "system")])
def test_allocators_are_held_back_only_under_a_limit(limit, pool):
    script = (
        f"import os, resource; resource.setrlimit(resource.RLIMIT_DATA, ({limit}, {limit})); "
        "import embedding_density; print(os.environ.get('ARROW_DEFAULT_MEMORY_POOL'))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ARROW_DEFAULT_MEMORY_POOL"}
    assert run("-c", script, env=environment).stdout == f"{pool}\n"


def test_what_has_no_build_for_a_newer_python_says_so(cli, monkeypatch, tmp_path):
    base = paint_folder(tmp_path / "base", 2, 0)
    World().index(100, path="index"), World().draw(100).save("val.npz")
    for module in ("ray", "onnxruntime"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(chromadb.config, "is_thin_client", True)
    monkeypatch.setattr("embedding_density.errors.sys", type("Newer", (), {"version_info": (3, 15)}))
    assert cli("index", base, "-o", "other", "--ray").refused("Ray needs Python 3.14 for now")
    assert cli("index", "val.npz", "-o", "other", "--embedder", "model.onnx").refused("needs Python 3.14 for now")
    assert cli("calibrate", "index", "val.npz", "-o", "g.json", "--search", "chroma").refused("3.14", "server's URL")


def test_heif_is_read_and_its_library_is_imported_only_then(tmp_path):
    picture = paint("red", np.random.default_rng(0), 64)
    picture.save(tmp_path / "a.png")
    pillow_heif.from_pillow(picture).save(tmp_path / "b.heic", quality=95)
    (tmp_path / "c.mp4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(100))
    script = """if True:
        import sys, numpy
        from embedding_density.data.images.decode import decode
        from embedding_density.data.sources.read import read_source
        png, heic = read_source(".").contents
        expected = numpy.asarray(decode(png), float)
        print("pillow_heif" in sys.modules, numpy.abs(numpy.asarray(decode(heic)) - expected).mean() < 4)
    """
    assert run("-c", script, cwd=tmp_path).stdout == "False True\n"


def test_without_its_library_only_a_heif_file_is_unreadable(tmp_path, monkeypatch):
    base = paint_folder(tmp_path / "base", 1, 0)
    pillow_heif.from_pillow(paint("red", np.random.default_rng(0))).save(base / "red/phone.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.warns(InputWarning, match="pip install pillow-heif") as caught:
        assert len(Index.build(base, tmp_path / "index", embedder=pixels_as_embeddings)) == 3
    assert caught[0].filename == __file__


def renamed(*_, **__):
    raise AttributeError("no such name")


def misapplied(module, _):
    module.blocks[0].activation = torch.nn.Tanhshrink()
    module.norm.bias = torch.nn.Parameter(module.norm.bias + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("fault", [renamed, misapplied])
def test_the_plain_embedder_takes_over_if_a_librarys_internals_change(small_embedder, monkeypatch, dtype, fault):
    images = [paint(color, np.random.default_rng(0)) for color in ("red", "blue")]

    def embeddings():
        model = load_recorded(small_embedder, "embedder", "cpu").model
        return torch.tensor(model.run(list(map(model.prepare, images))))

    with monkeypatch.context() as plain:
        plain.setattr(optimize, "variants", lambda *_: [])
        expected = embeddings()
    monkeypatch.setattr(optimize, "fastest_dtype", lambda device: dtype)
    monkeypatch.setattr(optimize, "is_onednn_faster", lambda device: True)
    monkeypatch.setattr(optimize, "pack_weights", fault)
    assert torch.cosine_similarity(embeddings(), expected).min() > (0.999999 if dtype == torch.float32 else 0.998)


@pytest.mark.parametrize("operator", ["qlinear_prepack", "qlinear_pointwise"])
def test_search_goes_on_in_floats_without_the_int8_operators(monkeypatch, request, operator):
    monkeypatch.setattr(matmul, "INT8_ROWS_PER_NEIGHBOR", 0)
    queries = World().draw(300).x
    expected = World().index().search(queries)
    request.addfinalizer(int8_kernel.largest_weight.cache_clear)
    int8_kernel.largest_weight.cache_clear()
    monkeypatch.setattr(torch.ops.onednn, operator, renamed)
    found = World().index().search(queries)
    assert int8_kernel.largest_weight() == 0
    assert ((found.rows == expected.rows).all(), (found.distances == expected.distances).all()) == (True, True)
