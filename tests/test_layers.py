"""Imports go one way, as docs/architecture.md says."""

import ast
import graphlib

from tests.helpers.programs import ROOT

PIPELINE_LAYERS = [
    *("errors", "progress", "garbage", "luigi_internals", "caching", "config", "hardware", "context", "data"),
    *("features", "bundles", "training", "answers", "scoring", "report", "stages", "runs"),
    *("inference", "benchmark", "browser", "launch", "tasks", "luigi_command", "doctor", "cli"),
]


def imports_in(package):
    """By module, the modules that it imports anywhere, in functions too."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in (ROOT / package).rglob("*.py")
        if path != ROOT / package / "__init__.py"
    }
    found = {}
    for module, path in files.items():
        found[module] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module] |= {name if name in files else node.module for name in named}
    return found


def test_the_lower_packages_import_neither_luigi_nor_each_other():
    lower = {"manifests", "extractors", "models"}
    for package in lower:
        imported = {name.partition(".")[0] for names in imports_in(package).values() for name in names}
        assert imported.isdisjoint({"luigi", "pipeline", *lower} - {package})


def test_no_import_in_the_pipeline_points_up():
    upward = [
        (module, name)
        for module, names in imports_in("pipeline").items()
        for name in names
        if name.startswith("pipeline.")
        and PIPELINE_LAYERS.index(name.split(".")[1]) > PIPELINE_LAYERS.index(module.split(".")[1])
    ]
    assert upward == []


def test_no_files_form_a_circle():
    for package in ("models", "pipeline", "manifests"):
        order = list(graphlib.TopologicalSorter(imports_in(package)).static_order())  # raises for a circle
        assert len(order) > 20
