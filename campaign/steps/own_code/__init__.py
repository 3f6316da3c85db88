"""Making an evaluator import the candidate's code, and not the user's working copy.

An editable install or PYTHONPATH may point at the working copy. So this folder goes first on
PYTHONPATH, and its `sitecustomize` redirects those imports.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path


def variables(env: Mapping[str, str], working_copy: Path, worktree: Path) -> dict[str, str]:
    """What to change in an evaluator's environment."""

    def mirrored(name: str) -> Iterator[str]:
        for entry in env[name].split(os.pathsep) if env.get(name) else ():
            real = Path(os.path.realpath(entry))
            if os.path.isabs(entry) and real.is_relative_to(working_copy):
                mirror = worktree / real.relative_to(working_copy)
                yield from [str(mirror)] if os.path.realpath(mirror) != str(real) else []
            yield entry

    changes = {
        "PYTHONPATH": os.pathsep.join([os.path.dirname(__file__), *mirrored("PYTHONPATH")]),
        "KAPSO_CHECKOUT": str(working_copy),
        "KAPSO_WORKTREE": str(worktree),
    }
    return changes | ({"PATH": os.pathsep.join(mirrored("PATH"))} if env.get("PATH") else {})
