"""Telling a fault of the machine from a fault of a candidate."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from kapso_cost.campaign.store.files import writing
from kapso_cost.contract.errors import CampaignError
from kapso_cost.contract.text import clip, one_line

_ROOM_BYTES = 2**16
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_FAULTS = (*_DISK_FULL, errno.EFBIG, errno.EIO, errno.EROFS, errno.ENOMEM, errno.EAGAIN,
           errno.EMFILE, errno.ENFILE)  # fmt: skip


def require_room(*folders: Path) -> None:
    """Raises `CampaignError` unless these folders and the temporary one can be written to."""
    for folder in (Path(tempfile.gettempdir()), *folders):
        with reserved_room(folder):
            pass


@contextlib.contextmanager
def reserved_room(folder: Path) -> Iterator[Callable[[], None]]:
    """Reserve some space on a folder's disk, and yield a function that frees it early."""
    with contextlib.ExitStack() as stack:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            os.posix_fallocate(file.fileno(), 0, _ROOM_BYTES)
        yield stack.close


def raise_if_at_fault(error: str, *, from_user_code: bool = False) -> None:
    """Raises `CampaignError` if an error is the machine's.

    A user's command can exhaust memory or descriptors through its own fault, so with
    `from_user_code` only a full disk counts.
    """
    if any(os.strerror(code) in error for code in (_DISK_FULL if from_user_code else _FAULTS)):
        raise fault(error)
    require_room()


def fault(error: object) -> CampaignError:
    return CampaignError(
        f"the machine failed, which is no candidate's fault: {clip(one_line(str(error)), 1000)}. "
        "What was recorded is intact, so fix that, and resume"
    )
