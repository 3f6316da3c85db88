"""The workflow of `init --github` logs in as the profile does, or `init` says what is missing."""

from types import SimpleNamespace

import pytest
import yaml

from support import write

TEMP = "${{ runner.temp }}"


@pytest.fixture
def init(cli, repo, monkeypatch):
    pytest.importorskip("jinja2")
    monkeypatch.chdir(repo)
    for name in ("DBT_PROFILES_DIR", "DBT_PROFILE", "DBT_TARGET"):
        monkeypatch.delenv(name, raising=False)

    def run(target="dev", **outputs):
        profiles = {"shop": {"target": target, "outputs": outputs}}
        write(repo, {"dbt_project.yml": "profile: shop", "profiles.yml": profiles})
        said = cli("init", "--github").out
        text = (repo / ".github/workflows/cost.yml").read_text()
        steps = {
            s.get("name", s.get("run")): s for s in yaml.safe_load(text)["jobs"]["cost"]["steps"]
        }
        written = {
            name.removeprefix("Write "): step["env"]["CONTENT"]
            for name, step in steps.items()
            if str(name).startswith("Write ")
        }
        env = steps["Price the pull request"].get("env", {})
        return SimpleNamespace(said=said, text=text, steps=steps, env=env, written=written)

    return run


def secret(name):
    return f"${{{{ secrets.{name} }}}}"


def test_bigquerys_oauth_gets_a_key_as_the_default_login(init):
    result = init(dev={"type": "bigquery", "method": "oauth"})
    assert result.env == {"GOOGLE_APPLICATION_CREDENTIALS": f"{TEMP}/key.json"}
    assert result.written == {"key.json": secret("GCP_KEY_JSON")}
    assert "GCP_KEY_JSON holds the whole of a service account's key" in result.said


FILES = pytest.mark.parametrize(
    ("adapter", "field", "name"),
    [
        ("bigquery", "keyfile", "GCP_KEY_JSON"),
        ("snowflake", "private_key_path", "SNOWFLAKE_PRIVATE_KEY_PEM"),
        ("postgres", "sslkey", "PG_SSLKEY_PEM"),
    ],
)


@FILES
@pytest.mark.parametrize("path", ["{{ env_var('KEY') }}", '{{env_var("KEY", "k") | as_text}}'])
def test_a_file_that_a_variable_names_is_written_from_a_secret(init, adapter, field, name, path):
    result = init(dev={"type": adapter, field: path})
    assert (result.env, result.written) == ({"KEY": f"{TEMP}/{field}"}, {field: secret(name)})
    assert f"secrets there too: {name}.\n" in result.said
    assert "GitHub lacks" not in result.said


@FILES
@pytest.mark.parametrize("path", ["/home/me/hunter2", "{{ env_var('KEYS') }}/hunter2"])
def test_for_any_other_path_init_prints_the_line_that_would_work(init, adapter, field, name, path):
    result = init(dev={"type": adapter, field: path})
    [variable] = result.env
    assert f"""write {field}: "{{{{ env_var('{variable}', """ in result.said
    assert result.written == {field: secret(name)}
    assert "hunter2" not in result.said + result.text


@pytest.mark.parametrize("root", ["system", "ca.pem"])
def test_a_root_certificate_that_github_has_needs_no_secret(init, repo, root):
    write(repo, {"ca.pem": ""})
    assert init(dev={"type": "postgres", "sslrootcert": root}).written == {}


@pytest.mark.parametrize(
    ("target", "variable"),
    [
        ("{{ env_var('STAGE') }}", "STAGE"),
        ("{{ env_var('STAGE', 'dev') | as_text }}", "STAGE"),
        ("dev", "DBT_TARGET"),
    ],
)
def test_a_target_that_a_variable_chooses_is_named_in_the_workflow(
    init, monkeypatch, target, variable
):
    monkeypatch.setenv(variable, "ci")
    ci = {"type": "snowflake", "password": "{{ env_var('PW') }}"}
    result = init(target, dev={"type": "bigquery", "method": "oauth"}, ci=ci)
    assert result.env == {"PW": secret("PW"), "DBT_TARGET": "ci"}
    assert f"depends on {variable}, so the workflow sets DBT_TARGET to 'ci'" in result.said


def test_every_variable_is_set_or_named(init, repo):
    write(repo, {"packages.yml": {"packages": [{"git": "{{ env_var('URL') }}"}]}})
    key = {"id": """"{{ env_var('ID') }}" """, "by": "{{ env_var('USER') }}{{ env_var('A', '') }}"}
    result = init(dev={"type": "bigquery", "method": "service-account-json", "keyfile_json": key})
    assert result.env == result.steps["dbt deps"]["env"] == {n: secret(n) for n in ("ID", "URL")}
    assert "keep their defaults unless the workflow sets them: A.\n" in result.said


def test_so_is_one_that_a_source_or_a_model_reads(init, repo):
    sources = "# {{ env_var('OLD') }}\nsources: [{schema: \"{{ env_var(var='RAW') }}\"}]"
    model = "{# env_var('GONE') #} select {{ env_var('N') }}"
    write(repo, {"models/a/s.yml": sources, "models/m.sql": model, "notes/n.sql": "env_var('X')"})
    assert init(dev={"type": "duckdb"}).env == {name: secret(name) for name in ("N", "RAW")}


@pytest.mark.parametrize(
    ("output", "missing"),
    [
        ({"type": "snowflake", "authenticator": "ExternalBrowser"}, "a person at a browser"),
        ({"type": "trino", "method": "oauth"}, "a person at a browser"),
        ({"type": "postgres", "host": "localhost", "pass": "x"}, "host is this machine"),
        ({"type": "postgres", "host": "db", "password": ""}, "has no password"),
        ({"type": "postgres", "user": "{{ env_var('USER') }}"}, "USER, which is GitHub's"),
        ({"type": "postgres", "pass": "{{ env_var('GITHUB_PW') }}"}, "GITHUB_PW, which is"),
    ],
)
def test_what_no_secret_can_supply_is_said(init, output, missing):
    assert missing in init(dev=output).said
