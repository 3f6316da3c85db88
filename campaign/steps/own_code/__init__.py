"""Having an evaluator run the candidate's code, where its set-up leads to the user's working copy.

Any Python that it starts finds this folder's `sitecustomize` first, which does the rest.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path


def variables(env: Mapping[str, str], working_copy: Path, worktree: Path) -> dict[str, str]:
    """What to change in an evaluator's environment."""

    def with_twins(name: str) -> Iterator[str]:
        for entry in env[name].split(os.pathsep) if env.get(name) else ():
            real = Path(os.path.realpath(entry))
            if os.path.isabs(entry) and real.is_relative_to(working_copy):
                twin = worktree / real.relative_to(working_copy)
                yield from [str(twin)] if os.path.realpath(twin) != str(real) else []
            yield entry

    changes = {
        "PYTHONPATH": os.pathsep.join([os.path.dirname(__file__), *with_twins("PYTHONPATH")]),
        "KAPSO_CHECKOUT": str(working_copy),
        "KAPSO_WORKTREE": str(worktree),
    }
    return changes | ({"PATH": os.pathsep.join(with_twins("PATH"))} if env.get("PATH") else {})
