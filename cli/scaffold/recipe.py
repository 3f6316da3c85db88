"""What differs from one project to another, and the files that `init` writes from that."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

HISTORY = "dbt-history"  # a folder that dbt never writes to or cleans


@dataclass(frozen=True)
class SecretFile:
    """A file that the workflow writes from a secret. `variable` gets its path, or its folder's."""

    secret: str
    name: str
    variable: str
    content: str  # which file it is, for the user
    by_folder: bool = False


@dataclass(frozen=True)
class Login:
    variables: Sequence[str] = ()  # each is set from the secret of its name
    optional_variables: Sequence[str] = ()  # likewise, but they may be empty
    files: Sequence[SecretFile] = ()
    target: str = ""  # dbt's target, if the profile picks it through a variable
    advice: Sequence[str] = ()  # what the user must still do by hand

    @property
    def secrets(self) -> list[str]:
        """The names of the secrets that the workflow cannot log in without."""
        return list(dict.fromkeys([*self.variables, *(file.secret for file in self.files)]))


GOOGLE_KEY = SecretFile(
    "GCP_KEY_JSON", "key.json", "GOOGLE_APPLICATION_CREDENTIALS", "a service account's key"
)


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
    dbt_core: str = ""  # the pip requirement for a dbt-core that we support
    is_beside_dbt: bool = False  # whether we need a dbt apart from the user's, as for dbt 2
    project_dir: str = "."
    built_from: str = ""  # the branch whose dbt models the warehouse holds
    timeout: int | None = None  # in seconds, where the default is too short
    history: Mapping[str, str] = field(default_factory=dict)  # dbt's runs to keep, by path
    login: Login = field(default_factory=Login)


def literal(text: str) -> str:
    """Text in quotes, as Python, TOML and YAML all read it."""
    return json.dumps(text, ensure_ascii=False)


def costs_file(recipe: Recipe) -> str:
    uses_folder = "HERE" in recipe.code
    parts = [
        '"""What a ref of this repository would cost to run. See `kapso-cost try --help`."""',
        "from pathlib import Path" * uses_folder,
        "import os" * ("os.environ" in recipe.code),
        f"from kapso_cost.estimators import {', '.join(recipe.estimators)}",
        "HERE = Path(__file__).parent" * uses_folder,
        recipe.code,
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def settings_file(recipe: Recipe, config: str | None) -> str:
    """kapso-cost.toml. It has a cost policy, unless `config` names a file that has one."""
    per_item = 'max-item-increase = "50%"  # for any one file or model\n' * recipe.has_items
    timeout = f"timeout = {recipe.timeout}  # seconds\n" * bool(recipe.timeout)
    check = f"[check]\n{timeout}\n" * bool(timeout)
    verify = (
        f"""\
[verify]  # builds what a change reaches at both refs, and compares the tables
{timeout}merge-base = true
# cap = 5  # in {recipe.unit}: needed, here or as --cap

"""
        * recipe.has_items
    )
    return f"""\
# Each table holds that command's flags, by their names. The command line wins.
estimator = "costs.estimate"

{check}[try]
{timeout}# confine = true  # the estimator cannot write to your files; needs Linux 6.2
# The rest apply when there is a --base to compare with.
merge-base = true
max-increase = "10%"
{per_item}\
# ignore-below = 1  # in {recipe.unit}: percentage limits ignore a rise this small

{verify}[run]  # for campaigns
{timeout}# confine = true
keep-going = true  # a candidate that cannot be priced fails, and the campaign goes on
max-failures = 3  # in a row, and the campaign stops
# patience = 5  # in a row that do not beat the best, and the campaign stops
skip-duplicates = true
skip-over-budget = true  # refuse what does not fit, and go on to cheaper candidates
stop-overruns = true  # end a run that reports more than the cap or the budget
{f"config = {literal(config)}" if config else _policy(recipe)}
"""


def _policy(recipe: Recipe) -> str:
    return f"""
[cost]  # a campaign's limits. One that is left out is no limit, but `run --verify` needs one
unit = {literal(recipe.unit)}  # must be the unit of the estimator in costs.py
# cap_per_candidate = 5  # a candidate that costs more is not run
# campaign_budget = 50  # for all candidates together
weight = 0  # how much score one unit of cost is worth"""


def contract_test_file(recipe: Recipe) -> str:
    timeout = f", timeout={recipe.timeout}" * bool(recipe.timeout)
    return f'''\
"""Run by pytest. It fails if the estimator does, or prices one commit in two ways."""

from pathlib import Path

from kapso_cost.testing import assert_contract


def test_the_estimator_keeps_the_contract():
    assert_contract("costs.estimate", repo=Path(__file__).parent{timeout})
'''
