"""A repository's settings as git reports them, and as a file for a private git directory.

git has resolved the includes, the conditions, `config.worktree` and the
variables by then. None of those would resolve alike in another directory.

The settings may hold a token, so only the user can read the temporary folder with that file.
"""

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

Setting = tuple[str, str | None]  # a key without a value is true

LIST = ("config", "--list", "-z")

# These settings describe the layout of the user's git directory, so they are not copied.
_NOT_OURS = re.compile(r"include(if)?\..*|extensions\.(?!partialclone).*|core\.worktree|hook\..*")
# Each value of these adds to a list, and an empty one clears it.
_LISTS = re.compile(r"http\.(.*\.)?extraheader|credential\.(.*\.)?helper")
_OURS = {
    "core.repositoryformatversion": "1",
    "core.bare": "false",
    "core.hookspath": os.devnull,
    "core.fsmonitor": "false",
    "core.ignorestat": "false",
    "core.sparsecheckout": "false",
    "core.splitindex": "false",
    "core.untrackedcache": "false",
    "index.version": "2",
    "index.sparse": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "lfs.storage": "lfs",
}


@dataclass(frozen=True)
class Config:
    settings: tuple[Setting, ...]

    @classmethod
    def parse(cls, listing: bytes) -> "Config":
        """Read the output of the git command `LIST`."""
        records = (record.partition("\n") for record in os.fsdecode(listing).split("\0")[:-1])
        return cls(tuple((key, value if newline else None) for key, newline, value in records))

    def get(self, key: str) -> str | None:
        return dict(self.settings).get(key)

    @property
    def has_includes(self) -> bool:
        return any(key.startswith(("include.", "includeif.")) for key, _ in self.settings)

    def hooks_off(self) -> list[Setting]:
        """Settings that switch off the hooks defined in config.

        git has had those since 2.54, and `core.hooksPath` misses them.
        """
        hooks = (key.removesuffix("event") for key, _ in self.settings if key.endswith(".event"))
        return [(f"{hook}enabled", "false") for hook in hooks if hook.startswith("hook.")]

    def attributes(self) -> bytes:
        """Read the user's global attributes file. Empty when there is none."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/attributes")
        try:
            return Path(os.path.expanduser(self.get("core.attributesfile") or default)).read_bytes()
        except OSError:
            return b""

    def trust_file(self) -> bytes:
        """The settings that git heeds only in a global file, such as `safe.directory`."""
        return _render(setting for setting in self.settings if setting[0].startswith("safe."))


@functools.lru_cache(maxsize=4)
def private_file(config: Config, object_format: str) -> bytes:
    """The `config` file of a private git directory: the user's settings, and then ours."""
    # An estimator's git reads the user's global file too, and must not send a header twice.
    resets = {key: "" for key, _ in config.settings if _LISTS.fullmatch(key)}
    theirs = [setting for setting in config.settings if not _NOT_OURS.fullmatch(setting[0])]
    ours = {**_OURS, "extensions.objectformat": object_format}
    return _render([*resets.items(), *theirs, *config.hooks_off(), *ours.items()])


def quote(text: str | Path) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", str(text)).replace("\n", "\\n"))


def _render(settings: Iterable[Setting]) -> bytes:
    lines = []
    for key, value in settings:
        heading, _, name = key.rpartition(".")
        section, dot, subsection = heading.partition(".")
        lines.append(f"[{section} {quote(subsection)}]" if dot else f"[{section}]")
        lines.append(name if value is None else f"{name} = {quote(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))
