"""Codex's sandbox on Linux denies most calls on a socket, even on a socket pair."""

import ctypes
import platform
import struct
import subprocess
import sys

import pytest

from dbt_projects import profile, project, require_adapter, table
from support import commit, write

# connect, accept, accept4, bind, listen, getpeername, getsockname, shutdown, sendto, sendmmsg,
# recvmmsg, getsockopt, setsockopt
DENIED = {
    ("Linux", "x86_64"): [42, 43, 288, 49, 50, 52, 51, 48, 44, 307, 299, 55, 54],
    ("Linux", "aarch64"): [203, 202, 242, 200, 201, 205, 204, 210, 206, 269, 243, 209, 208],
}.get((platform.system(), platform.machine()))
LANDLOCK = 444

pytestmark = pytest.mark.skipif(not DENIED, reason="needs seccomp, and this CPU's call numbers")


def deny_socket_calls(*others):
    """Install a seccomp filter that fails each with EPERM. Pass it as `preexec_fn`."""
    load, jump_if_equal, give, eperm, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
    steps = [(load, 0, 0, 0)]
    for number in (*DENIED, *others):
        steps += [(jump_if_equal, 0, 1, number), (give, 0, 0, eperm)]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, no_new_privs, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privs, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def sandboxed(folder, *arguments, also_denied=()):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        preexec_fn=lambda: deny_socket_calls(*also_denied),
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def test_try_and_check_work(repo):
    source = """
        from kapso_cost import isolated
        from kapso_cost.estimators import Command
        estimate = isolated(Command("cat plan.json", key="amount"))
    """
    write(repo, {"costs.py": source, "plan.json": {"amount": 17}})
    main = ("-c", "from kapso_cost.cli.main import main; exit(main())")
    assert "17 credits" in sandboxed(repo, *main, "try", "costs.estimate", "--uncommitted")
    sandboxed(repo, *main, "check", "costs.estimate")


@pytest.mark.heavy
def test_dbt_works_and_its_tables_write_no_file_even_with_no_landlock(repo, tmp_path):
    require_adapter("duckdb")
    writing = "{%% do run_query('select 1 as n').%s('%s') if execute %%} select 1 as n"
    files = table("plain", "select 1 as n") | profile(type="duckdb") | project()
    files |= table("csv", writing % ("to_csv", repo / "plan.json"))
    files |= table("folder", writing % ("group_by('n').to_csv", tmp_path / "new"))
    commit(repo, files)
    source = """
        from kapso_cost import CannotPriceError, estimate_in_worktree
        from kapso_cost.estimators import Dbt, confinement
        try:
            estimate_in_worktree(Dbt(), repo=".", timeout=140)
        except CannotPriceError as error:
            print(confinement.can_confine(), error)
    """
    write(tmp_path, {"host.py": source})
    before = (repo / "plan.json").read_text()
    said = sandboxed(repo, tmp_path / "host.py", also_denied=[LANDLOCK])
    assert said.startswith("False")
    assert ("2 of 3 nodes" in said, said.count("Permission denied") >= 2) == (True, True)
    assert ((repo / "plan.json").read_text(), (tmp_path / "new").exists()) == (before, False)


def test_a_pool_preloads_runs_side_by_side_and_stops_a_call(repo, tmp_path):
    source = """
        import pathlib, socket, threading, time
        import psutil
        from kapso_cost import EstimatorPool, KapsoCostError
        from kapso_cost.estimators import PlanFile

        try:
            socket.socketpair()[0].send(b".")
        except PermissionError:
            print("denied")
        started = pathlib.Path("started").resolve()

        def wait():
            try:
                pool.estimate(lambda _: (started.touch(), time.sleep(100)), timeout=None)
            except KapsoCostError as error:
                print(type(error).__name__)

        with EstimatorPool("repo", preload=["csv"]) as pool:
            (thread := threading.Thread(target=wait)).start()
            while not started.exists():
                time.sleep(0.01)
            print(pool.estimate(PlanFile("plan.json", "amount"), goal="long" * 10**6).amount)
        thread.join()
        print(psutil.Process().children())
    """
    write(tmp_path, {"host.py": source})
    assert sandboxed(tmp_path, "host.py").split() == ["denied", "2.0", "Stopped", "[]"]
