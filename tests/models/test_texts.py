import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import write
from servers import Served
from worlds import paint_folder, read_csv

from embedding_density import Gate, Index, InputError, Text
from embedding_density.data.sources.read import read_source
from embedding_density.index.index import unwrap
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded

MINILM = DEFAULT_EMBEDDERS["text"]
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MARKUP = '<img src=x onerror=alert(1)> "quoted", =1+1\nsecond line: 你好 مرحبا 🙂'
AWKWARD = [
    MARKUP,
    "  spaces around ",
    "",
    "'=1",
    "NA",
    "007",
    'a, "b"',
    "tab\there",
    "cr\r\nlf",
    "train.csv",
    "\u2028x",
]
_WORDS = {
    "positive": ["great", "lovely", "superb", "a joy", "wonderful", "brilliant"],
    "negative": ["awful", "dull", "a mess", "boring", "terrible", "poor"],
}
_THINGS = {
    "train": ["film", "plot", "music", "cast", "ending"],
    "val": ["hotel room", "breakfast", "pool by the garden", "trip", "museum tour", "weather today"],
}


def reviews(part):
    return [
        (f"the {thing} was {word}", label)
        for label, words in _WORDS.items()
        for word in words
        for thing in _THINGS[part]
    ]


def texts_of(source):
    return [content.value for content in read_source(source).contents]


def letters(texts):
    return np.array([[text.count(letter) + 0.1 for letter in "aeiostn"] for text in texts])


@pytest.fixture(scope="module")
def minilm():
    return load_recorded(MINILM, "embedder", "cpu")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    index = Index.build(write(folder / "train.csv", [*reviews("train"), (MARKUP, "positive")]), folder / "index")
    with warnings.catch_warnings(action="ignore"):
        gate = Gate.calibrate(index, write(folder / "val.csv", reviews("val")), classifier=CLASSIFIER, coverage=0.8)
    gate.save(folder / "gate.json")
    return folder


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("columns", [["text"], ["text", "label"], ["id", "text"]], ids="+".join)
def test_texts_stay_intact_in_every_table(tmp_path, suffix, columns):
    rows = [{"id": str(at), "text": text, "label": text and "a"} for at, text in enumerate(AWKWARD)]
    rows, path = [{name: row[name] for name in columns} for row in rows], tmp_path / f"texts{suffix}"
    if suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path)
    elif suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    else:
        write(path, [row.values() for row in rows], columns)
    assert texts_of(path) == AWKWARD
    assert read_source(path).ids == list(map(str, range(len(AWKWARD))))


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"])), min_size=1, max_size=5))
def test_any_text_comes_back_from_a_csv(tmp_path_factory, texts):
    assert texts_of(write(tmp_path_factory.mktemp("any") / "a.csv", [(text, "x") for text in texts])) == texts


def test_stray_quotes_lose_no_text(tmp_path):
    typed = ['"Hello" she said', '"never closed', 'a 5" nail']
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\tx\n" for text in typed))
    assert texts_of(tmp_path / "a.tsv") == typed
    (tmp_path / "a.csv").write_text('text,label\nfine,x\n"never closed,x\nswallowed,x\n')
    with pytest.raises(InputError, match=r"Line 3 .* stray quote"):
        read_source(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "text\r\nfirst\r\n\r\nthird\r\n\r\n", ["first", "", "third"]),
        ("a.csv", 'text,label\r"two\nlines",x\r  \rlast,x\r', ["two\nlines", "last"]),
        ("a.csv", 'text,"notes, misc"\n spaced,x\n', [" spaced"]),
        ("a.csv", 'Tickets\nlabel, text\nx, "a, b"\n', ["a, b"]),
        ("a.csv", "path,text\n/help,hello\na.csv,there\n", ["hello", "there"]),
        ("a.jsonl", '{"text": true}\n{"text": 1.0}\n{}\n', ["true", "1.0", ""]),
        ("a.csv", "utterance,intent\nmessage mom,text\nhello,greet\n", "only 'utterance', 'intent'"),
        ("a.csv", "text,label\nlone\rreturn,x\n", "Line 2 .* line break"),
        ("a.tsv", 'text\tlabel\n"open\tb\nmiddle\tc\nsize 5"\td\n', "Cannot tell"),
        ("a.tsv", 'id\ttext\tlabel\n1\t"two\nlines"\ta\n2\t"stray" quote\tb\n', "Line 4 .* stray quote"),
        ("a.jsonl", '{"text": "a"}\n{"text": "cut \\ud83d"}\n', "Line 2 .* half"),
    ],
)
def test_tables_as_they_are_really_saved(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    if isinstance(expected, list):
        assert texts_of(tmp_path / name) == expected
    else:
        with pytest.raises(InputError, match=expected):
            read_source(tmp_path / name)


def test_columns_in_python():
    columns = {"text": ["a b", "c"], "label": [1, 2]}
    table = pa.table(columns)
    for source in (columns, table, table.to_pandas(), table.to_pylist(), table["text"], table.to_pandas()["text"]):
        assert texts_of(source) == columns["text"]
    assert read_source(table.to_pandas()).labels == ["1", "2"]


def test_a_named_embedder_settles_it_and_says_what_it_cannot_read(tmp_path):
    with pytest.warns(UserWarning, match="does not know the characters"):
        assert (
            Index.build(["open logo.png", "🙂 🙂 🙂 🙂 🙂.jpg"], tmp_path / "index", embedder=MINILM).modality == "text"
        )


def test_a_list_of_texts_is_never_taken_for_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(paint_folder(tmp_path, 1, 0))
    index = Index.build(["see the notes", "red", "missing.png"], "index", embedder=letters, labels=["a", "b", "b"])
    assert (index.modality, index.classes) == ("text", ["a", "b"])
    scores = index.score(["red/0-000.png", "red", None, " \n", "\ud800", "a" * 1_000_001], neighbors=1)
    assert scores.distance[1] < 1e-6
    assert [problem and problem[:17] for problem in scores.problem] == [
        *(None, None, "the text is empty", "the text is empty", "the text is not v", "the text has 1,00")
    ]
    with pytest.raises(InputError, match="paths or texts"):
        Index.build(["see the notes", "red/0-000.png"], "other", embedder=letters)
    assert Index.build([Text("red/0-000.png")], "other", embedder=letters).modality == "text"


def test_an_edited_table_embeds_only_what_changed(tmp_path):
    table = write(tmp_path / "a.csv", [("one", "x"), ("two", "x"), ("three", "x")])
    Index.build(table, tmp_path / "index", embedder=letters)
    write(table, [("one", "x"), ("other", "x"), ("three", "y"), ("four", "x")])
    index = Index.build(table, tmp_path / "index", embedder=letters)
    assert (index.changes.unchanged, index.changes.updated, index.changes.added) == (1, 2, 1)
    assert dict(zip(index.ids, unwrap(index).contents(np.arange(4)), strict=True))["1"] == Text("other")


def test_embeddings_are_those_of_sentence_transformers(minilm, tmp_path):
    from sentence_transformers import SentenceTransformer

    texts = [*filter(None, AWKWARD), "word " * 250, "[SEP]", "\u200b"]
    index = Index.build(texts, tmp_path / "index", embedder=minilm)
    expected = SentenceTransformer(MINILM, device="cpu").encode(texts)
    assert (index.vectors * expected).sum(axis=1).min() > 0.998


def test_every_token_of_a_long_text_is_read(minilm, tmp_path):
    for length in (254, 255, 700):
        words = [str(number % 90) for number in range(length)]
        windows = minilm.model.prepare(" ".join(words))
        tokens = [token for word in words for token in minilm.model.prepare(word)[0][1:-1]]
        assert (len(windows) == 1) == (length == 254)
        assert max(map(len, windows)) <= 256
        assert sum(len(window) - 2 for window in windows) >= length
        assert (windows[0][1], list(windows[-1][-9:-1])) == (tokens[0], tokens[-8:])
    opening = "Thank you for reading this message. " * 45
    index = Index.build(["my card was stolen", "book me a flight"], tmp_path / "index", embedder=minilm)
    assert index.score(
        [opening + "A thief took my card. " * 20, opening + "I need a plane ticket. " * 20]
    ).nearest.tolist() == ["0", "1"]


def test_a_classifier_gives_its_owners_logits_and_reads_long_texts():
    import transformers

    model, texts = load_recorded(CLASSIFIER, "classifier", "cpu").model, ["a joy", MARKUP, "a dull and tiresome film"]
    inputs = transformers.AutoTokenizer.from_pretrained(CLASSIFIER)(texts, padding=True, return_tensors="pt")
    expected = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)(**inputs).logits
    np.testing.assert_allclose(model.run(list(map(model.prepare, texts))), expected.detach(), atol=1e-4)
    late_turn = model.prepare("It was fine. " * 128 + "It was awful, a dreadful mess. " * 130)
    assert (len(late_turn), model.class_names[model.run([late_turn]).argmax()]) == (4, "NEGATIVE")


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
def test_every_command(job, cli, browser):
    gate = job / "gate.json"
    new = write("new.csv", [("the film was so great", "positive"), ("", "positive"), (MARKUP + "!", "negative")])
    assert json.loads(cli("info", job / "index", "--json").out)["embedder"] == MINILM
    assert cli("score", job / "index", new, "-o", "scores.csv").code == 0
    assert cli("predict", gate, new, "-o", "out.csv", "--report", "report.html", "--audit-rate", 1).code == 0
    rows = read_csv("out.csv")
    assert (rows[0]["prediction"], rows[1]["reason"], rows[1]["problem"]) == (
        "positive",
        "unreadable",
        "the text is empty",
    )
    assert json.loads(cli("evaluate", gate, job / "val.csv", "--ood", new, "--json").out)["accuracy"] > 0.9
    write("other.csv", [(f"{a} is the capital of {b}", "") for a, b in zip(range(30), "abcdefghij" * 3, strict=True)])
    assert cli("drift", gate, "other.csv", "--report", "drift.html").code == 3
    write("labeled.csv", [[*row.values(), "positive"] for row in rows], [*rows[0], "label"])
    assert cli("audit", gate, "labeled.csv").code == 0
    page, dialogs = browser.new_page(), []
    page.on("dialog", dialogs.append)
    page.goto(Path("report.html").absolute().as_uri())
    assert {MARKUP, MARKUP + "!", "the film was great"} <= set(page.locator(".text").all_text_contents())
    assert not dialogs


def test_a_study_of_texts(job, cli):
    sets = {"base": "train", "validation": "val", "internal": "train", "external": "val"}
    Path("study.toml").write_text(
        f"data = '{job}'\ntimed_images = 2\n"
        + "".join(f"sets.{name}.path = '{file}.csv'\n" for name, file in sets.items())
        + f"embedders.mini.model = '{MINILM}'\nclassifiers.sentiment.model = '{CLASSIFIER}'\n"
    )
    assert cli("study", "study.toml", "-o", "out", "--dry-run").code == 0
    outcome = cli("study", "study.toml", "-o", "out")
    assert outcome.code == 0, outcome.err
    methods = {row["method"] for row in read_csv("out/table5.csv")}
    assert ({"Energy", "Mahalanobis++"} <= methods, "ODIN" in methods) == (True, False)


def test_images_and_texts_do_not_mix(job, cli, tmp_path, small_embedder, color_classifier):
    paint_folder(tmp_path / "images", 4, 0)
    assert cli("index", "images", "-o", "pictures", "--embedder", small_embedder).code == 0
    for command in (
        ("score", job / "index", "images", "-o", "out.csv"),
        ("index", "images", "-o", job / "index", "--add"),
        ("index", "images", "-o", "new", "--embedder", MINILM),
    ):
        assert cli(*command).refused("reads texts", "holds images")
    for command in (
        ("score", "pictures", job / "val.csv", "-o", "out.csv"),
        ("index", job / "val.csv", "-o", "new", "--embedder", small_embedder),
        ("calibrate", job / "index", job / "val.csv", "-o", "g", "--classifier", color_classifier),
    ):
        assert cli(*command).refused("reads images", "holds texts")
    with pytest.raises(InputError, match="holds texts"):
        Index.open("pictures").score(["what is my balance"])


def test_the_server_and_its_page(job, browser):
    texts = ["the film was so great", "", "/etc/hostname", "[1]"]
    expected = Gate.load(job / "gate.json").predict(texts)
    with Served(job / "gate.json") as served:
        for request in ({"json": {"texts": texts}}, {"files": [("texts", (None, text)) for text in texts]}):
            assert [
                row["nearest"] for row in served.http.post("/predict", **request).json()
            ] == expected.nearest.tolist()
        assert "reads texts" in served.http.post("/predict", files={"files": ("a.png", b"x")}).json()["detail"]
        assert served.http.post("/predict", json={"texts": ["a" * 200_001]}).status_code == 413
        rows = served.http.post("/predict", files=[("texts", (None, text)) for text in (b"fine", b"\xff")]).json()
        assert [row["problem"] for row in rows] == [None, "the text is not valid Unicode"]
        page = browser.new_page()
        page.goto(served.url)
        page.fill("#text", MARKUP)
        page.click("#ask")
        page.locator(".text").nth(3).wait_for()
        assert page.locator(".text").all_text_contents()[:2] == [MARKUP, MARKUP]
        assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("extra", "module", "command"),
    [
        ("text", "sentence_transformers", ("index", "a.csv", "-o", "index")),
        ("ray", "ray", ("index", "a.csv", "-o", "index", "--ray")),
        ("serve", "embedding_density.serve.server", ("serve", "gate.json")),
    ],
)
def test_a_missing_extra_gives_its_install_command(cli, monkeypatch, extra, module, command):
    write("a.csv", [("hello there", "x")])
    monkeypatch.setitem(sys.modules, module, None)
    assert cli(*command).refused(f'pip install ".[{extra}]"')
