"""The messages between the host and the fork server."""

import contextlib
import os
import pickle
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NoReturn, Protocol

RUN = b"r"
PRELOAD = b"p"
STOP = b"s"
ACCEPTED = b"+"  # without this byte first, nothing of the request has run
SHOW_STACKS = signal.SIGUSR2

_MOST_DESCRIPTORS = 7  # control, request, stdin, stdout, stderr, reply, and maybe a ruleset
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def send(line: socket.socket, data: bytes) -> None:
    """Like `sendall`, whose system call Codex's sandbox denies."""
    unsent = memoryview(data)
    while unsent:
        unsent = unsent[line.sendmsg([unsent], (), _NO_SIGPIPE) :]


def send_stop(line: socket.socket) -> None:
    """Tell the other end to stop, if it is still there. Codex's sandbox denies `shutdown`."""
    with contextlib.suppress(OSError):
        send(line, STOP)


def read_request(descriptor: int) -> bytes:
    """Read a pickled `Job` or `Preload` from its socket, and close that."""
    with socket_from(descriptor) as line, line.makefile("rb") as stream:
        return bytes(pickle.load(stream))


def receive(line: socket.socket) -> tuple[bytes, list[int]]:
    """Read one byte, and the descriptors that came with it. No byte once the sender is gone."""
    try:
        kind, descriptors, _, _ = socket.recv_fds(line, 1, _MOST_DESCRIPTORS)
    except ConnectionResetError:
        return b"", []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return kind, descriptors


def socket_from(descriptor: int) -> socket.socket:
    """Wrap a descriptor as a blocking socket. One made under gevent comes non-blocking."""
    # Python would ask the kernel for these three, which Codex's sandbox denies.
    line = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
    line.setblocking(True)
    line.set_inheritable(False)
    return line


class Program(Protocol):
    shows_stacks: ClassVar[bool]  # whether it answers the signal SHOW_STACKS

    def run(self, reply: int, stacks: int) -> None:
        """Take over the child. `reply` leads to the host, and `stacks` to the supervisor."""


@dataclass(frozen=True)
class Job:
    """A program to run in a child, with its surroundings and limits."""

    program: Program
    cwd: str
    env: Mapping[str, str] = field(repr=False)
    timeout: float | None = None
    memory_limit: int | None = None


@dataclass(frozen=True)
class Preload:
    """A request that the fork server import modules."""

    modules: Sequence[str]
    sys_path: Sequence[str]
    cwd: str
    env: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class Executable:
    """The program of a child that becomes another executable."""

    argv: Sequence[str]
    reply_descriptor: int | None = None  # the number under which it gets the reply channel
    shows_stacks: ClassVar[bool] = False

    def run(self, reply: int, stacks: int) -> NoReturn:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores both, and exec keeps that
            signal.signal(number, signal.SIG_DFL)
        if self.reply_descriptor is not None:
            os.set_inheritable(os.dup2(reply, self.reply_descriptor), True)
        try:
            os.execvp(self.argv[0], list(self.argv))
        except OSError as error:
            os.write(2, os.fsencode(f"cannot run {self.argv[0]}: {error.strerror}\n"))
            os._exit(127)


@dataclass(frozen=True)
class Ending:
    """How a job ended. It has no return code when it did not end by itself."""

    returncode: int | None = None
    exceeded: Literal["time", "memory"] | None = None
    seconds: float = 0.0
    stacks: str = ""
    leftovers: Sequence[str] = ()

    def describe_exit(self) -> str:
        if self.returncode is None:
            return "its supervising process was killed"
        if self.returncode >= 0:
            return f"exit code {self.returncode}"
        names = {known.value: known.name for known in signal.Signals}
        return f"killed by {names.get(-self.returncode, f'signal {-self.returncode}')}"


@contextlib.contextmanager
def pipe() -> Iterator[tuple[int, int]]:
    ends = os.pipe()
    try:
        yield ends
    finally:
        for end in ends:
            os.close(end)
