import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from campaigns import store_four
from manual import follow
from support import COMMAND, ROOT, commit, git, init

pytestmark = pytest.mark.heavy
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def project(tmp_path):
    files = {"platform_plan.json": {"estimated_credits": 2}, "query.sql": "SELECT 1;\n"}
    return init(tmp_path / "project", files)


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", "amount=0.5"),
        ("docs/estimates.md", "0.01"),
        ("docs/try.md", '"amount": 1.0'),
        ("docs/pool.md", "'gone' names no commit"),
        ("docs/policy.md", "1.5 0.9"),
        ("docs/campaigns.md", "7.5 main [0.92, 0.92, 0.92, 0.92, 0.92, None]"),
        ("docs/ready-made.md", "0 failures, 0 warnings"),
    ],
)
def test_a_page_works_as_written(project, page, expected):
    assert expected in "".join(follow(page, project))


def test_the_page_on_inspecting_works_as_written(tmp_path):
    assert "score is unknown" in "".join(follow("docs/inspecting.md", store_four(tmp_path)))


def test_the_ci_page_works_from_an_empty_folder_and_its_job_on_a_shallow_clone(tmp_path):
    (project := tmp_path / "project").mkdir()
    checked, tested, compared = follow("docs/ci.md", project)
    assert ("0 failures" in checked, "2 passed" in tested, "+5.0%" in compared) == (True,) * 3

    commit(project, {"plan.json": {"amount": 9}, "costs.py": "raise SystemExit"})
    git(project, "switch", "--create", "merge", "main")
    git(project, "merge", "--no-ff", "--no-edit", "dearer")
    job = yaml.safe_load((project / ".github/workflows/cost.yml").read_text())["jobs"]["cost"]
    depth = job["steps"][0]["with"]["fetch-depth"]
    git(tmp_path, "clone", f"--depth={depth}", project.as_uri(), "runner")
    script = "\n".join(s["run"] for s in job["steps"] if "pip" not in s.get("run", "pip"))
    env = {
        **os.environ,
        "PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_SHA": git(project, "rev-parse", "HEAD"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path / "runner", env=env
    )
    assert (done.returncode, "+350.0%" in (tmp_path / "summary").read_text()) == (1, True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_job_passes_actionlint():
    workflow = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    assert subprocess.run(["actionlint", "-"], input=workflow, text=True).returncode == 0


def test_the_readmes_command_prices_this_repository():
    args = re.search(r"\.venv/bin/kapso-cost (try .*)", PAGES[0].read_text())[1].split()
    assert "Lines of Python" in subprocess.check_output([COMMAND, *args], cwd=ROOT, text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [text.lower().replace("`", "").replace(" ", "-") for text in headings]
