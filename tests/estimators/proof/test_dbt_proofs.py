"""Verifying a dbt project. Starting dbt is slow, so each test changes many models at once."""

import json
import re
import subprocess
import sys

import pytest

from clouds import PASSWORD
from dbt_projects import model, profile, project, ref, require_adapter, table, view
from kapso_cost.campaign import read_campaign
from kapso_cost.contract.proof import Terms
from kapso_cost.estimators import Dbt
from kapso_cost.estimators.proof.task import verify
from proofs import statuses, verdicts
from support import ROOT, commit, git, init

pytestmark = pytest.mark.heavy

ROWS, SAME, FEWER = (f"select n, kind from small.t where n > {n}" for n in (0, -1, 1))
AUDITED = (
    "select *, '{{{{ run_started_at }}}}' as a, '{{{{ invocation_id }}}}' as b from ({})".format
)
IN_PROD = " {{% if target.name == 'prod' %}} and {} {{% endif %}}".format
LATER = "{{% if is_incremental() %}} {} {{% endif %}}".format
NEWER = "ts > (select max(ts) from {{ this }})"
SOURCE = "{{ source('small', 'src') }}"
PARCELS = {"name": "parcels", "config": {"event_time": "sent"}}
SOURCES = {"sources": [{"name": "small", "tables": [{"name": "src"}, PARCELS]}]}


# As elementary does, it logs each run and the project's nodes to tables of its own.
LOGGING_PACKAGE = {
    "packages.yml": json.dumps({"packages": [{"local": "dbt_packages/audit"}]}),
    "dbt_packages/audit/dbt_project.yml": json.dumps(
        {
            "name": "audit",
            "on-run-end": "insert into {{ ref('runs') }} select {{ results | length }}",
        }
    ),
    "dbt_packages/audit/models/runs.sql": """
        {{ config(materialized='incremental',
            post_hook="insert into {{ this }} select {{ graph.nodes | length }}") }}
        select 0 as n where false""",
}


def growing(name, query, **config):
    return model(name, "incremental", query, **config)


def monthly(name, since):
    totals = f"select date_trunc('month', ts) as month, sum(v) as v from {SOURCE}"
    if not since:
        return table(name, f"{totals} group by 1")
    return growing(name, f"{totals} {LATER(f'where ts >= {since}')} group by 1", unique_key="month")


def history(name, query):
    config = "{{ config(unique_key='n', strategy='check', check_cols='all') }}"
    return {f"snapshots/{name}.sql": f"{{% snapshot {name} %}}{config}{query}{{% endsnapshot %}}"}


def macro(name, body):
    return {f"macros/{name}.sql": f"{{% macro {name}() %}}{body}{{% endmacro %}}"}


def properties(name, **content):
    return {f"models/{name}.yml": json.dumps(content)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def on_duckdb(duckdb_file):
    return {"type": "duckdb", "path": str(duckdb_file)}


@pytest.fixture
def on_bigquery(bigquery):
    login = {"method": "oauth-secrets", "token": PASSWORD}
    endpoint = {"api_endpoint": f"http://127.0.0.1:{bigquery.server_port}"}
    return {"type": "bigquery", "project": "shop", "dataset": "sales", **login, **endpoint}


def verified(tmp_path, target, base, ours, settings=None, renamed=None, cap=1e9, **terms):
    require_adapter(target["type"])
    files = project() | profile(**target) | properties("sources", **SOURCES) | base
    old = git(folder := init(tmp_path / "shop", files), "rev-parse", "HEAD")
    git(folder, "switch", "--create", "change")
    commit(folder, ours)
    terms = Terms(cap=cap, seconds=120, show_rows=True, **terms)
    return verify(Dbt(**settings or {}), folder, old, terms, renamed or {}).proof


def assert_verdicts(proof, **expected):
    """Each item's status and reason must match its pattern, and no item may be left over."""
    found = verdicts(proof)
    for name, pattern in expected.items():
        [key] = [key for key in found if re.sub(r"\W", "_", key) == name] or [name]
        if re.match(pattern, found.get(key, "not listed")):
            del found[key]
        else:
            found[key] = found.get(key, "not listed"), pattern
    assert not found, [(item.name, item.sample) for item in proof.items if item.name in found]


def test_what_a_change_reaches_is_built_and_compared(tmp_path, on_duckdb):
    columns = [{"name": name, "data_type": "bigint"} for name in ("n", "kind")]
    contract = {"name": "typed", "config": {"contract": {"enforced": True}}, "columns": columns}
    latest = "{% set last = run_query('select max(n) from ' ~ ref('right')) %}"
    base = {
        **table("right", ROWS),
        **view("below_right", f"select kind from {ref('right')}"),
        **model("inner", "ephemeral", ROWS),
        **table("over_inner", f"select count(*) as c from {ref('inner')}"),
        **macro("rows", ROWS),
        **view("by_macro", "{{ rows() }}"),
        **table("audited", AUDITED(ROWS)),
        **table("deleted", ROWS),
        **table("now_a_view", ROWS),
        **view("now_a_table", ROWS),
        **table("typed", ROWS),
        **properties("typed", models=[contract]),
        **table("hooked", ROWS, post_hook="delete from {{ this }} where n = 5"),
        **table("narrowed", ROWS),
        **table("over_narrowed", f"select kind from {ref('narrowed')}"),
        **table("old_name", ROWS),
        **table("asking", f"select max(n) as n from {ref('right')}"),
        "seeds/rates.csv": "kind,rate\n1,2\n",
        **table("rated", f"select * from {ref('rates')}"),
        **history("versions", f"select * from {ref('right')}"),
        **history("edited", ROWS),
        **LOGGING_PACKAGE,
    }
    ours = {
        **table("right", SAME),
        **model("inner", "ephemeral", FEWER),
        **macro("rows", SAME),
        **table("audited", AUDITED(SAME)),
        "models/deleted.sql": None,
        **view("now_a_view", ROWS),
        **table("now_a_table", ROWS),
        **table("typed", SAME),
        **table("hooked", ROWS, post_hook="delete from {{ this }} where n = 6"),
        **table("narrowed", "select kind from small.t"),
        "models/old_name.sql": None,
        **table("new_name", ROWS),
        **table("asking", latest + "select {{ last[0][0] if execute }}::bigint as n"),
        "seeds/rates.csv": "kind,rate\n1,3\n",
        **table("added", ROWS),
        **history("edited", SAME),
    }
    renamed = {"models/new_name.sql": "models/old_name.sql"}
    settings, accept = {"query_limit": 1e6}, ("narrowed", "*_name")
    proof = verified(tmp_path, on_duckdb, base, ours, settings, renamed, accept=accept)
    same = ["right", "below_right", "by_macro", "audited", "now_a_view", "now_a_table", "typed"]
    assert_verdicts(
        proof,
        **dict.fromkeys([*same, "over_narrowed", "asking", "versions", "edited"], "same$"),
        **dict.fromkeys(["over_inner", "hooked", "rates", "rated"], "differs: it differs in"),
        deleted="differs: it is deleted",
        narrowed="accepted: it lacks the column n",
        new_name="accepted: it builds main.new_name in the place of main.old_name, with the same",
        added="new",
    )
    assert all(item.seconds and item.base_seconds for item in proof.items if "now_a" in item.name)


def test_incremental_logic_is_run_on_new_rows(tmp_path, on_duckdb):
    paid = f"select id, ts from {SOURCE} where {LATER(NEWER + ' and')} {{}}".replace
    days = f"""with events as (select id, <ts> as ts from {SOURCE})
        select distinct id, cast(ts as date) as day from events
        {LATER("where ts > (select max(day) from {{ this }})")}""".replace
    last = "(select max(month) from {{ this }})"
    shipped = f"select id, ts from {SOURCE} join {SOURCE.replace('src', 'parcels')} using (id)"
    base = {
        **growing("statuses", paid("{}", "k in (1, 2)")),
        **growing("reworded", paid("{}", "k in (1, 2)")),
        **growing("cast_early", days("<ts>", "ts"), unique_key="id"),
        **monthly("whole_months", None),
        **monthly("part_months", None),
        **table("shipped", shipped),
        **table("in_prod", "select n from small.t where kind in (1, 2)" + IN_PROD("n > 50")),
        **monthly("by_the_clock", None),
    }
    ours = {
        **growing("statuses", paid("{}", "k = 1 or k = 2")),
        **growing("reworded", paid("{}", "(k = 1 or k = 2)")),
        **growing("cast_early", days("<ts>", "cast(ts as date)"), unique_key="id"),
        **monthly("whole_months", last),
        **table("in_prod", "select n from small.t where kind = 1 or kind = 2" + IN_PROD("n > 50")),
        **monthly("by_the_clock", "date_trunc('month', current_date) - interval 99 year"),
        **monthly("part_months", f"{last} - interval 45 day"),
        **growing("shipped", shipped + LATER(f"where {NEWER} - interval 3 day"), unique_key="id"),
    }
    assert_verdicts(
        verified(tmp_path, on_duckdb, base, ours, append_only=True),
        statuses="differs: its rows number .* 0 missing",
        reworded="same$",
        cast_early="differs: its rows number .* 0 extra",
        whole_months="same$",
        in_prod="differs: on fewer rows",
        by_the_clock="unverifiable: it now picks new rows by the clock",
        shipped="differs: its rows number .* 0 extra",  # a parcel can be weeks later than its order
        part_months="differs: it differs in 1 of 5 rows: see v",
    )


def test_stored_history_a_hooks_setting_and_late_rows_count(tmp_path):
    duckdb, path = pytest.importorskip("duckdb"), tmp_path / "shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("""CREATE SCHEMA small;
            CREATE TABLE small.src AS SELECT range AS id, range % 7 AS v,
                TIMESTAMPTZ '2025-01-01 00:00+00' + range * INTERVAL 95 MINUTE AS ts
                FROM range(2000);
            CREATE TABLE staged AS FROM small.src;
            CREATE TABLE log AS FROM staged UNION ALL FROM staged WHERE id < 5""")
    day = f"select id from {SOURCE} where {{}}".replace
    base = {
        **project(**{"on-run-start": "set TimeZone = 'Asia/Tokyo'"}),
        **table("staged", f"select * from {SOURCE}"),
        **growing("log", f"select * from {ref('staged')} {LATER('where ' + NEWER)}"),
        **table("latest", f"select distinct id from {ref('log')}"),
        **table("in_utc", day("{}", "cast(ts as date) = '2025-02-02'")),
        **table("in_tokyo", day("{}", "cast(ts as date) = '2025-02-02'")),
        **monthly("months", None),
    }
    ours = {
        **table("staged", f"select * from {SOURCE} where true"),
        **table("latest", f"select id from {ref('log')}"),
        **table("in_utc", day("{}", "ts >= '2025-02-02 00:00+00' and ts < '2025-02-03 00:00+00'")),
        **table("in_tokyo", day("{}", "ts >= '2025-02-02' and ts < '2025-02-03'")),
        **monthly("months", "(select max(month) from {{ this }})"),
    }
    assert_verdicts(
        verified(tmp_path, {"type": "duckdb", "path": str(path)}, base, ours),
        **dict.fromkeys(["staged", "log", "in_tokyo"], "same$"),
        latest="differs: starting from the stored table, its rows number 2,005",
        in_utc="differs: it",
        months="differs: .*--append-only declares",
    )


def test_what_one_target_does_not_show_is_unverifiable(tmp_path, on_duckdb):
    tested = {"name": "tested", "columns": [{"name": "n", "data_tests": ["unique"]}]}
    naming = """{% macro generate_schema_name(name, node) -%}
        {{ generate_schema_name_for_env(name, node) }}{%- endmacro %}"""
    base = {
        "macros/naming.sql": naming,
        **table("named", ROWS),
        **table("moved", ROWS),
        **table("in_a_schema", ROWS, schema="one"),
        **macro("only_prod", "n > 1"),
        **table("calling", ROWS + IN_PROD("{{ only_prod() }}")),
        **table("beside_a_branch", ROWS + IN_PROD("n > 1")),
        **table("tested", ROWS),
        **properties("tested", models=[tested]),
        **table("excluded", ROWS),
        **table("indexed", ROWS, indexes=[{"columns": ["n"], "unique": True}]),
        **table("new_hook", ROWS),
        **table("outright", f"select * from {ref('tested')}"),
        **growing("never_refreshed", ROWS, unique_key="n"),
        **growing("updated", ROWS, unique_key="n"),
        **growing("listed_key", ROWS, unique_key="n"),
        **table("twice", ROWS + " and {{ var('m', 0) }} < n + {{ var('m', 0) }}"),
    }
    ours = {
        **project(quoting={"identifier": True}),
        **profile(**on_duckdb, threads=2),
        **table("named", ROWS + " and '{{ target.name }}' <> 'prod'"),
        "models/moved.sql": None,
        **table("elsewhere/moved", ROWS + IN_PROD("n > 50")),
        **table("in_a_schema", ROWS, schema="two"),
        **macro("only_prod", "n > 50"),
        **table("beside_a_branch", SAME + IN_PROD("n > 1")),
        "models/tested.yml": None,
        **table("excluded", SAME),
        **table("indexed", ROWS),
        **table("new_hook", ROWS, post_hook="drop schema small cascade"),
        **table("outright", "select * from main.tested"),
        **growing("never_refreshed", ROWS, unique_key="n", full_refresh=False),
        **growing(
            "updated", ROWS + LATER("and n not in (select n from {{ this }})"), unique_key="n"
        ),
        **growing("listed_key", SAME, unique_key=["n"]),
        **table("twice", ROWS + " and {{ var('m', 0) }} < n + 0"),
        "README.md": "About the shop",
    }
    proof = verified(tmp_path, on_duckdb, base, ours, {"exclude": "excluded"})
    assert_verdicts(
        proof,
        **dict.fromkeys(["named", "moved", "calling"], "differs: .*Jinja that rests on target"),
        in_a_schema="unverifiable: its schema has changed",
        **dict.fromkeys(["beside_a_branch", "listed_key"], "same$"),
        updated="unverifiable: it may miss rows that come late or change",
        twice=r"unverifiable: it loses a use of var\('m'\)",
        unique_tested_n="differs: the test is deleted",
        excluded="unverifiable: it has changed, and is not selected",
        indexed="unverifiable: it loses a key",
        new_hook="unverifiable: building cannot show",
        outright="unverifiable: it names tested outright",
        never_refreshed="unverifiable: its full_refresh has changed",
        dbt_project_yml="unverifiable: quoting has changed",
        profiles_yml="unverifiable: it sets dbt up",
    )
    assert proof.notes[-1].endswith("nothing is shown about them: README.md.")


def test_macros_spend_nothing_past_the_cap(tmp_path, on_duckdb):
    asking = "{% do run_query('select sum(n) from small.t') %}"
    base, ours = table("m", asking + ROWS), table("m", asking + SAME)
    proof = verified(tmp_path, on_duckdb, base, ours, {"query_limit": 1e6}, cap=10)
    assert (proof.over_cap, proof.spent, proof.same_results) == (True, 0, False)


def test_bigquerys_own_statements_do_not_keep_a_rewrite_from_its_proof(
    tmp_path, on_bigquery, bigquery
):
    rows = "select id as n from sales.events where id > {}".format
    base = {**table("built", rows(-2)), **table("wrong", rows(-2))}
    base |= growing("growing", rows(-2), unique_key="n")
    base |= view("below", f"select n from {ref('built')}")
    ours = {**table("built", rows(-1)), **table("wrong", rows(2)), **table("added", rows(0))}
    ours |= growing("growing", rows(-2).replace("id as n", "id + 0 as n"), unique_key="n")
    proof = verified(tmp_path, on_bigquery, base, ours)
    same = dict.fromkeys(["built", "below", "growing"], "same")
    assert statuses(proof) == {**same, "wrong": "differs", "added": "new"}, proof.items
    assert (bigquery.store.real_writes, proof.saving_of) == ([], "measured")


def test_the_example_survives_a_typo_and_a_wrong_rewrite(tmp_path):
    require_adapter("duckdb")
    example = [ROOT / "examples/dbt_project/campaign.py", tmp_path / "demo", "--orders=2000000"]
    shown = subprocess.check_output([sys.executable, *example], text=True)
    campaign = read_campaign(tmp_path / "demo")
    _, typo, wrong, right = campaign.nodes
    assert ("amount" in typo.feedback, "see revenue" in wrong.feedback) == (True, True)
    assert campaign.best == right
    assert "Proof: the same results in region_revenue (8 rows)" in shown
