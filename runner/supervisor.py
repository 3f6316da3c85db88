"""The supervisor: a process that runs one job at a time, enforces its limits, and ends it."""

import contextlib
import faulthandler
import json
import math
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence

import psutil

from kapso_cost.runner import child, landlock, memory, processes, script
from kapso_cost.runner.invocation import warm_up
from kapso_cost.runner.job import (
    ACCEPTED,
    RUN,
    SHOW_STACKS,
    Ending,
    Job,
    read_request,
    receive,
    send,
    socket_from,
)

Serve = Callable[[socket.socket], object]

_MEMORY_POLL_SECONDS = 0.05
_SHOW_NESTED_STACKS = signal.SIGURG  # which other programs ignore


def supervise(server: socket.socket, serve: Serve) -> None:
    """Run the server's jobs until it has no more. `serve` runs a nested fork server."""
    processes.adopt_orphans()
    exits = processes.ChildExits()
    inherited = psutil.Process().memory_info().rss
    while not _has_no_more(server):
        with contextlib.closing(_Slot(server, exits, serve)) as slot:
            if not (descriptors := receive(server)[1]) or not slot.run(descriptors, inherited):
                return
        send(server, ACCEPTED)
        os.sched_yield()  # so that the host is told before the next fork


class _Slot:
    """One child, forked ahead of need, and the one job that it is then given."""

    def __init__(self, server: socket.socket, exits: processes.ChildExits, serve: Serve) -> None:
        self._exits, self._serve = exits, serve
        self._nested_servers: list[int] = []
        self._rulesets: Sequence[int] = ()  # the job's, if it is confined
        self._line, theirs = socket.socketpair()
        self._stacks, self._stacks_writer = os.pipe()
        os.set_blocking(self._stacks_writer, False)
        self._private = [server, self._line]  # no fork may hold these open
        with theirs:
            self._pid = self._fork(lambda: child.await_job(theirs, self._stacks_writer, warm_up))

    def run(self, descriptors: Sequence[int], inherited: int) -> bool:
        """Run the job. Returns False if the child died while it waited; the host asks again."""
        streams, self._rulesets = descriptors[2:6], descriptors[6:]  # see `ForkServer.run`
        with socket_from(descriptors[0]) as control:
            self._private.append(control)
            pickled = read_request(descriptors[1])
            try:
                socket.send_fds(self._line, [RUN], [*streams, *self._rulesets])
            except OSError:
                return False
            finally:
                for descriptor in streams:
                    os.close(descriptor)
            send(control, ACCEPTED)
            send(self._line, pickled)
            os.sched_yield()  # the child may have been woken on our core
            job: Job = pickle.loads(pickled)
            ending = self._wait(job, control, inherited)
            stacks = self._read_stacks(job, ending)
            leftovers = processes.end_descendants(spare=self._nested_servers)
            processes.end_descendants()
            report = {**vars(ending), "stacks": stacks, "leftovers": leftovers}
            send(control, json.dumps(report).encode())
        return True

    def close(self) -> None:
        self._line.close()
        processes.end_descendants()
        for descriptor in (self._stacks, self._stacks_writer, *self._rulesets):
            os.close(descriptor)

    def _fork(self, main: Callable[[], object]) -> int:
        def in_the_fork() -> None:
            self._exits.close()
            for line in self._private:
                os.close(line.detach())
            main()

        return processes.fork(in_the_fork)

    def _wait(self, job: Job, control: socket.socket, inherited: int) -> Ending:
        """Wait until the child exits, passes a limit, or is no longer wanted."""
        start = time.monotonic()
        timeout = job.timeout or math.inf
        allowance = (job.memory_limit or math.inf) + inherited  # preloads do not count
        next_poll = _MEMORY_POLL_SECONDS
        sources = [control.fileno(), self._exits.fileno(), self._line.fileno()]
        while True:
            ready, _, _ = select.select(sources, [], [], _MEMORY_POLL_SECONDS)
            seconds = time.monotonic() - start
            if self._exits.fileno() in ready:
                self._exits.clear()
                while (exited := os.wait4(-1, os.WNOHANG))[0]:  # orphans too
                    if exited[0] == self._pid:
                        spiked = memory.peak(exited[2]) > allowance  # between two polls
                        returncode = os.waitstatus_to_exitcode(exited[1])
                        return Ending(returncode, "memory" if spiked else None, seconds)
            if control.fileno() in ready:
                return Ending(seconds=seconds)
            if self._line.fileno() in ready and not self._start_nested_server():
                sources.remove(self._line.fileno())
            if seconds >= timeout:
                return Ending(exceeded="time", seconds=seconds)
            if job.memory_limit and seconds >= next_poll:
                next_poll = seconds + _MEMORY_POLL_SECONDS
                if memory.exceeds(allowance):
                    return Ending(exceeded="memory", seconds=seconds)

    def _start_nested_server(self) -> bool:
        """Fork the server that the child asks for. Returns False if the child has hung up.

        Forked from here, it has the preloads, and is under this job's limits.
        """
        descriptors = receive(self._line)[1]

        def main() -> None:
            for ruleset in self._rulesets:
                landlock.enforce(ruleset)
            script.begin()
            faulthandler.register(_SHOW_NESTED_STACKS, self._stacks_writer)
            self._serve(socket_from(descriptors[0]))

        for descriptor in descriptors:
            self._nested_servers.append(self._fork(main))
            os.close(descriptor)
        return bool(descriptors)

    def _read_stacks(self, job: Job, ending: Ending) -> str:
        """The stacks of a child that passed a limit or crashed, and of its own children."""
        if ending.exceeded and ending.returncode is None and job.program.shows_stacks:
            os.kill(self._pid, SHOW_STACKS)
            select.select([self._stacks], [], [], 2)
        text = _read_until_quiet(self._stacks)
        if ending.exceeded and self._nested_servers:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.send_signal(_SHOW_NESTED_STACKS)
                    text += _read_until_quiet(self._stacks, first_wait=0.05)
        return text


def _has_no_more(server: socket.socket) -> bool:
    return bool(select.select([server], [], [], 0)[0]) and server.recv(1, socket.MSG_PEEK) != RUN


def _read_until_quiet(pipe: int, first_wait: float = 0) -> str:
    text = b""
    while len(text) < 2**16 and select.select([pipe], [], [], 0.05 if text else first_wait)[0]:
        text += os.read(pipe, 2**16)
    return text.decode(errors="replace")
