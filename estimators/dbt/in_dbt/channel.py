"""dbt's end of the socket to the estimator. It sends JSON, since it runs a candidate's Jinja."""

import contextlib
import json
import os
import pickle
from typing import Any


class Channel:
    def __init__(self, descriptor: int) -> None:
        # No socket object, since Codex's sandbox denies most of the calls that one makes.
        self._reader = open(descriptor, "rb")  # noqa: SIM115
        self._writer = open(descriptor, "wb", closefd=False)  # noqa: SIM115

    def send(self, *message: object) -> None:
        with contextlib.suppress(ConnectionError):  # the next read will tell
            self._writer.write(json.dumps(message, default=str).encode() + b"\n")
            self._writer.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (EOFError, ConnectionError):
            os._exit(0)  # dbt would catch an exception, and go on to report it

    def ask(self, *question: object) -> Any:
        """The estimator remembers each refusal, so it does no harm if an adapter swallows one."""
        from dbt_common.exceptions import DbtDatabaseError

        self.send(*question)
        is_refused, answer = self.receive()
        if is_refused:
            raise DbtDatabaseError(answer)
        return answer
