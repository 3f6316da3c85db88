"""Where `Dbt` finds the project, the profile, the packages and the ref that built the warehouse."""

import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dbt_projects import model, profile, project, ref, require_adapter, table, view
from kapso_cost import CannotPriceError, EstimatorRaisedError, estimate_in_worktree
from kapso_cost.estimators import Dbt, DuckDB, plan_file
from kapso_cost.estimators.dbt import cache
from kapso_cost.estimators.dbt.cache import Cache
from kapso_cost.estimators.dbt.process import DbtProcess
from kapso_cost.estimators.dbt.refs import BriefSession
from support import branch, commit, git, init, wait_until, write

pytestmark = pytest.mark.heavy
HUB = {"packages.yml": {"packages": [{"package": "shop/helpers", "version": "1.0.0"}]}}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def package(name, macro, body):
    text = f"{{% macro {macro}() %}}{body}{{% endmacro %}}"
    return {"dbt_project.yml": {"name": name}, "macros/it.sql": text}


@pytest.fixture
def shop(tmp_path):
    require_adapter("duckdb")
    profiles = profile(type="duckdb", path=str(tmp_path / "never-opened.duckdb"))
    return init(tmp_path / "shop", project() | profiles | table("all", "from t"))


def test_a_clone_of_a_larger_repository_with_packages(tmp_path, duckdb_file):
    require_adapter("duckdb")
    requested = {"packages": [*HUB["packages.yml"]["packages"], {"local": "../shared"}]}
    model = table("m", "from {{ helpers.source_table() }} where {{ shared.condition() }}")
    files = under("dbt", project() | model | {"packages.yml": requested})
    files |= under("shared", package("shared", "condition", "false") | {"seeds/a.csv": "n\n1\n"})
    origin = init(tmp_path / "origin", files)
    branch(origin, "wider", under("shared", package("shared", "condition", "true")))
    git(tmp_path, "clone", "--branch=wider", origin, clone := tmp_path / "clone")
    git(clone, "switch", "--detach", "origin/main")
    write(clone / "dbt/dbt_packages/helpers", package("helpers", "source_table", "t"))
    (clone / "dbt/dbt_packages/shared").symlink_to(clone / "shared")
    write(clone / "dbt/dbt_packages/below", package("below", "unused", ""))
    locked = [*requested["packages"], {"package": "shop/below", "version": "1.0.0"}]
    write(clone / "dbt", {"package-lock.yml": {"packages": locked}})  # which is not committed
    write(tmp_path / "home", profile(type="duckdb", path=str(duckdb_file)))

    estimator = Dbt(DuckDB(duckdb_file), project_dir="dbt", profiles_dir=tmp_path / "home")
    estimate = estimate_in_worktree(
        estimator, repo=clone, ref="wider", paths=["dbt", "shared"], timeout=150
    )
    assert estimate.metadata["breakdown"] == {"m": 2 * 100_000}
    from_the_cache = estimate_in_worktree(estimator, repo=clone, timeout=150)
    assert from_the_cache.metadata["breakdown"] == {"m": 0}
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["profiles.yml"]


def test_each_node_that_has_no_price_is_named_at_once(shop, duckdb_file, tmp_path):
    def asking(query):
        return f'{{% do run_query("{query}") %}} from {ref("all")}'

    plugin = {"sources": [{"name": "s", "meta": {"plugin": "excel"}, "tables": [{"name": "x"}]}]}
    causes = {
        "writing": (asking(f"copy (select 1) to '{tmp_path}/ran'"), "copy .select 1. to"),
        "curious": (
            asking("select max(n) from t where n % 2 = 0"),
            "credits, and query_limit is None",
        ),
        "sneaky": (asking("select nextval('calls')"), "no side effect"),
        "swallowing": (
            "{% do adapter.location_exists('gone.csv') if execute %} from t",
            "the file .*gone.csv",
        ),
        "plugged": ("from {{ source('s', 'x') }}", "load_source, which we do not answer"),
        "broken": ("{{ gone() }}", "'gone' is undefined"),
        "below": (f"from {ref('broken')}", "reads broken, which is not stored and has no price"),
        "hidden": (f"select totl from {ref('all')}", "totl"),
    }
    files = {"models/sources.yml": plugin, "models/snake.py": "def model(dbt, session): return 1"}
    for name, (query, _) in causes.items():
        files |= table(name, query)
    branch(shop, "bad", files | view("typo", "select totl from t") | table("out", "{{ gone() }}"))
    write(shop, profile(type="duckdb", path=str(duckdb_file)))
    with pytest.raises(CannotPriceError, match=r"(?s)10 of 11 nodes.*exclude=") as caught:
        estimate_in_worktree(Dbt(exclude="out"), repo=shop, ref="bad", timeout=150)
    causes |= {"snake": ("", "a Python model has no plan"), "typo": ("", "totl")}
    for name, (_, cause) in causes.items():
        assert re.search(cause, caught.value.unpriced[name])
    assert {path.name for path in tmp_path.iterdir()} == {"shop"}


def test_a_project_that_was_never_built_is_priced_confined_with_its_own_packages(shop, tmp_path):
    init(tmp_path / "helpers", package("helpers", "rows", "range(1000) as r(n)"))
    requested = {"packages": [{"git": (tmp_path / "helpers").as_uri(), "revision": "main"}]}
    listing = """
        {% set found = run_query("select table_name from information_schema.tables order by 1") %}
        {% for row in (found or []) %} select n from {{ row[0] }} union all {% endfor %}
        select n from {{ ref('all') }} where n < {{ run_query("select 2 + 3")[0][0] if execute }}
    """
    files = table("all", "from {{ helpers.rows() }}") | table("listed", listing)
    files |= table("out", "{{ gone() }}") | model("exported", "external", f"from {ref('listed')}")
    files |= project(**{"on-run-start": "call nothing()"})
    branch(shop, "packaged", files | {"packages.yml": requested})
    estimator = Dbt(install_packages=True, exclude=["out", "tag:on-run-start"], unit="rows")
    estimate = estimate_in_worktree(estimator, repo=shop, ref="packaged", timeout=150, writable=())
    breakdown = estimate.metadata["breakdown"]
    assert (breakdown["all"], estimate.unit) == (2 * 1000, "rows")
    assert breakdown["listed"] > 2 * 1000  # it reads `all` twice, as the catalog lists it
    assert breakdown["exported"] > 3 * 1000  # read, written, and copied to a file
    assert "Excluded, and not priced: out, shop-on-run-start-0." in estimate.metadata["notes"]
    assert not (tmp_path / "never-opened.duckdb").exists()


def test_duckdb_is_let_go_while_only_dbt_is_at_work(duckdb_file, tmp_path):
    (database := tmp_path / "shop.duckdb").write_bytes(duckdb_file.read_bytes())
    writer = [sys.executable, "-c", f"import duckdb; duckdb.connect({str(database)!r})"]
    session, (ours, theirs) = BriefSession(DuckDB(database)), socket.socketpair()
    process = DbtProcess(ours)
    process.meanwhile = session.rest
    session.connect()
    assert subprocess.run(writer, capture_output=True).returncode

    def dbt():
        wait_until(lambda: not subprocess.run(writer, capture_output=True).returncode)
        theirs.sendall(b'["done", {"error": ""}]\n')

    with ours, theirs, ThreadPoolExecutor() as pool:
        pool.submit(dbt)
        assert process.run("model.shop.slow", None) == {"error": ""}


def test_a_locked_table_is_not_taken_for_a_missing_one(tmp_path, postgresql):
    require_adapter("postgres")
    import psycopg

    output = psycopg.conninfo.conninfo_to_dict(postgresql) | {"port": 5432, "schema": "small"}
    files = model("t", "incremental", "select * from public.t", unique_key="n")
    repo = init(tmp_path / "shop", project() | profile(type="postgres", **output) | files)
    with psycopg.connect(postgresql) as holder:
        holder.execute("LOCK small.t")
        with pytest.raises(EstimatorRaisedError, match="lock timeout") as caught:
            estimate_in_worktree(Dbt(), repo=repo, env={"PGOPTIONS": "-c lock_timeout=50"})
    assert not isinstance(caught.value, CannotPriceError)


def test_the_cache_keeps_to_its_size_and_does_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("kapso_cost.estimators.dbt.cache.MOST_BYTES", 2500)
    for key in "abc":
        Cache(key).write({"key": key}, b"\n" * 1000)
        time.sleep(0.02)  # for the files' times to differ
    assert [Cache(key).read() for key in "ac"] == [None, ({"key": "c"}, b"\n" * 1000)]
    (file := tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    Cache("d").write({}, b"")
    assert Cache("d").read() is None


def test_an_entry_that_is_cut_short_is_a_miss():
    Cache("cut").write({}, b"parse")
    entry = cache.folder() / "cut"
    entry.write_bytes(entry.read_bytes()[:-1])
    assert Cache("cut").read() is None


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"project_dir": "dbt"}, "has no dbt/dbt_project.yml; set project_dir"),
        ({}, {"built_from": "prod"}, "neither that nor origin/prod names a commit"),
        ({}, {"profiles_dir": "nowhere"}, "no profiles.yml in nowhere; set profiles_dir"),
        (HUB, {}, "asks for other dbt packages.* set install_packages=True"),
        ({"packages.yml": "packages: [a"}, {}, "packages.yml cannot be read"),
    ],
)
def test_what_is_missing_is_named(shop, duckdb_file, change, settings, message):
    branch(shop, "candidate", change)
    with pytest.raises(EstimatorRaisedError, match=message):
        estimate_in_worktree(Dbt(DuckDB(duckdb_file), **settings), repo=shop, ref="candidate")


def test_dbt_2_is_left_as_it_is(shop, monkeypatch):
    monkeypatch.setattr("kapso_cost.estimators.dbt.versions.version_of", lambda _: "2.0.1")
    with pytest.raises(ValueError, match="dbt 2.0 is installed.* an environment of its own"):
        Dbt()(SimpleNamespace(workspace_dir=shop))


def test_packages_are_never_downloaded(shop, duckdb_file):
    commit(shop, HUB)
    with pytest.raises(EstimatorRaisedError, match="dbt_packages is missing; run `dbt deps`"):
        estimate_in_worktree(Dbt(DuckDB(duckdb_file)), repo=shop)


def test_a_broken_profile_is_not_quoted(shop, duckdb_file):
    write(shop, {"profiles.yml": "shop: {target: dev, outputs: {dev: {password: s3cret: x}}}"})
    with pytest.raises(EstimatorRaisedError, match="the profile is not valid") as caught:
        estimate_in_worktree(Dbt(DuckDB(duckdb_file)), repo=shop)
    assert "s3cret" not in f"{caught.value} {caught.value.output}"


@pytest.mark.parametrize(
    ("engine", "settings", "message"),
    [
        (plan_file, {}, "engine must be a BigQuery"),
        (DuckDB("a"), {"project_dir": "/srv/dbt"}, "must lead down from the repository's root"),
        (DuckDB("a"), {"vars": "day: 1"}, "vars must be a dict"),
        (None, {"command": "test"}, "command must be 'run' or 'build'"),
        (None, {"query_limit": -1}, "query_limit must not be negative"),
        (None, {"exclude": {"a": 1}}, "exclude must be a selector"),
        (DuckDB("a"), {"unit": "rows"}, "the engine's is 'credits'"),
    ],
)
def test_a_bad_setting_is_refused_at_once(engine, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Dbt(engine, **settings)
