"""The shell steps of the workflow that `init --github` writes, run as GitHub would run them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from kapso_cost import ConfigError
from kapso_cost.cli.scaffold.kinds import KINDS
from kapso_cost.runner import landlock
from support import COMMAND, branch, commit, git, init, write

pytestmark = pytest.mark.heavy
WORKFLOW = ".github/workflows/cost.yml"
DBT = {
    ".gitignore": "profiles.yml",
    "dbt_project.yml": "profile: shop",
    "profiles.yml": """shop: {outputs: {default: {type: postgres, pass: "{{ env_var('PW') }}"}}}""",
}
# In place of Dbt, it needs what Dbt needs.
COSTS = """
    import contextlib, json, os, pathlib, subprocess
    from kapso_cost import CostEstimate

    def estimate(context):
        subprocess.run(["git", "rev-parse", "origin/main"], cwd=context.workspace_dir, check=True)
        assert pathlib.Path(os.environ["DBT_PROFILES_DIR"], "profiles.yml").read_text() == "a: b\\n"
        assert os.environ["PW"] == "hunter2"
        pathlib.Path(os.environ["XDG_CACHE_HOME"], "entry").touch()
        with contextlib.suppress(PermissionError), open(__file__, "a"):
            raise AssertionError("it is not confined")
        files = context.workspace_dir.rglob("items.json")
        items = {k: v for file in files for k, v in json.loads(file.read_text()).items()}
        return CostEstimate(sum(items.values()), "usd", "Items", {"breakdown": items})
"""
GH = """\
    #!/bin/bash -e
    # The comments of pull request 7 are in the file $COMMENTS.
    change() { jq --rawfile body "$1" "$2" "$COMMENTS" > changed && mv changed "$COMMENTS"; }
    [[ $GH_TOKEN == writes || $* != *--method* ]]
    case "$*" in
      "api --paginate repos/o/r/issues/7/comments --jq "*) jq -r "$5" "$COMMENTS" ;;
      "api --silent --method POST repos/o/r/issues/7/comments --field body=@"*)
        change "${7#*@}" '. + [{id: length, user: {login: "github-actions[bot]"}, body: $body}]' ;;
      "api --silent --method PATCH repos/o/r/issues/comments/"*" --field body=@"*)
        change "${7#*@}" ".[${5##*/}].body = \\$body" ;;
      "api --silent --method DELETE repos/o/r/issues/7/labels/cost-approved")
        echo unlabel >> "$RUNNER_TEMP/calls" ;;
      *) exit 1 ;;
    esac
"""
SECRETS = {"DBT_PROFILES_YML": "a: b", "PW": "hunter2"}
OTHERS = [
    {"id": 0, "user": {"login": "someone"}, "body": "> <!-- kapso-cost -->\n"},
    {"id": 1, "user": {"login": "github-actions[bot]"}, "body": "Another workflow's"},
]


class GitHub:
    def __init__(self, origin, folder):
        self.origin, self.folder = origin, folder
        recorder = '#!/bin/sh\necho "${0##*/} $*" >> "$RUNNER_TEMP/calls"'
        write(folder, {"bin/gh": GH, "bin/pip": recorder, "bin/dbt": recorder, "comments": OTHERS})
        for program in (folder / "bin").iterdir():
            program.chmod(0o755)

    @property
    def comments(self):
        return json.loads((self.folder / "comments").read_text())

    def read(self, name):
        return (self.folder / "temp" / name).read_text()

    def run(
        self, topic, token="writes", source="Actions", secrets=SECRETS, event="opened", label=False
    ):
        """Whether the job passes, on a pull request from `topic` to main."""
        git(self.origin, "switch", "--detach", "main")
        git(self.origin, "merge", "--no-ff", "--no-edit", topic)
        merge = git(self.origin, "rev-parse", "HEAD")
        workflow = yaml.safe_load((self.origin / WORKFLOW).read_text())
        steps = workflow["jobs"]["cost"]["steps"]
        checkout = next(step["with"] for step in steps if "checkout" in step.get("uses", ""))
        clone, temp = self.folder / "clone", self.folder / "temp"
        for each in (clone, temp):
            shutil.rmtree(each, ignore_errors=True)
            each.mkdir()
        git(clone, "init")
        git(clone, "remote", "add", "origin", self.origin.as_uri())
        git(clone, "fetch", f"--depth={checkout['fetch-depth']}", "origin", "HEAD")
        git(clone, "checkout", merge)
        if checkout.get("submodules"):
            git(clone, "submodule", "update", "--init", "--recursive", "--depth=1")
        git(self.origin, "switch", "main")
        values = {
            "github.token": token,
            "github.event.pull_request.number": "7",
            "github.event.pull_request.head.sha": git(self.origin, "rev-parse", topic),
            "github.event.action": event.partition(" ")[0],
            "github.event.label.name": event.partition(" ")[2],
            "contains(github.event.pull_request.labels.*.name, env.LABEL)": str(label).lower(),
            "runner.temp": str(temp),
            "github.secret_source": source,
            **{f"secrets.{name}": secrets.get(name, "") for name in SECRETS},
            "vars.KAPSO_COST_URL": "git+file:///kapso-cost",
        }
        env = os.environ | {
            "PATH": f"{self.folder / 'bin'}:{Path(COMMAND).parent}:{os.environ['PATH']}",
            "COMMENTS": str(self.folder / "comments"),
            "GITHUB_ENV": str(temp / "env"),
            "GITHUB_PATH": str(temp / "path"),
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_SHA": merge,
            "GITHUB_STEP_SUMMARY": str(temp / "summary"),
            "RUNNER_TEMP": str(temp),
        }
        passed = True
        for step in steps:
            is_due = {
                None: passed,
                "${{ !cancelled() }}": True,
                "hashFiles('costs.py')": passed and (clone / "costs.py").exists(),
            }
            if "run" in step and is_due[step.get("if")]:
                own = {
                    name: re.sub(r"\$\{\{ (.+?) }}", lambda match: values[match[1]], text)
                    for name, text in (workflow["env"] | step.get("env", {})).items()
                }
                shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
                passed &= subprocess.run(shell, cwd=clone, env=env | own).returncode == 0
                env |= dict(line.split("=") for line in self.read("env").splitlines())
        return passed


@pytest.fixture
def github(cli, tmp_path, monkeypatch):
    """The branch `set-up` has what init wrote."""
    if not shutil.which("jq"):
        pytest.skip("jq is not installed")
    try:
        landlock.require_support()
    except ConfigError as error:
        pytest.skip(str(error))
    origin = init(tmp_path / "origin", DBT | {"items.json": {"big": 99, "small": 1}})
    monkeypatch.chdir(origin)
    monkeypatch.delenv("DBT_PROFILES_DIR", raising=False)
    write(origin, {"costs.py": COSTS})
    assert "secrets there too: PW, DBT_PROFILES_YML." in cli("init", "--github").out
    branch(origin, "set-up", {})
    return GitHub(origin, tmp_path / "github")


def test_one_comment_follows_a_pull_request_that_cannot_lift_its_own_limits(github):
    git(github.origin, "merge", "set-up")
    lax = {"costs.py": "raise SystemExit", "kapso-cost.toml": ""}
    branch(github.origin, "dearer", lax | {"items.json": {"big": 99, "small": 7}})
    assert not github.run("dearer")
    [*others, ours] = github.comments
    assert ours["body"].startswith("**Over the cost limit.** `small`, at +6 usd (+600.0%), is over")
    installing = "pip install kapso-cost[dbt,postgresql] @ git+file:///kapso-cost dbt-postgres"
    assert re.fullmatch(
        rf"{re.escape(installing)} dbt-core~=1.1\d.0\ndbt deps\n", github.read("calls")
    )

    branch(github.origin, "mended", {"items.json": {"big": 98}})
    assert github.run("mended", source="Dependabot")  # with secrets of its own
    [*others, ours] = github.comments
    assert (others, ours["body"].split("**")[1]) == (OTHERS, "Within the cost limits.")


def test_beside_dbt_2_only_kapso_cost_joins_the_path(github, cli, monkeypatch):
    git(github.origin, "merge", "set-up")
    (github.origin / WORKFLOW).unlink()
    monkeypatch.setattr("kapso_cost.cli.scaffold.kinds.dbt_release", lambda: "2.0")
    cli("init", "--github")
    commit(github.origin, {})
    branch(github.origin, "topic", {})
    venv = f'mkdir -p "$3/bin"; cp {github.folder}/bin/* "$3/bin"; ln -s {COMMAND} "$3/bin"'
    write(github.folder, {"bin/python": f"#!/bin/sh\n{venv}"})
    (github.folder / "bin/python").chmod(0o755)
    assert github.run("topic")
    assert github.read("calls").endswith("dbt-core~=1.12.0\ndbt deps --no-version-check\n")
    [program] = Path(github.read("path").strip()).iterdir()
    assert program.resolve() == Path(COMMAND).resolve()


def test_a_label_approves_one_commit(github):
    def verdict(event, **given):
        passed = github.run("dearer", event=event, label=True, **given)
        return passed, github.read("summary").split("**")[1]

    git(github.origin, "merge", "set-up")
    branch(github.origin, "dearer", {"items.json": {"big": 200}})
    approved = (True, "Over the cost limit, and approved.")
    assert verdict("labeled cost-approved") == verdict("labeled other") == approved
    git(github.origin, "switch", "dearer")
    commit(github.origin, {"items.json": {"big": 900}})
    # The push's own run was cancelled by this one, so the label is still there.
    assert verdict("labeled other") == (False, "Over the cost limit.")
    assert "unlabel" in github.read("calls")
    assert "add the label `cost-approved`" in github.comments[-1]["body"]
    assert len(github.comments) == len(OTHERS) + 1


def test_a_submodule_is_priced_at_both_refs(github, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    origin, library = github.origin, init(tmp_path / "library", {"items.json": {"shared": 1}})
    git(origin, "merge", "set-up")
    git(origin, "submodule", "add", library.as_uri(), "lib")
    (origin / WORKFLOW).unlink()
    cli("init", "--github")
    commit(origin, {})
    commit(library, {"items.json": {"shared": 3}})
    git(origin, "submodule", "update", "--remote")
    branch(origin, "bump", {})
    assert not github.run("bump")
    assert "`shared`, at +2 usd (+200.0%), is over" in github.read("summary")


def test_with_a_read_only_token_the_summary_has_the_comment(github):
    assert github.run("set-up", token="reads", secrets={})
    assert "checked once it is merged" in github.read("summary")
    assert github.comments == OTHERS
    assert "dbt deps" not in github.read("calls")  # the project may come with this pull request


@pytest.mark.parametrize(
    ("source", "why"),
    [("Dependabot", "gives Dependabot only"), ("None", "from a fork"), ("Actions", "incomplete")],
)
def test_without_secrets_the_check_says_that_nothing_was_priced_and_why(github, source, why):
    git(github.origin, "merge", "set-up")
    branch(github.origin, "bump", {})
    assert not github.run("bump", token="reads", source=source, secrets={})
    summary = github.read("summary")
    assert summary.startswith("**This pull request was not priced.**")
    assert why in summary
    assert "Missing: `PW`, `DBT_PROFILES_YML`.\n" in summary


def test_a_failure_before_any_price_is_said_in_the_comment(github):
    git(github.origin, "merge", "set-up")
    commit(github.origin, {"kapso-cost.toml": "["})
    branch(github.origin, "topic", {})
    assert not github.run("topic")
    assert github.comments[-1]["body"].startswith("**The cost could not be checked.**")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_each_kinds_workflow_passes_actionlint(cli, tmp_path, monkeypatch):
    for kind in KINDS:
        monkeypatch.chdir(
            init(tmp_path / kind, DBT | {".gitmodules": ""} if kind == "dbt" else DBT)
        )
        git(".", "branch", "--move", "${{'x\"")
        monkeypatch.setenv("DBT_TARGET", "default")
        assert cli("init", kind, "--github").code == 0
    files = [tmp_path / kind / WORKFLOW for kind in KINDS]
    assert subprocess.run(["actionlint", *files]).returncode == 0
