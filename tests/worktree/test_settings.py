"""A worktree follows the settings that the user's own git would follow."""

import functools
import http.server
import os
import re
import subprocess
import threading

import pytest

from kapso_cost import EstimatorPool, WorktreeError, estimate_in_worktree
from kapso_cost.admission import CostPolicy
from kapso_cost.campaign import run_campaign
from support import commit, git, plan, seen, snapshot, write

ROT13 = "tr a-z n-za-m"
FILTER = {"filter.rot.clean": ROT13, "filter.rot.smudge": ROT13}


def raw(context):
    return seen(text=(context.workspace_dir / "src/job.py").read_bytes().decode())


@pytest.fixture
def global_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "global"))
    return tmp_path / "global"


@pytest.fixture(params=["includeIf gitdir", "includeIf onbranch", "config.worktree", "variables"])
def configure(request, tmp_path, global_file, monkeypatch):
    """Each way to set something that a copy of `.git/config` would lose."""

    def apply(repo, settings):
        for number, (key, value) in enumerate(settings.items()):
            if request.param == "variables":
                monkeypatch.setenv("GIT_CONFIG_COUNT", str(number + 1))
                monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
                monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
            elif request.param == "config.worktree":
                git(repo, "config", "extensions.worktreeConfig", "true")
                git(repo, "config", "--worktree", key, value)
            else:
                condition = f"gitdir:{repo}/" if "gitdir" in request.param else "onbranch:main"
                git(repo, "config", "--file", tmp_path / "included", key, value)
                git(repo, "config", "--global", f"includeIf.{condition}.path", "included")

    return apply


def test_a_filter_applies_on_the_way_out_and_in(repo, configure):
    configure(repo, FILTER)
    commit(repo, {".gitattributes": "*.py filter=rot\n", "src/job.py": "plain\n"})
    assert git(repo, "show", "main:src/job.py") == "cynva"
    assert estimate_in_worktree(raw, repo=repo).metadata == {"text": "plain\n"}
    builder, evaluator = "echo secret > new.py", """echo 'KAPSO_EVAL_MANIFEST {"score": 1}'"""
    run_campaign(repo, CostPolicy(), builder=builder, evaluator=evaluator, iterations=1)
    [branch] = set(git(repo, "branch", "--format=%(refname:short)").split()) - {"main", "dear"}
    assert git(repo, "show", f"{branch}:new.py") == "frperg"


class WantsAToken(http.server.BaseHTTPRequestHandler):
    """git's smart protocol, version 2, for those who send the token once."""

    def __init__(self, origin, *args):
        self.origin = origin
        super().__init__(*args)

    def do_GET(self):
        self.answer("advertisement", b"", "--advertise-refs")

    def do_POST(self):
        self.answer("result", self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, kind, request, *options):
        if self.headers.get_all("Authorization") != ["Bearer token"]:
            return self.send_error(403)
        command = ["git", "upload-pack", "--stateless-rpc", *options, self.origin]
        env = {**os.environ, "GIT_PROTOCOL": "version=2"}
        reply = subprocess.run(command, input=request, env=env, capture_output=True, check=True)
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
        self.end_headers()
        self.wfile.write(reply.stdout)


def test_a_partial_clone_fetches_with_the_users_token(repo, tmp_path, configure):
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repo.as_uri(), "copy")
    copy = tmp_path / "copy"
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(WantsAToken, repo)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        git(copy, "config", "remote.origin.url", f"http://127.0.0.1:{server.server_port}/")
        try:
            with pytest.raises(WorktreeError, match="403"):
                estimate_in_worktree(plan, repo=copy, ref="origin/dear")
            configure(copy, {"http.extraHeader": "Authorization: Bearer token"})
            assert estimate_in_worktree(plan, repo=copy, ref="origin/dear").amount == 6
        finally:
            server.shutdown()


def test_a_condition_that_only_our_folder_meets_does_not_apply(repo, scratch, global_file):
    write(global_file.parent, {"crlf": "[core]\nautocrlf = true"})
    git(repo, "config", "--global", f"includeIf.gitdir:{scratch}/.path", "crlf")
    assert estimate_in_worktree(raw, repo=repo).metadata == {"text": "pass\n"}


def test_any_value_arrives_as_it_was_set(repo):
    settings = {'a.b "c\\.d': ' "quoted" \\ ; # \n\té ', "a.empty": ""}
    for key, value in settings.items():
        git(repo, "config", key, value)

    def read(context):
        return seen(listing=git(context.workspace_dir, "config", "-z", "--get-regexp", r"^a\."))

    listing = "".join(f"{key}\n{value}\0" for key, value in settings.items())
    assert estimate_in_worktree(read, repo=repo).metadata == {"listing": listing}


@pytest.mark.parametrize(
    "change",
    [
        {"global": "[core]\nautocrlf = true"},
        {"included": "[core]\nautocrlf = true"},
        {"xdg/git/attributes": "* eol=crlf"},
        {"repo/.git/info/attributes": "* eol=crlf"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_pool_notices_a_change_of_settings(repo, tmp_path, global_file, monkeypatch, change):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    git(repo, "config", "include.path", tmp_path / "included")
    with EstimatorPool(repo) as pool:
        assert pool.estimate(raw).metadata == {"text": "pass\n"}
        write(tmp_path, change)
        assert pool.estimate(raw).metadata == {"text": "pass\r\n"}
        write(tmp_path, dict.fromkeys(change))
        assert pool.estimate(raw).metadata == {"text": "pass\n"}


def git_version():
    return tuple(map(int, re.findall(r"\d+", git(".", "version"))[:2]))


@pytest.mark.skipif(git_version() < (2, 54), reason="needs git 2.54")
@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_hook_defined_in_config_never_runs(repo, tmp_path, global_file, scope):
    def commits(context):
        commit(context.workspace_dir, {"new": ""})
        return seen()

    git(repo, "config", scope, "hook.spy.command", f"touch {tmp_path}/ran; true")
    for event in ("post-index-change", "reference-transaction", "post-commit", "post-checkout"):
        git(repo, "config", scope, "--add", "hook.spy.event", event)
    before = snapshot(repo)
    estimate_in_worktree(commits, repo=repo)
    estimate_in_worktree(commits, repo=repo, uncommitted=True)
    assert snapshot(repo) == before
    run_campaign(repo, CostPolicy(), builder="touch new", evaluator="true", iterations=1)
    assert not (tmp_path / "ran").exists()
    git(repo, "tag", "by-the-user")
    assert (tmp_path / "ran").exists()
