import ast
from pathlib import Path

import embedding_density

PACKAGE = Path(embedding_density.__file__).parent
LAYERS = [
    {"cli", "__init__", "__main__"},
    {"serve", "cluster", "study", "demo"},
    {"review"},
    {"report"},
    {"gate"},
    {"index"},
    {"search"},
    {"models"},
    {"data"},
    {"scores"},
    {"metrics"},
    {"arrays", "progress", "executor", "process", "cancellation"},
    {"errors"},
]


def test_imports_point_downward():
    depth = {name: number for number, names in enumerate(LAYERS) for name in names}
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                modules = [alias.name for alias in node.names if alias.name != "__version__"]
                for name in [node.module.partition(".")[0]] if node.module else modules:
                    assert depth[name] > depth[parts[0]] or depth[name] == 0, f"{file} imports {name}"
                    assert depth[name] > 0 or depth[parts[0]] == 0, f"{file} imports {name}"
