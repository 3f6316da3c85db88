"""A child, from its fork to the start of its program."""

import os
import pickle
import select
import socket
from collections.abc import Callable

from kapso_cost.runner import landlock, processes, script
from kapso_cost.runner.job import Job, receive

supervisor: socket.socket | None = None
"""In a child, the socket to its supervisor. Sending a socket over it starts a nested server."""


def await_job(line: socket.socket, stacks: int, meanwhile: Callable[[], object]) -> None:
    """Wait for the supervisor's job and run it. If none is there yet, call `meanwhile` first."""
    global supervisor
    supervisor = line
    os.setsid()  # so that a signal to its own group reaches nothing of ours
    script.begin()
    if not select.select([line], [], [], 0)[0]:
        meanwhile()
    if descriptors := receive(line)[1]:
        with line.makefile("rb") as stream:
            job: Job = pickle.load(stream)
        stdin, stdout, stderr, reply, *rulesets = descriptors
        for target, descriptor in enumerate((stdin, stdout, stderr)):
            os.dup2(descriptor, target)
        for ruleset in rulesets:
            landlock.enforce(ruleset)
        processes.restore_shutdown_signals()
        processes.enter(job.cwd, job.env)
        job.program.run(reply, stacks)
