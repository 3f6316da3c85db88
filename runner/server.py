"""The fork server's own process.

multiprocessing's forkserver would rerun `__main__`, keep its first environment, and refuse
daemonic hosts.
"""

import contextlib
import gc
import importlib
import json
import os
import pickle
import select
import signal
import site
import socket
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

from kapso_cost.runner import frames, invocation, processes, script
from kapso_cost.runner.job import (
    ACCEPTED,
    PRELOAD,
    RUN,
    Preload,
    read_request,
    receive,
    send,
    send_stop,
    socket_from,
)
from kapso_cost.runner.supervisor import supervise


def serve() -> NoReturn:
    """Hand each job to a supervisor, until the host, on our stdin, says to stop or dies."""
    descriptor = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the host's thread may block some
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the host may ignore it
    processes.survive_shutdown_signals()
    for _ in range(20):
        invocation.warm_up()
    limit_bytecode()
    _serve(socket_from(descriptor))


def _serve(host: socket.socket) -> NoReturn:
    processes.adopt_orphans()
    _Server(host).run()


@dataclass(eq=False)
class _Supervisor:
    pid: int
    line: socket.socket  # jobs go down it; a byte comes back for each, and end-of-file on death
    control: socket.socket | None = None  # the control socket of its current job

    def fileno(self) -> int:
        return self.line.fileno()


class _Server:
    """The fork server's loop, which hands each job to a supervisor.

    One resident supervisor takes job after job, which saves a fork for each. While it is
    busy, further jobs get supervisors that exit when they are done.
    """

    def __init__(self, host: socket.socket) -> None:
        self._host = host
        self._supervisors: list[_Supervisor] = []
        self._resident: _Supervisor | None = None

    def run(self) -> NoReturn:
        while True:
            sources: list[_Supervisor | socket.socket] = [*self._supervisors, self._host]
            source = select.select(sources, [], [])[0][0]
            if isinstance(source, _Supervisor):
                self._read_status(source)
                continue
            kind, descriptors = receive(self._host)
            if kind == RUN:
                self._assign(descriptors)
                continue
            self._retire_resident()  # it would lack what is about to be imported
            if kind != PRELOAD:
                script.end()  # busy supervisors notice by themselves
            _preload(socket_from(descriptors[0]), descriptors[1])

    def _assign(self, descriptors: list[int]) -> None:
        supervisor = self._resident
        if supervisor is None or supervisor.control:
            supervisor = self._fork(descriptors)
            self._resident = self._resident or supervisor
        with contextlib.suppress(OSError):  # if it has just died, `_read_status` finds out
            socket.send_fds(supervisor.line, [RUN], descriptors)
            if supervisor is not self._resident:
                send_stop(supervisor.line)
        supervisor.control = socket_from(descriptors[0])
        for descriptor in descriptors[1:]:
            os.close(descriptor)

    def _fork(self, descriptors: list[int]) -> _Supervisor:
        ours, theirs = socket.socketpair()

        def main() -> None:
            for descriptor in descriptors:
                os.close(descriptor)
            others = [end for other in self._supervisors for end in (other.line, other.control)]
            for end in filter(None, (ours, self._host, *others)):
                end.close()
            supervise(theirs, _serve)

        importlib.invalidate_caches()  # forgets the folders that did not exist
        gc.freeze()  # or a collection in a child would copy every page
        with theirs:
            self._supervisors.append(_Supervisor(processes.fork(main), ours))
        return self._supervisors[-1]

    def _read_status(self, supervisor: _Supervisor) -> None:
        if not receive(supervisor.line)[0]:
            self._reap(supervisor)
        elif supervisor is not self._resident:
            return  # the host waits until this one has exited too
        if supervisor.control:
            _close_control(supervisor.control)
            supervisor.control = None

    def _reap(self, supervisor: _Supervisor) -> None:
        self._supervisors.remove(supervisor)
        supervisor.line.close()
        if supervisor is self._resident:
            self._resident = None
        if os.waitpid(supervisor.pid, 0)[1]:  # it was killed, so we must end its job
            processes.end_descendants(spare={other.pid for other in self._supervisors})

    def _retire_resident(self) -> None:
        resident, self._resident = self._resident, None
        if resident:
            send_stop(resident.line)
            if not resident.control:
                self._reap(resident)


def _preload(control: socket.socket, descriptor: int) -> None:
    """Import modules for all later children. Answers with the first failure, if any."""
    with contextlib.suppress(OSError, EOFError):
        request: Preload = pickle.loads(read_request(descriptor))
        send(control, ACCEPTED)
        processes.enter(request.cwd, request.env)
        sys.path[:] = request.sys_path
        importlib.invalidate_caches()
        failure = None
        for name in request.modules:
            try:
                importlib.import_module(name)
            except BaseException as error:
                failure = [name, frames.summary(error), frames.own_frames(error)]
                break
        send(control, json.dumps(failure).encode())
    _close_control(control)


def _close_control(control: socket.socket) -> None:
    # Unlike `close`, this reaches the host even if a fork of it holds a copy.
    with control, contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)


def limit_bytecode() -> None:
    """Write bytecode only for installed packages, and so never in the user's repository.

    uv compiles nothing as it installs, so a library that only
    children import would be compiled anew for every estimate.
    """
    installed = tuple(os.path.join(folder, "") for folder in site.getsitepackages())
    write = SourceFileLoader.set_data

    def write_if_installed(loader: SourceFileLoader, *args: Any, **options: Any) -> None:
        if loader.path.startswith(installed):
            write(loader, *args, **options)

    SourceFileLoader.set_data = write_if_installed  # type: ignore[assignment,method-assign]
