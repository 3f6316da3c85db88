"""The host's handle on a fork server."""

import contextlib
import functools
import json
import os
import pickle
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO

from kapso_cost.contract.errors import EstimatorImportError, KapsoCostError
from kapso_cost.runner import child
from kapso_cost.runner.job import ACCEPTED, PRELOAD, RUN, Ending, Job, Preload, send, send_stop

Sink = Callable[[bytes], object]
Stop = Callable[[], bool]

_WAIT_SECONDS = 2

# The host's `sys.path` is appended, so that the server can import kapso_cost from the same place.
_BOOT = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry] + sys.argv[1:]
from kapso_cost.runner.server import serve
serve()
"""

# A fork of the host must close these sockets, or the server would not notice the host's death.
_lifelines: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def never() -> bool:
    return False


def do_nothing() -> None:
    pass


class Stopped(KapsoCostError):
    """The job was ended early, because its owner no longer wants it."""


class ForkServer:
    """A process that forks children. Thread-safe.

    It starts when it is first needed, and again if it dies.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: _ServerProcess | None = None
        self._preloads: list[Preload] = []

    def start(self) -> None:
        """Launch the server without waiting, so that it boots while the caller works."""
        with self._lock:
            self._process = self._process or _ServerProcess()

    def preload(self, modules: Iterable[str], env: Mapping[str, str]) -> None:
        """Import modules once, in the server, for all later children."""
        with self._lock:
            loaded = {name for request in self._preloads for name in request.modules}
            if names := [name for name in modules if name not in loaded]:
                request = Preload(names, absolute_sys_path(), os.getcwd(), env)
                self._running().preload(request)
                self._preloads.append(request)

    def run(
        self,
        job: Job,
        descriptors: Sequence[int],
        sinks: Mapping[int, Sink],
        stop: Stop,
        meanwhile: Callable[[], object] = do_nothing,
    ) -> Ending:
        """Run a job. However this returns or raises, the job's processes are gone.

        `descriptors` become its stdin, stdout, stderr and reply channel. A fifth
        is a Landlock ruleset that confines it.
        What arrives on each pipe in `sinks` is handed to its sink.
        Once `stop` is true, this raises `Stopped`, unless the job had ended by itself.
        """
        for _ in range(3):
            process = self._running()
            answer = process.request(RUN, job, descriptors, sinks, stop, meanwhile)
            ending = Ending(**json.loads(answer or "{}"))
            if ending.returncode is None and not ending.exceeded and stop():
                raise Stopped("the call was stopped, because its pool was closed")
            if answer is not None:
                return ending
            process.ends_within(0.1)  # if it is the server that died, let it finish dying
        raise KapsoCostError(f"the fork server does not start: {process.read_log()}")

    def close(self) -> None:
        with self._lock:
            if self._process:
                self._process.close()
            self._process = None

    def _running(self) -> "_ServerProcess":
        with self._lock:
            if self._process and not self._process.ends_within(0):
                return self._process
            self.close()
            process = _ServerProcess()
            for request in self._preloads:
                process.preload(request)
            self._process = process
            return process


def shared_server() -> ForkServer:
    """The server for callers without one of their own. It lasts as long as this process."""
    return _server_of(os.getpid())


@functools.cache
def _server_of(pid: int) -> ForkServer:
    return ForkServer()


def absolute_sys_path() -> list[str]:
    """`sys.path` made absolute, so that a child's `chdir` cannot change what it imports."""
    return [os.path.abspath(entry) for entry in sys.path]


class _ServerProcess:
    def __init__(self) -> None:
        self._socket, theirs = _socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `_end`)
        with theirs:
            popen = _launch(theirs, self._log)
        self.close = weakref.finalize(self, _end, popen, os.getpid(), self._socket, self._log)

    def ends_within(self, seconds: float) -> bool:
        """Whether the server is gone, after waiting up to `seconds` for that.

        It never writes to its socket, so that is readable only at end-of-file.
        """
        if self._socket.fileno() < 0:
            return True
        with selectors.PollSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def read_log(self) -> str:
        return os.pread(self._log.fileno(), 2**14, 0).decode(errors="replace")

    def preload(self, request: Preload) -> None:
        answer = self.request(PRELOAD, request, (), {}, never)
        died = [", ".join(request.modules), "the fork server died", self.read_log()]
        if failure := json.loads(answer) if answer else died:
            name, problem, frames = failure
            raise EstimatorImportError(f"cannot preload {name}: {problem}", traceback=frames)

    def request(
        self,
        kind: bytes,
        message: object,
        descriptors: Sequence[int],
        sinks: Mapping[int, Sink],
        stop: Stop,
        meanwhile: Callable[[], object] = do_nothing,
    ) -> bytes | None:
        """Send a request, and return the answer. None if the server died before it took it."""
        (control, their_control), (request, their_request) = _socketpair(), _socketpair()
        with control:
            try:
                with contextlib.suppress(OSError), request:
                    with their_control, their_request:
                        ends = [their_control.fileno(), their_request.fileno()]
                        socket.send_fds(self._socket, [kind], [*ends, *descriptors])
                    # Pickled twice, so that a supervisor can forward it without unpickling it.
                    send(request, pickle.dumps(pickle.dumps(message)))
                os.sched_yield()  # the server may have been woken on our core
                meanwhile()
                answer = _read_to_end(control, sinks, stop)
            except BaseException:
                if kind == PRELOAD:
                    self.close()  # an import cannot be told to stop
                send_stop(control)
                _read_to_end(control, dict.fromkeys(sinks, len), never)
                raise
        return answer.removeprefix(ACCEPTED) if answer else None


def _launch(line: socket.socket, log: IO[bytes]) -> "subprocess.Popen[bytes] | None":
    """Start a server on the socket `line`. Inside a child, ask the supervisor to fork it."""
    if child.supervisor:
        socket.send_fds(child.supervisor, [RUN], [line.fileno()])
        return None
    _lifelines.discard(line)  # gevent's `Popen` forks, which would close it
    return subprocess.Popen(
        [sys.executable, "-u", "-c", _BOOT, *absolute_sys_path()],
        stdin=line.fileno(),
        stdout=log,
        stderr=log,
        cwd=os.sep,
        start_new_session=True,  # Ctrl-C is for the host, which then ends its jobs
    )


def _read_to_end(control: socket.socket, sinks: Mapping[int, Sink], stop: Stop) -> bytes:
    """Read `control` to its end, and the pipes until they have no more."""
    answer = b""
    with selectors.PollSelector() as selector:
        for source in (control.fileno(), *sinks):
            selector.register(source, selectors.EVENT_READ)
        while True:
            listening = control.fileno() in selector.get_map()
            ready = selector.select(0.1 if listening else 0)
            if not listening and not ready:
                return answer
            if listening and stop():
                stop = never
                send_stop(control)
            for key, _ in ready:
                try:
                    data = os.read(key.fd, 2**16)
                except ConnectionResetError:
                    data = b""
                if not data:
                    selector.unregister(key.fd)
                elif key.fd in sinks:
                    sinks[key.fd](data)
                else:
                    answer += data


def _socketpair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        _lifelines.add(end)
    return pair


def _end(
    popen: "subprocess.Popen[bytes] | None", owner: int, line: socket.socket, log: IO[bytes]
) -> None:
    if os.getpid() == owner:
        send_stop(line)  # the server exits, and takes its idle processes along
        line.settimeout(_WAIT_SECONDS)
        with contextlib.suppress(OSError):
            line.recv(1)
        if popen:
            popen.kill()
            popen.wait()
    line.close()
    log.close()


def _drop_lifelines() -> None:
    for lifeline in list(_lifelines):
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)
