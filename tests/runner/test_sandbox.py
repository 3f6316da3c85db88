"""Codex's sandbox on Linux denies most calls on a socket, even on a socket pair."""

import ctypes
import platform
import struct
import subprocess
import sys

import pytest

from support import write

# connect, accept, accept4, bind, listen, getpeername, getsockname, shutdown, sendto, sendmmsg,
# recvmmsg, getsockopt, setsockopt
DENIED = {
    ("Linux", "x86_64"): [42, 43, 288, 49, 50, 52, 51, 48, 44, 307, 299, 55, 54],
    ("Linux", "aarch64"): [203, 202, 242, 200, 201, 205, 204, 210, 206, 269, 243, 209, 208],
}.get((platform.system(), platform.machine()))

pytestmark = pytest.mark.skipif(not DENIED, reason="needs seccomp, and this CPU's call numbers")


def deny_socket_calls():
    """Install a seccomp filter that fails each with EPERM. Pass it as `preexec_fn`."""
    load, jump_if_equal, give, eperm, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
    steps = [(load, 0, 0, 0)]
    for number in DENIED:
        steps += [(jump_if_equal, 0, 1, number), (give, 0, 0, eperm)]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, no_new_privs, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privs, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def sandboxed(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        preexec_fn=deny_socket_calls,
        capture_output=True,
        text=True,
        timeout=50,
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
