import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from pydantic import BaseModel

import kapso_cost
from kapso_cost.cli.main import cli
from kapso_cost.estimators import Warehouse
from support import FOLDERS, ROOT, commit

PUBLIC = [
    "",
    ".admission",
    ".campaign",
    ".compare",
    ".estimators",
    ".estimators.toolkit",
    ".testing",
]


def test_the_wheel_holds_every_source_file():
    installed = Path(kapso_cost.__file__).parent
    sources = {path.relative_to(ROOT) for name in FOLDERS for path in (ROOT / name).rglob("*.py")}
    shipped = {str(path.relative_to(installed)) for path in installed.rglob("*.py")}
    assert shipped == {str(path).removeprefix("api/") for path in sources}
    assert (installed / "py.typed").exists()


@pytest.mark.heavy
def test_it_runs_outside_the_checkout_from_a_git_url(repo, tmp_path):
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target"]
    target = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", *install, target, f"git+{ROOT.as_uri()}"], check=True
    )
    where = """
        import kapso_cost
        def estimate(context):
            return kapso_cost.CostEstimate(1, "credits", kapso_cost.__file__)
    """
    commit(repo, {"where.py": where})
    command = ["env", f"PYTHONPATH={target}", target / "bin/kapso-cost", "try", "where.estimate"]
    assert str(target) in subprocess.check_output(command, cwd=repo, text=True)


def test_the_public_packages_import_with_no_extra():
    """This environment has some extras, and what they brought along."""
    extras = "dbt duckdb google jinja2 matplotlib mcp numpy psycopg snowflake sqlglot trino"
    code = f"""
import sys
sys.modules.update(dict.fromkeys({extras.split()}))
import kapso_cost.campaign, kapso_cost.cli.main, kapso_cost.compare, kapso_cost.testing
from kapso_cost import *
from kapso_cost.estimators import *
print(Dbt.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Dbt\n"


def words_of_the_docs():
    """The words in their code spans and blocks. `--max-failures` counts as `max_failures` too."""
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    return set(re.findall(r"[A-Za-z]\w*", code + " " + code.replace("-", "_")))


def describe(name, value, shown):
    """A name, with its positional parameters and the keywords that the docs show."""
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"{name} is a {value.__base__.__name__}"
    if not callable(value) or hasattr(value, "model_fields"):
        return name
    given = inspect.signature(value).parameters.values()
    kept = [p for p in given if p.kind is p.POSITIONAL_OR_KEYWORD]
    kept += sorted((p for p in given if p.kind is p.KEYWORD_ONLY and p.name in shown), key=str)
    kept = [p.replace(default=...) if inspect.isfunction(p.default) else p for p in kept]
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in kept])}"


def members(kind):
    """The fields and methods of a class, less those that its signature or `Warehouse` pins."""
    bases = {BaseModel, BaseException, Warehouse} & {*kind.__mro__[1:]}
    pinned = {*getattr(kind, "__dataclass_fields__", ()), *(n for base in bases for n in dir(base))}
    return {*dir(kind), *getattr(kind, "model_fields", ())} - pinned


def surface():
    shown, seen = words_of_the_docs(), set()
    for module in (importlib.import_module(f"kapso_cost{name}") for name in PUBLIC):
        for name in shown & {*module.__all__} - seen:  # the toolkit repeats some names
            seen.add(name)
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield describe(path, value, shown)
            for member in shown & members(value) if inspect.isclass(value) else ():
                yield describe(f"{path}.{member}", getattr(value, member, None), shown)
    context = click.Context(cli)
    for name in cli.list_commands(context):
        for parameter in cli.get_command(context, name).params:
            yield f"kapso-cost {name} {' '.join(parameter.opts)}"


def test_the_public_surface_is_pinned():
    """It holds the flags, and the public names that the docs show. Lines may only be added."""
    pinned = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert sorted(surface()) == sorted(pinned)


def test_a_plan_files_estimate_does_not_pay_for_importing_the_sql_code():
    code = "from kapso_cost.estimators import plan_file; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kapso_cost.estimators.plan_files" in loaded
    assert "kapso_cost.estimators.sql" not in loaded
