"""The public API: documented, typed, and usable in a notebook."""

import doctest
import inspect
import re
import shutil

import numpy as np
import pytest
from worlds import World, paint_folder, pixels_as_embeddings

import embedding_density
from embedding_density import Gate, Index, InputError, InputWarning, NotCertified, Text, metrics, progress

EXPORTS = {name: getattr(embedding_density, name) for name in embedding_density.__all__ if name != "metrics"}
EXPORTS |= {f"metrics.{name}": getattr(metrics, name) for name in metrics.__all__}


def public_calls():
    for name, value in EXPORTS.items():
        if not inspect.isclass(value):
            yield name, value
        elif not issubclass(value, Exception):
            for member, call in inspect.getmembers(
                value, lambda each: inspect.isfunction(each) or inspect.ismethod(each)
            ):
                if member[0] != "_" and getattr(call, "__module__", "").startswith("embedding_density"):
                    yield f"{name}.{member}", call


CALLS = dict(public_calls())
CLASSES = {
    name: value for name, value in EXPORTS.items() if inspect.isclass(value) and not issubclass(value, Exception)
}


@pytest.fixture(scope="module")
def examples_folder(tmp_path_factory, small_embedder, color_classifier):
    """The files that the examples use, with quick models under the names that they give."""
    folder = tmp_path_factory.mktemp("examples")
    for seed, (name, each) in enumerate((("train", 20), ("val", 50), ("new", 20))):
        paint_folder(folder / name, each, seed)
    shutil.copytree(small_embedder, folder / "facebook/dinov2-small")
    shutil.copytree(color_classifier, folder / "timm/resnet50.a1_in1k")
    return folder


@pytest.fixture
def names(examples_folder, tmp_path, monkeypatch):
    """The variables that the examples use."""
    monkeypatch.chdir(shutil.copytree(examples_folder, tmp_path / "copy"))
    monkeypatch.setattr(progress, "_is_shown", True)
    world = World()
    samples = {"": world.draw(900), "_val": world.draw(600), "_new": world.draw(600), "_other": world.unseen(50)}
    names = {f"{name}{part}": array for part, sample in samples.items() for name, array in vars(sample).items()}
    index = Index.from_embeddings(names["x"], labels=names["y"], path="stored.index")
    gate = Gate.calibrate(index, names["x_val"], labels=names["y_val"], logits=names["z_val"])
    gate.save("gate.json")
    return names | {
        "index": index,
        "gate": gate,
        "decisions": gate.predict(names["x_new"], logits=names["z_new"]),
        "image_index": Index.build("train", "images.index", embedder=pixels_as_embeddings),
    }


@pytest.mark.parametrize("name", CALLS)
def test_a_call_documents_each_argument_and_has_a_real_signature(name):
    text, signature = inspect.getdoc(CALLS[name]), inspect.signature(CALLS[name])
    parameters = {key: value for key, value in signature.parameters.items() if key != "self"}
    listed = re.search(r"^Args:\n(.*?)(\n\n|\Z)", text, re.M | re.S)
    assert re.findall(r"^    (\w+):", listed[1] if listed else "", re.M) == list(parameters)
    assert signature.return_annotation is None or "Returns:" in text or "Yields:" in text
    for parameter in parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert "Any" not in str(parameter.annotation)


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
@pytest.mark.parametrize("name", CALLS | CLASSES)
def test_its_example_runs(name, names, request):
    if name == "on_ray":
        request.getfixturevalue("with_ray")
    text = inspect.getdoc((CALLS | CLASSES)[name])
    example = doctest.DocTestParser().get_doctest(text, names | EXPORTS | {"metrics": metrics, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert (failed, attempted > 0) == (0, True)


def test_dir_shows_what_users_should_call():
    assert {"Gate", "Index", "Decisions", "Evaluation", "Drift", "Monitor", "NotCertified"} <= {*dir(embedding_density)}
    for kind in (Index, Gate):
        assert all(inspect.getdoc(getattr(kind, name)) for name in dir(kind) if name[0] != "_")


def test_decisions_can_be_indexed(names):
    decisions = names["decisions"]
    rows, rejected = list(decisions), decisions[~decisions.accepted]
    assert (decisions[3], decisions[-1], decisions[np.int64(0)]) == (rows[3], rows[-1], rows[0])
    assert list(rejected) == [row for row in rows if not row["accepted"]]
    assert (list(decisions[5:7]), list(decisions[[9, 2]]), list(decisions[:0])) == (rows[5:7], [rows[9], rows[2]], [])
    assert rejected.to_pandas()["id"].tolist() == rejected.id.tolist()
    with pytest.raises(IndexError):
        decisions[600]


def test_results_have_a_short_repr(names):
    gate, new = names["gate"], {"source": names["x_new"], "logits": names["z_new"]}
    audit = gate.audit(gate.predict(**new, audit_rate=0.5), labels=names["y_new"])
    evaluation = gate.evaluate(**new, labels=names["y_new"])
    for result in (gate, gate.predict(**new), evaluation, gate.drift(**new), gate.monitor(), audit):
        assert re.fullmatch(rf"{type(result).__name__}\(.{{10,200}}\)", repr(result))


def test_messages_name_keywords_in_python_and_flags_in_commands(names, cli):
    few = {"source": names["x_val"][:20], "labels": names["y_val"][:20], "logits": names["z_val"][:20]}
    with pytest.raises(NotCertified, match="raise `max_error`, or ask for `coverage`"):
        Gate.calibrate(names["index"], **few)
    np.savez("few.npz", embeddings=few.pop("source"), **few)
    refused = cli("calibrate", names["index"].path, "few.npz", "-o", "few.json")
    assert refused.refused("raise --max-error, or ask for --coverage")


def test_embed_and_search_take_images_and_texts(names, tmp_path):
    index = names["image_index"]
    np.testing.assert_allclose(index.embed("train"), index.vectors, atol=1e-3)
    with pytest.warns(InputWarning, match="could not be read"):
        found = index.search(["train/red/0-003.png", "gone.png"], k=2)
    assert found.ids[:, 0].tolist() == ["red/0-003.png", None]
    assert (index.search(index.vectors[7], k=1).rows, index.search(index.vectors[7].tolist(), k=1).rows) == (7, 7)
    texts = Index.build([Text("ab"), Text("abbbb")], "texts", embedder=lambda batch: [[len(t), 2] for t in batch])
    assert texts.search(["xyzzy"], k=1).ids == "1"


def test_batch_size_reaches_the_models(names):
    sizes = []

    def recording(images):
        sizes.append(len(images))
        return pixels_as_embeddings(images)

    index = Index.build("train", "sized.index", embedder=recording, batch_size=7)
    for call in (index.embed, index.score, index.search):
        call("new", batch_size=7)
    gate = Gate.calibrate(index, "val", classifier="timm/resnet50.a1_in1k", batch_size=7)
    for call in (gate.predict, gate.evaluate, gate.drift, gate.monitor().update):
        call("new", batch_size=7)
    assert max(sizes) == 7
    with pytest.raises(InputError, match="batch size"):
        index.embed("new", batch_size=0)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_long_call_shows_progress_unless_that_is_turned_off(names, capsys, monkeypatch, enabled):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    embedding_density.show_progress(enabled)
    Index.build("train", "slow.index", embedder=pixels_as_embeddings)
    printed = capsys.readouterr()
    assert (printed.out, "Running the embedder: 60 of 60" in printed.err) == ("", enabled)
    assert "\r" not in printed.err
