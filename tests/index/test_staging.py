"""Building on a cluster, with a stand-in that pickles all that passes between the driver and its one worker."""

import pickle

import pytest
from PIL import Image
from worlds import paint_folder, pixels_as_embeddings

from embedding_density import Index, executor
from embedding_density.index import staging

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


def sent(value):
    return pickle.loads(pickle.dumps(value))


class PicklingCluster:
    workers, image_batch_size = 1, 64

    def map(self, job, tasks, set_up=None):
        loaded = [sent(set_up)("cpu")] if set_up else []
        return (sent(sent(job)(*loaded, sent(task))) for task in tasks)


def zeros_for_black(images):
    return pixels_as_embeddings(images) * [[image.getbbox() is not None] for image in images]


def test_a_cluster_builds_updates_and_embeds_as_one_machine_does(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "COMMIT_ROWS", 4)
    base = paint_folder(tmp_path / "base", 20, 0)
    (base / "red/broken.png").write_text("junk")
    Image.new("RGB", (32, 32)).save(base / "red/black.png")
    for _ in range(2):
        local = Index.build(base, tmp_path / "local", embedder=zeros_for_black, batch_size=3)
        with executor.using(PicklingCluster()):
            spread = Index.build(base, tmp_path / "spread", embedder=zeros_for_black, batch_size=3)
            problems = spread.score(base).problem.tolist()
        assert (spread.fingerprint, spread.changes) == (local.fingerprint, local.changes)
        assert list(spread.changes.unreadable) == ["red/black.png", "red/broken.png"]
        assert problems == local.score(base).problem.tolist()
        paint_folder(base, 5, 1)
    assert (local.changes.added, local.changes.unchanged) == (15, 60)
