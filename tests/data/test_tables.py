import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import read_csv

from embedding_density import Index, InputError, InputWarning
from embedding_density.data.classifier_outputs import from_scores
from embedding_density.data.items import Items
from embedding_density.data.read_outputs import read_outputs
from embedding_density.data.tables.read import read_table

IDS = ["a/1.png", "b/2.png"]
AS_SAVED = {
    "clean": "id,prediction,confidence\na/1.png,007,0.25\nb/2.png,NA,1\n",
    "semicolons and decimal commas": "id;prediction;confidence\na/1.png;007;0,25\nb/2.png;NA;1\n",
    "tabs": "id\tprediction\tconfidence\na/1.png\t007\t0.25\nb/2.png\tNA\t1",
    "Windows": "\ufeffid,prediction,confidence\r\na\\1.png,007,0.25\r\nb\\2.png,NA,1\r\n",
    "typed": ' ID , Prediction, Confidence\n a/1.png , "007", 25% \n\n  \nb/2.png,NA,1,\n',
    "title and empty rows": "Run of 3 May\n,,\nid,prediction,confidence\nb/2.png,NA,1\n,,\na/1.png,007,0.25\n",
    "Markdown": "```csv\nid,prediction,confidence\na/1.png,007,0.25\nb/2.png,NA,1\n```\n",
    "pandas": ",path,prediction,confidence\n0,./a/1.png,007,0.25\n1,./b/2.png,NA,1.0\n",
}


def outputs_of(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_outputs(Items(ids=IDS), predictions=tmp_path / name)


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_table_as_people_save_it(tmp_path, text):
    outputs = outputs_of(tmp_path, text)
    assert (outputs.predictions.tolist(), outputs.confidence.tolist()) == (["007", "NA"], [0.25, 1])


def test_json_lines_with_scores(tmp_path):
    lines = [{"id": name, "logit_Cat": number, "logit_dog": -1.5} for number, name in enumerate(IDS)]
    outputs = outputs_of(tmp_path, "\n".join(map(json.dumps, lines)), "table.jsonl")
    assert (outputs.class_names, outputs.scores.tolist()) == (["Cat", "dog"], [[0, -1.5], [1, -1.5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,prediction\na/1.png,x\n", "no prediction for 1 item .*b/2.png"),
        ("id,prediction\na/1.png,x\nb/2.png,x\na/1.png,y\n", "'a/1.png' more than once"),
        ("id,prediction,confidence\na/1.png,x,0,5\nb/2.png,x,0,5\n", "Line 2 .* 4 cells"),
        ("id,prediction,confidence\na/1.png,x,high\nb/2.png,x,1\n", "'high'"),
        ("id,prob_x,prob_y\na/1.png,3,-1\nb/2.png,0,2\n", "If they are logits"),
        ("id,guess\na/1.png,x\n", "needs a prediction column"),
        ("file,prediction\na/1.png,x\n", "no header"),
        ("id,prediction\n", "no rows"),
        ("id,prediction\na/1.png,é\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_tables(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        outputs_of(tmp_path, text)


@pytest.mark.parametrize(
    "text", ["id,prediction\na/1.png,\nb/2.png,x\n", "id,logit_x,logit_y\na/1.png,3,NA\nb/2.png,0,2\n"]
)
def test_an_empty_cell_is_its_rows_problem(tmp_path, text):
    first, second = outputs_of(tmp_path, text).problems
    assert ("missing" in first, second) == (True, None)


def test_extra_rows_are_named(tmp_path):
    with pytest.warns(InputWarning, match="c/3.png"):
        outputs_of(tmp_path, AS_SAVED["clean"] + "c/3.png,x,1\n")


def test_probabilities_are_recognized_under_the_name_of_logits():
    assert from_scores([[0.2, 0.8], [1, 0]], "logits", IDS).kind == "probabilities"
    assert from_scores([[0.2, 0.7], [0.5, 0.1]], "logits", IDS, expected="logits").kind == "logits"


@given(
    st.lists(st.text("'=+-@\t\r\n\",; a1é犬<\\", min_size=1).filter(str.strip), min_size=1, max_size=6, unique=True),
    st.sampled_from([".csv", ".tsv", ".jsonl", ".parquet"]),
)
def test_our_tables_read_back_to_the_same_ids(tmp_path_factory, ids, suffix):
    path = tmp_path_factory.mktemp("table") / f"scores{suffix}"
    index = Index.from_embeddings(np.eye(len(ids)), ids=ids)
    index.score(index).save(path)
    assert read_table(path, key=("id",)).keys("id") == ids


def test_a_spreadsheet_finds_no_formula(tmp_path):
    index = Index.from_embeddings(np.eye(3), ids=["=1+1", "@SUM(A1)", "-5"])
    index.score(index).save(tmp_path / "scores.csv")
    assert [row["nearest"] for row in read_csv(tmp_path / "scores.csv")] == ["'=1+1", "'@SUM(A1)", "-5"]
