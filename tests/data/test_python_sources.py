"""Data as people hold it in Python gives what its files give."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as parquet
import pytest
import torch
from own_models import TRANSFORM, from_code
from PIL import Image
from samples import write
from torch.utils.data import ConcatDataset, DataLoader, Subset, SubsetRandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import pil_to_tensor, to_tensor
from worlds import COLORS, World, paint_folder, pixels_as_embeddings, read_csv

from embedding_density import Gate, Index, InputError, InputWarning


@pytest.fixture(scope="module")
def job(tmp_path_factory, small_embedder, color_classifier):
    folder = tmp_path_factory.mktemp("job")
    index = Index.build(paint_folder(folder / "base", 20, 0), folder / "index", embedder=pixels_as_embeddings)
    gate = Gate.calibrate(
        index, paint_folder(folder / "val", 50, 1), classifier=from_code()["load"](), class_names=COLORS, max_error=0.1
    )
    stored = Index.build(folder / "base", folder / "stored", embedder=small_embedder)
    Gate.calibrate(stored, folder / "val", classifier=color_classifier).save(folder / "gate.json")
    return gate, paint_folder(folder / "new", 4, 2), sorted(folder.glob("new/*/*"))


class Own:
    def __init__(self, files, transform):
        self.files, self.transform = files, transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        return self.transform(Image.open(self.files[row])), COLORS.index(self.files[row].parent.name)


class Albumentations(Own):
    def __getitem__(self, row):
        return {"image": self.transform(image=np.asarray(Image.open(self.files[row])))["image"], "label": row // 4}


def opened(files):
    return [Image.open(file) for file in files]


FORMS = {
    "DataLoader": lambda new, files: DataLoader(ImageFolder(new, TRANSFORM), batch_size=5),
    "shuffled": lambda new, files: DataLoader(Own(files, TRANSFORM), batch_size=5, shuffle=True),
    "unbatched": lambda new, files: DataLoader(Own(files, TRANSFORM), batch_size=None),
    "Subset": lambda new, files: Subset(Subset(Own(files[::-1], TRANSFORM), range(11, -1, -1)), torch.arange(12)),
    "ConcatDataset": lambda new, files: ConcatDataset([Own(files[:5], TRANSFORM), Own(files[5:], TRANSFORM)]),
    "Albumentations": lambda new, files: Albumentations(files, lambda image: {"image": torch.tensor(image) / 9 - 9}),
    "pandas": lambda new, files: pd.DataFrame({"path": files, "text": "a caption"}, index=range(12, 0, -1)),
    "polars": lambda new, files: pl.DataFrame({"Path": list(map(str, files))}),
    "a column of images": lambda new, files: {"image": opened(files)},
    "bytes": lambda new, files: [file.read_bytes() for file in files],
    "open files": lambda new, files: [io.BytesIO(file.read_bytes()) for file in files],
    "arrays": lambda new, files: list(map(np.asarray, opened(files))),
    "NHWC": lambda new, files: np.stack(opened(files)),
    "NHWC to 255": lambda new, files: np.stack(opened(files)).astype(np.float32),
    "NCHW": lambda new, files: torch.stack(list(map(pil_to_tensor, opened(files)))),
    "NCHW to 1": lambda new, files: torch.stack(list(map(to_tensor, opened(files)))),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_it_gives_what_the_files_give(job, form):
    gate, new, files = job
    np.testing.assert_allclose(gate.predict(form(new, files)).confidence, gate.predict(new).confidence, atol=1e-6)


def test_one_image_and_grey_ones(job):
    gate, _, files = job
    image, grey = Image.open(files[0]), [each.convert("L") for each in opened(files[:5])]
    for one in (files[0].read_bytes(), np.asarray(image), to_tensor(image)):
        assert gate.predict(one).distance == gate.predict(image).distance
    for many in (np.stack(grey), list(map(np.asarray, grey)), torch.stack(list(map(to_tensor, grey)))):
        assert (gate.predict(many).distance == gate.predict(grey).distance).all()
    assert gate.predict(np.asarray(grey[0])).distance == gate.predict(grey[0]).distance
    assert gate.predict([b"no image", image]).reason[0] == "unreadable"


def test_a_part_of_a_dataset_keeps_its_files_and_labels_and_the_dataset_its_transform(job):
    gate, new, _ = job
    dataset = ImageFolder(new, TRANSFORM)
    parts = Subset(dataset, [9, 2]), DataLoader(dataset, sampler=[9, 2]), DataLoader(dataset, batch_sampler=[[9], [2]])
    for part in parts:
        assert gate.predict(part).id.tolist() == ["red/2-001.png", "blue/2-002.png"]
    sampled = gate.evaluate(DataLoader(dataset, sampler=SubsetRandomSampler(range(2, 12))))
    assert (sampled.labels[:3], dataset.transform) == (["blue", "blue", "green"], TRANSFORM)


def test_masked_rows_a_subclasss_own_items_and_an_unnamed_column(job):
    gate, new, files = job
    sampler = torch.utils.data.WeightedRandomSampler([0] * 9 + [1] * 3, 3)
    assert gate.evaluate(DataLoader(ImageFolder(new), sampler=sampler)).labels == ["red"] * 3
    Relabeled = type("Relabeled", (ImageFolder,), {"__getitem__": lambda self, row: (opened(files)[row], 1)})
    assert gate.evaluate(Subset(Relabeled(new), [0, 11])).labels == ["1", "1"]
    assert gate.predict(pl.DataFrame({"": range(12), "path": list(map(str, files))})).columns[-1] == "path"


def test_what_could_be_misread_is_refused(job):
    gate, new, files = job
    Hidden = type("Hidden", (Own,), {"__getitem__": lambda self, row: TRANSFORM(opened(files)[row])})
    for source, given, cause in (
        (Hidden(files, None), {}, "normalized"),
        (torch.stack(list(map(TRANSFORM, opened(files)))), {}, "normalized"),
        (np.zeros((3, 40, 40), np.uint8), {}, "one image or 3 grey"),
        (DataLoader(ImageFolder(new), shuffle=True), {"logits": np.ones((12, 3))}, "shuffles"),
        (pd.DataFrame({"path": [files[0], None]}), {}, "row 2 .* has no path"),
    ):
        with pytest.raises(InputError, match=cause):
            gate.predict(source, **given)


def listing(files, name="new.csv", camera="north"):
    rows = [(file, file.parent.name, camera if row < 8 else "=south", row, "") for row, file in enumerate(files)]
    write(name, rows, ["path", "label", "camera", "id", "note"])
    return name


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_other_columns_are_carried_into_the_output(job, cli, suffix):
    _, new, files = job
    command = ("predict", new.parent / "gate.json", listing(files), "-o", f"out.{suffix}")
    assert (cli(*command).code, cli(*command).code) == (0, 0)
    rows = {
        "csv": lambda: read_csv("out.csv"),
        "jsonl": lambda: list(map(json.loads, Path("out.jsonl").read_text().splitlines())),
        "parquet": lambda: parquet.read_table("out.parquet").to_pylist(),
    }[suffix]()
    assert (list(rows[0])[-4:], rows[3]["source_id"]) == (["path", "camera", "source_id", "note"], "3")
    assert (rows[0]["camera"], rows[-1]["camera"]) == ("north", "'=south" if suffix == "csv" else "=south")


def test_a_carried_cell_that_someone_has_filled_in_is_not_overwritten(job, cli):
    _, new, files = job
    command = ("predict", new.parent / "gate.json", listing(files), "-o", "out.csv")
    cli(*command)
    listing(files, camera="east")
    assert cli(*command).code == 0
    Path("out.csv").write_text(typed := Path("out.csv").read_text().replace("east,3,", "east,3,blurry"))
    assert (cli(*command).refused("not be replaced"), Path("out.csv").read_text()) == (True, typed)


def test_a_frames_columns_keep_their_types(job):
    gate, _, files = job
    frame = pd.DataFrame(
        {"path": files, "lux": [np.nan, *range(11)], "n": range(12), "day": pd.Timestamp("2026-05-01")}
    )
    decisions = gate.predict(frame)[::-1]
    assert (decisions.n[0], decisions[-1]["lux"], decisions[0]["day"]) == (11, None, "2026-05-01 00:00:00")
    assert gate.index.score(frame).to_pandas()["n"].tolist() == list(range(12))


def test_evaluate_by_a_column(job, cli):
    gate, new, files = job
    table = listing(files)
    Path(table).write_text(Path(table).read_text().replace("red,=south", "blue,=south"))
    result = gate.evaluate(table, by="Camera")
    assert [(each.name, each.items, each.error) for each in result.by] == [("=south", 4, 1), ("north", 8, 0)]
    assert [each.items for each in gate.evaluate(new, by=[1] * 11 + [None]).by] in ([11, 1], [1, 11])
    command = ("evaluate", new.parent / "gate.json", table, "--by")
    assert json.loads(cli(*command, "camera", "--json").out)["by"][0]["name"] == "=south"
    assert "far above the target for '=south'" in cli(*command, "camera", "--report", "page.html").out
    assert ("=south" in Path("page.html").read_text(), cli(*command, "lens").refused("'camera'")) == (True, True)


def test_several_sources_calibrate_as_their_union(job, cli, color_classifier):
    folder, common = job[1].parent, ("--classifier", color_classifier, "--coverage", 0.8)
    files = sorted(folder.glob("val/*/*"))
    for name, part in (("all", files), ("old", files[:100]), ("recent", files[100:])):
        listing(part, f"{name}.csv")
    cli("calibrate", folder / "stored", "all.csv", "-o", "one.json", *common)
    assert cli("calibrate", folder / "stored", "old.csv", "recent.csv", "-o", "two.json", *common).code == 0
    assert Gate.load("two.json").id == Gate.load("one.json").id
    write("fixed.csv", [(file, "red") for file in files[:15]], ["path", "label"])
    with pytest.warns(InputWarning, match="lists 15 files"):
        gate = Gate.calibrate(folder / "stored", [folder / "val", "fixed.csv"], classifier=color_classifier, coverage=1)
    assert (gate.calibration.items, gate.calibration.accuracy) == (150, 0.9)
    mixed = [Own(files[:100], TRANSFORM), pd.read_csv("recent.csv"), Index.open(folder / "stored")]
    gate = Gate.calibrate(folder / "stored", mixed, classifier=color_classifier, coverage=1)
    assert (gate.calibration.items, gate.calibration.accuracy) == (150, 1)


def test_several_sources_with_outputs_of_their_own(cli):
    world = World()
    index, val = world.index(path="index"), world.draw(600)
    expected = Gate.calibrate(index, val.save("all.npz")).threshold
    assert Gate.calibrate(index, [val[:200].save("a.npz"), val[200:].save("b.npz")]).threshold == expected
    for name, part, order in (("a", val[:200], range(6)), ("b", val[200:], range(5, -1, -1))):
        write(f"{name}.csv", [(row, *z[order]) for row, z in enumerate(part.z)], ["id", *(f"logit_{n}" for n in order)])
    command = ("calibrate", "index", "a.npz", "b.npz", "-o", "gate.json", "--predictions", "a.csv")
    assert cli(*command, "--predictions", "b.csv").code == 0
    assert Gate.load("gate.json").threshold == pytest.approx(expected)
    assert cli(*command).refused("no prediction for")
    val[200:].save("b.npz", groups=np.arange(400))
    assert cli(*command[:-2]).refused("name their groups")
