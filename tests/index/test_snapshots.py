"""Nothing that is stored is lost, replaced unasked, or used when damaged."""

import json
import ntpath
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from PIL import Image
from samples import STORED
from worlds import COLORS, World, paint, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError, drop_snapshots, list_snapshots, write_report
from embedding_density.data.storage import atomic
from embedding_density.index.index import unwrap
from embedding_density.search import out_of_core


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def add_a_label(path):
    """To one row only, and not the first."""
    if path.suffix == ".parquet":
        table = parquet.read_table(path)
        return parquet.write_table(table.append_column("label", pa.nulls(len(table))), path)
    *rows, last = path.read_text().splitlines()
    last = (
        json.dumps(json.loads(last) | {"label": 1})
        if path.suffix == ".jsonl"
        else last + {".csv": ",1", ".tsv": "\t1"}[path.suffix]
    )
    path.write_text("\n".join([*rows, last, ""]))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_a_table_is_replaced_only_by_its_own_kind_and_only_as_it_was_written(tmp_path, suffix):
    world, path = World(), tmp_path / f"table{suffix}"
    gate, new = world.gate(), world.draw(20)
    decisions = gate.predict(new.x, logits=new.z)
    decisions.save(path)
    decisions.save(path)
    with pytest.raises(InputError, match="not a table of scores"):
        gate.index.score(new.x).save(path)
    add_a_label(path)
    labeled = path.read_bytes()
    with pytest.raises(InputError, match="will not be replaced"):
        decisions.save(path)
    assert path.read_bytes() == labeled


@pytest.mark.parametrize("kind", ["arrays", "images"])
def test_new_items_under_an_old_name_are_added(tmp_path, kind):
    world, path = World(), tmp_path / "index"
    options = {"embedder": pixels_as_embeddings} if kind == "images" else {}

    def fill(name, week):
        if kind == "arrays":
            return world.draw(6).save(tmp_path / f"{name}.npz")
        (tmp_path / name).mkdir(exist_ok=True)
        for number in range(6):
            paint("red", np.random.default_rng([week, number])).save(tmp_path / name / f"{number}.png")
        return tmp_path / name

    Index.build(fill("base", 0), path, **options)
    for week in (1, 2, 3):
        source = fill("weekly", week)
        assert [len(Index.build(source, path, add=add, **options)) for add in (True, True, False)] == [6 + 6 * week] * 3
    with pytest.raises(InputError, match=r"`add.*`prune"):
        Index.build(fill("weekly", 4), path, **options)
    assert Index.build(source, path, prune=True, **options).changes.updated == 6


@pytest.mark.parametrize("add", [False, True])
def test_a_source_in_memory_can_grow(tmp_path, add):
    pictures = [paint("red", np.random.default_rng(seed)) for seed in range(101)]
    for name, items, options in (("a", pictures, {"embedder": pixels_as_embeddings}), ("b", World().draw(101).x, {})):
        Index.build(items[:100], tmp_path / name, **options)
        grown = Index.build(items, tmp_path / name, add=add, **options)
        assert (len(grown), grown.changes.added) == (101, 1)
        assert len(Index.build(items[::-1][:50], tmp_path / name, add=True, **options)) == 151


@pytest.mark.parametrize("part", ["vector", "label"])
def test_a_damaged_index_is_noticed_by_every_reader_and_writer(tmp_path, monkeypatch, part):
    world, path = World(), tmp_path / "index"
    base = world.draw(40)
    index = Index.from_embeddings(base.x, labels=[f"kind-{row}-{row * 7919}" for row in range(40)], path=path)
    (file,), wanted = (path / "data").iterdir(), index.vectors[30].tobytes() if part == "vector" else b"kind-30"
    assert wanted in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(wanted, wanted[::-1]))
    with pytest.raises(InputError, match="is damaged"):
        Index.open(path).score(base.x)
    with pytest.raises(InputError, match="is damaged"):
        Index.open(path).vectors_at(np.array([0]))
    monkeypatch.setattr(out_of_core, "SLAB_BYTES", 640)
    monkeypatch.setenv("EMBEDDING_DENSITY_MEMORY_GB", "0.001")
    with pytest.raises(InputError, match="is damaged"):
        Index.open(path).search(base.x)
    with pytest.raises(InputError, match="is damaged"):
        Index.build(world.draw(5).x, path, add=True)


def test_a_replaced_file_is_not_taken_for_the_item(tmp_path, small_embedder, color_classifier):
    base, val = (paint_folder(tmp_path / name, 40, seed) for seed, name in enumerate(("base", "val")))
    index, held = (Index.build(folder, f"{folder}.index", embedder=small_embedder) for folder in (base, val))
    gate = Gate.calibrate(index, held, classifier=color_classifier)
    for file in (*base.glob("*/*"), val / "blue/1-000.png"):
        Image.new("RGB", (40, 40), "white").save(file)
    decisions = gate.predict(held)
    assert decisions.problem[:2].tolist() == ["the file has changed since it was indexed", None]
    write_report(gate, decisions, tmp_path / "report.html")
    assert "the file has changed" in (tmp_path / "report.html").read_text()


def test_many_small_updates_take_linear_space_and_keep_every_snapshot(tmp_path):
    world, path, states, sizes = World(), tmp_path / "index", [], []
    reader = world.index(200, path=path)
    for _ in range(60):
        index = Index.build(world.draw(2).x, path, add=True)
        states.append((index.fingerprint, len(index)))
        sizes.append(size_of(path))
    assert sizes[-1] - sizes[0] < 60 * 1500
    assert len(reader.vectors) == 200
    for fingerprint, size in states[::7]:
        assert (Index.open(path, fingerprint=fingerprint).vectors == index.vectors[:size]).all()


def test_a_snapshot_that_comes_back_keeps_the_earlier_ones(tmp_path):
    x, path = World().draw(30).x, tmp_path / "index"
    fingerprints = [Index.from_embeddings(x[:size], path=path).fingerprint for size in (10, 20, 10, 30, 20, 10, 5, 20)]
    assert [len(Index.open(path, fingerprint=each).vectors) for each in fingerprints] == [10, 20, 10, 30, 20, 10, 5, 20]


def test_dropping_snapshots_names_the_gates_and_erases_pruned_texts(cli, tmp_path):
    def embedder(texts):
        return [np.random.default_rng(list(text.encode())).normal(size=32) for text in texts]

    def update(texts, gate):
        Path("base.csv").write_text("id,text\n" + "".join(f"{at},{text}\n" for at, text in texts.items()))
        index, val = Index.build("base.csv", "index", embedder=embedder, prune=True), World().draw(120)
        Gate.calibrate(index, val.x, labels=val.y, logits=val.z, coverage=0.8).save(gate)

    def is_on_disk():
        return any(b"4111" in file.read_bytes() for file in Path("index").rglob("*.lance"))

    texts = {at: f"text {at}" for at in range(20)} | {3: "card 4111"}
    update(texts, "elsewhere/first.json")
    update(texts := {at: text for at, text in texts.items() if at != 3}, "second.json")
    update(texts := texts | {20: "one more"}, "third.json")
    update(texts | {21: "the last"}, "newest.json")
    assert [[Path(gate).stem for gate in each.gates] for each in list_snapshots("index")] == [
        ["newest"],
        ["third"],
        ["second"],
        ["first"],
    ]
    assert cli("snapshots", "index", "--drop", "--keep", "second.json").refused("first.json", "third.json", "--force")
    assert is_on_disk()
    dropped = cli("snapshots", "index", "--drop", "--keep", "second.json", "--force").out
    assert ("first.json no longer works" in dropped, "second.json no longer" in dropped, is_on_disk()) == (
        True,
        False,
        False,
    )
    assert [len(Gate.load(name).index.vectors) for name in ("second.json", "newest.json")] == [19, 21]
    assert unwrap(Index.open("index")).contents([20])[0].value == "the last"
    with pytest.raises(InputError, match="snapshots were dropped"):
        Gate.load("third.json")


def test_a_released_index_grows_and_its_gates_are_found(tmp_path):
    stored = shutil.copytree(STORED[0], tmp_path / "copy")
    before = Gate.load(stored / "fused.json").predict(stored / "new.npz").to_arrow()
    Index.build(stored / "new.npz", stored / "base.index", add=True)
    assert Gate.load(stored / "fused.json").predict(stored / "new.npz").to_arrow() == before
    with pytest.raises(InputError, match=r"density\.json.*fused\.json"):
        drop_snapshots(stored / "base.index")


def test_an_update_embeds_a_released_indexs_deep_pictures_again(tmp_path):
    base, path = paint_folder(tmp_path / "base", 1, 0), tmp_path / "index"
    Image.fromarray(np.asarray(paint("red", np.random.default_rng(0)), "f4")[..., 0] - 300).save(base / "red/deep.tif")
    dataset = unwrap(Index.build(base, path, embedder=pixels_as_embeddings))._rows.dataset
    manifest = json.loads(dataset.schema.metadata[b"embedding-density"]) | {"format": 1}
    del manifest["sources"][0]["has_robust_scaling"]
    dataset.update_schema_metadata({"embedding-density": json.dumps(manifest)})
    assert [Index.build(base, path, embedder=pixels_as_embeddings).changes.updated for _ in range(2)] == [1, 0]


def test_a_repeated_reset_gives_the_same_alarm(tmp_path):
    world = World(apart=5)
    gate, bad = world.gate(), world.draw(100) + world.unseen(100)
    first, again = (gate.monitor(state=tmp_path / "state").update(bad.x, logits=bad.z, reset=True) for _ in range(2))
    assert (first.drifted, first.to_dict()) == (True, again.to_dict())


@pytest.mark.parametrize("name", ["run:1", "file:index", "a#b?c%20d"])
def test_a_relative_name_is_never_a_url(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for size in (5, 9):
        assert len(Index.from_embeddings(World().draw(9).x[:size], path=name).vectors) == size
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_paths_on_two_drives(tmp_path, monkeypatch):
    """Every folder counts as a drive of its own here, by Windows's own function."""
    base, val = (paint_folder(tmp_path / name, 40, seed) for seed, name in enumerate(("base", "val")))
    with monkeypatch.context() as windows:
        windows.setattr(atomic.os.path, "relpath", lambda *_: ntpath.relpath("C:/data", "D:/indexes"))
        index = Index.build(base, tmp_path / "index", embedder=pixels_as_embeddings)
        Gate.calibrate(index, val, predictions=np.repeat(COLORS, 40)).save(tmp_path / "far/gate.json")
    assert Path(unwrap(Gate.load(tmp_path / "far/gate.json").index).contents([0])[0]).exists()
