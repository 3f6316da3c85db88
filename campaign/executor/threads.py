"""Running lanes in threads, while the caller's thread keeps the files and handles signals."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures

from kapso_cost.campaign.executor.ledger import Halted, Ledger
from kapso_cost.campaign.steps import machine

_REFRESH_SECONDS = 0.25


def run_all(tasks: Sequence[Callable[[], object]], ledger: Ledger, stop: threading.Event) -> None:
    """Run each task in a thread, and wait. An exception or Ctrl-C becomes the ledger's error."""

    def attempt(task: Callable[[], object]) -> None:
        try:
            with contextlib.suppress(Halted):
                task()
        except BaseException as error:
            ledger.halt(machine.fault(error) if isinstance(error, OSError) else error)

    with futures.ThreadPoolExecutor(len(tasks)) as threads:
        try:
            ledger.refresh_files()
            running = [threads.submit(attempt, task) for task in tasks]
            while futures.wait(running, _REFRESH_SECONDS).not_done:
                ledger.refresh_files()
        except BaseException as error:
            ledger.halt(error, overriding=True)
            stop.set()


@contextlib.contextmanager
def orderly_shutdown() -> Iterator[None]:
    """Treat a signal that would kill this process as Ctrl-C, and then let it kill the process."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # systemd can send SIGHUP right after SIGTERM
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in fatal * is_main:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in fatal * is_main:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
