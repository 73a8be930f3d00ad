"""An exported gate decides, reports and serves as the original does, with nothing else at hand."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import torch
import torchvision
from own_models import settled, write_config
from samples import write
from servers import Served
from worlds import COLORS, World, paint_folder

from embedding_density import Gate, Index, InputError, list_snapshots
from embedding_density.models.loaders.hub import model_folder

WITHOUT_A_NETWORK = """if True:
    import sys
    def refuse(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo"):
            sys.exit("It tried the network.")
    sys.addaudithook(refuse)
    from embedding_density.cli import main
    main(sys.argv[1:])
"""


def on_a_bare_machine(*arguments):
    empty = {name: os.path.abspath("empty") for name in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")}
    subprocess.run([sys.executable, "-c", WITHOUT_A_NETWORK, *arguments], env=os.environ | empty, check=True)


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


def test_images_with_a_hub_embedder_and_a_checkpoint(cli):
    for seed, (name, each) in enumerate((("work/base", 10), ("work/val", 8), ("new", 4))):
        paint_folder(Path(name), each, seed)
    checkpoint = write_config(Path("work/run")) / "best.pth"
    module = settled(torchvision.models.shufflenet_v2_x0_5(num_classes=3))
    torch.save({"model": module.state_dict(), "classes": COLORS}, checkpoint)
    cli("index", "work/base", "-o", "work/index", "--embedder", "timm/resnet18.a1_in1k")
    classifier = ("--classifier", f"torchvision/shufflenet_v2_x0_5:{checkpoint}")
    calibrated = cli("calibrate", "work/index", "work/val", "-o", "work/gate.json", *classifier, "--coverage", 0.8)
    steps = (
        "resize the shortest side to 37 (bilinear), center-crop to 32 x 32, divide by 255, normalize with mean (0.5,"
    )
    assert (steps in calibrated.out, steps in cli("info", "work/gate.json").out) == (True, True), calibrated.err
    revision = json.loads(cli("info", "work/index", "--json").out)["embedder_revision"]
    assert revision == model_folder("timm/resnet18.a1_in1k").name
    cli("predict", "work/gate.json", "new", "-o", "before.csv", "--report", "before.html")
    cli("index", paint_folder(Path("work/base"), 1, 7), "-o", "work/index")
    assert "--no-pictures" in cli("export", "work/gate.json", "-o", "work/out").out
    shutil.move("work/out", "shipped")
    shutil.rmtree("work")
    on_a_bare_machine("predict", "shipped/gate.json", "new", "-o", "after.csv", "--report", "after.html")
    for suffix in ("csv", "html"):
        after, before = (
            re.sub("<dt>(Date|Classifier|Embedder).*", "", Path(f"{name}.{suffix}").read_text())
            for name in ("after", "before")
        )
        assert after == before
    assert [snapshot.items for snapshot in list_snapshots("shipped/indexes/1")] == [30]
    with Served("shipped/gate.json") as server:
        assert httpx.get(f"{server.url}/base?id=red/0-000.png").content.startswith(b"\xff\xd8")
    assert cli("index", "new", "-o", "shipped/indexes/1", "--add").refused("export again")
    Path("shipped/models/own.py").write_text("theirs")
    assert cli("export", "shipped/gate.json", "-o", "shipped", "--no-pictures").code == 0
    assert (b"JFIF" in stored_bytes("shipped/indexes"), Path("shipped/models/own.py").read_text()) == (False, "theirs")
    assert cli("predict", "shipped/gate.json", "new", "-o", "after.csv", "--report", "bare.html").code == 0
    assert Path("after.csv").read_text() == Path("before.csv").read_text()
    assert "No such file" not in Path("bare.html").read_text()


def test_texts_with_a_prompt(cli):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    for part, words in (("base", "secret order late refund"), ("val", "wrong broken missing twice")):
        write(f"{part}.csv", [(f"my {topic} {word}", topic) for topic in ("card", "flight") for word in words.split()])
    write(
        "scores.csv", [(row, 0.9 - 0.1 * row, 0.1 + 0.1 * row) for row in range(8)], ["id", "prob_card", "prob_flight"]
    )
    assert (
        cli("index", "base.csv", "-o", "index", "--embedder", f"{name}@main", "--embedder-prompt", "query: ").code == 0
    )
    plain = Index.build(["query: my card secret"], "plain", embedder=name)
    assert Index.open("index").embed(["my card secret"])[0] @ plain.vectors[0] > 0.999
    assert cli("index", "base.csv", "-o", "index", "--embedder-prompt", "passage: ").refused("that prompt")
    given = ("val.csv", "--predictions", "scores.csv")
    cli("calibrate", "index", *given, "-o", "gate.json", "--coverage", 0.8)
    cli("predict", "gate.json", *given, "-o", "before.csv")
    cli("export", "gate.json", "-o", "with")
    cli("export", "gate.json", "-o", "without", "--no-pictures")
    assert Index.open("with/indexes/1").search(["my card secret"], 1).distances < 1e-3
    texts = [Index.open(f"{each}/indexes/1")._base_set.previews([0])[0] for each in ("with", "without")]
    assert (texts[0].value, texts[1]) == ("my card secret", None)
    on_a_bare_machine("predict", "without/gate.json", *given, "-o", "after.csv")
    assert Path("after.csv").read_text() == Path("before.csv").read_text()


def test_published_torchvision_weights_and_several_indexes(tmp_path, monkeypatch, small_embedder, color_classifier):
    cached = tmp_path / "torch/hub/checkpoints"
    cached.mkdir(parents=True)
    url = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.url
    torch.save(settled(torchvision.models.shufflenet_v2_x0_5()).state_dict(), cached / url.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    base, val = paint_folder(tmp_path / "base", 10, 0), paint_folder(tmp_path / "val", 8, 1)
    embedders = "torchvision/shufflenet_v2_x0_5", small_embedder
    first, second = (Index.build(base, tmp_path / str(n), embedder=name) for n, name in enumerate(embedders))
    gate = Gate.calibrate(first, val, classifier=color_classifier, also_index=second, coverage=0.8)
    gate.export(tmp_path / "out")
    shutil.rmtree(cached)
    assert list(Gate.load(tmp_path / "out/gate.json").predict(val)) == list(gate.predict(val))


def test_a_gate_of_embeddings_and_a_folder_that_is_not_ours(tmp_path):
    world = World()
    gate, new = world.gate(), world.draw(50)
    gate.export(tmp_path / "out")
    exported = Gate.load(tmp_path / "out/gate.json")
    assert list(exported.predict(new.x, logits=new.z)) == list(gate.predict(new.x, logits=new.z))
    with pytest.raises(InputError, match="not an earlier export"):
        gate.export(tmp_path)


def test_the_recorded_revision_is_loaded_when_the_hub_has_moved_on(tmp_path, small_embedder, color_classifier):
    repository, (old, new) = tmp_path / "hub/models--org--model", ("a" * 40, "b" * 40)
    shutil.copytree(small_embedder, repository / "snapshots" / old)
    shutil.copytree(color_classifier, repository / "snapshots" / new)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(old)
    base = paint_folder(tmp_path / "base", 4, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        Index.build(base, tmp_path / "index", embedder="org/model")
        (repository / "refs/main").write_text(new)
        for embedder in (None, "org/model", f"org/model@{old}"):
            assert Index.open(tmp_path / "index", embedder=embedder).score(base, neighbors=1).distance.max() < 0.01
        with pytest.raises(InputError, match="have changed"):
            Index.open(tmp_path / "index", embedder="org/model@main").score(base)
