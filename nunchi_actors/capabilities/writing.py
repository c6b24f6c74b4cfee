"""One write, confined to the workspace. It blocks, so `Workspace` runs it in a thread.

The invariant: a write is `sent` only if, immediately before the rename and after it, the
configured root path names the directory that we hold, the file is reachable from that directory,
and walking the proposed path with no symlink followed lands on exactly that file.

The root is opened by its path. Every other call names one component beside a directory that we
hold, and follows no link, so nothing can redirect it. What a handle cannot prevent is that its
directory moves. `_require_in_place` notices that, and the same handles then undo the write,
wherever the directory has gone.
"""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from nunchi_actors.ports import Delivery

from .paths import FOLDER_MODE, BadWorkspace, Root, leaves_the_root, plain_path

FILE_MODE = 0o600
STAGING_PREFIX = ".nunchi-"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW


class _Escape(Exception):
    """The path does not lead to a plain file inside the root."""


class _Drift(Exception):
    """Something that we hold is no longer where the path says."""


class _Entry(NamedTuple):
    """A name in a directory that we hold."""

    folder: int
    name: str

    def status(self) -> os.stat_result | None:
        with suppress(FileNotFoundError):
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        return None

    def is_(self, held: os.stat_result) -> bool:
        found = self.status()
        return found is not None and os.path.samestat(found, held)

    def beside(self) -> "_Entry":
        return _Entry(self.folder, f"{STAGING_PREFIX}{secrets.token_hex(16)}")

    def move_to(self, other: "_Entry") -> None:
        os.rename(self.name, other.name, src_dir_fd=self.folder, dst_dir_fd=other.folder)

    def link_as(self, other: "_Entry") -> None:
        folders = {"src_dir_fd": self.folder, "dst_dir_fd": other.folder}
        os.link(self.name, other.name, follow_symlinks=False, **folders)

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.name, dir_fd=self.folder)


def write_confined(root: Root, path: str, data: bytes) -> Delivery:
    """Create or replace the file at `path` under `root`, and report what happened."""
    if leaves_the_root(path):
        return Delivery(status="failed", detail=f"{path} leads out of the workspace")
    with ExitStack() as descriptors:
        write = _Write(root, descriptors)
        try:
            write.run(plain_path(path).split("/"), data)
        except (_Escape, _Drift, BadWorkspace, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            is_undone = write.undo()
            if is_undone and not write.was_published and not isinstance(error, _Drift):
                return Delivery(status="failed", detail=f"{path} was not written: {cause}")
            fate = "was removed" if is_undone else "could not all be removed"
            return Delivery(status="unknown", detail=f"{path}: {cause}; what was written {fate}")
    return Delivery(status="sent", detail=f"wrote {len(data)} bytes to {path}")


class _Write:
    """The steps of one write, each with a way to undo it."""

    def __init__(self, root: Root, descriptors: ExitStack) -> None:
        self.was_published = False  # The rename was tried, so a reader may have seen the file.
        self._root = root
        self._descriptors = descriptors
        self._folders: list[tuple[_Entry, os.stat_result]] = []
        self._undoing: list[Callable[[], None]] = []

    def run(self, names: list[str], data: bytes) -> None:
        folder = self._open_root()
        for name in names[:-1]:
            folder = self._descend(_Entry(folder, name))
        target = _Entry(folder, names[-1])
        if (found := target.status()) and not stat.S_ISREG(found.st_mode):
            raise _Escape(f"{target.name} is {_kind(found)}")
        staging = target.beside()
        ours = self._stage(staging, data)
        with self._replacing(target, ours):
            self._require_in_place(staging, ours)
            self.was_published = True
            staging.move_to(target)
            os.fsync(folder)
            self._require_in_place(target, ours)

    def undo(self) -> bool:
        """Take back each step, newest first. False if one of them stands."""
        is_undone = True
        for step in reversed(self._undoing):
            try:
                step()
            except OSError:
                is_undone = False
        return is_undone

    def _open_root(self) -> int:
        try:
            descriptor = self._hold(os.open(self._root.real, _FOLDER))
        except OSError as error:
            raise _Escape(f"the workspace cannot be opened: {error.strerror}") from None
        self._held_root = os.fstat(descriptor)
        self._root.require_private(self._held_root)
        return descriptor

    def _descend(self, entry: _Entry) -> int:
        if (found := entry.status()) is None:
            with suppress(FileExistsError):
                os.mkdir(entry.name, FOLDER_MODE, dir_fd=entry.folder)
                self._undoing.append(lambda: _remove_if_empty(entry))
            os.fsync(entry.folder)
        elif not stat.S_ISDIR(found.st_mode):
            raise _Escape(f"{entry.name} is {_kind(found)}")
        descriptor = self._hold(os.open(entry.name, _FOLDER, dir_fd=entry.folder))
        self._folders.append((entry, os.fstat(descriptor)))
        return descriptor

    def _stage(self, staging: _Entry, data: bytes) -> os.stat_result:
        descriptor = self._hold(os.open(staging.name, _NEW_FILE, FILE_MODE, dir_fd=staging.folder))
        # Emptying it reaches the content even if somebody has moved the file.
        self._undoing += [staging.unlink, lambda: os.ftruncate(descriptor, 0)]
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        os.fsync(descriptor)
        return os.fstat(descriptor)

    @contextmanager
    def _replacing(self, target: _Entry, ours: os.stat_result) -> Iterator[None]:
        """Keep the old file under a second name, so that undoing the write does not lose it."""
        spare, old = target.beside(), None

        def restore() -> None:
            if self.was_published and not _is_another_writers(target.status(), ours):
                if old and spare.is_(old):
                    spare.move_to(target)
                else:
                    target.unlink()
            spare.unlink()  # Not reached if the old file could not be put back.

        self._undoing.append(restore)
        with suppress(OSError):  # There is no old file, or this file system has no hard links.
            target.link_as(spare)
        old = spare.status()
        yield
        if old:
            with suppress(OSError):
                spare.unlink()

    def _require_in_place(self, file: _Entry, ours: os.stat_result) -> None:
        """From the file up to the root, each name must still be the very thing that we hold."""
        if not file.is_(ours):
            raise _Drift("the file was replaced during the write")
        for entry, held in reversed(self._folders):
            if not entry.is_(held):
                raise _Drift(f"the folder {entry.name} moved during the write")
        with suppress(OSError):
            named = (os.lstat(self._root.real), os.stat(self._root.configured))
            if all(os.path.samestat(status, self._held_root) for status in named):
                return
        raise _Drift("the workspace moved during the write")

    def _hold(self, descriptor: int) -> int:
        self._descriptors.callback(_close, descriptor)
        return descriptor


def _is_another_writers(found: os.stat_result | None, ours: os.stat_result) -> bool:
    """Whether somebody else wrote the file that was found.

    A link is not: it was swapped in for the staged file, and our rename put it there.
    """
    return bool(found and not (os.path.samestat(found, ours) or stat.S_ISLNK(found.st_mode)))


def _close(descriptor: int) -> None:
    with suppress(OSError):  # The outcome is settled by now: fsync has reported any lost write.
        os.close(descriptor)


def _remove_if_empty(folder: _Entry) -> None:
    with suppress(OSError):  # Somebody has moved it, or put something in it.
        os.rmdir(folder.name, dir_fd=folder.folder)


def _kind(status: os.stat_result) -> str:
    kinds = {
        stat.S_IFLNK: "a symbolic link, and links are not followed",
        stat.S_IFDIR: "a folder, not a file",
        stat.S_IFREG: "a file, not a folder",
    }
    return kinds.get(stat.S_IFMT(status.st_mode), "neither a plain file nor a folder")
