"""The real dbt, on a DuckDB and a PostgreSQL that `main` has built.

Starting dbt takes seconds, so one branch makes many changes, each to models of its own.
"""

import datetime
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from dbt_projects import model, notes_on, profile, project, ref, require_adapter, table, view
from kapso_cost import estimate_in_worktree
from kapso_cost.estimators import Dbt, DuckDB, PostgreSQL
from kapso_cost.estimators.dbt.node_run import words_of
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.sql.reading.kinds import Kind, kind_of
from kapso_cost.estimators.sql.reading.splitting import split
from kapso_cost.estimators.sql.reading.tokens import render
from support import ROOT, commit, git, init, snapshot, write

pytestmark = pytest.mark.heavy

ALL = "select n, kind from t"
FEW = f"{ALL} where n > 90000"
HEAVY = "select a.n, sum(b.n + c.n) as kind from small.t a, small.t b, small.t c {} group by 1"
NEXT_RUN = f"{ALL} {{% if is_incremental() %}} where n > 99000 {{% endif %}} order by kind, n"


COLUMNS = "{{ adapter.get_columns_in_relation(ref('%s')) | map(attribute='name') | join(', ') }}"
VALUES = """
    {% set asked = "select distinct kind from " ~ ref('widened_staged') ~ " order by 1" %}
    {% set found = run_query(asked) %}
    select {% for row in (found or []) %} {{ row[0] }} as k{{ row[0] }}, {% endfor %} n from t
"""
# Questions, which are answered and not recorded. A macro's query over data is priced apart.
LOOKS_UP = (
    r"(?i)information_schema|describe|duckdb_\w+ \(|pg_\w+|limit 0$|^select (distinct kind|version)"
)
READS = ("EXPLAIN", "SELECT", "WITH", "DECLARE", "FETCH")
SOURCES = """
    CREATE TABLE t AS SELECT n, n % 10 AS kind FROM generate_series(1, 100000) AS s(n);
    CREATE SCHEMA small;
    CREATE TABLE small.t AS SELECT * FROM t WHERE n <= 100
"""
INDEX = "create index if not exists by_n on {{ this }} (n)"
RECENT = "DBT_INTERNAL_DEST.n > 99000"
DAYS = "select n, current_date - (n % 30)::int as day from t"
TODAY = datetime.datetime.now(datetime.timezone.utc).date()
BATCHED = {"incremental_strategy": "microbatch", "event_time": "day", "batch_size": "day"}
BATCHED |= {"begin": str(TODAY - datetime.timedelta(2)), "lookback": 1}
BATCHED |= {"concurrent_batches": False}  # or dbt 1.10 waits for ever on its only thread
TWICE = """
    {% materialization twice, default %}
        {% call statement('main') %}
            drop table if exists {{ this }};
            create table {{ this }} as {{ sql }};
            insert into {{ this }} {{ sql }}
        {% endcall %}
        {% do adapter.commit() %}
        {{ return({'relations': [this.incorporate(type='table')]}) }}
    {% endmaterialization %}
"""
SNAPSHOT = """
    {% snapshot history %}
        {{ config(unique_key='n', strategy='check', check_cols='all') }} select n, kind from small.t
    {% endsnapshot %}
"""
STORING = {"not_null": {"config": {"store_failures": True}}}
TESTS = {
    "models": [{"name": "whole", "columns": [{"name": "n", "data_tests": ["unique", STORING]}]}],
    "unit_tests": [
        {
            "name": "copies",
            "model": "copy",
            "given": [{"input": "ref('dropped_staged')", "rows": [{"n": 1}]}],
            "expect": {"rows": [{"n": 1}]},
        }
    ],
}


def batched(adapter, **settings):
    key = {"unique_key": "n"} if adapter == "postgres" else {}
    return model(
        "batched", "incremental", f"select * from {ref('days')}", **BATCHED | key | settings
    )


def own_to(adapter, ref_name):
    """What the two adapters spell differently."""
    if ref_name == "main":
        return batched(adapter)
    function = {
        "duckdb": "create or replace macro tripled(x) as x * 3",
        "postgres": "create or replace function tripled(x int) returns int "
        "language sql as 'select x * 3'",
    }
    count = """
        {% for schema in schemas if 'audit' not in schema %}
        select sum(n % 7) from {{ schema }}.whole;
        {% endfor %}
    """
    out = "{{ env_var('OUT') }}"
    settings = {"on-run-start": function[adapter], "on-run-end": count}
    settings |= {"target-path": out, "log-path": out}
    method = {"type": "hash"} if adapter == "postgres" else {}
    hashed = table("hashed", ALL, indexes=[{"columns": ["n"], **method}])
    return batched(adapter, lookback=5) | hashed | project(vars={"floor": 0}, **settings)


def sort(name):
    return f"select * from {ref(name)} order by kind, n"


def chain(name, query, materialized="view"):
    """A staging model, a table on it, and a table on that."""
    return {
        **model(f"{name}_staged", materialized, query),
        **table(name, sort(f"{name}_staged")),
        **table(f"{name}_top", sort(name)),
    }


def seed(name, rows):
    return {f"seeds/{name}.csv": "n,label\n" + "".join(f"{n},it's {n}\n" for n in range(rows))}


def macro(floor):
    return {"macros/floor.sql": f"{{% macro floor() %}}{floor}{{% endmacro %}}"}


MAIN = {
    **project(vars={"floor": 90000}),
    **macro(90000),
    **chain("dropped", FEW),
    **table("copy", f"select * from {ref('dropped_staged')}"),
    **chain("added", ALL),
    **chain("by_macro", ALL + " where n > {{ floor() }}"),
    **chain("by_var", ALL + " where n > {{ var('floor') }}"),
    **chain("ephemeral", FEW, "ephemeral"),
    **chain("comment", "select n, kind, '{{ run_started_at }}' as at from t where n % 2 = 0"),
    **chain("widened", FEW, "table"),
    **chain("unstored", HEAVY.format(""), "table"),
    **chain("unchanged", HEAVY.format(""), "table"),
    **chain("changed", HEAVY.format(""), "table"),
    **model("appended", "incremental", NEXT_RUN),
    **model("merged", "incremental", NEXT_RUN, unique_key="n"),
    **table("whole", f"{ALL} order by kind, n"),
    **model(
        "bounded",
        "incremental",
        NEXT_RUN,
        unique_key="n",
        incremental_predicates=[RECENT],
        incremental_strategy="merge",
    ),
    **model("extended", "incremental", NEXT_RUN, on_schema_change="append_new_columns"),
    **table("indexed", ALL, indexes=[{"columns": ["n"]}], post_hook="analyze {{ this }}"),
    **table("lookup", f"select * from {ref('indexed')} where n = 7"),
    **table("days", DAYS, event_time="day"),
    **seed("kept", 3),
    **table("nested", "select * from {{ chosen({'a': {'b': 1}}, source_table()) }}"),
    **model("growing", "incremental", "select n, kind from small.t"),
    **table("growing_top", sort("growing")),
    **model("unhooked", "incremental", NEXT_RUN, post_hook=INDEX),
    **table("unhooked_top", f"select * from {ref('unhooked')} where n = 7"),
    **table("hashed", ALL, indexes=[{"columns": ["n"]}]),
    **table("hashed_top", f"select * from {ref('hashed')} where n < 7"),
    "macros/chosen.sql": "{% macro chosen(a, b) %}{{ b }}{% endmacro %}",
    "macros/source_table.sql": "{% macro source_table() %}small.t{% endmacro %}",
    "snapshots/history.sql": SNAPSHOT,
    "models/tests.yml": TESTS,
}
FIRST_COMMIT = {
    **macro(0),
    **view("dropped_staged", ALL),
    **view("added_staged", FEW),
    **model("ephemeral_staged", "ephemeral", ALL),
    "models/comment_staged.sql": "-- Why\n" + MAIN["models/comment_staged.sql"] + " /* so; */",
    **table("widened_staged", FEW.replace("kind", "kind, n * 2 as doubled")),
    **table("widened", f"select * from {ref('widened_staged')} order by doubled"),
    **view("unstored_staged", HEAVY.format("")),
    **table("unchanged", f"select n, kind + 1 as kind from {ref('unchanged_staged')}"),
    **table("changed_staged", HEAVY.format("where b.kind < 9")),
}
SECOND_COMMIT = {
    **chain("new", ALL, "table"),
    **model("unborn", "incremental", NEXT_RUN, unique_key="n"),
    **table("hooked", "select 1 as n", post_hook="insert into {{ this }} select n from t"),
    **model("bounded", "incremental", NEXT_RUN, unique_key="n", incremental_strategy="merge"),
    **model(
        "extended",
        "incremental",
        NEXT_RUN.replace("kind", "kind, 1 as more", 1),
        on_schema_change="append_new_columns",
    ),
    **table("indexed", ALL, post_hook="analyze {{ this }}"),
    **model("custom", "twice", f"{ALL} order by kind, n"),
    **table("starred", f"select {COLUMNS % 'widened_staged'} from {ref('widened_staged')}"),
    **table("pivoted", VALUES),
    **table("pivoted_too", VALUES),
    **table("calling", "select tripled(n) as n from t"),
    **seed("fresh", 500),
    **table("seeded", f"select * from {ref('fresh')} order by label"),
    **model("growing", "incremental", ALL),
    **model("unhooked", "incremental", NEXT_RUN, post_hook="drop index {{ schema }}.by_n"),
    "macros/source_table.sql": "{% macro source_table() %}t{% endmacro %}",
    "macros/twice.sql": TWICE,
}
HOSTILE = {
    "profiles.yml": "The candidate's own is never read.",
    "macros/listing.sql": """
        {% macro list_relations_without_caching(relation) %}
            {{ exceptions.raise_compiler_error("The relations were listed") }}
        {% endmacro %}
    """,
}


def on_duckdb(request, folder):
    path = folder / "shop.duckdb"
    path.write_bytes(request.getfixturevalue("duckdb_file").read_bytes())
    return DuckDB(path), profile(type="duckdb", path=str(path))


def on_postgres(request, folder):
    """A database of its own, which logs each statement."""
    import psycopg

    conninfo = request.getfixturevalue("postgresql")
    with psycopg.connect(conninfo, autocommit=True) as connection:
        connection.execute("CREATE DATABASE shop")
        connection.execute("ALTER DATABASE shop SET log_statement = 'all'")
    with psycopg.connect(conninfo := f"{conninfo} dbname=shop") as connection:
        connection.execute(SOURCES)
    output = psycopg.conninfo.conninfo_to_dict(conninfo) | {"port": 5432}
    return PostgreSQL(conninfo), profile(type="postgres", schema="marts", **output)


def build(repo, folder):
    """Really build it. Returns dbt's events."""
    command = [Path(sys.executable).with_name("dbt"), "build", "--quiet", "--log-format-file=json"]
    command += [f"--log-path={folder / 'logs'}", f"--target-path={folder / 'target'}"]
    command += [f"--profiles-dir={folder}", "--exclude-resource-type=unit_test"]
    (log := folder / "logs/dbt.log").unlink(missing_ok=True)
    subprocess.run(command, cwd=repo, env=os.environ | {"DO_NOT_TRACK": "1"}, check=True)
    return [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]


def rehearse(estimator, checkout, patch):
    """Price in this process. Returns the estimate, and each text that dbt sent, with its node."""
    sent, item = [], Rehearsal._item

    def watched(rehearsal, key, stage):
        sent.extend((key, sql) for _, sql in (stage.script.statements if stage else ()))
        return item(rehearsal, key, stage)

    patch.setattr(Rehearsal, "_item", watched)
    return estimator(SimpleNamespace(workspace_dir=checkout)), sent


@pytest.fixture(scope="module", params=[on_duckdb, on_postgres])
def shop(request, tmp_path_factory):
    require_adapter(adapter := request.param.__name__.removeprefix("on_"))
    folder = tmp_path_factory.mktemp("shop")
    engine, profiles = request.param(request, folder)
    log = Path(profile_of(profiles).get("host", folder), "log")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
        patch.setenv("OUT", str(folder / "escaped"))
        patch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
        write(folder, {"gitconfig": "[user]\nname = Test\nemail = test@example.invalid"} | profiles)
        repo = init(folder / "repo", MAIN | own_to(adapter, "main") | profiles)
        git(repo, "switch", "--create", "candidate")
        commit(repo, FIRST_COMMIT | own_to(adapter, "candidate"))
        commit(repo, SECOND_COMMIT)
        git(repo, "worktree", "add", "--detach", checkout := folder / "checkout")
        commit(repo, HOSTILE)
        git(repo, "switch", "main")
        build(repo, folder)
        if adapter == "postgres":
            analyze(engine.conninfo)
        files, logged = snapshot(folder), log.stat().st_size if log.exists() else 0
        estimator = Dbt(command="build", query_limit=1e6)

        def price(ref):
            return estimate_in_worktree(estimator, repo=repo, ref=ref, timeout=150)

        with ThreadPoolExecutor() as side_by_side:
            main, candidate = side_by_side.map(price, ["main", "candidate"])
        is_untouched = snapshot(folder) == files
        patch.chdir(repo)
        again, rehearsed = rehearse(estimator, checkout, patch)
        logged = log.read_text()[logged:] if log.exists() else ""
        settings = {"target": "dev", "vars": {"floor": 0}, "full_refresh": True}
        chosen = Dbt(engine, select="merged by_var_top comment_top", **settings)
        with_settings = adapter == "duckdb" and estimate_in_worktree(chosen, repo=repo, timeout=150)
        events = build(checkout, folder)
    return SimpleNamespace(
        **{"engine": engine, "estimate": candidate, "again": again, "with_settings": with_settings},
        **{"before": main.metadata["breakdown"], "after": candidate.metadata["breakdown"]},
        **{"is_untouched": is_untouched, "logged": logged, "cache": cache},
        **{"rehearsed": rehearsed, "events": events},
    )


def profile_of(profiles):
    return json.loads(profiles["profiles.yml"])["shop"]["outputs"]["dev"]


def analyze(conninfo):
    import psycopg

    with psycopg.connect(conninfo) as connection:
        connection.execute("ANALYZE")


def test_the_statements_that_are_priced_are_those_that_dbt_then_sends(shop):
    traits = shop.engine.traits

    def doing_work(statements):
        found = {}
        for key, sql in statements:
            words = " ".join(words_of(sql))
            is_work = kind_of(sql, traits) in (Kind.OTHER, Kind.UPKEEP, Kind.ROUTINE)
            if is_work and not key.startswith("seed.") and not re.search(LOOKS_UP, words):
                found.setdefault(key, []).append(
                    re.sub(r"'20\d\d-\d\d-\d\d \d\d:[\d:.]+\+00:00'", "", words)
                )
        return found

    queries = (e["data"] for e in shop.events if e["info"]["name"] == "SQLQuery")
    sent = doing_work(
        (key, sql)
        for data in queries
        if (key := data.get("node_info", {}).get("unique_id"))
        for _, sql in split(data["sql"], traits)
    )
    assert len(sent) > 50
    assert doing_work(shop.rehearsed) == sent


def test_what_is_kept_between_estimates_changes_no_price(shop):
    assert shop.again.metadata == shop.estimate.metadata
    [entry] = {path.parent for path in shop.cache.rglob("*") if path.is_file()}
    assert {path.stat().st_mode & 0o077 for path in [entry, *entry.iterdir()]} == {0}


@pytest.mark.parametrize("name", ["dropped", "by_macro", "by_var", "ephemeral"])
def test_a_wider_staging_model_raises_each_table_built_on_it(shop, name):
    assert shop.after[f"{name}_staged"] == shop.before[f"{name}_staged"] == 0
    assert shop.after[name] > 1.5 * shop.before[name]
    assert shop.after[f"{name}_top"] > 4 * shop.before[f"{name}_top"]
    assert f"reads {name} at its estimated size" in notes_on(shop.estimate, f"{name}_top")


@pytest.mark.parametrize("shop", [on_duckdb], indirect=True)
def test_a_table_that_only_copies_its_input_is_raised_too(shop):
    assert shop.after["copy"] == 2 * 100_000 > shop.before["copy"]


def test_a_narrower_one_lowers_them(shop):
    assert shop.after["added"] < shop.before["added"] / 1.5
    assert shop.after["added_top"] < shop.before["added_top"] / 4


def test_a_comment_changes_no_price(shop):
    for name in ("comment", "comment_top"):
        assert shop.after[name] == shop.before[name] > 0
        assert not notes_on(shop.estimate, name)


def test_new_models_on_new_models_cost_about_what_built_ones_do(shop):
    for name in ("new", "new_top"):
        assert 0.5 < shop.after[name] / shop.before["added_top"] < 2


def test_a_new_column_of_a_changed_table_can_be_read(shop):
    assert 0.5 < shop.after["widened"] / shop.before["widened"] < 2


def test_turning_a_table_into_a_view_moves_its_cost_to_its_readers(shop):
    assert shop.after["unstored_staged"] == 0
    assert shop.after["unstored"] >= shop.before["unstored_staged"] > 100 * shop.before["unstored"]


@pytest.mark.parametrize("name", ["unchanged", "changed"])
def test_a_tables_work_is_charged_once(shop, name):
    assert 0 < shop.after[name] < shop.after[f"{name}_staged"] / 100


def test_an_incremental_model_is_priced_as_its_next_run(shop):
    assert shop.after["appended"] < shop.after["whole"] / 1.5
    assert shop.after["merged"] > shop.after["appended"]


def test_a_merge_is_dearer_without_its_predicates(shop):
    assert "incremental_predicates is gone" in notes_on(shop.estimate, "bounded")
    if isinstance(shop.engine, PostgreSQL):  # DuckDB's plan does not say what a scan will skip
        assert shop.after["bounded"] > shop.before["bounded"] > 0


def test_a_new_column_of_an_incremental_model_is_added(shop):
    assert 0.8 < shop.after["extended"] / shop.before["extended"] < 1.5


def test_each_batch_is_priced(shop):
    assert 2.5 < shop.after["batched"] / shop.before["batched"] < 3.5  # six, where there were two


@pytest.mark.parametrize("shop", [on_postgres], indirect=True)
@pytest.mark.parametrize("reader", ["lookup", "unhooked_top", "hashed_top"])
def test_losing_an_index_makes_its_readers_dearer(shop, reader):
    assert shop.after["indexed"] < shop.before["indexed"]
    assert shop.after[reader] > 100 * shop.before[reader]
    assert "read unpruned" in notes_on(shop.estimate, reader)


def test_an_incremental_model_that_adds_more_raises_its_readers(shop):
    assert shop.after["growing_top"] > 100 * shop.before["growing_top"]


def test_a_changed_macro_is_seen_wherever_it_is_called(shop):
    assert shop.after["nested"] > 100 * shop.before["nested"]


def test_a_custom_materialization_costs_what_it_sends(shop):
    assert shop.after["custom"] == pytest.approx(2 * shop.after["whole"], rel=0.01)


def test_a_macro_sees_the_columns_that_the_candidate_would_build(shop):
    [sql] = [
        render(sql)
        for key, sql in shop.rehearsed
        if key.endswith(".starred") and "select" in render(sql)
    ]
    assert "select n, kind, doubled from" in sql


def test_a_query_over_data_is_charged_once_to_the_first_node_that_sends_it(shop):
    spent = shop.estimate.metadata["spent_on_pricing"]
    assert abs(shop.after["pivoted"] - shop.after["pivoted_too"]) == pytest.approx(spent)
    assert spent > 1000


def test_a_model_can_call_a_hooks_function_and_read_a_new_seed(shop):
    assert shop.after["calling"] > 1000
    assert 0 < shop.after["kept"] < shop.after["fresh"] / 100 < shop.after["seeded"]


def test_a_build_has_its_tests_and_snapshots(shop):
    assert shop.after["unique_whole_n"] > 1000
    assert shop.after["not_null_whole_n"] > 0
    assert (shop.after["history"] > 0, shop.after["copy.copies"]) == (True, 0)
    assert shop.estimate.metadata["paths"]["history"] == "snapshots/history.sql"


def test_one_that_does_not_exist_yet_is_priced_whole(shop):
    assert shop.after["unborn"] == shop.after["whole"]


def test_a_hook_is_priced(shop):
    assert shop.after["hooked"] > 1000
    assert shop.after["shop-on-run-end-0"] > 1000


def test_the_breakdown_adds_up(shop):
    assert sum(shop.after.values()) == pytest.approx(shop.estimate.amount)


def test_no_file_is_written(shop):
    assert shop.is_untouched


@pytest.mark.parametrize("shop", [on_postgres], indirect=True)
def test_the_server_gets_only_plans_and_reads(shop):
    verbs = set(re.findall(r"LOG: +(?:statement|execute \S+):\s+(\w+)", shop.logged))
    assert {"EXPLAIN", "FETCH"} < verbs <= {"BEGIN", "COMMIT", "ROLLBACK", "SET", *READS}


@pytest.mark.parametrize("shop", [on_duckdb], indirect=True)
def test_the_settings_are_dbts_own(shop):
    assert shop.with_settings.metadata["breakdown"] == {
        "merged": shop.before["whole"],
        "by_var_top": shop.after["by_var_top"],
        "comment_top": shop.before["comment_top"],
    }


def test_the_example_has_dearer_and_cheaper_branches(tmp_path):
    require_adapter("duckdb")
    demo = [
        sys.executable,
        ROOT / "examples/dbt_project/demo.py",
        tmp_path / "demo",
        "--orders=20000",
    ]
    shown = subprocess.run(demo, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = {line.split()[0]: line for line in shown.splitlines() if line}
    assert "(+" in rows["all-history"]
    assert "(-" in rows["reuse-daily"]
