"""git's index file, version 2, as a list that can be spliced: see gitformat-index(5).

Every git command reads and rewrites the whole index, which is most of what a
small change costs in a large repository. So git only ever works on an index of
the changed files, and its entries are spliced into the whole one here.
"""

import bisect
import hashlib
import os
import struct
from collections.abc import Mapping
from pathlib import Path

_HEADER = struct.Struct(">4sII")
_STAT = struct.Struct(">10I")
_PIECE = 500  # entries
_MODE = slice(24, 28)
_SIZE = slice(36, 40)
_SUBMODULE = (0o160000).to_bytes(4, "big")


class Index:
    def __init__(self, object_format: str, content: bytes | None = None) -> None:
        self._format = object_format
        self._id = slice(_STAT.size, _STAT.size + hashlib.new(object_format).digest_size)
        self.paths: list[bytes] = []
        self._entries: list[bytes] = []
        if content is not None:
            self._parse(content)

    def _parse(self, content: bytes) -> None:
        _, _, count = _HEADER.unpack_from(content)
        start, name_offset = _HEADER.size, self._id.stop + 2
        for _ in range(count):
            name_end = content.index(0, start + name_offset)
            end = start + (name_end - start + 8) // 8 * 8  # padded with one to eight NULs
            self.paths.append(content[start + name_offset : name_end])
            self._entries.append(content[start:end])
            start = end

    def write(self, file: Path) -> None:
        """Write a new index file, in pieces that fit the processor's cache, for speed."""
        header = _HEADER.pack(b"DIRC", 2, len(self._entries))
        checksum = hashlib.new(self._format, header)
        with open(file, "xb") as stream:
            stream.write(header)
            for start in range(0, len(self._entries), _PIECE):
                checksum.update(piece := b"".join(self._entries[start : start + _PIECE]))
                stream.write(piece)
            stream.write(checksum.digest())

    def __contains__(self, path: bytes) -> bool:
        return bool(self.paths[self._span(path)])

    def under(self, path: bytes) -> list[bytes]:
        """The entry at `path`, or those in the folder of that name."""
        # "0" is the byte that follows "/".
        start, stop = (bisect.bisect_left(self.paths, path + edge) for edge in (b"/", b"0"))
        return self.paths[self._span(path)] + self.paths[start:stop]

    def blob(self, path: bytes) -> bytes:
        """The entry's mode and object id, as `update-index --index-info` takes them."""
        [entry] = self._entries[self._span(path)]
        return b"%o %s" % (int.from_bytes(entry[_MODE], "big"), entry[self._id].hex().encode())

    def small_files(self, sizes: range) -> list[bytes]:
        """The files and links that have one of these sizes on disk."""
        return [
            path
            for path, entry in zip(self.paths, self._entries, strict=True)
            if int.from_bytes(entry[_SIZE], "big") in sizes and entry[_MODE] != _SUBMODULE
        ]

    def submodules(self) -> list[bytes]:
        entries = zip(self.paths, self._entries, strict=True)
        return [path for path, entry in entries if entry[_MODE] == _SUBMODULE]

    def with_content(self, blobs: Mapping[bytes, bytes]) -> "Index | None":
        """An index of only these paths, with new object ids. None if a path or mode is new."""
        part = Index(self._format)
        for path, blob in sorted(blobs.items()):
            mode, object_id = blob.split()
            if path not in self or not self.blob(path).startswith(mode):
                return None
            [entry] = self._entries[self._span(path)]
            status = bytes(_MODE.start) + entry[_MODE] + bytes(_STAT.size - _MODE.stop)
            name = entry[self._id.stop :]
            part.paths.append(path)
            part._entries.append(status + bytes.fromhex(object_id.decode()) + name)
        return part

    def discard(self, path: bytes) -> None:
        span = self._span(path)
        del self.paths[span], self._entries[span]

    def update(self, other: "Index") -> None:
        if not self.paths:
            self.paths, self._entries = list(other.paths), list(other._entries)
            return
        for path, entry in zip(other.paths, other._entries, strict=True):
            span = self._span(path)
            self.paths[span], self._entries[span] = [path], [entry]

    def restat(self, path: bytes, status: os.stat_result) -> None:
        """Record a file's status, so that git takes the file for unchanged."""
        position = self._span(path).start
        entry = self._entries[position]
        fields = (
            *divmod(status.st_ctime_ns, 10**9),
            *divmod(status.st_mtime_ns, 10**9),
            status.st_dev,
            status.st_ino,
            int.from_bytes(entry[_MODE], "big"),
            status.st_uid,
            status.st_gid,
            status.st_size,
        )
        self._entries[position] = _STAT.pack(*(f % 2**32 for f in fields)) + entry[_STAT.size :]

    def _span(self, path: bytes) -> slice:
        start = bisect.bisect_left(self.paths, path)
        return slice(start, start + (self.paths[start : start + 1] == [path]))
