"""The write's invariant, while the file system changes under it before each system call."""

import errno
import itertools
import os
import shutil
import stat
import threading

import pytest
import trio
import trio.testing

from nunchi_actors import ConfigError
from nunchi_actors.capabilities import writing
from nunchi_actors.capabilities.paths import Root
from nunchi_actors.capabilities.workspace import Workspace
from nunchi_actors.capabilities.writing import write_confined
from tests.privileged.bench import files_in
from tests.privileged.disk import CHANGES, NEW, OLD, PATH, STARTS, Disk, Intercepted


def write_with(monkeypatch, disk, step, disturb):
    """Write, and call `disturb` before that system call. None if there are fewer calls.

    Returns the delivery, and whether the invariant held just before and just after the rename.
    """
    calls, names, opened, held = itertools.count(), itertools.count(), [], []

    def around(name, real, args, keywords):
        if next(calls) == step:
            disturb(name, args)
        if is_the_rename := name == "rename" and not held:
            held.append(disk.leads_to_our_file(args[0], opened[0]))
        result = real(*args, **keywords)
        if is_the_rename:
            held.append(disk.leads_to_our_file(args[1], opened[0]))
        if name == "open":
            opened.append(os.fstat(result))
        return result

    root = Root.at(disk.root)
    with monkeypatch.context() as patch:
        patch.setattr(writing, "os", Intercepted(around))
        patch.setattr(os, "fsync", lambda descriptor: None)  # It only takes time here.
        # The worst case: whoever changes the file system has guessed the name.
        patch.setattr(writing.secrets, "token_hex", lambda _: f"{next(names):032}")
        delivery = write_confined(root, PATH, NEW)
    return (delivery, held) if next(calls) > step else None


def sweep(monkeypatch, folder, start, change):
    """Apply the change before each call in turn. Returns the statuses that came of it."""
    statuses = set()
    for step in itertools.count():
        disk = Disk(folder / str(step), start)
        before, descriptors = disk.outside_state(), os.listdir("/dev/fd")

        def disturb(*_, disk=disk):
            try:
                change(disk)
            except FileNotFoundError:
                assert start == "empty"  # The write has not made that folder yet.

        if (result := write_with(monkeypatch, disk, step, disturb)) is None:
            break
        delivery, held = result
        where = f"{change.__name__} before call {step}: {delivery}"
        assert disk.outside_state() == before, where
        assert len(os.listdir("/dev/fd")) <= len(descriptors), where
        contents = [content for content in disk.everywhere() if content != b"not yours"]
        if delivery.status == "sent":
            assert held == [True, True], where
            assert contents.count(NEW) == 1 and set(contents) <= {NEW, OLD}, where
        else:
            assert contents == [OLD] * (start == "old file"), where
            assert delivery.status == "unknown" or not held, where
        statuses.add(delivery.status)
        shutil.rmtree(disk.folder)
    return statuses


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("change", CHANGES)
def test_the_invariant_holds_whenever_the_file_system_changes(monkeypatch, tmp_path, start, change):
    assert sweep(monkeypatch, tmp_path, start, change) >= {"sent", "unknown"}


@pytest.mark.parametrize("skipped", [0, 1], ids=["before the rename", "after the rename"])
def test_the_sweep_catches_a_write_that_skips_a_check(monkeypatch, tmp_path, skipped):
    check = writing._Write._require_in_place

    def flawed(write, *arguments):
        if write.was_published != skipped:
            check(write, *arguments)

    def moved_out_and_back(disk):
        """Only the check before the rename can see this one."""
        disk.held_directory_moved_out_behind_a_symlink()
        monkeypatch.setattr(writing._Entry, "move_to", lambda *a: (rename(*a), back(disk)))

    def back(disk):
        if (disk.root / "a/b").is_symlink():
            (disk.root / "a/b").unlink()
            (disk.folder / "moved").rename(disk.root / "a/b")

    rename = writing._Entry.move_to
    change = Disk.root_renamed if skipped else moved_out_and_back
    monkeypatch.setattr(writing._Write, "_require_in_place", flawed)
    with pytest.raises(AssertionError, match="status='sent'"):
        sweep(monkeypatch, tmp_path, "folders", change)


@pytest.mark.parametrize("start", STARTS)
def test_an_error_from_any_call_leaves_the_whole_old_or_new_file(monkeypatch, tmp_path, start):
    def break_the_disk(name, arguments):
        if name == "close":
            os.close(*arguments)
        raise OSError(errno.EIO, "Input/output error")

    statuses = set()
    for step in itertools.count():
        disk = Disk(tmp_path / str(step), start)
        before = sorted(disk.root.rglob("*")), files_in(disk.root)
        if (result := write_with(monkeypatch, disk, step, break_the_disk)) is None:
            break
        statuses.add(status := result[0].status)
        if status == "sent":
            assert (disk.root / PATH).read_bytes() == NEW
        else:
            assert (sorted(disk.root.rglob("*")), files_in(disk.root)) == before, (step, result)
    assert statuses == {"sent", "failed", "unknown"}


def test_an_old_file_that_cannot_be_put_back_is_kept(monkeypatch, tmp_path):
    def around(name, real, args, keywords):
        if name == "rename" and not disk.root.exists():
            raise OSError(errno.EIO, "Input/output error")
        if name == "rename":
            disk.root_renamed()
        return real(*args, **keywords)

    disk = Disk(tmp_path, "old file")
    monkeypatch.setattr(writing, "os", Intercepted(around))
    delivery = write_confined(Root.at(disk.root), PATH, NEW)
    assert (delivery.status, "could not all be removed" in delivery.detail) == ("unknown", True)
    assert OLD in disk.everywhere() and NEW not in disk.everywhere()


@pytest.mark.parametrize("start", STARTS)
def test_a_write_leaves_one_private_file(tmp_path, start):
    disk = Disk(tmp_path, start)
    assert write_confined(Root.at(disk.root), PATH, NEW).status == "sent"
    assert files_in(disk.root) == {PATH: NEW}
    assert stat.S_IMODE((disk.root / PATH).stat().st_mode) == 0o600


def test_short_writes_and_a_file_system_without_hard_links(monkeypatch, tmp_path):
    def around(name, real, args, keywords):
        if name == "link":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return real(args[0], args[1][:3]) if name == "write" else real(*args, **keywords)

    disk = Disk(tmp_path, "old file")
    monkeypatch.setattr(writing, "os", Intercepted(around))
    assert write_confined(Root.at(disk.root), PATH, NEW).status == "sent"
    assert files_in(disk.root) == {PATH: NEW}


def test_staging_names_do_not_repeat(monkeypatch, tmp_path):
    def around(name, real, args, keywords):
        if name == "rename":
            names.add(args[0])
        return real(*args, **keywords)

    names, root = set(), Root.at(Disk(tmp_path).root)
    monkeypatch.setattr(writing, "os", Intercepted(around))
    for _ in range(3):
        write_confined(root, PATH, NEW)
    assert len(names) == 3


@pytest.mark.parametrize(
    "path",
    [
        "../outside/victim",
        "a/../../outside/victim",
        "{outside}/victim",
        "to-folder/victim",
        "to-folder/new/file",
        "to-file",
        "to-nothing",
        "to-inside/note.md",
        "a",
        "pipe",
        "pipe/file",
        "a/b/note.md/file",
    ],
)
def test_an_escape_fails_and_changes_nothing(tmp_path, path):
    disk = Disk(tmp_path, "old file")
    links = {"folder": "../outside", "file": "../outside/victim", "nothing": "../outside/new"}
    for name, target in (links | {"inside": "a/b"}).items():
        (disk.root / f"to-{name}").symlink_to(target)
    os.mkfifo(disk.root / "pipe")
    before = disk.outside_state(), sorted(disk.root.rglob("*")), files_in(disk.root)
    delivery = write_confined(Root.at(disk.root), path.format(outside=disk.outside), NEW)
    assert delivery.status == "failed"
    assert (disk.outside_state(), sorted(disk.root.rglob("*")), files_in(disk.root)) == before


def test_a_hard_link_is_replaced_and_not_written_through(tmp_path):
    disk = Disk(tmp_path, "folders")
    (disk.root / PATH).hardlink_to(disk.outside / "victim")
    assert write_confined(Root.at(disk.root), PATH, NEW).status == "sent"
    assert (disk.outside / "victim").read_bytes() == b"not yours"


def test_a_configured_link_is_followed_only_to_where_it_first_led(tmp_path):
    disk, link = Disk(tmp_path), tmp_path / "link"
    link.symlink_to(disk.root)
    root, before = Workspace(link).root, disk.outside_state()
    assert write_confined(root, PATH, OLD).status == "sent"
    link.unlink()
    link.symlink_to(disk.outside)
    assert write_confined(root, PATH, NEW).status == "unknown"
    assert (files_in(disk.root), disk.outside_state()) == ({PATH: OLD}, before)


def test_the_root_must_be_private_at_the_start_and_at_each_write(tmp_path, monkeypatch):
    root = Workspace(tmp_path / "new/root").root
    root.real.chmod(0o750)
    assert "chmod 700" in write_confined(root, PATH, NEW).detail
    with pytest.raises(ConfigError, match="chmod 700"):
        Workspace(root.real)
    root.real.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "another user" in write_confined(root, PATH, NEW).detail
    assert list(root.real.iterdir()) == []


async def test_a_write_is_never_abandoned_and_a_late_one_never_begins(tmp_path, monkeypatch):
    def around(name, real, args, keywords):
        if name == "rename":
            trio.from_thread.run_sync(reached.set)
            release.wait()
        return real(*args, **keywords)

    async def write():
        deliveries.append(await workspace.write("slow.md", NEW, deadline=float("inf")))

    workspace, deliveries = Workspace(tmp_path / "root"), []
    reached, release = trio.Event(), threading.Event()
    monkeypatch.setattr(writing, "os", Intercepted(around))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        try:
            await reached.wait()
            late = await workspace.write("late.md", NEW, deadline=trio.current_time() + 0.01)
            nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await trio.testing.wait_all_tasks_blocked()
            assert nursery.child_tasks
        finally:
            release.set()
    assert (late.status, deliveries[0].status) == ("failed", "sent")
    assert files_in(tmp_path / "root") == {"slow.md": NEW}


async def test_writes_to_one_path_at_once_all_succeed(tmp_path):
    async def write(data):
        statuses.append((await workspace.write(PATH, data, deadline=float("inf"))).status)

    workspace, statuses = Workspace(tmp_path / "root"), []
    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(write, b"%d" % number)
    assert (statuses, list(files_in(tmp_path / "root"))) == (["sent"] * 8, [PATH])
