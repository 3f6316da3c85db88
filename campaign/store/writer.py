"""Writing a campaign: each event to the journal, and from time to time the checkpoint."""

import contextlib
import os
import time
from pathlib import Path

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.events import Event
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.store import checkpoint, files
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.journal import Journal
from kapso_cost.campaign.store.lock import Lock
from kapso_cost.campaign.store.reader import read_checkpoint, read_status
from kapso_cost.contract.errors import CampaignError

_SMALL_BYTES = 2**18  # up to here, the checkpoint is written on every change
_BYTES_PER_SECOND = 2**20  # a larger checkpoint is written at no more than this rate


class Store:
    """Writes the journal and the checkpoint. An event takes effect only once it is on disk.

    Not thread-safe.
    """

    def __init__(
        self, lock: Lock, folder: Path, state: CampaignState, setup: Setup, offset: int
    ) -> None:
        """`offset` is how many bytes of the journal `state` already includes."""
        self.folder = self._home = folder
        self._lock, self._state, self._setup = lock, state, setup
        self._nodes = [checkpoint.encode_node(node, state.policy) for node in state.nodes]
        self._open(offset)

    def record(self, event: Event) -> Node:
        node = self._state.after(event)
        self._journal.append(event)
        self._state.enter(node)
        place = slice(node.node_id, node.node_id + 1)
        self._nodes[place] = [checkpoint.encode_node(node, self._state.policy)]
        return node

    def refresh(self, *, last: bool = False) -> None:
        """Restore any of our files that were deleted, and write the checkpoint if it is due."""
        for retries in reversed(range(5)):
            try:
                return self._refresh(last)
            except CampaignError as error:  # a `git clean` may still be at work
                if not (retries and isinstance(error.__cause__, FileNotFoundError)):
                    raise

    def close(self) -> None:
        self._journal.close()

    def _refresh(self, last: bool) -> None:
        if not self._journal.is_at(self.folder / files.JOURNAL) or self._written != self._stamp():
            self._restore()
        elif last or (self._saved < self._journal.length and time.monotonic() >= self._due):
            self._write_checkpoint(self._journal.length)
        if self.folder == self._home:
            self._lock.claim_folder()

    def _restore(self) -> None:
        must_move = self.folder != self._home or self._has_another_campaign()
        if must_move:
            self.folder = self._home / self._setup.name / files.FOLDER
            with files.writing(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
        else:
            self._lock.claim_folder()
        old, path = self._journal, self.folder / files.JOURNAL
        if old.is_at(path):
            self._write_checkpoint(old.length)
        else:  # the new checkpoint has every event, so the journal can start empty
            with files.writing(path):
                path.unlink(missing_ok=True)
            self._open(0)
            old.close()
        if must_move:
            raise CampaignError(
                f"{self._home} now holds files that are not this campaign's, so this one has "
                f"moved to {self.folder}. To resume it, put that folder in the place of the other"
            )

    def _has_another_campaign(self) -> bool:
        with contextlib.suppress(CampaignError):
            if found := read_checkpoint(self._home):
                return not found.setup or found.setup.name != self._setup.name
            status = read_status(self._home)
            return status is not None and status.pid != os.getpid()
        return True

    def _open(self, offset: int) -> None:
        self._write_checkpoint(offset)
        self._journal = Journal(self.folder / files.JOURNAL, offset)

    def _write_checkpoint(self, offset: int) -> None:
        parts = checkpoint.encode(self._state, self._setup, offset, self._nodes)
        files.replace(self.folder / files.CHECKPOINT, parts)
        self._saved, self._written = offset, self._stamp()
        size = self._written[0] if self._written else 0
        pause = 0 if size <= _SMALL_BYTES else max(1, size / _BYTES_PER_SECOND)
        self._due = time.monotonic() + pause

    def _stamp(self) -> tuple[int, int, int] | None:
        """The checkpoint's size, inode and time, which show whether someone has replaced it."""
        try:
            found = (self.folder / files.CHECKPOINT).stat()
        except OSError:
            return None
        return found.st_size, found.st_ino, found.st_mtime_ns
