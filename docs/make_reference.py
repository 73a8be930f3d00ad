"""Write reference.md from the docstrings of the public API: `python docs/make_reference.py`.

The source is parsed and never imported, so the result depends on neither the Python version nor the installed packages.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

DOCS = Path(__file__).resolve().parent
PACKAGE = DOCS.parent / "src/embedding_density/__init__.py"
MAX_SIGNATURE_WIDTH = 100
INTRODUCTION = """# Python reference

Everything that `embedding_density` exports. [Python API](python.md) is the introduction.
`python docs/make_reference.py` writes this page from the docstrings.

In the examples, `x`, `y` and `z` are a base set's embeddings, labels and logits. The suffixes `_val`, `_new` and
`_other` mark calibration items, new items and items of unseen classes. `index`, `gate` and `decisions` are made from
those, and `image_index` from a folder of images."""


class Definition(NamedTuple):
    """A module, class, function, constant or type alias, with the file that holds it."""

    node: Any
    file: Path


@cache
def parse(file: Path) -> ast.Module:
    return ast.parse(file.read_text(encoding="utf-8"))


def module_file(path: Path) -> Path:
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def find(name: str, file: Path) -> Definition | None:
    """Find what a module's name refers to, following relative imports. A name from another library gives None."""
    for node in parse(file).body:
        match node:
            case (
                ast.ClassDef(name=defined)
                | ast.FunctionDef(name=defined)
                | ast.TypeAlias(name=ast.Name(defined))
                | ast.Assign(targets=[ast.Name(defined)])
            ) if defined == name:
                return Definition(node, file)
    for node in ast.walk(parse(file)):
        if isinstance(node, ast.ImportFrom) and node.level and any(alias.name == name for alias in node.names):
            home = module_file(file.parents[node.level - 1].joinpath(*(node.module or name).split(".")))
            return find(name, home) if node.module else Definition(parse(home), home)
    return None


def exports(file: Path, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    """Yield the names in a module's `__all__`, with those of the modules that it exports."""
    for name in ast.literal_eval(find("__all__", file).node.value):
        found = find(name, file)
        yield prefix + name, found
        if isinstance(found.node, ast.Module):
            yield from exports(found.file, f"{name}.")


def methods(node: ast.ClassDef, file: Path) -> dict[str, Definition]:
    """Collect a class's public, documented methods and properties, with the inherited ones."""
    found = {}
    for base in node.bases:
        if parent := find(ast.unparse(base), file):
            found |= methods(*parent)
    own = (each for each in node.body if isinstance(each, ast.FunctionDef) and ast.get_docstring(each))
    return found | {each.name: Definition(each, file) for each in own if not each.name.startswith("_")}


def signature(name: str, node: ast.FunctionDef, file: Path) -> str:
    """Format a call's signature, with the values of defaults that are named constants."""

    def parameter(argument: ast.arg, default: ast.expr | None) -> str:
        if isinstance(default, ast.Name) and (constant := find(default.id, file)):
            default = getattr(constant.node, "value", default)
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    positional, keywords = node.args.posonlyargs + node.args.args, node.args.kwonlyargs
    defaults = [None] * (len(positional) - len(node.args.defaults)) + node.args.defaults
    parts = [part for part in map(parameter, positional, defaults, strict=True) if part not in ("self", "cls")]
    parts += ["*", *map(parameter, keywords, node.args.kw_defaults, strict=True)] if keywords else []
    listed, result = ", ".join(parts), ast.unparse(node.returns)
    if len(name + listed + result) > MAX_SIGNATURE_WIDTH:
        listed = "".join(f"\n    {part}," for part in parts) + "\n"
    return f"```text\n{name}({listed}) -> {result}\n```"


def entries(body: str) -> dict[str, str]:
    """Read a section of `name: description` lines. An indented line continues the one before it."""
    pairs = (entry.partition(":") for entry in re.split(r"\n(?=\S)", body))
    return {name: " ".join(text.split()) for name, _, text in pairs}


def docstring(node: Any, properties: dict[str, str]) -> Iterator[str]:
    """Yield a Google-style docstring as Markdown paragraphs. Properties are listed with the attributes."""
    text, *rest = re.split(r"^([A-Z][a-z]+):\n", ast.get_docstring(node) or "", flags=re.M)
    sections = {title: textwrap.dedent(body).strip() for title, body in zip(rest[::2], rest[1::2], strict=True)}
    yield text.strip()
    for title, body in ({"Attributes": ""} | sections if properties else sections).items():
        if title == "Example":
            yield f"```pycon\n{body}\n```"
        elif title in ("Args", "Attributes", "Raises"):
            listed = entries(body) if body else {}
            if title == "Attributes":
                listed |= {name: meaning for name, meaning in properties.items() if name not in listed}
            yield f"**{title}**"
            yield "\n".join(f"- `{name}`: {meaning}" for name, meaning in listed.items())
        else:
            yield f"**{title}:** {body}"


def describe(name: str, node: Any, file: Path, used: dict[str, Definition]) -> Iterator[str]:
    """Yield the paragraphs for one name, and add the types that its signatures mention to `used`."""
    yield f"{'###' if '.' in name else '##'} {name}"
    calls, properties = {}, {}
    if isinstance(node, ast.FunctionDef):
        yield signature(name, node, file)
        collect_aliases(node.args, file, used)
        collect_aliases(node.returns, file, used)
    elif isinstance(node, ast.ClassDef):
        if re.search("Error|Warning", bases := ", ".join(map(ast.unparse, node.bases))):
            yield f"A subclass of `{bases}`."
        for member, found in methods(node, file).items():
            if any("property" in ast.unparse(each) for each in found.node.decorator_list):
                properties[member] = " ".join(ast.get_docstring(found.node).split())
            else:
                calls[f"{name}.{member}"] = found
    yield from docstring(node, properties)
    for member, found in calls.items():
        yield from describe(member, *found, used)


def collect_aliases(tree: ast.AST, file: Path, used: dict[str, Definition]) -> None:
    """Add the package's type aliases that `tree` mentions to `used`, and those that they mention."""
    for name in (each.id for each in ast.walk(tree) if isinstance(each, ast.Name)):
        if name not in used and (found := find(name, file)) and isinstance(found.node, ast.TypeAlias):
            used[name] = found
            collect_aliases(found.node.value, found.file, used)


def render() -> str:
    """Build the whole page: the two main classes first, then the other exports, then the type aliases."""
    names = dict(sorted(exports(PACKAGE), key=lambda each: each[0] not in ("Index", "Gate")))
    used: dict[str, Definition] = {}
    contents = ", ".join(f"[{name}](#{name.lower()})" for name in [*names, "Types"] if "." not in name)
    paragraphs = [INTRODUCTION, textwrap.fill(contents, 120, break_long_words=False)]
    for name, found in names.items():
        paragraphs += describe(name, *found, used)
    aliases = "\n".join(ast.unparse(used[name].node) for name in sorted(used))
    paragraphs += ["## Types", "The aliases in the signatures above.", f"```text\n{aliases}\n```"]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(render(), encoding="utf-8", newline="\n")
