"""Writing a few changed files without starting git, which would take longer than the writing.

A long-running git gives each file's content as a checkout would convert it. Its work tree is ours,
so it reads the candidate's `.gitattributes`.
"""

import dataclasses
import os
import re
from pathlib import Path

from kapso_cost.worktree import lfs
from kapso_cost.worktree.batch import Batches
from kapso_cost.worktree.index import Index
from kapso_cost.worktree.refs import Pinned

_MOST_FILES = 20
_CONTENT = ("cat-file", "--batch", "--filters")
_PERMISSIONS = {b"100644": 0o666, b"100755": 0o777}  # before the umask
# Paths left to git: leading space or a newline would be misread, `.gitattributes` changes the other
# answers, and a very long one could fill the pipe.
_LEFT_TO_GIT = re.compile(rb"^\s|[\r\n]|\.gitattributes$|.{500}")
_FILTER = re.compile(r"filter\.(?!lfs\.\w+$)")  # its command must run in our git directory


def rewrite(batches: Batches, root: Path, pinned: Pinned, index: Index) -> bool:
    """Write the files of `index`, and record their stat data. False if git must do it."""
    source, settings = pinned.repository, pinned.state.config.settings
    if len(index.paths) > _MOST_FILES or any(_FILTER.match(key) for key, _ in settings):
        return False
    git = source.git_without_index
    options = (*git.options, "--work-tree=.", *lfs.FILTER_OFF)
    git, state = dataclasses.replace(git, cwd=root, options=options), source.storage()
    entries = {path: index.blob(path).split() for path in index.paths}
    if any(mode not in _PERMISSIONS or _LEFT_TO_GIT.search(p) for p, (mode, _) in entries.items()):
        return False
    # A header gives the size before conversion, so an unknown name is sent to mark each file's end.
    gap = os.urandom(8).hex().encode() + b"-gap"
    lines = b"".join(b"%s %s\n%s\n" % (blob, path, gap) for path, (_, blob) in entries.items())
    answers = (batches.ask(git, _CONTENT, lines, state) or b"").split(b"\n%s missing\n" % gap)[:-1]
    parts = [answer.partition(b"\n") for answer in answers]
    if [part[0].split()[:2] for part in parts] != [[blob, b"blob"] for _, blob in entries.values()]:
        return False
    for (path, (mode, _)), (_, _, content) in zip(entries.items(), parts, strict=True):
        index.restat(path, _create(os.fsencode(root) + b"/" + path, content, _PERMISSIONS[mode]))
    return True


def _create(file: bytes, content: bytes, permissions: int) -> os.stat_result:
    if not os.path.isdir(folder := os.path.dirname(file)):
        os.makedirs(folder)
    with open(file, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as stream:
        stream.write(content)
    return os.lstat(file)
