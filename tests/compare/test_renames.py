import json
import shutil

import pytest

from kapso_cost import CostEstimate, WorktreeError
from kapso_cost.compare import Change, compare_refs
from kapso_cost.compare.items import renamed_items
from kapso_cost.compare.records import record
from support import branch, commit, git, init, snapshot, write


def query(cost, table="orders"):
    """A file whose first line is its cost, and which is mostly alike for one table."""
    return f"{cost}\n" + "".join(f"SELECT {n} FROM {table};\n" for n in range(9))


def by_file(context):
    files = {
        str(p.relative_to(context.workspace_dir)): p for p in context.workspace_dir.rglob("*.sql")
    }
    items = {name: json.loads(path.read_text().split()[0]) for name, path in files.items()}
    return CostEstimate(sum(items.values()), "usd", "Files", {"breakdown": items})


def by_model(context):
    items = by_file(context).metadata["breakdown"]
    paths = {path.rpartition("/")[2].removesuffix(".sql"): path for path in items}
    metadata = {"breakdown": {name: items[path] for name, path in paths.items()}, "paths": paths}
    return CostEstimate(sum(items.values()), "usd", "Models", metadata)


@pytest.fixture
def repo(tmp_path):
    return init(tmp_path / "repo", {"sql/old.sql": query(10), "sql/other.sql": query(1, "x")})


@pytest.mark.parametrize(
    ("estimator", "old", "new"), [(by_file, "sql/old.sql", "é/a\tb.sql"), (by_model, "old", "a\tb")]
)
def test_a_renamed_item_is_compared_with_its_old_self(repo, estimator, old, new):
    branch(repo, "topic", {"sql/old.sql": None, "é/a\tb.sql": query(68)})
    result = compare_refs(estimator, repo=repo, base="main", ref="topic", max_item_increase="50%")
    assert (result.verdict, result.changes) == ("refused", {new: Change(68, 10, old)})
    assert record(result)["items"] == [
        {"name": new, "amount": 68, "base_amount": 10, "change": 58, "renamed_from": old}
    ]
    assert "1 item changed, 1 unchanged" in result.markdown
    assert f"| `{old}` | 10 usd | 68 usd | +58 usd (+580.0%) | over 50% |" in result.markdown


def test_a_pure_rename_passes_every_limit_even_before_git_knows_of_it(repo):
    write(repo, {"sql/old.sql": None, "sql/new.sql": query(10)})
    before = snapshot(repo)
    result = compare_refs(by_file, repo=repo, base="HEAD", uncommitted=True, max_item_increase=0)
    assert result.changes == {"sql/new.sql": Change(10, 10, "sql/old.sql")}
    assert (result.verdict, snapshot(repo)) == ("passed", before)


def test_an_unrelated_file_is_new(repo):
    branch(repo, "topic", {"sql/old.sql": None, "sql/new.sql": "10\nTABLE customers;"})
    result = compare_refs(by_file, repo=repo, base="main", ref="topic")
    assert result.changes == {"sql/new.sql": Change(10, None), "sql/old.sql": Change(None, 10)}


def test_the_users_limit_on_renames_hides_none(repo):
    git(repo, "config", "diff.renameLimit", "1")
    moved = {"a.sql": query(11), "b.sql": query(2, "x")}
    branch(repo, "topic", {"sql/old.sql": None, "sql/other.sql": None, **moved})
    result = compare_refs(by_file, repo=repo, base="main", ref="topic")
    assert result.items == {
        "a.sql": Change(11, 10, "sql/old.sql"),
        "b.sql": Change(2, 1, "sql/other.sql"),
    }


def constant_items(context):
    """Needs no file's content."""
    return CostEstimate(1, "usd", "Files", {"breakdown": {f"{context.git_ref}.sql": 1}})


def test_a_partial_clone_fetches_what_git_compares_or_has_no_verdict(repo, tmp_path):
    branch(repo, "topic", {"sql/old.sql": None, "sql/new.sql": query(68)})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repo.as_uri(), "copy")
    refs = {"repo": tmp_path / "copy", "base": "main", "ref": "origin/topic"}
    before = snapshot(tmp_path / "copy")
    assert compare_refs(by_file, **refs).changes == {"sql/new.sql": Change(68, 10, "sql/old.sql")}
    assert snapshot(tmp_path / "copy") == before

    shutil.rmtree(repo)
    result = compare_refs(constant_items, paths=["sql/other.sql"], **refs)
    assert (result.verdict, type(result.error)) == ("unchecked", WorktreeError)
    assert "cannot tell which files were renamed" in str(result.error)


@pytest.mark.parametrize(
    ("before", "after", "renames"),
    [
        ("a", "b", {"b": "a"}),
        ("a", "a", {}),
        ("ak", "bk", {"b": "a"}),
        ("ab", "c", {}),
        ("a", "bc", {}),
        ("ab", "cd", {}),
    ],
)
def test_items_that_share_a_file_are_paired_only_where_there_is_no_doubt(before, after, renames):
    def estimate(names, path):
        metadata = {"breakdown": dict.fromkeys(names, 1), "paths": dict.fromkeys(names, path)}
        return CostEstimate(1, "usd", "Tests", metadata)

    ours, base = estimate(after, "./new.yml"), estimate(before, "old.yml")
    assert renamed_items(ours, base, lambda: {"new.yml": "old.yml"}) == renames


@pytest.mark.parametrize("uncommitted", [False, True])
@pytest.mark.parametrize(("new", "cost"), [("lib/new.sql", 50), ("moved/old.sql", 5)])
def test_renames_are_found_in_a_submodule_too(repo, tmp_path, uncommitted, new, cost):
    library = init(tmp_path / "library", {"old.sql": query(5, "lib")})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(repo, {})
    git(repo, "switch", "--create", "topic")
    if new.startswith("moved"):
        git(repo, "mv", "lib", "moved")
    else:
        change = write if uncommitted else commit
        change(repo / "lib", {"old.sql": None, "new.sql": query(cost, "lib")})
    if not uncommitted:
        commit(repo, {})
    result = compare_refs(by_file, repo=repo, base="main", uncommitted=uncommitted)
    assert result.changes == {new: Change(cost, 5, "lib/old.sql")}
