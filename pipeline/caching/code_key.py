"""A digest of the code that a stage uses, without importing it.

From a few roots, names are followed through this project's top-level definitions, so an edit elsewhere in a file, or
a new class beside a used one, changes nothing. Comments, docstrings and layout never count.
"""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.caching.atomic_files import digest

ROOT = Path(__file__).parents[2]
PACKAGES = ("extractors", "manifests", "models", "pipeline")

# Settings enter a key by value, and the rest cannot change what a stage computes.
_NOT_FOLLOWED = (
    *("extractors.config", "manifests.config", "models.config", "models.methods.variants", "pipeline.config.settings"),
    *(
        "pipeline.caching.outputs",
        "pipeline.stages.context",
        "pipeline.launch.machine",
        "pipeline.progress",
        "pipeline.errors",
    ),
)

_Name = tuple[str, str]
"""A module, and a name in it."""


class _Module(NamedTuple):
    path: Path
    definitions: dict[str, list[ast.stmt]]
    imports: dict[str, _Name]


@cache
def code_digest(*roots: str) -> dict[str, str]:
    """For each file, a digest of what the `roots` ("module:name") use in it."""
    pending: list[_Name] = [(module, name) for module, _, name in (root.partition(":") for root in roots)]
    assert all((found := _parse(module)) and name in found.definitions for module, name in pending), roots
    used: dict[str, dict[str, str]] = defaultdict(dict)
    seen = set()
    while pending:
        module_name, name = item = pending.pop()
        if item in seen or module_name in _NOT_FOLLOWED or not (module := _parse(module_name)):
            continue
        seen.add(item)
        if name in module.definitions:
            own_digest, references = _inspect(module_name, name)
            used[module.path.relative_to(ROOT).as_posix()][name] = own_digest
            pending += references
        elif name in module.imports:
            pending.append(module.imports[name])
    return {path: digest(definitions) for path, definitions in sorted(used.items())}


def whole_code_digest() -> dict[str, str]:
    """Of every file, for a job that must run the code that it was submitted with."""
    paths = sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): digest(_normal_form(ast.parse(path.read_bytes()))) for path in paths}


@cache
def _parse(module_name: str) -> _Module | None:
    base = ROOT.joinpath(*module_name.split("."))
    path = next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)
    if path is None or module_name.partition(".")[0] not in PACKAGES:
        return None
    tree = ast.parse(path.read_bytes())
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            definitions[statement.name].append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for name in {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}:
                definitions[name].append(statement)
    imports = {
        alias.asname or alias.name: (node.module, alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }
    return _Module(path, dict(definitions), imports)


@cache
def _inspect(module_name: str, name: str) -> tuple[str, list[_Name]]:
    """One definition's digest, and the names that it mentions."""
    module = _parse(module_name)
    assert module is not None
    references = []
    for node in (node for statement in module.definitions[name] for node in ast.walk(statement)):
        if isinstance(node, ast.Name):
            references.append((module_name, node.id))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in module.imports:
            references.append((".".join(module.imports[node.value.id]), node.attr))  # `images.encode`
    return digest(_normal_form(module.definitions[name])), references


def _normal_form(node: object) -> object:
    """The tree without what differs between Python versions: empty fields, and empty pieces of f-strings."""
    if isinstance(node, list):
        return [_normal_form(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_normal_form(part) for part in node.values if getattr(part, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = {name: _normal_form(value) for name, value in ast.iter_fields(node) if name != "ctx"}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
