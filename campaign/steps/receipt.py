"""A run's last total, in a file that has its room before the run starts.

On a full disk, the log and the journal may both fail to take a cost. A resume then finds it here.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model.campaign import MARKER
from kapso_cost.campaign.steps.output import Output
from kapso_cost.campaign.store.files import writing

_BYTES = 4096


@contextlib.contextmanager
def blank(path: Path) -> Iterator[Callable[[MeasuredCost], None]]:
    """Yield the function that fills it in. It is removed unless the block raises."""

    def fill_in(total: MeasuredCost) -> None:
        manifest = json.dumps({"cost": f"{total.amount} {total.unit}"})
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            file.write(f"{MARKER} {manifest}".encode())

    with writing(path):
        path.write_bytes(b" " * _BYTES)
    yield fill_in
    with contextlib.suppress(OSError):
        path.unlink()


def read(path: Path, unit: str | None) -> MeasuredCost | None:
    return Output.read(path, unit).manifests.findings().cost if path.exists() else None
