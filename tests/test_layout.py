import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import embedding_density

PACKAGE = Path(embedding_density.__file__).parent
LAYERS = [
    {"cli", "__init__", "__main__"},
    {"serve", "cluster", "study", "demo"},
    {"report"},
    {"gate"},
    {"index"},
    {"search"},
    {"models"},
    {"data"},
    {"scores"},
    {"metrics"},
    {"arrays", "progress", "spreading"},
    {"errors", "allocators"},
]


def test_imports_point_downward():
    depth = {name: number for number, names in enumerate(LAYERS) for name in names}
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                for name in [node.module.partition(".")[0]] if node.module else [alias.name for alias in node.names]:
                    assert depth[name] > depth[parts[0]] or depth[name] == 0, f"{file} imports {name}"
                    assert depth[name] > 0 or depth[parts[0]] == 0, f"{file} imports {name}"


@pytest.mark.parametrize(
    ("command", "needed"), [(["info", "index"], set()), (["score", "index", "x.npy", "-o", "out.csv"], {"torch"})]
)
def test_a_command_imports_no_model_library_that_it_does_not_need(command, needed, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(4))
    embedding_density.Index.build(tmp_path / "x.npy", tmp_path / "index")
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "embedding_density", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ended.stderr.splitlines()}
    heavy = {"torch", "torchvision", "transformers", "timm", "sentence_transformers", "onnxruntime", "ray", "chromadb"}
    assert imported & heavy == needed
