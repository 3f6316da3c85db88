"""The text of the files that every project gets."""

from kapso_cost.cli.scaffold.recipe import Recipe


def costs(recipe: Recipe) -> str:
    uses_folder = "HERE" in recipe.code
    parts = [
        '"""What a ref of this repository would cost to run. See `kapso-cost try --help`."""',
        "from pathlib import Path" * uses_folder,
        f"from kapso_cost.estimators import {', '.join(recipe.estimators)}",
        "HERE = Path(__file__).parent" * uses_folder,
        recipe.code,
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def settings(recipe: Recipe) -> str:
    per_item = 'max-item-increase = "50%"  # for any one file or model\n' * recipe.has_items
    return f"""\
# Each table holds one command's flags, by their names. The command line wins.
estimator = "costs.estimate"

[try]  # these apply when there is a --base to compare with
merge-base = true
max-increase = "10%"
{per_item}\
# ignore-below = 1  # in {recipe.unit}: a rise this small fails no percentage

[run]  # for campaigns
config = "cost.yaml"
max-failures = 3  # in a row, and the campaign stops
skip-duplicates = true
skip-over-budget = true  # refuse what does not fit, and go on to cheaper candidates
stop-overruns = true  # end a run that reports more than the cap or the budget
"""


def policy(recipe: Recipe) -> str:
    return f"""\
# The limits of a campaign, for `kapso-cost run`. Fill them in: null is no limit.
# If runs cost more than their estimates, wrap the estimator in kapso_cost.campaign.calibrated.
cost:
  enabled: true
  estimator: costs.estimate
  unit: {recipe.unit}  # as in costs.py
  cap_per_candidate: null  # a dearer candidate is not run
  campaign_budget: null  # for all candidates together
  weight: 0  # how much score one unit of cost is worth
"""


CONTRACT_TEST = '''\
"""Run by pytest. It fails if the estimator does, or prices one commit in two ways."""

from pathlib import Path

from kapso_cost.testing import assert_contract


def test_the_estimator_keeps_the_contract():
    assert_contract("costs.estimate", repo=Path(__file__).parent)
'''
