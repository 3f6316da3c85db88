"""However the evaluator's Python leads to the user's checkout, the candidate's code runs."""

import subprocess
import sys

import pytest

from campaigns import run
from support import branch, commit, write

HOOK = """
    import importlib.util, sys
    class Finder:
        def find_spec(name, path=None, target=None):
            if name == "shop":
                return importlib.util.spec_from_file_location(name, "{}/shop/__init__.py")
    sys.meta_path.insert(0, Finder)
"""


@pytest.mark.parametrize("way", ["PYTHONPATH", "a path file", "an import hook", "a script"])
def test_the_candidates_code_runs(repo, way):
    commit(repo, {".gitignore": ".venv", "src/shop/__init__.py": "", "src/shop/rate.py": "x = 1"})
    branch(
        repo, "edits", {"src/shop/rate.py": "from shop.new import x", "src/shop/new.py": "x = 2"}
    )
    branch(repo, "deletes", {"src/shop/rate.py": None, "src/shop/__init__.py": None})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    [site] = repo.glob(".venv/lib/*/site-packages")
    write(site, {"installed.py": ""})
    write(repo, {"src/score.py": "import installed, shop.rate; print(shop.rate.x)"})
    python, code = repo / ".venv/bin/python -B", f'-c "{(repo / "src/score.py").read_text()}"'
    evaluator = f"{python} {repo}/src/score.py" if way == "a script" else f"{python} {code}"
    with pytest.MonkeyPatch.context() as patch:
        if way == "PYTHONPATH":
            patch.setenv("PYTHONPATH", str(repo / "src"))
        elif way == "a path file":
            write(site, {"shop.pth": str(repo / "src")})
        elif way == "an import hook":
            write(site, {"shop.pth": "import hook", "hook.py": HOOK.format(repo / "src")})
        edits, deletes = run(repo, ["edits", "deletes"], evaluator=evaluator).nodes
    assert edits.evaluation_output == "2"
    assert "No module named 'shop'" in deletes.feedback


def test_the_users_own_startup_code_and_uncommitted_helpers_still_run(repo, tmp_path, monkeypatch):
    commit(repo, {"bin/tool": "#!/bin/sh\necho old"})
    (repo / "bin/tool").chmod(0o755)
    commit(repo, {})
    branch(repo, "new", {"bin/tool": "#!/bin/sh\necho new"})
    write(tmp_path / "site", {"sitecustomize.py": "print('theirs')"})
    write(repo, {"helper.py": "print('helper')"})
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/site:{repo}")
    monkeypatch.setenv("PATH", str(repo / "bin"), prepend=":")
    [node] = run(repo, ["new"], evaluator=f"tool; {sys.executable} -c 'import helper'").nodes
    assert node.evaluation_output.split() == ["new", "theirs", "helper"]
