"""A throwaway git directory that borrows the user's objects.

A linked worktree shares refs, stash and config with its repository. This one
has copies, so `git tag` or `git commit` in it changes nothing of the user's,
and there is no registration to race for or to leave behind.
"""

import os
import shutil
from pathlib import Path

from kapso_cost.worktree.command import Git
from kapso_cost.worktree.config import private_file, quote
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.repository import LOAN_FILE, Loan, Repository

_COPIED = ("shallow", "info/attributes", "info/exclude", "info/grafts")
_CRYPT_KEYS = "git-crypt/keys"  # git-crypt looks for them in the current git directory


def create_git_dir(
    git_dir: Path, root: Path, pinned: Pinned, paths: tuple[str, ...] | None = None
) -> Git:
    """Write a private git directory, detached at the commit. Returns git for files in `root`."""
    source, config = pinned.repository, pinned.state.config
    trust = config.trust_file()
    alternates = "".join(f"{quote(folder)}\n" for folder in source.object_folders())
    files = {
        "HEAD": f"{pinned.commit}\n".encode(),
        "config": private_file(config, source.object_format),
        "trust": trust,
        "objects/info/alternates": os.fsencode(alternates),
        LOAN_FILE: bytes(Loan(source, paths)),
        **pinned.state.ref_files,
        **{name: source.read(name) for name in _COPIED},
    }
    for folder in ("", "objects", "objects/info", "refs", "info"):
        os.mkdir(f"{git_dir}/{folder}")
    for name, content in files.items():
        if name.startswith("refs/"):
            (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
        if content:
            (git_dir / name).write_bytes(content)
    _copy_crypt_keys(source, git_dir)
    env = {
        "GIT_INDEX_VERSION": "2",
        # `config` already has the global settings. An `includeIf` in them might match our folder.
        "GIT_CONFIG_GLOBAL": str(git_dir / "trust") if trust else os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "LANGUAGE": "en",  # we look for one of its messages
    }
    return Git(root, (f"--git-dir={git_dir}", "--work-tree=."), env)


def _copy_crypt_keys(source: Repository, git_dir: Path) -> None:
    for home in (source.git_dir, source.common_dir):
        if os.access(home / _CRYPT_KEYS, os.R_OK):
            shutil.copytree(home / _CRYPT_KEYS, git_dir / _CRYPT_KEYS)
            return
