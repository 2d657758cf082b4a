"""Starts servers in the background, waits until they are ready, and stops them by their pids."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from install import ROOT, installed
from servers import GROUPS, HOST, SERVERS

#: Holds a folder for each running server, with its data, its `log` and its `pid`.
DATA = ROOT / "running"
START_SECONDS = 240
STOP_SECONDS = 60


def members(name: str) -> list[str]:
    return GROUPS.get(name, [name])


def install(names: Iterable[str]) -> None:
    for member in (member for name in names for member in members(name)):
        for package in SERVERS[member].packages if member in SERVERS else [member]:
            installed(package)


def birth(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with the same pid."""
    try:
        state, *others = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else others[18]


def pid_of(name: str) -> int | None:
    try:
        pid, born = (DATA / name / "pid").read_text().split()
    except FileNotFoundError:
        return None
    return int(pid) if birth(int(pid)) == born else None


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def is_ready(name: str) -> bool:
    server = SERVERS[name]
    log = (DATA / name / "log").read_text(errors="replace")
    if server.ready_line not in log or not is_listening(server.port):
        return False
    if not server.ready_path:
        return True
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=30)) as probe:
        probe.request("GET", server.ready_path)
        return probe.getresponse().status == 200


def launch(name: str) -> None:
    """Starts one server on the data that it has, unless it is running."""
    server, data = SERVERS[name], DATA / name
    if pid_of(name) is None:
        if is_listening(server.port):
            sys.exit(f"cannot start {name}: something else listens on port {server.port}")
        data.mkdir(parents=True, exist_ok=True)
        command = server.prepare(data, server.port)
        with (data / "log").open("w") as log:
            pid = subprocess.Popen(
                command,
                cwd=data,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ).pid
        (data / "pid").write_text(f"{pid} {birth(pid)}")
    deadline = time.monotonic() + START_SECONDS
    while not is_ready(name):
        if pid_of(name) is None or time.monotonic() > deadline:
            sys.exit(f"{name} did not start:\n{(data / 'log').read_text(errors='replace')[-4000:]}")
        time.sleep(0.2)
    server.furnish(server.port)


def end(name: str, how: signal.Signals) -> None:
    pid = pid_of(name)
    if pid is None:
        return
    os.kill(pid, how)
    deadline = time.monotonic() + STOP_SECONDS
    # The port stays open until the last of its threads has gone.
    while pid_of(name) is not None or is_listening(SERVERS[name].port):
        if time.monotonic() > deadline:
            sys.exit(f"{name} (pid {pid}) did not stop")
        time.sleep(0.05)


def start(names: list[str]) -> None:
    def start_group(name: str) -> None:
        if not all(map(pid_of, members(name))):
            stop([name])
        for member in members(name):
            launch(member)

    install(names)
    with ThreadPoolExecutor() as pool:
        list(pool.map(start_group, names))


def stop(names: Iterable[str]) -> None:
    """Also deletes their data."""
    for member in (member for name in names for member in members(name)):
        if member not in SERVERS:
            sys.exit(f"there is no server {member!r}")
        end(member, signal.SIGKILL)
        shutil.rmtree(DATA / member, ignore_errors=True)


def interrupt(name: str, seconds: float) -> None:
    """An outage: the server dies, stays away, and comes back with its data."""
    # A killed broker could not come back until ZooKeeper has forgotten it.
    end(name, signal.SIGTERM if name == "broker" else signal.SIGKILL)
    time.sleep(seconds)
    launch(name)


@contextlib.contextmanager
def running(names: list[str]) -> Iterator[None]:
    """Afterwards, stops those that were not running before."""
    ours = [name for name in names if not all(map(pid_of, members(name)))]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    try:
        start(names)
        yield
    finally:
        stop(ours)
