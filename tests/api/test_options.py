"""Every list of keywords and flags agrees with the one definition of the options."""

import dataclasses
import inspect

import click
import pytest

from kapso_cost import estimate_in_worktree, isolated
from kapso_cost.campaign import run_campaign
from kapso_cost.campaign.model.options import CampaignOptions
from kapso_cost.cli import run
from kapso_cost.cli.params import estimate_options, to_options
from kapso_cost.engine.options import Keywords, Options

DEFAULTS = {field.name: field.default for field in dataclasses.fields(Options)}
PUBLIC = DEFAULTS.keys() - {"import_from"}


def defaults_of(function):
    parameters = inspect.signature(function).parameters
    return {name: each.default for name, each in parameters.items() if name in DEFAULTS}


def test_every_option_is_a_keyword():
    assert defaults_of(estimate_in_worktree).keys() == Keywords.__annotations__.keys() == PUBLIC


@pytest.mark.parametrize("function", [estimate_in_worktree, isolated, run_campaign])
def test_a_keyword_has_the_options_default(function):
    assert {"timeout", "memory_limit"} <= defaults_of(function).keys()
    assert defaults_of(function).items() <= DEFAULTS.items()


def test_the_flags_are_options_with_the_same_defaults():
    command = click.command(estimate_options(lambda **given: given))
    given = command(["costs.estimate"], standalone_mode=False)
    flags = {name: given[name] for name in given.keys() - {"estimator", "refs", "repo"}}
    assert dataclasses.replace(to_options(**flags), import_from=None) == Options()


def test_the_flags_of_run_are_a_campaigns_options_with_the_same_defaults():
    given = click.Command("run", params=run.command.params).make_context("run", []).params
    options = vars(CampaignOptions(".", None))
    assert given.keys() - options.keys() == {"minimize", "confine"}
    assert options.keys() - given.keys() == {"maximize", "show_rows", "on_line"}
    assert {name for name in given.keys() & options if given[name] != options[name]} == {"writable"}
