"""Changes to a dbt project's Jinja that one rendering does not show."""

import pytest

from kapso_cost.estimators.verifying.templates import changed_branches
from support import write


@pytest.mark.parametrize(
    ("template", "is_unseen"),
    [
        ("{% if target.name == 'dev' %} a {% else %} @ {% endif %}", True),
        ("{%- if x -%} @ {%- elif var ('all') -%} b {%- endif -%}", True),
        ("{% if flags.FULL_REFRESH %}{% if x %} a {% endif %} @ {% endif %}", True),
        ("{{ @ if should_full_refresh() else 0 }}", True),
        ("{% set days = @ if env_var('CI') else 0 %}", True),
        ("{% if target.name == 'dev' %} a {% endif %} @", False),
        ("{% if x %} @ {% if var('all') %} a {% endif %}{% endif %}", False),
        ("{% if target.type == 'duckdb' %} @ {% endif %}", False),
        ("{# {% if var('all') %} @ {% endif %} #} {{ var('n', @) }}", False),
    ],
)
def test_a_change_in_a_branch_that_another_run_may_take_is_found(tmp_path, template, is_unseen):
    write(tmp_path, {f"{n}/m.sql": template.replace("@", n) for n in "12"})
    assert bool(changed_branches(tmp_path / "1", tmp_path / "2", ["m.sql"])) == is_unseen
