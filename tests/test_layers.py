"""Imports run one way."""

import ast
from importlib.util import resolve_name

from helpers import ROOT

# Each part of `pyradet` may import only those after it.
ORDER = ["cli", "model_zoo", "engine", "exporter", "inference", "evaluation", "checkpoint", "config", "modeling"]
ORDER += ["layers", "data"]
PROJECTS = {"mft", "csdam_fcos", "improved_fpn"}


def imports(file, package):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_each_part_imports_only_those_below_it():
    for file in (ROOT / "pyradet").rglob("*.py"):
        parts = file.relative_to(ROOT).with_suffix("").parts
        above = ORDER[: ORDER.index(parts[1])] if parts[1] in ORDER else []
        for top, *rest in imports(file, ".".join(parts[:-1])):
            assert top not in PROJECTS and not (top == "pyradet" and rest and rest[0] in above), file


def test_projects_do_not_import_each_other():
    for file in (ROOT / "projects").rglob("*.py"):
        assert {top for top, *_ in imports(file, file.parent.name)} & PROJECTS <= {file.parent.name}, file
