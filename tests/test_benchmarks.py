"""Every benchmark runs, on made-up inputs that are too small to measure anything."""

import functools
import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from worlds import World, paint

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
HELPERS = {"alterations", "classifiers", "common", "from_tests", "workloads"}
WITH_PEERS = {
    "approximate_search",
    "array_speed",
    "drift_batches",
    "gate_quality",
    "joint_opinion",
    "model_speed",
    "search_speed",
    "text_speed",
}
PEERS_PYTHON = Path(sys.prefix, "peers/bin/python")
WORDNET_IDS = ["n01440764", "n01443537"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read Linux's /proc")


def write_images(data, random):
    folders = {
        f"{suite}/{part}/{name}": 6
        for suite in ("tiny", "dogs")
        for part in ("base", "val", "test")
        for name in WORDNET_IDS
    }
    for folder, images in (folders | {"photos": 4, "textures": 1}).items():
        (data / folder).mkdir(parents=True)
        for number in range(images):
            paint("red", random, 64).save(data / folder / f"{number}.jpg")


def write_texts(data, random):
    words = (BENCHMARKS.parent / "LICENSE").read_text().lower().split()

    def texts(number, topics, length=6):
        return [
            (f"{topics[at % len(topics)]} {' '.join(random.choice(words, length))}", topics[at % len(topics)])
            for at in range(number)
        ]

    splits = {name: texts(150, ["card", "flight", "weather"]) for name in ("train", "val", "test")}
    splits["test"][0] = (splits["test"][0][0], "flight")  # so that there are mistakes
    (data / "clinc").mkdir()
    (data / "clinc/data_full.json").write_text(
        json.dumps(splits | {f"oos_{name}": texts(100, ["oos"]) for name in splits})
    )
    topics = ["pos", "neg", "oil", "tea", "tin"]
    articles = [*texts(5, topics, 300), *texts(5, topics)]
    for number, (text, topic) in enumerate(articles):
        for folder in (data / "corpora/reuters", data / "corpora/movie_reviews" / topics[number % 2]):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / str(number)).write_text(text)
        with (data / "corpora/reuters/cats.txt").open("a") as listing:
            print(number, topic, file=listing)


def write_suites(cache):
    """As if the suites had been embedded."""
    world = World(apart=3)
    for suite in ("tiny", "dogs", "fashion"):
        (cache / suite).mkdir(parents=True)
        for name in (
            "base",
            "val",
            "test",
            "blurred",
            "blurred-val",
            "noisy",
            "bursts",
            "crops-test",
            "sketches",
            "unseen",
            "textures",
        ):
            sample = world.unseen(100) if name in ("unseen", "textures") else world.draw(420)
            sample.save(cache / suite / f"{name}.npz")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    write_images(folder, random)
    write_texts(folder, random)
    write_suites(folder / "cache")
    return folder


@pytest.fixture(scope="module")
def runner_for():
    """Gives the process that runs scripts with one Python."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as running:
        script = Path(__file__).with_name("script_runner.py")
        yield functools.cache(lambda python: running.enter_context(subprocess.Popen([python, script], **pipes)))


@pytest.mark.parametrize("name", sorted({file.stem for file in BENCHMARKS.glob("*.py")} - HELPERS))
def test_a_benchmark_runs(name, data, small_embedder, tmp_path, request, runner_for):
    if name in WITH_PEERS and not PEERS_PYTHON.exists():
        pytest.skip("the peers are not installed: make peers")
    if name == "ray_speed":
        request.getfixturevalue("with_ray")
    if name == "chroma_search":
        request.getfixturevalue("with_embedded_chroma")
    arguments = {
        "everything": ["vectors_384"],
        "index_speed": [small_embedder],
        "model_speed": [small_embedder],
        "embedder_frontier": ["small-224-dropped", "small-224-merged"],
        "decision_cost": [small_embedder],
        "long_texts": [data / "corpora"],
        "suites": ["dogs/val"],
    }
    embeds_images = name in ("suites", "paper_rule", "server_load", "embedder_frontier")
    environment = {
        "BENCHMARK_TRIAL": "1",
        "SUITE_EMBEDDER": small_embedder,
        "EMBEDDING_DENSITY_DATA": str(data),
        "EMBEDDING_DENSITY_CACHE": str(tmp_path if embeds_images else data / "cache"),
    }
    runner = runner_for(PEERS_PYTHON if name in WITH_PEERS else sys.executable)
    command = [BENCHMARKS / f"{name}.py", *arguments.get(name, [])]
    print(json.dumps([command, environment, tmp_path / "log"], default=str), file=runner.stdin, flush=True)
    assert runner.stdout.readline() == "0\n", (tmp_path / "log.err").read_text()
    assert any(character.isdigit() for character in (tmp_path / "log.out").read_text().splitlines()[-1])
