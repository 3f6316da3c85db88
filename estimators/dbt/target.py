"""A target of a dbt profile, with its values filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LOGIN_SECONDS = 15


@dataclass(frozen=True)
class Target:
    """No message quotes a value of `fields`."""

    fields: Mapping[str, Any] = field(repr=False)
    project: Path  # the caller's, which its relative paths lead from
    where: str = "dbt's target"
    working_copy: Path = Path()  # the one that holds `project`
    scratch: Path = Path()  # a folder that lasts as long as the estimate

    def credentials(self, adapters_class: Any) -> Any:
        try:
            return adapters_class.from_dict(adapters_class.translate_aliases(dict(self.fields)))
        except (LookupError, ValueError, RuntimeError):
            raise ValueError(f"{self.where} is not valid; `dbt debug` says why") from None
