"""Temporary folders for a write, and the changes that can be made under it."""

import os

from nunchi_actors.capabilities.writing import STAGING_PREFIX
from tests.privileged.bench import files_in

PATH, NEW, OLD = "a/b/note.md", b"new content", b"old content"
STARTS = ["empty", "folders", "old file"]


class Intercepted:
    """Stands in for `os` in the write, so that it sees every call, whichever the write makes."""

    def __init__(self, around):
        self._around = around

    def __getattr__(self, name):
        real = getattr(os, name)
        return (lambda *a, **k: self._around(name, real, a, k)) if callable(real) else real


class Disk:
    """A workspace, and beside it a folder that mirrors it and must never change."""

    def __init__(self, folder, start="empty"):
        self.folder, self.root, self.outside = folder, folder / "root", folder / "outside"
        self.root.mkdir(0o700, parents=True)
        (self.outside / "a/b").mkdir(parents=True)
        self.outside.chmod(0o700)
        for name in ("victim", PATH):
            (self.outside / name).write_bytes(b"not yours")
        if start != "empty":
            (self.root / "a/b").mkdir(parents=True)
        if start == "old file":
            (self.root / PATH).write_bytes(OLD)
        self.staging_name = f"{STAGING_PREFIX}{'0' * 32}"

    def outside_state(self):
        return sorted(
            (str(path), path.lstat().st_ino, path.lstat().st_ctime_ns)
            for path in (self.outside, *self.outside.rglob("*"))
        ), files_in(self.outside)

    def everywhere(self):
        """The content of every plain file, wherever it has been moved."""
        paths = (
            os.path.join(top, name) for top, _, names in os.walk(self.folder) for name in names
        )
        return [type(self.root)(path).read_bytes() for path in paths if not os.path.islink(path)]

    def leads_to_our_file(self, name, held_root):
        """The invariant, checked from outside by path."""
        way = [self.root, self.root / "a", self.root / "a/b", self.root / "a/b" / name]
        return (
            all(path.exists() and not path.is_symlink() for path in way)
            and os.path.samestat(self.root.stat(), held_root)
            and way[-1].read_bytes() == NEW
        )

    def symlink_at_the_staging_name(self):
        staging = self.root / "a/b" / self.staging_name
        staging.unlink(missing_ok=True)
        staging.symlink_to(self.outside / "victim")

    def parent_swapped_for_a_symlink(self):
        (self.root / "a").rename(self.root / "former")
        (self.root / "a").symlink_to(self.outside / "a")

    def held_directory_renamed(self):
        (self.root / "a/b").rename(self.root / "a/renamed")

    def held_directory_renamed_and_replaced(self):
        self.held_directory_renamed()
        (self.root / "a/b").mkdir()

    def held_directory_moved_out_behind_a_symlink(self):
        (self.root / "a/b").rename(self.folder / "moved")
        (self.root / "a/b").symlink_to(self.folder / "moved")

    def root_renamed(self):
        self.root.rename(self.folder / "renamed")

    def root_renamed_and_replaced(self):
        self.root_renamed()
        self.root.mkdir(0o700)

    def root_swapped_for_a_symlink(self):
        self.root_renamed()
        self.root.symlink_to(self.outside)


CHANGES = [
    Disk.symlink_at_the_staging_name,
    Disk.parent_swapped_for_a_symlink,
    Disk.held_directory_renamed,
    Disk.held_directory_renamed_and_replaced,
    Disk.held_directory_moved_out_behind_a_symlink,
    Disk.root_renamed,
    Disk.root_renamed_and_replaced,
    Disk.root_swapped_for_a_symlink,
]
