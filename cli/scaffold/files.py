"""The text of the files that every project gets."""

from kapso_cost.cli.scaffold.recipe import Recipe, literal


def costs(recipe: Recipe) -> str:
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


def settings(recipe: Recipe, config: str | None) -> str:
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
# ignore-below = 1  # in {recipe.unit}: a rise this small fails no percentage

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
unit = {literal(recipe.unit)}  # as in costs.py
# cap_per_candidate = 5  # a dearer candidate is not run
# campaign_budget = 50  # for all candidates together
weight = 0  # how much score one unit of cost is worth"""


def contract_test(recipe: Recipe) -> str:
    timeout = f", timeout={recipe.timeout}" * bool(recipe.timeout)
    return f'''\
"""Run by pytest. It fails if the estimator does, or prices one commit in two ways."""

from pathlib import Path

from kapso_cost.testing import assert_contract


def test_the_estimator_keeps_the_contract():
    assert_contract("costs.estimate", repo=Path(__file__).parent{timeout})
'''
