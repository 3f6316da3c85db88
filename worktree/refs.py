"""Resolving the names that people type to commits, and finding where a branch left its base."""

import contextlib
import copy
import difflib
import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.config import LIST, Config
from kapso_cost.worktree.repository import Repository

# Where git looks for a short name, in its order: see gitrevisions(7).
_PLACES = ("{}", "refs/{}", "refs/tags/{}", "refs/heads/{}", "refs/remotes/{}")
# Lines of `packed-refs`. That of a symbolic ref goes on, after a NUL.
_LISTING = "%(objectname) %(refname)%(if)%(symref)%(then)%00%(refname) %(symref)%(end)"
LOOK_UP = ("cat-file", "--batch-check=%(objectname)")
# A long-running git caches refs, so only these revisions are safe to ask it about.
_ALWAYS_FRESH = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64}|HEAD)\^+\{commit\}")


@dataclass(frozen=True)
class RefState:
    """The config and refs that a private git directory copies. Equal states check out alike."""

    config: Config
    replacements: Sequence[bytes] = ()  # the refs of `git replace`
    ref_files: Mapping[str, bytes] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Pinned:
    """A resolved commit, with names for it and its parent that also resolve in its worktree."""

    repository: Repository
    commit: str
    git_ref: str
    parent_ref: str
    state: RefState = field(repr=False)


class GitQueries(contextlib.ExitStack):
    """The git commands behind one `Refs`, started side by side. Closing it ends them.

    With `look_up`, one more waits to resolve the first names that it is given.
    """

    def __init__(self, git: Git, *, look_up: bool) -> None:
        super().__init__()
        with contextlib.ExitStack() as started:
            self.refs = started.enter_context(git.start("for-each-ref", f"--format={_LISTING}"))
            self.config = started.enter_context(git.start(*LIST))
            self.look_ups = [started.enter_context(git.start(*LOOK_UP))] if look_up else []
            self.push(started.pop_all())


class Refs:
    """The repository's refs and settings at one moment."""

    def __init__(self, repository: Repository, started: GitQueries | None = None) -> None:
        self._repository = repository
        with contextlib.ExitStack() as stack:
            queries = started or stack.enter_context(GitQueries(repository.git, look_up=False))
            listing, self.config = queries.refs.finish(), Config.parse(queries.config.finish())
        self._waiting = queries.look_ups
        self._packed = re.sub(rb"\0.*", b"", listing)
        files = {"packed-refs": self._packed}
        for name, target in re.findall(rb"\0(\S+) (\S+)", listing):
            files[os.fsdecode(name)] = b"ref: %s\n" % target
        replaces = b" refs/replace/" in self._packed  # far quicker than the search
        replacements = re.findall(rb"(?m)^\w+ refs/replace/.*", self._packed) if replaces else []
        self._state = RefState(self.config, replacements, files)

    @classmethod
    def pin_once(
        cls,
        repository: Repository,
        ref: str,
        parent_ref: str | None = None,
        started: GitQueries | None = None,
    ) -> Pinned:
        """List the refs and `pin` one, as quickly as a single use allows. Closes `started`."""
        with started or GitQueries(repository.git, look_up=True) as queries:
            return cls(repository, queries).pin(ref, parent_ref)

    def pin(self, ref: str, parent_ref: str | None = None) -> Pinned:
        """Resolve both refs. The parent defaults to the first parent, or the commit itself."""
        revision = self._revision(ref)
        parent_revision = f"{revision}^" if parent_ref is None else self._revision(parent_ref)
        commit, parent = self._commits(revision, parent_revision)
        if commit is None:
            raise self._unknown(ref)
        if parent_ref is None:
            parent_ref = parent or commit
        elif parent is None:
            raise self._unknown(parent_ref)
        else:
            parent_ref = self._lasting_name(parent_ref, parent, head=commit)
        git_ref = self._lasting_name(ref, commit, head=commit)
        return Pinned(self._repository, commit, git_ref, parent_ref, self._state)

    def at(self, commit: str, name: str = "", parent: str = "") -> Pinned:
        """Pin a commit id. Its name is `name` if that branch still points to it."""
        holds = self._lookup(f"refs/heads/{name}").get(f"refs/heads/{name}") == commit
        git_ref = name if holds else commit
        return Pinned(self._repository, commit, git_ref, parent or commit, self._state)

    def with_branch(self, name: str, commit: str) -> "Refs":
        """A copy of these refs with one more branch, which is quicker than a new listing."""
        refs = copy.copy(self)
        refs._packed = self._packed + os.fsencode(f"{commit} refs/heads/{name}\n")
        files = {**self._state.ref_files, "packed-refs": refs._packed}
        refs._state = replace(self._state, ref_files=files)
        return refs

    def has_branch(self, name: str) -> bool:
        return bool(self._lookup(f"refs/heads/{name}"))

    def branches(self, pattern: str) -> list[str]:
        """The local branches that match a glob, or else the remote ones."""
        return fnmatch.filter(self._names("heads"), pattern) or fnmatch.filter(
            self._names("remotes"), pattern
        )

    def _names(self, kind: str) -> list[str]:
        return re.findall(f" refs/{kind}/(.*)", os.fsdecode(self._packed))

    def _lookup(self, name: str) -> dict[str, str]:
        """The object id of each ref that `name` could mean."""
        found = {}
        for place in _PLACES:
            full = place.format(name)
            if (end := self._packed.find(os.fsencode(f" {full}\n"))) > 0:
                found[full] = self._packed[self._packed.rfind(b"\n", 0, end) + 1 : end].decode()
        return found

    def _revision(self, ref: str) -> str:
        """Check `ref`, and say what to ask git for: for a plain name, its id in this snapshot."""
        if not isinstance(ref, str):
            raise TypeError(f"a ref must be text, not {ref!r}")
        if ref.startswith("-"):
            raise UnknownRefError(
                f"the ref {ref!r} starts with a dash, as an option does; "
                f"if it is a branch, write 'refs/heads/{ref}'"
            )
        if not ref or re.search(r"[\0\r\n]", ref):
            raise self._unknown(ref)
        if ref.startswith(":/"):  # a search by message, which would swallow a `^` suffix
            if not (found := self._objects(ref)[0]):
                raise self._unknown(ref)
            return found
        name = re.split(r"[~^]|@\{", ref)[0]
        meanings = self._lookup(name)
        if len(meanings) > 1 and len(set(self._commits(*meanings.values()))) > 1:
            choices = " or ".join(repr(full + ref[len(name) :]) for full in meanings)
            raise UnknownRefError(f"the ref {ref!r} is ambiguous; write {choices}")
        return next(iter(meanings.values())) if meanings and name == ref else ref

    def _commits(self, *revisions: str) -> list[str | None]:
        return self._objects(*(f"{revision}^{{commit}}" for revision in revisions))

    def _objects(self, *revisions: str) -> list[str | None]:
        questions = os.fsencode("".join(f"{revision}\n" for revision in revisions))
        answers = None
        if all(map(_ALWAYS_FRESH.fullmatch, revisions)):
            answers = self._repository.ask(LOOK_UP, questions, self._state)
        try:
            if self._waiting:
                answers = self._waiting.pop().finish(questions)
            answers = answers or self._repository.git(*LOOK_UP, stdin=questions)
        except GitFailure as failure:  # `@{upstream}` with none set is fatal, for one
            asked = revisions[0].removesuffix("^{commit}")
            raise UnknownRefError(f"cannot resolve {asked!r}: {failure}") from None
        return [None if b" " in answer else answer.decode() for answer in answers.splitlines()]

    def _lasting_name(self, ref: str, commit: str, head: str) -> str:
        """A name that still means `commit` in the worktree, which `HEAD~1` or `@{-1}` would not."""
        lasts = self._lookup(ref) or commit.startswith(ref) or (ref == "HEAD" and commit == head)
        return ref if lasts else commit

    def _unknown(self, ref: str) -> UnknownRefError:
        names = [*self._names("heads"), *self._names("tags"), *self._names("remotes")]
        tracking = [name for name in self._names("remotes") if name.endswith(f"/{ref}")]
        if not self._packed and self._commits("HEAD") == [None]:
            remedy = "it has no commits yet, so commit something first"
        elif near := tracking or difflib.get_close_matches(ref, names, n=1, cutoff=0.7):
            remedy = f"did you mean {near[0]!r}?"
        elif self._repository.read("shallow"):
            remedy = "this clone is shallow, so fetch it first: `git fetch --unshallow origin`"
        else:
            remedy = "see `git branch --all` for the names, or fetch it first"
        return UnknownRefError(f"{ref!r} names no commit in {self._repository.folder}; {remedy}")


def merge_base(
    repository: Repository, refs: Refs, base: str, ref: str, *, uncommitted: bool = False
) -> str:
    """The commit where `ref` left `base`, or `base` itself if `ref` contains all its commits.

    With `uncommitted`, `ref` stands for the working copy, which also has what is being merged.
    """
    theirs = refs.pin(base).commit
    ours = [refs.pin(ref).commit, *(repository.merge_heads() if uncommitted else ())]
    try:
        fork = repository.git.text("merge-base", theirs, *ours)
    except GitFailure:  # it exits 1 when there is none
        fork = None
    if fork != theirs and ours != [fork] and _is_cut_between(repository, theirs, ours):
        raise UnknownRefError(
            f"this clone is too shallow to tell where {ref!r} left {base!r}; run "
            "`git fetch --unshallow origin`, or give actions/checkout `fetch-depth: 0`"
        )
    if fork is None:
        raise UnknownRefError(f"{ref!r} has no history in common with {base!r}")
    return base if fork == theirs else fork


def _is_cut_between(repository: Repository, theirs: str, ours: list[str]) -> bool:
    """Whether a shallow clone's missing history may hide a later merge base."""
    cuts = set(repository.read("shallow").decode().split())
    ranges = [f"{theirs}...{commit}" for commit in ours]
    return bool(cuts and cuts & set(repository.git.text("rev-list", *ranges).split()))
