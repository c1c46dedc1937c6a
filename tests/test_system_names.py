"""Some modules have only the names that the headers had when Python was built. `make test-pythons` tries conda's."""

import ast
import importlib
from pathlib import Path

import stockade

MODULES = {"errno", "fcntl", "mmap", "os", "resource", "select", "signal", "socket", "termios", "time"}


def names_in(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    imported = MODULES & {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in imported:
            yield node.value.id, node.attr
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            yield from ((node.module, each.name) for each in node.names)


def test_this_python_has_every_system_name_that_the_source_uses():
    used = {each for file in Path(stockade.__file__).parent.rglob("*.py") for each in names_in(file)}
    assert ("fcntl", "F_SETLEASE") in used
    assert [(module, name) for module, name in used if not hasattr(importlib.import_module(module), name)] == []
