import pytest

from kapso_cost.estimators import BigQuery, DbtProfile, PostgreSQL, Snowflake
from support import write


@pytest.fixture
def profile(tmp_path, monkeypatch):
    for name in ("DBT_PROFILES_DIR", "DBT_PROFILE", "DBT_TARGET"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.replace("DBT", "DBT_ENGINE"), raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    pytest.importorskip("jinja2")

    def read(output, **options):
        text = {"shop": {"outputs": {"default": output}}} if isinstance(output, dict) else output
        write(tmp_path, {"dbt_project.yml": "profile: shop", "home/.dbt/profiles.yml": text})
        return DbtProfile(tmp_path, **options)

    return read


def test_the_target_is_chosen_as_dbt_chooses_it(profile, tmp_path, monkeypatch):
    text = """
        shop:
          target: "{{ 'ci' if env_var('IN_CI', '') else 'dev' }}"
          outputs:
            dev: {type: duckdb, path: dev.duckdb}
            ci: {type: duckdb, path: /ci.duckdb}
            prod: {type: duckdb, path: "{{ env_var('DATA') }}/{{ env_var('DB', 'p') }}.duckdb"}
    """
    assert profile(text).duckdb_file() == tmp_path / "dev.duckdb"
    monkeypatch.setenv("IN_CI", "1")
    assert str(profile(text).duckdb_file()) == "/ci.duckdb"
    monkeypatch.setenv("DBT_TARGET", "prod")
    assert profile(text).variables == ["DATA"]
    with pytest.raises(ValueError, match="variable DATA, which is not set"):
        profile(text).duckdb_file()
    assert profile(text, target="dev").duckdb_file().name == "dev.duckdb"
    monkeypatch.setenv("DBT_ENGINE_TARGET", "ci")
    assert str(profile(text).duckdb_file()) == "/ci.duckdb"


def test_postgresql_logs_in_with_the_profiles_password_and_path(profile, postgresql, monkeypatch):
    import psycopg

    known = psycopg.conninfo.conninfo_to_dict(postgresql)
    monkeypatch.setenv("PW", known.pop("password"))
    output = {"type": "postgres", "pass": "{{ env_var('PW') }}", "search_path": "a, public"}
    output |= known | {"port": "{{ env_var('PORT', '5432') | as_number }}", "role": "TESTER"}
    with PostgreSQL(profile(output).postgresql_conninfo()).open() as connection:
        asked = "SELECT current_setting('search_path'), current_setting('role')"
        assert connection.execute(asked).fetchone() == ("a, public", known["user"])
    del output["search_path"]
    with PostgreSQL(profile(output).postgresql_conninfo()).open() as connection:
        assert connection.execute("SHOW role").fetchone() == (known["user"],)
        assert connection.info.options == ""  # PgBouncer refuses a login that has any


@pytest.mark.heavy
def test_bigquery_is_asked_in_the_profiles_project_and_location(profile, bigquery, price):
    pytest.importorskip("dbt.adapters.bigquery")
    output = {"type": "bigquery", "project": "shop", "dataset": "sales", "location": "EU"}
    output |= {"method": "oauth-secrets", "token": "hunter2", "execution_project": "payer"}
    output["api_endpoint"] = f"http://127.0.0.1:{bigquery.server_port}"
    assert (
        price(BigQuery(client=profile(output).bigquery_client), "FROM shop.sales.events").amount
        == 6.25
    )
    assert {"projectId": "payer", "location": "EU"}.items() <= bigquery.jobs[0][
        "jobReference"
    ].items()


@pytest.mark.heavy
def test_snowflake_logs_in_with_the_profiles_password(profile, snowflake, price):
    pytest.importorskip("dbt.adapters.snowflake")
    output = {"type": "snowflake", "database": "shop", "schema": "sales", **snowflake.settings}
    engine = Snowflake(connect=profile(output).snowflake_connection, rate=1024)
    assert price(engine, "SELECT id FROM users").amount == 1
    with profile(output | {"insecure_mode": True}).snowflake_connection() as connection:
        assert connection.disable_ocsp_checks
    with pytest.raises(ValueError, match="is not valid; `dbt debug` says why$"):
        profile(output | {"port": "hunter2"}).snowflake_connection()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("shop:\n  password: *hunter2", "not valid YAML, near line 2"),
        ("shop: hunter2", "there is no 'outputs' in the profile 'shop'"),
        ({"type": "duckdb", "path": "md:shop?token=hunter2"}, "has no local file"),
        ({"type": "duckdb", "token": "{{ hunter2 }}"}, "token in dbt's settings uses Jinja"),
        ({"type": "postgres", "password": "hunter2"}, "of the type postgres, not duckdb"),
    ],
    ids=range(5),
)
def test_a_fault_is_named_and_no_value_is_quoted(profile, output, message):
    with pytest.raises(ValueError, match=message) as caught:
        profile(output).duckdb_file()
    assert "hunter2" not in str(caught.value)
