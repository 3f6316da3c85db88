import contextlib
import io
import os
import signal
import sys
import tempfile
from types import SimpleNamespace

import pytest

from kapso_cost.cli.main import main
from support import branch, init

# A background job ignores Ctrl-C, and nohup ignores SIGHUP. So would the hosts that the tests
# signal, but a handler is not inherited.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """A temporary folder, a cache and git settings of the test's own."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    return folder


@pytest.fixture
def repo(tmp_path):
    """`main` costs 2, and the branch `dear` costs 6."""
    folder = init(tmp_path / "repo", {"plan.json": {"amount": 2}, "src/job.py": "pass\n"})
    branch(folder, "dear", {"plan.json": {"amount": 6}})
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["kapso-cost", *map(str, args)])
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = main()
        out, err = (stream.buffer.getvalue().decode() for stream in (out, err))
        return SimpleNamespace(code=code, out=out, err=err)

    return run
