"""What differs between one project's files and another's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kapso_cost.cli.scaffold.login import Login

HISTORY = "dbt-history"  # a folder that dbt never writes to or cleans


@dataclass(frozen=True)
class Recipe:
    """What `init` needs to know in order to write the files for one kind of project."""

    estimators: Sequence[str]  # the names that `code` needs imported
    code: str  # the body of costs.py, where `HERE` is its folder
    unit: str
    has_items: bool = True
    advice: str = ""  # what the user must still fill in, or know
    extras: Sequence[str] = ()
    adapter: str = ""  # dbt's package for the warehouse
    dbt_core: str = ""  # a requirement for the release that rehearses here
    is_beside_dbt: bool = False  # whether the user's dbt is another, such as dbt 2
    project_dir: str = "."
    built_from: str = ""  # the branch whose dbt models the warehouse holds
    timeout: int | None = None  # in seconds, where the default is too short
    history: Mapping[str, str] = field(default_factory=dict)  # dbt's runs to keep, by path
    login: Login = field(default_factory=Login)


def literal(text: str) -> str:
    """Text in quotes, as Python, TOML and YAML all read it."""
    return json.dumps(text, ensure_ascii=False)
