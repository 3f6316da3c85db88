import importlib
import inspect
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import click
import pytest
from pydantic import BaseModel

import kapso_cost
from kapso_cost.cli.main import cli
from kapso_cost.estimators import toolkit
from support import FOLDERS, ROOT, commit

PUBLIC = ["", ".admission", ".campaign", ".compare", ".estimators", ".testing"]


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


def arguments(function):
    signature = inspect.signature(function)
    public = (p for name, p in signature.parameters.items() if not name.startswith("_"))
    plain = [p.replace(annotation=p.empty) for p in public]
    plain = [
        p.replace(default=...) if callable(p.default) and p.default is not p.empty else p
        for p in plain
    ]
    return str(inspect.Signature(plain))


def describe(name, value):
    if not inspect.isclass(value):
        return [f"{name}{arguments(value)}"]
    if issubclass(value, BaseException):
        return [f"{name} is a {value.__base__.__name__}"]
    is_model = issubclass(value, BaseModel)
    lines = [f"{name}.{field}" for field in value.model_fields] if is_model else []
    lines += [] if is_model else [f"{name}{arguments(value)}"]
    for member in sorted(set(dir(value)) - set(dir(BaseModel) if is_model else ())):
        found = getattr(value, member)
        is_promised = not member.startswith(("_", "test_"))  # a suite's checks come and go
        if is_promised and (callable(found) or isinstance(found, property | cached_property)):
            lines.append(f"{name}.{member}{arguments(found) if callable(found) else ''}")
    return lines


def surface():
    for module in (importlib.import_module(f"kapso_cost{name}") for name in PUBLIC):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name in toolkit.__all__:
        value = getattr(toolkit, name)
        yield f"{toolkit.__name__}.{name}{arguments(value) if inspect.isfunction(value) else ''}"
    context = click.Context(cli)
    for name in cli.list_commands(context):
        for parameter in cli.get_command(context, name).params:
            yield f"kapso-cost {name} {' '.join(parameter.opts)}"


def test_the_public_surface_is_pinned():
    pinned = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert sorted(surface()) == sorted(pinned)


def test_a_plan_files_estimate_does_not_pay_for_importing_the_sql_code():
    code = "from kapso_cost.estimators import plan_file; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kapso_cost.estimators.plan_files" in loaded
    assert "kapso_cost.estimators.sql" not in loaded
