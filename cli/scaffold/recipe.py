"""All that differs between one project's files and another's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SecretFile:
    """A file that CI writes from a secret. `variable` leads to it, or to its folder."""

    secret: str
    name: str
    variable: str
    by_folder: bool = True


@dataclass(frozen=True)
class Recipe:
    estimators: Sequence[str]  # that `code` uses
    code: str  # the body of costs.py, where `HERE` is its folder
    unit: str
    has_items: bool = True
    to_fill_in: str = ""
    extras: Sequence[str] = ()
    adapter: str = ""  # dbt's package for the warehouse
    project_dir: str = "."
    built_from: str = ""
    secrets: Sequence[str] = ()  # the variables that hold the login
    secret_file: SecretFile | None = None


def literal(text: str) -> str:
    """Text in quotes, as Python, TOML and YAML all read it."""
    return json.dumps(text, ensure_ascii=False)
