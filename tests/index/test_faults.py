"""Kills, a full disk, writers that overlap, and inputs past the limits."""

import os
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
from kills import contents, kill_and_resume
from PIL import Image
from samples import png_file
from worlds import World, paint_folder, pixels_as_embeddings

from embedding_density import Index, InputError
from embedding_density.index import staging


def run_python(script, folder):
    """In a process of its own, whose limits then do not bind the tests."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2]))}
    command = [sys.executable, "-W", "ignore", "-c", f"import resource\nif True:\n{script}"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=300).splitlines()


def test_kills_at_random_moments_lose_nothing_and_double_nothing(tmp_path):
    assert len(kill_and_resume(tmp_path, kills=6)) == 6


def test_a_full_disk_leaves_every_file_as_it_was(tmp_path):
    world = World()
    gate = world.gate(index=world.index(300, path=tmp_path / "index"))
    gate.save(tmp_path / "gate.json")
    world.draw(2000).save(tmp_path / "new.npz")
    gate.predict(tmp_path / "new.npz").save(tmp_path / "decisions.csv")
    before = [(tmp_path / name).read_bytes() for name in ("gate.json", "decisions.csv")]
    script = """
        from embedding_density import Gate, Index, InputError
        gate = Gate.load("gate.json")
        decisions = gate.predict("new.npz")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        for write in (
            lambda: gate.save("gate.json"),
            lambda: decisions.save("decisions.csv"),
            lambda: Index.build("new.npz", "index", add=True),
        ):
            try:
                write()
            except InputError as error:
                print(error)
    """
    assert [line.startswith("Cannot write") for line in run_python(script, tmp_path)] == [True] * 3
    assert [(tmp_path / name).read_bytes() for name in ("gate.json", "decisions.csv")] == before
    assert not list(tmp_path.glob(".*.tmp"))
    assert len(Index.open(tmp_path / "index")) == 300
    assert len(Index.build(tmp_path / "new.npz", tmp_path / "index", add=True)) == 2300


def test_readers_go_on_while_two_writers_race(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "COMMIT_ROWS", 16)
    base, path, outcomes, seen = paint_folder(tmp_path / "base", 20, 0), tmp_path / "index", [], set()
    Index.build(base, path, embedder=pixels_as_embeddings)
    paint_folder(base, 150, 1)

    def write():
        try:
            outcomes.append(len(Index.build(base, path, embedder=pixels_as_embeddings)))
        except InputError as error:
            outcomes.append(str(error).partition(" is ")[0])

    writers = [threading.Thread(target=write) for _ in range(2)]
    with warnings.catch_warnings(action="ignore"):
        for writer in writers:
            writer.start()
        while any(writer.is_alive() for writer in writers):
            seen.add(len(Index.open(path).vectors))
    assert set(outcomes) - {"Another process"} == {510}
    assert seen <= {60, 510}
    assert contents(Index.open(path)) == contents(Index.build(base, tmp_path / "fresh", embedder=pixels_as_embeddings))


def test_inputs_past_the_limits_are_refused_within_little_memory_and_time(tmp_path):
    png_file(tmp_path / "pixels.png", 60_000, 60_000, 8, [])
    png_file(tmp_path / "just past.png", 18_000, 18_000, 8, [])
    for name, size in (("bytes.jpg", 3 << 30), ("table.csv", 5 << 30)):
        with open(tmp_path / name, "wb") as sparse:
            sparse.truncate(size)
    script = """
        from embedding_density.data.images.decode import decode
        from embedding_density.data.sources.read import read_source
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for name in ("pixels.png", "just past.png", "bytes.jpg", "table.csv"):
            try:
                (read_source if name == "table.csv" else decode)(name)
            except Exception as error:
                print(error)
    """
    if not os.path.exists("/proc/self/statm"):
        pytest.skip("a cap on memory needs Linux's /proc")
    assert ["limit" in line for line in run_python(script, tmp_path)] == [True] * 4


def test_a_200_megapixel_photo_passes(tmp_path, small_embedder):
    Image.new("RGB", (16_320, 12_240), "teal").save(tmp_path / "photo.jpg")
    assert len(Index.build(tmp_path / "photo.jpg", tmp_path / "index", embedder=small_embedder)) == 1
