"""Real repositories and processes for the tests."""

import json
import os
import shutil
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from kapso_cost import CostEstimate

ROOT = Path(__file__).parent.parent
FOLDERS = sorted(path.parent.name for path in ROOT.glob("*/__init__.py"))
COMMAND = str(Path(sys.executable).with_name("kapso-cost"))


def git(folder, *args, check=True, stdin=None):
    done = subprocess.run(["git", "-C", folder, *args], capture_output=True, input=stdin)
    assert not check or done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).strip()


def write(folder, files):
    """A dict becomes JSON, and None removes the file."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(
                textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)
            )


def commit(repo, files):
    write(repo, files)
    git(repo, "add", "--all")
    git(repo, "commit", "--allow-empty", "-m", "Change")
    return git(repo, "rev-parse", "HEAD")


def init(folder, files, *options):
    git(folder.parent, "init", "--initial-branch=main", *options, folder.name)
    commit(folder, files)
    return folder


def branch(repo, name, files):
    git(repo, "switch", "--create", name, "main")
    head = commit(repo, files)
    git(repo, "switch", "main")
    return head


def snapshot(folder, skip=()):
    """Every path's mode and content."""
    found = {}
    for path in Path(folder).rglob("*"):
        name, mode = path.relative_to(folder), path.lstat().st_mode
        if name.parts[0] not in skip:
            content = path.read_bytes().hex() if stat.S_ISREG(mode) else None
            found[str(name)] = [mode, os.readlink(path) if stat.S_ISLNK(mode) else content]
    return found


def seen(**metadata):
    """How an estimator tells a test what it saw."""
    return CostEstimate(1, "credits", "A test", metadata)


def plan(context):
    amount = json.loads((context.workspace_dir / "plan.json").read_text())["amount"]
    return CostEstimate(amount, "credits", "The plan")


def files(context):
    paths = [path for path in context.workspace_dir.rglob("*") if path.is_file()]
    texts = {str(path.relative_to(context.workspace_dir)): path.read_text() for path in paths}
    return seen(**{name: text for name, text in texts.items() if name != ".git"})


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def wait_for_text(path):
    return wait_until(lambda: path.exists() and path.read_text())


def python(code, *args, prefix=(), **options):
    """Start a host of its own, which can import this module."""
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    command = [*prefix, sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, **options)


def output(process):
    printed, _ = process.communicate(timeout=150)
    assert process.returncode == 0
    return printed.strip()


def without_privileges():
    """A command prefix under which file modes bind even root."""
    if os.geteuid():
        return []
    return [shutil.which("setpriv"), "--bounding-set=-dac_override,-dac_read_search,-fowner"]


def on_terminal(command, cwd, typed=""):
    """What a command shows on a real terminal of 80 columns."""
    import pty

    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    shown = b""
    with subprocess.Popen(command, cwd=cwd, env=env, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal:
            terminal.write(typed.encode())
            try:
                while data := terminal.read(4096):
                    shown += data
            except OSError:  # how Linux says that the other end has closed
                pass
    return shown.decode()
