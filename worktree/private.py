"""A throwaway git directory that borrows the user's objects.

A linked worktree shares refs, stash and config with its repository. This one
has copies, so `git tag` or `git commit` in it changes nothing of the user's,
and there is no registration to race for or to leave behind.
"""

import os
from pathlib import Path

from kapso_cost.worktree.command import Git
from kapso_cost.worktree.repository import Repository

_COPIED = ("shallow", "info/attributes", "info/exclude")

# What follows the include overrides it.
_CONFIG = """\
[include]
    path = {config}
[core]
    repositoryFormatVersion = 1
    bare = false
    hooksPath = /dev/null
    fsmonitor = false
    ignoreStat = false
    sparseCheckout = false
    splitIndex = false
    untrackedCache = false
[extensions]
    objectFormat = {object_format}
[index]
    version = 2
    sparse = false
[gc]
    auto = 0
[maintenance]
    auto = false
[submodule]
    recurse = false
[lfs]
    storage = lfs
"""


def create_git_dir(
    git_dir: Path, root: Path, source: Repository, commit: str, packed_refs: bytes = b""
) -> Git:
    """Write the directory, detached at `commit`, and return git for the files in `root`."""
    for folder in ("", "objects", "objects/info", "refs", "info"):
        (git_dir / folder).mkdir()
    config = _CONFIG.format(
        config=_quote(source.common_dir / "config"), object_format=source.object_format
    )
    files = {
        "HEAD": f"{commit}\n".encode(),
        "config": os.fsencode(config),
        "objects/info/alternates": os.fsencode(_quote(source.common_dir / "objects") + "\n"),
        "packed-refs": packed_refs,
        **{name: source.read(name) for name in _COPIED},
    }
    for name, content in files.items():
        if content:
            (git_dir / name).write_bytes(content)
    return Git(root, (f"--git-dir={git_dir}", "--work-tree=."), {"GIT_INDEX_VERSION": "2"})


def _quote(path: Path) -> str:
    return '"{}"'.format(str(path).replace("\\", "\\\\").replace('"', '\\"'))
