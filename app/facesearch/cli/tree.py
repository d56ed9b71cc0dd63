"""Lists a directory tree's files with their size and times, without opening any file."""

import fnmatch
import hashlib
import os
import re
import socket
import stat
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from facesearch.cli.summary import IngestSummary
from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import sanitize_filename
from facesearch.formats.paths import escape_undecodable_bytes, is_hidden_name
from facesearch.formats.text import normalize_text

_DIRECTORY_KEY_LENGTH = 8


class TreeFile(NamedTuple):
    # The digests of the file's directories and path. The server stores no path of its own for a
    # file, because a path may name a person who is later erased.
    key: str
    signature: str  # The size and times. The change time reveals an edit that preserves the mtime.


class Tree:
    """The non-hidden files under `root`, by relative path.

    Symbolic links are followed, except to an ancestor of `root` or a visited directory.
    """

    def __init__(self, root: Path, exclude_globs: Sequence[str], summary: IngestSummary) -> None:
        if not root.is_dir():
            raise InvalidInputError("not_a_folder", f"{root} is not a directory.")
        self.root = root
        self.files: dict[str, TreeFile] = {}
        self._summary = summary
        self._exclude_pattern = _compile_globs(exclude_globs)
        self._unscanned_keys: set[str] = set()  # of the excluded and unreadable entries
        self._pending_directories = deque([("", "")])  # (path prefix, key prefix)
        visited = set(root.resolve().parents)
        while self._pending_directories:
            path_prefix, key_prefix = self._pending_directories.popleft()
            if (resolved := (root / path_prefix).resolve()) not in visited:
                visited.add(resolved)
                self._scan_directory(path_prefix, key_prefix)

    def is_excluded(self, path: str) -> bool:
        """Return whether a glob matches the relative `path` or one of its directories."""
        if self._exclude_pattern is None:
            return False
        parts = normalize_text(path).split("/")
        prefixes = ("/".join(parts[: end + 1]) for end in range(len(parts)))
        return any(map(self._exclude_pattern.match, prefixes))

    def is_unscanned(self, key: str) -> bool:
        """Return whether the file with `key` may exist although it is not in `files`."""
        ends = range(_DIRECTORY_KEY_LENGTH, len(key) + 1, _DIRECTORY_KEY_LENGTH + 1)
        return "" in self._unscanned_keys or any(key[:end] in self._unscanned_keys for end in ends)

    def _scan_directory(self, path_prefix: str, key_prefix: str) -> None:
        try:
            entries = sorted(os.scandir(self.root / path_prefix), key=lambda entry: entry.name)
        except OSError as error:
            reason = f"The directory cannot be read: {error.strerror}."
            self._summary.record_rejection(path_prefix or "./", reason)
            self._unscanned_keys.add(key_prefix.removesuffix("/"))
            return
        short_key_length = len(key_prefix) + _DIRECTORY_KEY_LENGTH
        for entry in entries:
            if is_hidden_name(entry.name):
                self._summary.hidden_count += 1
                continue
            path = path_prefix + entry.name
            key = key_prefix + hash_text(path)
            if self._exclude_pattern and self._exclude_pattern.match(normalize_text(path)):
                self._summary.excluded_count += 1
                self._unscanned_keys.add(key[:short_key_length])
                continue
            try:
                status = entry.stat()
            except OSError as error:  # Includes a symlink to a share that is not mounted.
                self._summary.record_rejection(path, f"The file cannot be read: {error.strerror}.")
                self._unscanned_keys.add(key[:short_key_length])
                continue
            if stat.S_ISREG(status.st_mode):
                signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                self.files[path] = TreeFile(key, signature)
            elif not stat.S_ISDIR(status.st_mode):  # Opening a pipe could block indefinitely.
                self._summary.record_skip(path)
            elif entry.is_symlink():
                # Visit symlinks last, so that a directory is listed under its real path.
                self._pending_directories.append((f"{path}/", f"{key[:short_key_length]}/"))
            else:
                self._pending_directories.appendleft((f"{path}/", f"{key[:short_key_length]}/"))


def compute_source_id(root: Path, name: str | None) -> str:
    """Identify a tree by `name`, or else by this host's name and the tree's real path."""
    return hash_text(name or f"{socket.gethostname()}\0{root.resolve()}")


def to_filename(path: str) -> str:
    """Return the `filename` under which the server stores the file at the relative `path`."""
    return sanitize_filename(escape_undecodable_bytes(path))


def hash_text(text: str) -> str:
    """Return a digest of 20 hexadecimal digits."""
    return hashlib.blake2s(text.encode(errors="surrogatepass"), digest_size=10).hexdigest()


def _compile_globs(globs: Sequence[str]) -> re.Pattern[str] | None:
    """A glob matches the end of a path, or the whole path if it starts with `/` or `./`."""
    patterns = []
    for glob in map(normalize_text, globs):
        relative_glob = glob.removeprefix("./").strip("/").removeprefix("**/")
        parents = "" if glob.startswith(("/", "./")) else "(?s:.*/)?"
        patterns.append(parents + fnmatch.translate(relative_glob))
    return re.compile("|".join(patterns)) if patterns else None
