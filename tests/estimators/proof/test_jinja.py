"""Changes to a dbt project's Jinja that building on one target does not show."""

import pytest

pytest.importorskip("jinja2")
from kapso_cost.estimators.proof.jinja import Macros

IN_PROD = "{% if target.name == 'prod' %}"


def varying(template, macros):
    listed = [
        {"name": name, "code": f"{{% macro {name}(x) %}}{body}{{% endmacro %}}", "is_own": True}
        for name, body in macros.items()
    ]
    return Macros(
        listed, ["is_incremental", "should_full_refresh"], ["shop"], [{"all": True}]
    ).varying(template)


def is_unseen(template, **macros):
    old, new = (
        varying(template.replace("@", n), {k: body.replace("@", n) for k, body in macros.items()})
        for n in "12"
    )
    return old != new


@pytest.mark.parametrize(
    "template",
    [
        "{% if target.name == 'dev' %} a {% else %} @ {% endif %}",
        "{%- if false -%} @ {%- elif var ('all') -%} b {%- endif -%}",
        "{% if flags.FULL_REFRESH %}{% if true %} a {% endif %} @ {% endif %}",
        "{% set days = @ if env_var('CI') else 0 %}",
        "{% set name = target.name %}{% if name == 'prod' %} @ {% endif %}",
        "{% set days = @ %}" + IN_PROD + " {{ days }} {% endif %}",
        "{% if this.schema == 'prod' %} @ {% endif %}",
        "{% for n in range(var('days')) %}{% if n > 5 %} @ {% endif %}{% endfor %}",
        "where '{{ target.name }}' <> 'prod@'",
        "{% if something_new %} @ {% endif %}",
        "{% if should_full_refresh() %} @ {% endif %}",
        "{% if 'prod' in this | string %} @ {% endif %}",
        "where '{{ this }}' not like '%@%'",
        "where a = 1 or b = @ {% if var('eu') %} and eu {% endif %}",
    ],
)
def test_a_change_to_what_another_target_may_render_is_found(template):
    assert is_unseen(template)


@pytest.mark.parametrize(
    "template",
    [
        IN_PROD + " a {% endif %} @",
        "{% if is_incremental() %} @ {% endif %}",
        "select @ from t {% if var('eu') %} where eu {% endif %}",
        "{% if target.type == 'duckdb' %} @ {% endif %}",
        "{# {% if var('all') %} @ {% endif %} #} {{ var('n') }} + @",
        "{% for n in range(@) %} {{ n }} {% endfor %}",
    ],
)
def test_a_change_that_every_target_renders_alike_is_left_to_the_build(template):
    assert not is_unseen(template)


def test_a_macro_counts_by_where_it_is_called():
    assert is_unseen(IN_PROD + "{{ outer() }}{% endif %}", outer="{{ inner() }}", inner="@")
    assert is_unseen("{{ shop.outer() }}", outer=IN_PROD + " @ {% endif %}")
    assert not is_unseen("{{ outer() }}", outer=IN_PROD + " a {% endif %} {{ inner() }}", inner="@")
