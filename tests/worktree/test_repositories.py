"""Repositories as people have them."""

import http.server
import re
import shutil
import threading

import pytest

from kapso_cost import (
    EstimatorPool,
    EstimatorRaisedError,
    MissingContentWarning,
    UnknownRefError,
    WorktreeError,
    estimate_in_worktree,
)
from support import branch, commit, files, git, init, plan, seen, snapshot, write

DEAR = {"plan.json": '{"amount": 6}', "src/job.py": "pass\n"}
LOCAL = ("-c", "protocol.file.allow=always")


def clone(repo, *options):
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo.parent, "clone", *options, repo.as_uri(), 'a "clone" é')
    return repo.parent / 'a "clone" é'


def status(context):
    return seen(status=git(context.workspace_dir, "status", "--porcelain"))


@pytest.mark.parametrize(
    "options",
    [
        ["--bare"],
        ["--depth=1", "--branch=dear"],
        ["--bare", "--filter=blob:none"],
        ["--bare", "--filter=tree:0"],
        ["--sparse", "--branch=dear"],
        ["--branch=dear", "-c", "core.splitIndex=true", "-c", "feature.manyFiles=true"],
    ],
    ids=" ".join,
)
def test_every_kind_of_clone_gives_the_whole_tree(repo, options):
    copy = clone(repo, *options)
    before = snapshot(copy)
    assert estimate_in_worktree(files, repo=copy, ref="dear").metadata == DEAR
    assert estimate_in_worktree(status, repo=copy, ref="dear").metadata == {"status": ""}
    with pytest.raises(UnknownRefError):
        estimate_in_worktree(plan, repo=copy, ref=commit(repo, {"only": "upstream"}))
    assert snapshot(copy) == before


def test_sha256_repositories_work(tmp_path):
    repo = init(tmp_path / "repo", DEAR, "--object-format=sha256")
    assert estimate_in_worktree(status, repo=repo).metadata == {"status": ""}


def test_head_in_a_linked_worktree_is_its_own(repo, tmp_path):
    git(repo, "worktree", "add", tmp_path / "linked", "dear")
    assert estimate_in_worktree(plan, repo=tmp_path / "linked").amount == 6


def test_git_fails_rather_than_prompts(repo, tmp_path):
    class AsksForPassword(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    copy = clone(repo, "--bare", "--filter=blob:none")
    write(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked"})
    (tmp_path / "ask").chmod(0o755)
    git(copy, "config", "core.askPass", tmp_path / "ask")
    with http.server.HTTPServer(("127.0.0.1", 0), AsksForPassword) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        git(copy, "config", "remote.origin.url", f"http://127.0.0.1:{server.server_port}/")
        try:
            with pytest.raises(WorktreeError, match="terminal prompts disabled"):
                estimate_in_worktree(plan, repo=copy)
        finally:
            server.shutdown()
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize("reused", [False, True])
def test_a_tree_that_leads_out_of_its_folder_is_refused(repo, reused):
    inner = git(repo, "rev-parse", "main^{tree}")
    tree = git(repo, "mktree", stdin=f"040000 tree {inner}\t..\n".encode())
    with EstimatorPool(repo) as pool:
        if reused:
            pool.estimate(plan)
        with pytest.raises(WorktreeError, match=r"path '\.\./plan"):
            pool.estimate(plan, ref=git(repo, "commit-tree", tree, "-m", "Out"))


@pytest.fixture
def with_submodules(repo, tmp_path):
    inner = init(tmp_path / "inner", {"deep.txt": "deep"})
    library = init(tmp_path / "library", {"rate.txt": "1"})
    git(library, *LOCAL, "submodule", "add", inner, "inner")
    commit(library, {})
    git(repo, *LOCAL, "submodule", "add", "--name", "named", library, "vendor/lib")
    git(repo, *LOCAL, "submodule", "update", "--init", "--recursive")
    commit(repo, {})
    commit(repo / "vendor/lib", {"rate.txt": "2"})
    commit(repo, {})
    shutil.rmtree(inner)
    shutil.rmtree(library)
    return repo


def test_submodules_come_from_this_machine_at_each_refs_commit(with_submodules):
    def spoil(context):
        write(context.workspace_dir, {"vendor/lib/inner/deep.txt": "spoilt", "vendor/lib/new": ""})
        return seen()

    before = snapshot(with_submodules)
    with EstimatorPool(with_submodules) as pool:
        for ref, rate in ("HEAD~1", "1"), ("HEAD", "2"), ("HEAD", "2"):
            found = pool.estimate(files, ref=ref).metadata
            assert found["vendor/lib/rate.txt"] == rate
            assert found["vendor/lib/inner/deep.txt"] == "deep"
            assert "vendor/lib/new" not in found
            pool.estimate(spoil, ref=ref)
        assert pool.estimate(files, ref="dear").metadata == DEAR
        found = pool.estimate(files, paths=["vendor/lib/rate.txt"]).metadata
        assert found["vendor/lib/rate.txt"] == "2"
    assert snapshot(with_submodules) == before


def test_a_missing_submodule_is_named_on_every_call(with_submodules):
    with EstimatorPool(clone(with_submodules)) as pool:
        for _ in range(2):
            with pytest.warns(MissingContentWarning, match="submodule 'vendor/lib'"):
                pool.estimate(plan)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["plan.json"], {"plan.json"}),
        (["./src/"], {"src/job.py", "src/a.sql"}),
        (["**/*.sql", "absent"], {"src/a.sql", ":odd.sql"}),
        ([":odd.sql"], {":odd.sql"}),
        (["*.sql"], {":odd.sql"}),
    ],
)
def test_paths_check_out_only_what_they_name(repo, paths, expected):
    commit(repo, {"src/a.sql": "", ":odd.sql": ""})
    assert set(estimate_in_worktree(files, repo=repo, paths=paths).metadata) == expected


def test_paths_keep_the_conversions_of_a_whole_checkout(repo):
    branch(repo, "crlf", {".gitattributes": "*.py eol=crlf\n"})

    def raw(context):
        return seen(text=(context.workspace_dir / "src/job.py").read_bytes().decode())

    result = estimate_in_worktree(raw, repo=repo, ref="crlf", paths=["src/job.py"])
    assert result.metadata == {"text": "pass\r\n"}


def test_a_file_missed_because_of_paths_is_explained(repo):
    with pytest.raises(EstimatorRaisedError, match="plan.json exists at 'dear', but is outside"):
        estimate_in_worktree(plan, repo=repo, ref="dear", paths=["src"])


@pytest.mark.parametrize(
    ("glob", "expected"),
    [("**/*.json", {"plan.json"}), ("src/**/*.py", {"src/job.py"}), ("s*", {"src/job.py"})],
)
def test_a_glob_reads_as_it_does_in_python(repo, glob, expected):
    assert set(estimate_in_worktree(files, repo=repo, paths=[glob]).metadata) == expected


@pytest.mark.parametrize("paths", [["scr"], []])
def test_paths_that_match_nothing_get_a_warning(repo, paths):
    with pytest.warns(MissingContentWarning, match=re.escape(f"matches the paths {paths}")):
        assert estimate_in_worktree(files, repo=repo, paths=paths).metadata == {}
