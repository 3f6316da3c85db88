import re
import subprocess

import pytest

from campaigns import store_four
from manual import follow
from support import COMMAND, ROOT, init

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
        ("docs/init.md", "2 credits"),
        ("docs/init.md", "0 failures"),
        ("docs/pull-requests.md", "| `query.sql` | 10 bytes | 13 bytes | +3 bytes (+30.0%) |"),
        ("docs/pool.md", "'gone' names no commit"),
        ("docs/policy.md", "1.5 0.9"),
        ("docs/campaigns.md", "7.5 main [0.92, 0.92, 0.92, 0.92, 0.92, None]"),
        ("docs/budgets.md", "passing cap_per_candidate, which is 3"),
        ("docs/ready-made.md", "0 failures, 0 warnings"),
    ],
)
def test_a_page_works_as_written(project, page, expected):
    assert expected in "".join(follow(page, project))


def test_the_page_on_inspecting_works_as_written(tmp_path):
    assert "score is unknown" in "".join(follow("docs/inspecting.md", store_four(tmp_path)))


def test_the_page_on_contract_tests_works_from_an_empty_folder(tmp_path):
    checked, tested = follow("docs/ci.md", tmp_path)
    assert ("0 failures" in checked, "2 passed" in tested) == (True, True)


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


def test_the_page_on_verifying_works_as_written(project):
    pytest.importorskip("duckdb")
    assert "passed True same" in "".join(follow("docs/verify.md", project))


def test_the_page_on_sql_files_works_as_written(project):
    pytest.importorskip("duckdb")
    assert "reads kinds at its estimated size, 1,000 rows" in "".join(
        follow("docs/sql.md", project)
    )
