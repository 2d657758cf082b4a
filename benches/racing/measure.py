"""Runs a process and says what it cost."""

import atexit
import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from racing.setup import DATA


class Failed(Exception):
    """A measured process ended with an error."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str


def run(command: Sequence[object], stdin: Path | None = None, open_files: int = 0) -> Cost:
    """Times a process from start to exit. It may open `open_files` files, or all that it can."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as err,
        open(stdin or os.devnull, "rb") as source,
    ):
        words = list(map(str, command))
        if open_files:
            # The hard limit too, or the process could raise it.
            words = ["sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh", *words]
        resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
        start = time.perf_counter()
        process = subprocess.Popen(words, stdin=source, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode != 0:
            raise Failed(f"exit {process.returncode}: {err.read()[-1500:].strip()}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, out.read())


def descendants_peak_bytes(pid: int | None = None) -> int:
    """The peak memory of the live processes under this one, which `wait4` would not count."""
    total = 0
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
        except OSError:
            continue
        if int(fields["PPid"]) == (pid or os.getpid()) and "VmHWM" in fields:
            total += int(fields["VmHWM"].split()[0]) * 1024
            total += descendants_peak_bytes(int(fields["Pid"]))
    return total


@contextmanager
def fresh_folder(parent: Path = DATA) -> Iterator[Path]:
    """An empty folder, by default on the inputs' disk, with nothing waiting to be written there.

    Pages that an earlier run left dirty would otherwise be paid for by the next fsync. Its files
    are emptied afterwards, and removed only at exit: ext4 without a journal makes each new file
    slowly for a minute after many were removed, which would charge one run for another's.
    """
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
    atexit.register(shutil.rmtree, folder)
    os.sync()
    yield folder
    for path in filter(Path.is_file, folder.rglob("*")):
        os.truncate(path, 0)


def visible_files(folder: Path) -> list[Path]:
    """The files that a reader would take for data."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._"]
        found += [Path(parent, name) for name in names if name[0] not in "._"]
    return found


def warm(path: Path) -> None:
    """Reads an input into the page cache."""
    for file in visible_files(path) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass
