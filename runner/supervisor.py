"""The process that stands over one job."""

import json
import math
import os
import pickle
import select
import socket
import time
from collections.abc import Sequence
from typing import NoReturn

import psutil

from kapso_cost.runner import memory, processes
from kapso_cost.runner.job import ACCEPTED, SHOW_STACKS, Ending, Job, adopt, receive

_MEMORY_POLL_SECONDS = 0.05


def supervise(server: socket.socket) -> None:
    """Run the server's jobs, one at a time, until it has no more."""
    processes.adopt_orphans()
    exits = processes.ChildExits()
    inherited = psutil.Process().memory_info().rss
    while descriptors := receive(server)[1]:
        stacks, stacks_writer = os.pipe()
        os.set_blocking(stacks_writer, False)
        with adopt(descriptors.pop(0)) as control:
            with control.makefile("rb") as stream:
                job: Job = pickle.load(stream)
            control.sendall(ACCEPTED)
            processes.enter(job.cwd, job.env)
            try:
                if not (pid := os.fork()):
                    os.close(server.detach())
                    os.close(control.detach())
                    exits.close()
                    _become_child(job, descriptors, stacks_writer)
                ending = _wait(job, pid, control, exits, inherited)
                if ending.exceeded and ending.returncode is None and job.program.shows_stacks:
                    os.kill(pid, SHOW_STACKS)
                    select.select([stacks], [], [], 2)
                shown = _read_until_quiet(stacks)
            finally:
                leftovers = processes.end_descendants()
            report = {**vars(ending), "stacks": shown, "leftovers": leftovers}
            control.sendall(json.dumps(report).encode())
        for descriptor in (*descriptors, stacks, stacks_writer):
            os.close(descriptor)
        server.sendall(ACCEPTED)


def _become_child(job: Job, descriptors: Sequence[int], stacks: int) -> NoReturn:
    try:
        os.setsid()  # so that a signal to its own group reaches nothing of ours
        processes.heed_shutdown()
        *streams, reply = descriptors
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        job.program.run(reply, stacks)
    finally:
        os._exit(1)


def _wait(
    job: Job, pid: int, control: socket.socket, exits: processes.ChildExits, inherited: int
) -> Ending:
    """Until the child exits, passes a limit, or is no longer wanted."""
    start = time.monotonic()
    timeout = job.timeout or math.inf
    allowance = (job.memory_limit or math.inf) + inherited  # preloads are not the child's doing
    next_poll = _MEMORY_POLL_SECONDS
    while True:
        ready, _, _ = select.select(
            [control.fileno(), exits.fileno()], [], [], _MEMORY_POLL_SECONDS
        )
        seconds = time.monotonic() - start
        if exits.fileno() in ready:
            exits.clear()
            while (exited := os.wait4(-1, os.WNOHANG))[0]:  # orphans too
                if exited[0] == pid:
                    spiked = memory.peak(exited[2]) > allowance  # between two polls
                    returncode = os.waitstatus_to_exitcode(exited[1])
                    return Ending(returncode, "memory" if spiked else None, seconds)
        if control.fileno() in ready:
            return Ending(seconds=seconds)
        if seconds >= timeout:
            return Ending(exceeded="time", seconds=seconds)
        if job.memory_limit and seconds >= next_poll:
            next_poll = seconds + _MEMORY_POLL_SECONDS
            if memory.exceeds(allowance):
                return Ending(exceeded="memory", seconds=seconds)


def _read_until_quiet(pipe: int) -> str:
    text = b""
    while len(text) < 2**16 and select.select([pipe], [], [], 0.05 if text else 0)[0]:
        text += os.read(pipe, 2**16)
    return text.decode(errors="replace")
