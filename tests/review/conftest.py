import pytest
from worlds import mean_colors, paint_folder, paint_splits, pixels_as_embeddings

from embedding_density import Gate, Index


@pytest.fixture(scope="package")
def job(tmp_path_factory):
    """A gate for three colors, and its decisions on those and on three clusters of unlike sizes that it never saw."""
    folder = paint_splits(tmp_path_factory.mktemp("reviewed"), train=40, val=60, new=40)
    for color, each in (("black", 40), ("white", 8), ("pink", 8)):
        paint_folder(folder / "new", each, 3, [color])
    (folder / "new/broken.png").write_text("no image")
    index = Index.build(folder / "train", folder / "index", embedder=pixels_as_embeddings)
    gate = Gate.calibrate(
        index, folder / "val", classifier=mean_colors, class_names=["red", "green", "blue"], coverage=0.8
    )
    gate.save(folder / "gate.json")
    gate.predict(folder / "new", audit_rate=0.25).save(folder / "decisions.csv")
    return folder


@pytest.fixture(scope="package")
def gate(job):
    return Gate.load(job / "gate.json", embedder=pixels_as_embeddings, classifier=mean_colors)
