"""Building an output beside its destination, and putting it in place only when it is whole."""

import ctypes
import fcntl
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxconv.errors import JaxconvError
from jaxconv.manifest import MANIFEST, read_manifest

FILE_MARK = "user.jaxconv"
"""The extended attribute that holds the manifest of an output that is one file."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_destination(output: Path, files: Collection[str], source: Path, force: bool) -> None:
    """Refuse to write `files` to `output` if anything could be lost by it."""
    place = output.resolve()
    if source.resolve().is_relative_to(place):
        raise JaxconvError(f"{output} holds the source; choose another output")
    if not place.exists():
        return _check_parents(place)
    if not place.is_dir():
        raise JaxconvError(f"{output} is a file, and the output must be a folder")
    if place.is_mount() or Path.cwd().is_relative_to(place):
        raise JaxconvError(f"{output} is in use and cannot be swapped; name a new folder inside it")
    present = {path.name for path in place.iterdir()}
    if foreign := sorted(present.intersection(files) - _our_files(place)):
        raise JaxconvError(
            f"{output / foreign[0]} was not written by jaxconv, so it is never replaced; "
            "remove it or choose another output"
        )
    if present and not force:
        if MANIFEST not in present:
            raise JaxconvError(f"{output} already exists; pass --force to write beside its files")
        raise JaxconvError(f"{output} already exists; pass --force to replace it")


def check_file_destination(
    output: Path, source: Path, force: bool, find_manifest: Callable[[Path], object]
) -> None:
    """Likewise for an output that is one file."""
    if output.is_dir():
        raise JaxconvError(f"{output} is a folder, and this format is one file; name the file")
    if not output.exists():
        return _check_parents(output)
    if output.samefile(source):
        raise JaxconvError(f"{output} is the source; choose another output")
    if not (output.is_file() and find_manifest(output)):
        raise JaxconvError(
            f"{output} does not carry jaxconv's mark, so it is never replaced; "
            "remove it or choose another output"
        )
    if not force:
        raise JaxconvError(f"{output} already exists; pass --force to replace it")


def _check_parents(output: Path) -> None:
    for parent in filter(Path.is_file, output.parents):
        raise JaxconvError(f"{parent} is a file, so the output cannot go inside it")


@contextmanager
def staged(
    output: Path, check: Callable[[], None], manifest: bytes, size: int, alone: str = ""
) -> Iterator[Path]:
    """A folder for about `size` bytes. If the block succeeds it becomes `output`, or else its file
    `alone` does. `check` raises if that would lose anything.
    """
    place = output.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    with locked(place.with_name(f".{place.name}.jaxconv-partial"), output) as workspace:
        new = workspace / "new"
        try:
            _clear(workspace, place)
            check()
            if size > (free := shutil.disk_usage(workspace).free):
                raise JaxconvError(f"{output} needs {size:,} bytes, and its disk has {free:,} free")
            new.mkdir()
            # First, so that whoever finds this folder abandoned knows which files are ours.
            (new / MANIFEST).write_bytes(manifest)
            yield new
            check()
            if alone:
                _put_file(new / alone, place, manifest)
            elif place.exists():
                shutil.copymode(place, new)
                sync(*new.iterdir(), new)
                _swap(new, place, workspace / "old")
                sync(place.parent)
            else:
                new.rename(place)
        finally:
            _clear(workspace, place)
            workspace.rmdir()


@contextmanager
def locked(workspace: Path, output: Path) -> Iterator[Path]:
    """The system drops the lock with its process, which tells a leftover from a running job."""
    busy = JaxconvError(f"another jaxconv run is writing {output}")
    workspace.mkdir(exist_ok=True)
    descriptor = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), workspace.stat()):
                raise busy
        except (BlockingIOError, FileNotFoundError):
            raise busy from None
        yield workspace
    finally:
        os.close(descriptor)


def _put_file(new: Path, place: Path, manifest: bytes) -> None:
    with suppress(AttributeError, OSError):  # not every system or file system has the attributes
        os.setxattr(new, FILE_MARK, manifest)
    if replacing := place.exists():
        shutil.copymode(place, new)
        sync(new)
    new.replace(place)
    if replacing:
        sync(place.parent)


def _swap(new: Path, place: Path, spare: Path) -> None:
    """Exchange two folders: in one step where the system can, or else by way of `spare`."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and not exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(place), _RENAME_EXCHANGE):
        return
    place.rename(spare)
    new.rename(place)


def _clear(workspace: Path, place: Path) -> None:
    """Empty the workspace of our files, and return any others to the output that they were in."""
    old = workspace / "old"
    if old.exists() and not place.exists():
        old.rename(place)  # stopped halfway through a swap
    for folder in (workspace / "new", old):
        if not folder.exists():
            continue
        ours = {MANIFEST}
        with suppress(JaxconvError):  # a manifest that was cut off is alone in its folder
            ours |= _our_files(folder)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST):
            if path.name in ours and not path.is_dir():
                path.unlink()
            elif os.path.lexists(place / path.name):
                raise JaxconvError(f"{path} was not written by jaxconv; move it away")
            else:
                place.mkdir(exist_ok=True)
                path.rename(place / path.name)
        folder.rmdir()


def _our_files(folder: Path) -> set[str]:
    manifest = read_manifest(folder)
    return {MANIFEST, *map(str, manifest["files"])} if manifest else set()


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
