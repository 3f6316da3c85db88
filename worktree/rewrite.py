"""Writing a few changed files without starting git, which would take longer than the writing.

A git that is kept running gives each file's content as a checkout would convert
it. It stands in the tree, so it reads the candidate's attributes.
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
# git would misread the first two in a line, and the last would change the answers.
_AWKWARD = re.compile(rb"^\s|[\r\n]|\.gitattributes$")
_FILTER = re.compile(r"filter\.(?!lfs\.\w+$)")  # its command must run in our git directory


def rewrite(batches: Batches, root: Path, pinned: Pinned, index: Index) -> bool:
    """Create the files of `index`, and note their status there. False if git has to."""
    source, settings = pinned.repository, pinned.state.config.settings
    if len(index.paths) > _MOST_FILES or any(_FILTER.match(key) for key, _ in settings):
        return False
    git = source.git_without_index
    options = (*git.options, "--work-tree=.", *lfs.FILTER_OFF)
    git, state = dataclasses.replace(git, cwd=root, options=options), source.storage()
    for path in index.paths:
        mode, blob = index.blob(path).split()
        if mode not in _PERMISSIONS or _AWKWARD.search(path):
            return False
        answer = batches.ask(git, _CONTENT, b"%s %s\n" % (blob, path), state) or b""
        header, _, content = answer.partition(b"\n")
        if not header.startswith(blob + b" blob "):
            return False
        file = os.fsencode(root) + b"/" + path
        index.restat(path, _create(file, content[:-1], _PERMISSIONS[mode]))
    return True


def _create(file: bytes, content: bytes, permissions: int) -> os.stat_result:
    if not os.path.isdir(folder := os.path.dirname(file)):
        os.makedirs(folder)
    with open(file, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as stream:
        stream.write(content)
    return os.lstat(file)
