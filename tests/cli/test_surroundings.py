"""A process that starts in bad shape gets one sentence."""

import subprocess

import pytest

from support import COMMAND, ROOT

TRY = f'PYTHONUNBUFFERED= PYTHONPATH={ROOT / "tests"} {COMMAND} try support.plan --repo "$0"'


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"ulimit -n 10; {TRY}", "only 10 files may be open; raise the limit with `ulimit -n`"),
        (f"{TRY} >&-", "stdout is closed"),
        (f"set -o pipefail; {TRY} | true", "stdout is closed"),
        (f"{TRY} >/dev/full", "No space left on device"),
        (f"mkdir gone; cd gone; rmdir ../gone; {TRY}", "the current folder no longer exists"),
    ],
    ids=["few files", "no stdout", "no reader", "full", "no folder"],
)
def test_exit_2_and_no_traceback(repo, script, cause):
    done = subprocess.run(["bash", "-c", script, repo], cwd=repo, capture_output=True, text=True)
    assert done.returncode == 2
    [sentence] = done.stderr.splitlines()
    assert cause in sentence
