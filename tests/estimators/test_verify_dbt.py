"""Verifying a dbt project. Starting dbt is slow, so each test changes many models at once."""

import subprocess
import sys

import pytest

from clouds import PASSWORD
from dbt_projects import model, profile, project, ref, require_adapter, table, view
from kapso_cost.campaign import read_campaign
from kapso_cost.contract.proof import Terms
from kapso_cost.estimators import Dbt
from kapso_cost.estimators.verifying.task import verify
from proofs import statuses
from support import ROOT, commit, git, init

pytestmark = pytest.mark.heavy

ROWS, SAME, FEWER = (f"select n, kind from small.t where n > {n}" for n in (0, -1, 1))
AUDITED = (
    "select *, '{{{{ run_started_at }}}}' as a, '{{{{ invocation_id }}}}' as b from ({})".format
)
IN_PROD = " {{% if target.name == 'prod' %}} and {} {{% endif %}}"
GROWING = "{} {{% if is_incremental() %}} and n > (select {}(n) from {{{{ this }}}}) {{% endif %}}"


def growing(name, query, since="max", **config):
    return model(name, "incremental", GROWING.format(query, since), **config)


def counted(name, count):
    new = GROWING.format(ROWS, "max")
    return model(name, "incremental", f"with new as ({new}) select n, {count} as c from new")


def history(name, query):
    config = "{{ config(unique_key='n', strategy='check', check_cols='all') }}"
    return {f"snapshots/{name}.sql": f"{{% snapshot {name} %}}{config}{query}{{% endsnapshot %}}"}


def macro(query):
    return {"macros/rows.sql": f"{{% macro rows() %}}{query}{{% endmacro %}}"}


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


def verified(tmp_path, target, base, ours, **settings):
    require_adapter(target["type"])
    files = project() | profile(**target) | base
    old = git(folder := init(tmp_path / "shop", files), "rev-parse", "HEAD")
    git(folder, "switch", "--create", "change")
    commit(folder, ours)
    return verify(Dbt(**settings), folder, old, Terms(cap=1e9, seconds=60))


def test_changed_models_and_all_below_them_are_compared(tmp_path, on_duckdb):
    base = {
        **table("right", ROWS),
        **view("below_right", f"select kind from {ref('right')}"),
        **model("inner", "ephemeral", ROWS),
        **table("over_inner", f"select count(*) as c from {ref('inner')}"),
        **macro(ROWS),
        **view("by_macro", "{{ rows() }}"),
        **table("audited", AUDITED(ROWS)),
        **table("untouched", AUDITED(ROWS)),
        **table("deleted", ROWS),
        **table("now_a_view", ROWS),
        **growing("growing", ROWS),
        "seeds/rates.csv": "kind,rate\n1,2\n",
    }
    base |= table("rated", f"select * from {ref('rates')}")
    base |= history("versions", f"select * from {ref('right')}")
    base |= view("all_versions", f"select n, dbt_valid_to from {ref('versions')}")
    base |= table("current", f"select n from {ref('all_versions')} where dbt_valid_to is null")
    base |= model("log", "incremental", f"select * from {ref('right')}", full_refresh=False)
    base |= table("logged", f"select distinct n from {ref('log')}")
    ours = {
        **table("right", SAME),
        **model("inner", "ephemeral", FEWER),
        **macro(FEWER),
        **table("audited", AUDITED(SAME)),
        "models/deleted.sql": None,
        **view("now_a_view", SAME),
        **growing("growing", ROWS.replace("n, kind", "n + 0 as n, kind")),
        "seeds/rates.csv": "kind,rate\n1,3\n",
        **table("added", ROWS),
        **table("current", f"select n from {ref('all_versions')}"),
        **table("logged", f"select n from {ref('right')}"),
    }
    proof = verified(tmp_path, on_duckdb, base, ours)
    assert statuses(proof) == {
        **dict.fromkeys(["right", "below_right", "audited", "now_a_view", "growing"], "same"),
        **dict.fromkeys(["over_inner", "by_macro", "deleted", "rates", "rated"], "differs"),
        **dict.fromkeys(["versions", "all_versions", "log"], "same"),
        **dict.fromkeys(["current", "logged"], "unverifiable"),  # the same only with no history
        "added": "new",
    }, proof.items


def test_what_a_full_refresh_does_not_show_is_unverifiable(tmp_path, on_duckdb):
    write = "insert into sink values ({{ var('n') }}, 1)"
    base = {
        **project(vars={"n": 1}, **{"on-run-end": ["delete from sink where n = 1"]}),
        **growing("logic", ROWS),
        **counted("window", f"(select count(*) from ({ROWS}))"),
        **growing("key", ROWS, unique_key="n"),
        **growing("never_refreshed", ROWS),
        **table("hook", ROWS),
        "models/hook_by_var.sql": f'{{{{ config(post_hook="{write}") }}}} {ROWS}',
        **table("excluded", ROWS),
        **table("in_prod", ROWS + IN_PROD.format("n > 1")),
        "models/sources.yml": "# read from data/*.csv\n",
        **table("moved", ROWS),
        **table("indexed", ROWS, indexes=[{"columns": ["n"], "unique": True}]),
        **table("still_indexed", ROWS, indexes=[{"columns": ["n"]}]),
        **table("set_apart", ROWS, pre_hook="set TimeZone = 'Asia/Tokyo'"),
    }
    ours = {
        **project(vars={"n": 2}, **{"on-run-end": ["delete from sink where n = 2"]}),
        **growing("logic", ROWS, "min"),
        **counted("window", "count(*) over ()"),
        **growing("key", ROWS, unique_key="kind"),
        **growing("never_refreshed", ROWS, full_refresh=False),
        **table("hook", ROWS, post_hook="delete from {{ this }} where n = 0"),
        **table("excluded", SAME),
        **table("in_prod", ROWS + IN_PROD.format("n > 2")),
        "data/more.csv": "n\n1\n",
        **table("indexed", ROWS),
        **table("still_indexed", SAME, indexes=[{"columns": ["n"]}]),
        **table("moved", ROWS, alias="elsewhere"),
        **table("set_apart", SAME, pre_hook="set TimeZone = 'Asia/Tokyo'"),
        **table("new_hook", ROWS, post_hook="drop schema small cascade"),
        **table("over_a_source", ROWS, alias="kinds"),
    }
    settings = {"exclude": "excluded", "full_refresh": True}
    found = statuses(proof := verified(tmp_path, on_duckdb, base, ours, **settings))
    assert (found.pop("moved"), found.pop("still_indexed")) == ("differs", "same"), proof.items
    assert (len(found), set(found.values())) == (14, {"unverifiable"}), proof.items
    assert {"models/in_prod.sql", "models/sources.yml"} < found.keys()
    assert "data/more.csv" in proof.notes[0]


def test_bigquerys_own_statements_do_not_keep_a_rewrite_from_its_proof(tmp_path, on_bigquery):
    rows = "select id as n from sales.events where id > {}".format
    base = {**table("built", rows(-2)), **table("wrong", rows(-2)), **growing("growing", rows(-2))}
    base |= view("below", f"select n from {ref('built')}")
    ours = {**table("built", rows(-1)), **table("wrong", rows(2)), **table("added", rows(0))}
    ours |= growing("growing", rows(-2).replace("id as n", "id + 0 as n"))
    proof = verified(tmp_path, on_bigquery, base, ours)
    same = dict.fromkeys(["built", "below", "growing"], "same")
    assert statuses(proof) == {**same, "wrong": "differs", "added": "new"}, proof.items


def test_the_example_survives_a_typo_and_a_wrong_rewrite(tmp_path):
    require_adapter("duckdb")
    example = [ROOT / "examples/dbt_project/campaign.py", tmp_path / "demo", "--orders=20000"]
    shown = subprocess.check_output([sys.executable, *example], text=True)
    campaign = read_campaign(tmp_path / "demo")
    _, typo, wrong, right = campaign.nodes
    assert ("amount" in typo.feedback, "see revenue" in wrong.feedback) == (True, True)
    assert campaign.best == right
    assert "Proof: the same results in region_revenue (8 rows)" in shown
