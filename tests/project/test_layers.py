"""import-linter keeps the layers in order. This keeps their underscore names to themselves."""

import ast
import graphlib

import pytest

from support import FOLDERS, ROOT


def private_imports(source, folder):
    """What `source`, a file in `folder`, imports of other folders' underscore names."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    found = []
    for name in names:
        package, *parts = name.split(".")
        if package == "kapso_cost" and any(part.startswith("_") for part in parts):
            home = parts[0] if parts[0] in FOLDERS else "api"
            found += [name] if home != folder else []
    return found


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_folder_imports_anothers_underscore_name(folder):
    for path in (ROOT / folder).rglob("*.py"):
        assert private_imports(path.read_text(), folder) == [], path


def test_no_module_is_named_with_an_underscore():
    found = [path for folder in FOLDERS for path in (ROOT / folder).rglob("_[!_]*")]
    assert [path for path in found if "__pycache__" not in path.parts] == []


@pytest.mark.parametrize(
    "line",
    [
        "from kapso_cost.campaign._store import FOLDER",
        "from kapso_cost.campaign import _store",
        "from kapso_cost.runner.client import _listen",
        "def late():\n    import kapso_cost._hidden",
    ],
)
def test_each_spelling_is_caught(line):
    assert private_imports(line, "cli")


def imported_files(path):
    """The source files that a file imports, even inside a function or only for their types."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                homes = (ROOT.joinpath(*parts[1:end]) for end in range(len(parts), 1, -1))
                files = (f for h in homes for f in (h.with_suffix(".py"), h / "__init__.py"))
                yield from [f for f in files if f.exists() and parts[0] == "kapso_cost"][:1]


def test_no_files_import_each_other_in_a_circle():
    paths = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
    graph = {path: set(imported_files(path)) for path in paths}
    assert ROOT / "estimators/warehouse.py" in graph[ROOT / "estimators/toolkit.py"]
    assert ROOT / "compare/comment.py" in graph[ROOT / "compare/comparison.py"]
    graphlib.TopologicalSorter(graph).prepare()
